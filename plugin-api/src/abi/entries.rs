//! The form in which keys and values travel through the shuffle.
//!
//! An entry is the key's length and the payload's length, each four little-endian bytes, then the key and
//! the payload. Keys order as bytes. A payload is one or more self-delimiting values, so the payloads of
//! equal keys can be joined by appending. With several partitions, a key starts with its partition's number.

pub const HEADER: usize = 8;

/// A partition's number takes two big-endian bytes.
pub const MAX_PARTITIONS: usize = u16::MAX as usize;

/// How many bytes of each key hold its partition.
#[inline]
pub fn partition_width(partitions: usize) -> usize {
    if partitions > 1 { 2 } else { 0 }
}

#[inline]
pub fn header(key_length: usize, payload_length: usize) -> [u8; HEADER] {
    (key_length as u64 | (payload_length as u64) << 32).to_le_bytes()
}

/// The key's and the payload's length in the entry that `entries` starts with.
#[inline]
pub fn lengths(entries: &[u8]) -> (usize, usize) {
    let header = u64::from_le_bytes(*entries.first_chunk().expect("an entry starts with a header"));
    (header as u32 as usize, (header >> 32) as usize)
}

#[inline(always)]
pub fn push(entries: &mut Vec<u8>, key: &[u8], payload: &[u8]) {
    entries.extend_from_slice(&header(key.len(), payload.len()));
    crate::scan::append(entries, key);
    crate::scan::append(entries, payload);
}

/// The key and payload of each entry.
#[inline]
pub fn iter(mut entries: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        if entries.is_empty() {
            return None;
        }
        let (key_length, payload_length) = lengths(entries);
        let (entry, rest) = entries[HEADER..].split_at(key_length + payload_length);
        entries = rest;
        Some(entry.split_at(key_length))
    })
}
