//! A key as it sits in a slot.

pub(super) const INLINE_BYTES: usize = 15;

/// The top byte of a key's second word: 0 for an empty slot, one more than an inline key's length, or one of
/// these. A long key's first word is its hash, and the rest of the second is where its bytes are.
pub(super) const QUEUED_LONG: u64 = 0xFE << 56;
pub(super) const STORED_LONG: u64 = 0xFF << 56;

/// Two words rather than an array, which the compiler would move through memory and stall on.
#[derive(Clone, Copy, Default)]
pub(super) struct PackedKey(pub(super) u64, pub(super) u64);

impl PackedKey {
    #[inline(always)]
    pub(super) fn is_long(self) -> bool {
        self.1 >= QUEUED_LONG
    }
}

#[inline(always)]
pub(super) fn place(key: PackedKey) -> usize {
    (key.1 << 8 >> 8) as usize
}

/// A long key with the length before it.
#[inline(always)]
pub(super) fn long_key(buffer: &[u8], key: PackedKey) -> &[u8] {
    let framed = &buffer[place(key)..];
    &framed[..4 + u32::from_le_bytes([framed[0], framed[1], framed[2], framed[3]]) as usize]
}

#[inline(always)]
pub(super) fn with_bytes<T>(key: PackedKey, long_keys: &[u8], take: impl FnOnce(&[u8]) -> T) -> T {
    let inline = (u128::from(key.1) << 64 | u128::from(key.0)).to_le_bytes();
    take(if key.is_long() { &long_key(long_keys, key)[4..] } else { &inline[..usize::from(inline[15]) - 1] })
}
