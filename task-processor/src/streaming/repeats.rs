//! Counts repeats of a short record, such as `word TAB 1`, so that the shuffle sorts it once.
//!
//! A key has one slot, which holds its latest value. Whatever else needs the slot sends that record on first,
//! so the values of each key keep their order.

use anyhow::Result;
use plugin_api::scan::{first_16, prefetch};

pub struct Repeats {
    /// Empty until the first short record, so that a job with long ones pays nothing.
    slots: Vec<Slot>,
    /// A power of two.
    slot_count: usize,
    /// Records whose slots are on their way to the cache.
    queue: Vec<(usize, Slot)>,
}

/// The last byte of `key` and of `value` is its length. A slot with no `count` is free.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot {
    key: u128,
    value: u64,
    count: u16,
}

/// Enough for nine tenths of the words in a text, and still within the processor's caches.
const MAX_SLOTS: usize = 1 << 16;
const QUEUE_LENGTH: usize = 64;

impl Repeats {
    pub fn new(max_bytes: usize) -> Self {
        let slot_count = 1 << (max_bytes / size_of::<Slot>()).clamp(1, MAX_SLOTS).ilog2();
        Repeats { slots: Vec::new(), slot_count, queue: Vec::new() }
    }

    /// `emit` gets a key, a value and how often in a row the key had it, now or in a later call.
    #[inline(always)]
    pub fn add(
        &mut self,
        key: &[u8],
        value: &[u8],
        mut emit: impl FnMut(&[u8], &[u8], u16) -> Result<()>,
    ) -> Result<()> {
        let value_fits = value.len() < 8;
        if key.len() >= 16 || (self.slots.is_empty() && !value_fits) {
            return emit(key, value, 1);
        }
        if self.slots.is_empty() {
            self.slots = vec![Slot::default(); self.slot_count];
        }
        let packed_key = first_16(key) | (key.len() as u128) << 120;
        let index = hash(packed_key) & (self.slot_count - 1);
        if !value_fits {
            self.count_queued(&mut emit)?;
            self.slots[index].empty_into(&mut emit)?;
            return emit(key, value, 1);
        }
        prefetch(&self.slots[index]);
        let value = first_16(value) as u64 | (value.len() as u64) << 56;
        self.queue.push((index, Slot { key: packed_key, value, count: 1 }));
        if self.queue.len() == QUEUE_LENGTH { self.count_queued(&mut emit) } else { Ok(()) }
    }

    /// Emits all that is still held.
    pub fn flush(&mut self, mut emit: impl FnMut(&[u8], &[u8], u16) -> Result<()>) -> Result<()> {
        self.count_queued(&mut emit)?;
        self.slots.iter_mut().try_for_each(|slot| slot.empty_into(&mut emit))
    }

    #[inline(never)]
    fn count_queued(&mut self, emit: &mut impl FnMut(&[u8], &[u8], u16) -> Result<()>) -> Result<()> {
        for (index, record) in self.queue.drain(..) {
            let slot = &mut self.slots[index];
            if (slot.key == record.key) & (slot.value == record.value) & (slot.count < u16::MAX) {
                slot.count += 1;
            } else {
                slot.empty_into(emit)?;
                *slot = record;
            }
        }
        Ok(())
    }
}

impl Slot {
    #[inline]
    fn empty_into(&mut self, emit: &mut impl FnMut(&[u8], &[u8], u16) -> Result<()>) -> Result<()> {
        let (key, value) = (self.key.to_le_bytes(), self.value.to_le_bytes());
        match std::mem::take(&mut self.count) {
            0 => Ok(()),
            count => emit(&key[..key[15].into()], &value[..value[7].into()], count),
        }
    }
}

/// Keys that collide only lose their counting.
#[inline]
fn hash(key: u128) -> usize {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    (((key as u64) ^ ((key >> 64) as u64).wrapping_mul(ODD)).wrapping_mul(ODD) >> 48) as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_key_keeps_its_values_in_order(
            records in prop::collection::vec(("[\0a]{0,2}|k{14,17}", "[\0a]{0,1}|v{6,9}"), 0..300),
            max_bytes in 0..1000usize,
        ) {
            let mut expected: Vec<_> = records.into_iter().map(|(key, value)| (key.into_bytes(), value.into_bytes())).collect();
            let (mut repeats, mut emitted) = (Repeats::new(max_bytes), Vec::new());
            let mut emit = |key: &[u8], value: &[u8], count: u16| {
                emitted.extend(std::iter::repeat_n((key.to_vec(), value.to_vec()), count.into()));
                Ok(())
            };
            expected.iter().for_each(|(key, value)| repeats.add(key, value, &mut emit).unwrap());
            repeats.flush(emit).unwrap();
            expected.sort_by(|a, b| a.0.cmp(&b.0));
            emitted.sort_by(|a, b| a.0.cmp(&b.0));
            prop_assert_eq!(emitted, expected);
        }
    }
}
