//! Sorts entries by way of a 16-byte item for each.
//!
//! An item is 11 bytes of the key, how many bytes the key has from there on (12 for more), and the entry's
//! offset. Sorting items as numbers therefore orders keys by those bytes and keeps equal keys in the order
//! pushed. Items that tie and have more bytes are loaded with the next 11 and sorted again.

use plugin_api::abi::entries::Bounds;
use plugin_api::scan::{first_16, min_max, prefetch};

pub type Item = u128;

const ITEM_KEY_BYTES: usize = 11;
/// Up to this many items are sorted by insertion.
const SMALL: usize = 24;
/// In bits. More buckets than this gives would be written to with a cache miss each.
const WIDEST_DIGIT: u32 = 12;
/// How many entries ahead memory is asked for.
pub const AHEAD: usize = 16;

#[inline(always)]
pub fn item(key_rest: &[u8], offset: usize) -> Item {
    let length = key_rest.len().min(ITEM_KEY_BYTES + 1) as u128;
    first_16(key_rest).swap_bytes() >> 40 << 40 | length << 32 | u128::from(offset as u32)
}

#[inline(always)]
pub fn offset(item: Item) -> usize {
    item as u32 as usize
}

/// The items of equal keys always tie.
#[inline(always)]
pub fn ties(left: Item, right: Item) -> bool {
    left >> 32 == right >> 32
}

#[inline(always)]
fn key_of(item: Item, data: &[u8]) -> &[u8] {
    Bounds::at(data, offset(item)).key(data)
}

/// `items` are in the order of their offsets, and hold their keys' bytes from `depth`, before which all agree.
pub fn sort(items: &mut [Item], scratch: &mut [Item], data: &[u8], depth: usize) {
    let (mut counts, mut tied) = (Vec::new(), Vec::new());
    // Ranges of loaded items whose keys agree up to a depth. It is a stack, since keys may agree for megabytes.
    let mut unsorted = vec![(0..items.len(), depth)];
    while let Some((range, depth)) = unsorted.pop() {
        let group = &mut items[range.clone()];
        if group.is_sorted_by(|a, b| a >> 32 > b >> 32) {
            group.reverse();
        } else if !group.is_sorted() {
            radix_sort(group, &mut scratch[..range.len()], &mut counts);
        }
        let (mut start, depth) = (range.start, depth + ITEM_KEY_BYTES);
        while start < range.end {
            // Many small groups are asked for together, so that their cache misses overlap.
            let mut fetched = 0;
            for group in items[start..range.end].chunk_by(|&a, &b| ties(a, b)) {
                if group.len() > 1 && (group[0] >> 32) as u8 as usize > ITEM_KEY_BYTES {
                    tied.push(start..start + group.len());
                    fetch(&group[..group.len().min(AHEAD)], data, depth);
                    fetched += group.len();
                }
                start += group.len();
                if fetched >= AHEAD {
                    break;
                }
            }
            for range in tied.drain(..) {
                unsorted.extend(
                    load_differing(&mut items[range.clone()], data, depth).map(|depth| (range, depth)),
                );
            }
        }
    }
}

#[inline(always)]
fn fetch(items: &[Item], data: &[u8], depth: usize) {
    for &item in items {
        let entry = data.as_ptr().wrapping_add(offset(item));
        prefetch(entry);
        prefetch(entry.wrapping_add(depth + ITEM_KEY_BYTES));
    }
}

/// Reloads the items from `depth`, and returns whether that tells any apart.
#[inline(always)]
pub fn load(items: &mut [Item], data: &[u8], depth: usize) -> bool {
    let mut differences = 0;
    for index in 0..items.len() {
        items.get(index + AHEAD).inspect(|&&ahead| fetch(&[ahead], data, depth));
        items[index] = item(&key_of(items[index], data)[depth..], offset(items[index]));
        differences |= items[index] ^ items[0];
    }
    differences >> 32 != 0
}

/// Reloads the items from about where their keys first differ, and returns that depth. `None` if all are equal.
#[inline(always)]
fn load_differing(items: &mut [Item], data: &[u8], depth: usize) -> Option<usize> {
    if load(items, data, depth) {
        return Some(depth);
    }
    if (items[0] >> 32) as u8 as usize <= ITEM_KEY_BYTES {
        return None;
    }
    let first = &key_of(items[0], data)[depth..];
    let (mut common, mut longest) = (first.len(), first.len());
    for &item in &items[1..] {
        let rest = &key_of(item, data)[depth..];
        (common, longest) = (shared_length(&first[..common], rest), longest.max(rest.len()));
    }
    (common < longest).then_some(depth + common).inspect(|&depth| _ = load(items, data, depth))
}

/// How many first bytes two keys share.
#[inline]
pub fn shared_length(left: &[u8], right: &[u8]) -> usize {
    let (limit, mut shared) = (left.len().min(right.len()), 0);
    while shared < limit {
        let differences = first_16(&left[shared..]) ^ first_16(&right[shared..]);
        if differences != 0 {
            return limit.min(shared + differences.trailing_zeros() as usize / 8);
        }
        shared += 16;
    }
    limit
}

/// Most significant digit first, starting at the first bit in which the keys differ. Each pass is stable.
fn radix_sort(items: &mut [Item], scratch: &mut [Item], counts: &mut Vec<u32>) {
    if items.len() <= SMALL {
        return insertion_sort(items);
    }
    let differences = items.iter().fold(0, |bits, item| bits | item ^ items[0]) >> 32;
    let Some(top_bit) = differences.checked_ilog2() else { return };
    // Text uses few of a byte's values, so the digit is wider than the count alone would call for.
    let width = (items.len().ilog2() + 2).min(WIDEST_DIGIT);
    let shift = 32 + (top_bit + 1).saturating_sub(width);
    // Loading the digit's bytes is cheaper than shifting 128 bits by a variable.
    const { assert!(cfg!(target_endian = "little")) };
    let byte = (shift as usize / 8).min(12);
    let digit = |item: &Item| {
        let bytes = bytemuck::pod_read_unaligned::<u32>(&bytemuck::bytes_of(item)[byte..byte + 4]);
        (bytes >> (shift - 8 * byte as u32)) as usize & ((1 << width) - 1)
    };

    let base = counts.len();
    counts.resize(base + (1 << width), 0);
    let ends = &mut counts[base..];
    items.iter().for_each(|item| ends[digit(item)] += 1);
    let mut largest = 0;
    ends.iter_mut().fold(0, |start, count| {
        largest |= *count;
        start + std::mem::replace(count, start)
    });
    for item in items.iter() {
        let end = &mut ends[digit(item)];
        scratch[*end as usize] = *item;
        *end += 1;
    }
    items.copy_from_slice(scratch);

    // Neighbouring small buckets are sorted together, which saves a call and a branch for each.
    let (mut small_start, mut start) = (0, 0);
    if largest as usize > SMALL {
        for bucket in base..counts.len() {
            let end = counts[bucket] as usize;
            if end - start > SMALL {
                insertion_sort(&mut items[small_start..start]);
                radix_sort(&mut items[start..end], &mut scratch[..end - start], counts);
                small_start = end;
            }
            start = end;
        }
    }
    insertion_sort(&mut items[small_start..]);
    counts.truncate(base);
}

/// An item that is one place out of order costs no branch.
#[inline(always)]
fn insertion_sort(items: &mut [Item]) {
    let Some(mut largest) = items.first().copied() else { return };
    for index in 1..items.len() {
        let (item, mut place) = (items[index], index - 1);
        let smaller;
        (smaller, largest) = min_max(item, largest);
        while place > 0 && smaller < items[place - 1] {
            items[place] = items[place - 1];
            place -= 1;
        }
        items[place] = smaller;
    }
    items[items.len() - 1] = largest;
}
