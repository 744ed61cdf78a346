//! The form in which keys and values travel through the shuffle.
//!
//! An entry is the key's length and the payload's length, then the key and the payload. The lengths take a byte
//! each if both are under 255. Otherwise those two bytes are 255, and each length follows in four little-endian bytes.
//!
//! Keys order as bytes. A payload is one or more self-delimiting values, so the payloads of equal keys can be joined
//! by appending. With several partitions, a key starts with its partition's number.

use crate::scan::append;

pub const SHORT_HEADER: usize = 2;
pub const LONG_HEADER: usize = 10;
const LONG: u8 = u8::MAX;

/// A partition's number takes two big-endian bytes.
pub const MAX_PARTITIONS: usize = u16::MAX as usize;

/// How many bytes of each key hold its partition.
#[inline]
pub fn partition_width(partitions: usize) -> usize {
    if partitions > 1 { 2 } else { 0 }
}

/// Where an entry's parts start in the bytes that hold it, and where it ends.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    pub start: usize,
    pub key: usize,
    pub payload: usize,
    pub end: usize,
}

impl Bounds {
    /// Those of the entry at `start`.
    #[inline(always)]
    pub fn at(bytes: &[u8], start: usize) -> Bounds {
        let short = &bytes[start..start + SHORT_HEADER];
        let (key, key_length, payload_length) = if short[0] == LONG {
            let lengths = bytes[start + SHORT_HEADER..start + LONG_HEADER].as_chunks().0;
            (start + LONG_HEADER, u32::from_le_bytes(lengths[0]), u32::from_le_bytes(lengths[1]))
        } else {
            (start + SHORT_HEADER, short[0].into(), short[1].into())
        };
        let payload = key + key_length as usize;
        Bounds { start, key, payload, end: payload + payload_length as usize }
    }

    #[inline(always)]
    pub fn entry(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start..self.end]
    }

    #[inline(always)]
    pub fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.key..self.payload]
    }

    #[inline(always)]
    pub fn payload(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.payload..self.end]
    }

    /// Makes the payload take in the next `extra` bytes, unless its header is too short to say so.
    #[inline(always)]
    pub fn lengthen(&mut self, bytes: &mut [u8], extra: usize) -> bool {
        let length = self.end + extra - self.payload;
        match &mut bytes[self.start..self.key] {
            [_, _] if length >= LONG.into() => return false,
            [_, short] => *short = length as u8,
            long => long[LONG_HEADER - 4..].copy_from_slice(&(length as u32).to_le_bytes()),
        }
        self.end += extra;
        true
    }
}

/// Starts an entry, and returns where its key starts. Append the key and the payload, and then call [`close`].
#[inline(always)]
pub fn open(entries: &mut Vec<u8>) -> usize {
    entries.extend_from_slice(&[LONG; SHORT_HEADER]);
    entries.len()
}

#[inline(always)]
pub fn close(entries: &mut Vec<u8>, key_start: usize, key_end: usize) {
    let lengths = [key_end - key_start, entries.len() - key_end];
    if lengths[0].max(lengths[1]) < LONG.into() {
        entries[key_start - SHORT_HEADER..key_start].copy_from_slice(&lengths.map(|length| length as u8));
    } else {
        insert_long_lengths(entries, key_start, lengths);
    }
}

#[inline(never)]
fn insert_long_lengths(entries: &mut Vec<u8>, key_start: usize, lengths: [usize; 2]) {
    let (lengths, end) = (lengths.map(|length| (length as u32).to_le_bytes()), entries.len());
    let lengths = lengths.as_flattened();
    entries.extend_from_slice(lengths);
    entries.copy_within(key_start..end, key_start + lengths.len());
    entries[key_start..][..lengths.len()].copy_from_slice(lengths);
}

#[inline(always)]
pub fn push(entries: &mut Vec<u8>, key: &[u8], payload: &[u8]) {
    let key_start = open(entries);
    append(entries, key);
    append(entries, payload);
    close(entries, key_start, key_start + key.len());
}

/// The bounds of each entry, when each comes after `gap` other bytes.
#[inline(always)]
pub fn bounds(entries: &[u8], gap: usize) -> impl Iterator<Item = Bounds> {
    let mut next = 0;
    std::iter::from_fn(move || {
        (next < entries.len()).then(|| Bounds::at(entries, next + gap)).inspect(|entry| next = entry.end)
    })
}

/// The key and payload of each entry.
#[inline]
pub fn iter(entries: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    bounds(entries, 0).map(|entry| (entry.key(entries), entry.payload(entries)))
}
