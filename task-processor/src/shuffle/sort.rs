//! The sort buffer: entries at its front, a 16-byte item for each at its back.
//!
//! An item is 11 bytes of the key, how many bytes the key has from there on (12 for more), and the entry's
//! offset. Sorting items as numbers therefore orders keys by those bytes and keeps equal keys in the order
//! pushed. Items that tie and have more bytes are loaded with the next 11 and sorted again.

use anyhow::Result;
use memmap2::MmapMut;
use plugin_api::abi::entries;
use plugin_api::scan::{first_16, loose_32, prefetch};

use crate::memory::map_pages;

type Item = u128;

const ITEM_KEY_BYTES: usize = 11;
/// Each entry needs room for its item, and for a copy while sorting.
const ENTRY_OVERHEAD: usize = 2 * size_of::<Item>();
/// How many entries ahead memory is asked for.
const AHEAD: usize = 16;

pub struct SortBuffer {
    pages: MmapMut,
    entry_bytes: usize,
    count: usize,
}

impl SortBuffer {
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(SortBuffer { pages: map_pages(capacity / 16 * 16)?, entry_bytes: 0, count: 0 })
    }

    pub fn capacity(&self) -> usize {
        self.pages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn entry_bytes(&self) -> usize {
        self.entry_bytes
    }

    /// Returns false if the entry does not fit.
    #[inline(always)]
    pub fn push(&mut self, key: &[u8], sequence: Option<[u8; 8]>, payload: &[u8]) -> bool {
        let (start, capacity) = (self.entry_bytes, self.pages.len());
        let payload_length = payload.len() + if sequence.is_some() { 8 } else { 0 };
        let end = start + entries::HEADER + key.len() + payload_length;
        if end + (self.count + 1) * ENTRY_OVERHEAD > capacity {
            return false;
        }
        // The short copies may run over by 32 bytes, into room that is set aside for sorting.
        let entry = &mut self.pages[start..end + 32];
        entry[..entries::HEADER].copy_from_slice(&entries::header(key.len(), payload_length));
        let after_key = put(&mut entry[entries::HEADER..], key);
        match sequence {
            Some(sequence) => {
                after_key[..8].copy_from_slice(&sequence);
                put(&mut after_key[8..], payload)
            }
            None => put(after_key, payload),
        };
        self.count += 1;
        self.entry_bytes = end;
        let at = capacity - self.count * size_of::<Item>();
        self.pages[at..at + size_of::<Item>()].copy_from_slice(&item(key, start as u32).to_ne_bytes());
        true
    }

    /// Passes every key and payload to `take` in order, and empties the buffer.
    #[inline]
    pub fn drain_sorted(&mut self, mut take: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let count = std::mem::take(&mut self.count);
        // The last byte of an entry of the mean size, up to the three cache lines that are asked for.
        let reach = (std::mem::take(&mut self.entry_bytes) / count.max(1)).clamp(1, 128) - 1;
        let items_start = self.pages.len() - count * ENTRY_OVERHEAD;
        let (data, items) = self.pages.split_at_mut(items_start);
        let (scratch, items) = bytemuck::cast_slice_mut::<u8, Item>(items).split_at_mut(count);
        sort(items, scratch, data);
        for (index, &item) in items.iter().enumerate() {
            if let Some(&ahead) = items.get(index + AHEAD) {
                let entry = data.as_ptr().wrapping_add(ahead as u32 as usize);
                [0, reach / 2, reach].into_iter().for_each(|offset| prefetch(entry.wrapping_add(offset)));
            }
            let (key, payload) = entry_of(item, data);
            take(key, payload)?;
        }
        Ok(())
    }
}

/// Copies `bytes` to the front of `target`, which has 32 to spare, and returns the rest.
#[inline(always)]
fn put<'a>(target: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    match loose_32(bytes) {
        Some(loose) => target[..32].copy_from_slice(&loose),
        None => target[..bytes.len()].copy_from_slice(bytes),
    }
    &mut target[bytes.len()..]
}

#[inline(always)]
fn item(key_rest: &[u8], offset: u32) -> Item {
    let length = key_rest.len().min(ITEM_KEY_BYTES + 1) as u128;
    first_16(key_rest).swap_bytes() >> 40 << 40 | length << 32 | u128::from(offset)
}

#[inline(always)]
fn entry_of(item: Item, data: &[u8]) -> (&[u8], &[u8]) {
    let entry = &data[item as u32 as usize..];
    let (key_length, payload_length) = entries::lengths(entry);
    entry[entries::HEADER..][..key_length + payload_length].split_at(key_length)
}

fn sort(items: &mut [Item], scratch: &mut [Item], data: &[u8]) {
    let mut counts = Vec::new();
    // Ranges of items whose keys agree up to a depth. It is a stack, since keys may agree for megabytes.
    let mut unsorted = vec![(0..items.len(), 0)];
    while let Some((range, mut depth)) = unsorted.pop() {
        let group = &mut items[range.clone()];
        if depth > 0 && !load_deeper(group, data, depth) {
            depth += common_length(group, data, depth);
            load_deeper(group, data, depth);
        }
        radix_sort(group, &mut scratch[..range.len()], &mut counts);
        let (mut start, depth) = (range.start, depth + ITEM_KEY_BYTES);
        for tied in group.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            if tied.len() > 1 && (tied[0] >> 32) as u8 as usize > ITEM_KEY_BYTES {
                if tied.len() <= 4 {
                    tied.sort_unstable_by_key(|&item| (&entry_of(item, data).0[depth..], item as u32));
                } else {
                    unsorted.push((start..start + tied.len(), depth));
                }
            }
            start += tied.len();
        }
    }
}

/// Reloads the items from `depth`, and returns whether that tells any apart.
fn load_deeper(items: &mut [Item], data: &[u8], depth: usize) -> bool {
    let mut differences = 0;
    for index in 0..items.len() {
        if let Some(&ahead) = items.get(index + AHEAD) {
            let entry = data.as_ptr().wrapping_add(ahead as u32 as usize);
            prefetch(entry);
            prefetch(entry.wrapping_add(entries::HEADER + depth + ITEM_KEY_BYTES));
        }
        items[index] = item(&entry_of(items[index], data).0[depth..], items[index] as u32);
        differences |= items[index] ^ items[0];
    }
    differences >> 32 != 0
}

/// How many bytes from `depth` all the keys share.
fn common_length(items: &[Item], data: &[u8], depth: usize) -> usize {
    let rest = |item: &Item| &entry_of(*item, data).0[depth..];
    items.iter().map(rest).fold(rest(&items[0]), |common, key| &common[..shared_length(common, key)]).len()
}

/// How many first bytes two keys share.
#[inline]
pub fn shared_length(left: &[u8], right: &[u8]) -> usize {
    let (limit, mut shared) = (left.len().min(right.len()), 0);
    while shared < limit {
        let differences = first_16(&left[shared..]) ^ first_16(&right[shared..]);
        shared += differences.trailing_zeros() as usize / 8;
        if differences != 0 {
            break;
        }
    }
    shared.min(limit)
}

/// Most significant digit first, starting at the first bit in which the keys differ.
fn radix_sort(items: &mut [Item], scratch: &mut [Item], counts: &mut Vec<u32>) {
    const SMALL: usize = 48;
    let differences = || items.iter().fold(0, |bits, item| bits | item ^ items[0]) >> 32;
    let differences = if items.len() > SMALL { differences() } else { 0 };
    if differences == 0 {
        // Items of equal keys are already in the order of their offsets, or its reverse, which this detects.
        return items.sort_unstable();
    }
    // Text uses few of a byte's values, so the digit is wider than the count alone would call for.
    let width = (items.len().ilog2() + 1).min(16);
    let shift = 32 + (differences.ilog2() + 1).saturating_sub(width);
    let digit = |item: Item| (item >> shift) as usize & ((1 << width) - 1);

    let base = counts.len();
    counts.resize(base + (1 << width), 0);
    let ends = &mut counts[base..];
    items.iter().for_each(|&item| ends[digit(item)] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for &item in items.iter() {
        let end = &mut ends[digit(item)];
        scratch[*end as usize] = item;
        *end += 1;
    }
    items.copy_from_slice(scratch);

    // Neighbouring small buckets are sorted together, which saves a call and a branch for each.
    let (mut small_start, mut start) = (0, 0);
    for bucket in base..counts.len() {
        let end = counts[bucket] as usize;
        if end - small_start > 16 {
            items[small_start..start].sort_unstable();
            small_start = start;
            if end - start > 16 {
                radix_sort(&mut items[start..end], &mut scratch[start..end], counts);
                small_start = end;
            }
        }
        start = end;
    }
    items[small_start..].sort_unstable();
    counts.truncate(base);
}
