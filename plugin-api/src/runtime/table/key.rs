//! A key as it sits in the table.

use rapidhash::v3::{DEFAULT_RAPID_SECRETS, rapidhash_v3_nano_inline};

use crate::scan::first_16;

pub(super) const INLINE_BYTES: usize = 15;

/// The top byte of a key's second word is an inline key's length, or one of these.
pub(super) const QUEUED_LONG: u64 = 0xFE << 56;
pub(super) const STORED_LONG: u64 = 0xFF << 56;

/// Two words rather than an array, which the compiler would move through memory and stall on.
///
/// A long key's first word is its hash and then its length, and the rest of the second is where its bytes are.
#[derive(Clone, Copy)]
pub(super) struct PackedKey(pub(super) u64, pub(super) u64);

impl PackedKey {
    #[inline(always)]
    pub(super) fn inline(key: &[u8]) -> PackedKey {
        let bytes = first_16(key);
        PackedKey(bytes as u64, (bytes >> 64) as u64 | (key.len() as u64) << 56)
    }

    /// A key whose bytes are in the queue, before it is [settled](Self::settled).
    #[inline(always)]
    pub(super) fn queued(place: usize, length: usize) -> PackedKey {
        PackedKey(length as u64, QUEUED_LONG | place as u64)
    }

    /// A queued key moved inline if it fits, and else with its hash.
    #[inline(always)]
    pub(super) fn settled(self, queued_bytes: &[u8]) -> PackedKey {
        let key = self.long_bytes(queued_bytes);
        if key.len() <= INLINE_BYTES {
            return PackedKey::inline(key);
        }
        PackedKey(
            rapidhash_v3_nano_inline::<false, false>(key, &DEFAULT_RAPID_SECRETS) << 32 | self.0,
            self.1,
        )
    }

    #[inline(always)]
    pub(super) fn is_long(self) -> bool {
        self.1 >= QUEUED_LONG
    }

    #[inline(always)]
    pub(super) fn place(self) -> usize {
        (self.1 << 8 >> 8) as usize
    }

    #[inline(always)]
    pub(super) fn long_length(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub(super) fn long_bytes(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.place()..][..self.long_length()]
    }

    #[inline(always)]
    pub(super) fn with_bytes<T>(self, long_keys: &[u8], take: impl FnOnce(&[u8]) -> T) -> T {
        let inline = (u128::from(self.1) << 64 | u128::from(self.0)).to_le_bytes();
        take(if self.is_long() { self.long_bytes(long_keys) } else { &inline[..usize::from(inline[15])] })
    }
}

/// A key with its value, or with the fold of its values.
pub(super) struct Entry<V> {
    pub(super) key: PackedKey,
    pub(super) value: V,
}
