//! Writes on their way to the table.

use std::mem::{self, MaybeUninit};

use rapidhash::v3::DEFAULT_RAPID_SECRETS;

use super::key::{INLINE_BYTES, PackedKey, QUEUED_LONG};
use super::slots::Slot;
use crate::scan::{append, first_16, prefetch};

pub(super) const QUEUE_LENGTH: usize = 64;

/// Writes that have not reached the table yet. Their slots are already on the way to the cache.
pub(crate) struct Queue<V> {
    /// The first `length` are initialised.
    writes: [MaybeUninit<Write<V>>; QUEUE_LENGTH],
    length: usize,
    /// The length at which the queue is due. A lot of long keys lower it.
    limit: usize,
    pub(super) long_keys: Vec<u8>,
    pub(super) layout: Layout<V>,
}

pub(super) struct Write<V> {
    pub(super) key: PackedKey,
    pub(super) home: usize,
    pub(super) value: V,
}

/// Where a table's keys belong. `slots` is only ever prefetched through this.
pub(super) struct Layout<V> {
    pub(super) slots: *const Slot<V>,
    pub(super) capacity: usize,
    pub(super) seeds: [u64; 2],
}

impl<V> Layout<V> {
    /// A long key passes 0 for its second word, which changes when it is stored.
    #[inline(always)]
    pub(super) fn home(&self, low: u64, high: u64) -> usize {
        let product = u128::from(low ^ self.seeds[0]) * u128::from(high ^ self.seeds[1]);
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((u128::from(hash) * self.capacity as u128) >> 64) as usize
    }
}

impl<V> Queue<V> {
    /// [`Combine::absorb`] must be given the empty queue before its first write.
    pub(crate) fn new() -> Self {
        let layout = Layout { slots: std::ptr::null(), capacity: 0, seeds: [0; 2] };
        let writes = [const { MaybeUninit::uninit() }; QUEUE_LENGTH];
        Queue { writes, length: 0, limit: QUEUE_LENGTH, long_keys: Vec::new(), layout }
    }

    /// Returns whether the queue must now be given to [`Combine::absorb`].
    #[inline(always)]
    pub(crate) fn push(&mut self, key: &[u8], value: V) -> bool {
        let (key, home) = if (1..=INLINE_BYTES).contains(&key.len()) {
            let bytes = first_16(key);
            let key = PackedKey(bytes as u64, (bytes >> 64) as u64 | (key.len() as u64 + 1) << 56);
            (key, self.layout.home(key.0, key.1))
        } else {
            let key = self.pack_long(key);
            (key, self.layout.home(key.0, 0))
        };
        let slot = self.layout.slots.wrapping_add(home);
        prefetch(slot);
        prefetch(slot.wrapping_add(1).wrapping_byte_sub(1));
        self.writes[self.length].write(Write { key, home, value });
        self.length += 1;
        self.length >= self.limit
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Empties the queue, even if the iterator is not used up; the rest is then leaked.
    #[inline(always)]
    pub(super) fn drain(&mut self) -> (impl Iterator<Item = Write<V>>, &[u8]) {
        self.limit = QUEUE_LENGTH;
        let writes = &self.writes[..mem::take(&mut self.length)];
        // SAFETY: These were initialised, and with `length` at 0 nothing reads them again.
        (writes.iter().map(|write| unsafe { write.assume_init_read() }), &self.long_keys)
    }

    pub(crate) fn clear(&mut self) {
        self.drain().0.for_each(drop);
        self.long_keys.clear();
    }

    pub(super) fn queued(&self) -> &[Write<V>] {
        // SAFETY: The first `length` are initialised.
        unsafe { self.writes[..self.length].assume_init_ref() }
    }

    /// The empty key counts as long too, which spares short ones a test.
    #[inline(never)]
    fn pack_long(&mut self, key: &[u8]) -> PackedKey {
        let place = self.long_keys.len() as u64;
        self.long_keys.extend_from_slice(&(key.len() as u32).to_le_bytes());
        append(&mut self.long_keys, key);
        if self.long_keys.len() >= 1 << 16 {
            self.limit = 0;
        }
        let hash = rapidhash::v3::rapidhash_v3_nano_inline::<false, false>(key, &DEFAULT_RAPID_SECRETS);
        PackedKey(hash, QUEUED_LONG | place)
    }
}
