//! Hadoop's partitioners and key orders, expressed as bytes for a shuffle that knows only byte order.
//!
//! ```text
//! shuffle key = [partition] key                                      in the default order
//!             | [partition] rank key item NUL key-start item-start   with a comparator or `aggregate`
//! payload     = ([REPEATED count] length value)...
//! ```
//!
//! The whole key breaks ties of rank, so a key's records always stay together.

use anyhow::Result;
use plugin_api::SortKey;
use plugin_api::abi::entries::partition_width;
use plugin_api::scan::append;

use super::aggregate;
use super::key_fields::KeyFields;

pub struct ShuffleKeys {
    pub partitions: u16,
    pub partitioner: Partitioner,
    /// `None` orders keys as unsigned bytes.
    pub comparator: Option<KeyFields>,
    /// Whether the reducer is `aggregate`.
    pub has_items: bool,
}

pub enum Partitioner {
    Bytes,
    Offset,
    Fields(Box<KeyFields>),
    /// KeyFieldBasedPartitioner with no options: Java's `String.hashCode`.
    Utf16,
}

/// Reusable room for one record.
#[derive(Default)]
pub struct Scratch {
    key: SortKey,
    payload: Vec<u8>,
}

impl ShuffleKeys {
    /// The shuffle key and the payload of a record that comes `count` times.
    #[inline]
    pub fn encode<'a>(
        &self,
        key: &'a [u8],
        value: &[u8],
        count: u16,
        scratch: &'a mut Scratch,
    ) -> Result<[&'a [u8]; 2]> {
        let (item, value) =
            if self.has_items { aggregate::split_item(key, value)? } else { (&[][..], value) };
        scratch.payload.clear();
        write_value(value, count, &mut scratch.payload);
        if self.partitions == 1 && !self.is_ranked() {
            return Ok([key, &scratch.payload]);
        }
        let out = &mut scratch.key;
        out.0.clear();
        if self.partitions > 1 {
            out.0.extend(((self.partitioner.hash(key) % u32::from(self.partitions)) as u16).to_be_bytes());
        }
        if self.is_ranked() {
            self.write_ranked(key, item, out)?;
        } else {
            append(&mut out.0, key);
        }
        Ok([&out.0, &scratch.payload])
    }

    /// The key and the item in a shuffle key.
    #[inline]
    pub fn decode<'a>(&self, encoded: &'a [u8]) -> [&'a [u8]; 2] {
        if !self.is_ranked() {
            return [&encoded[partition_width(self.partitions.into())..], &[]];
        }
        let (body, &[_nul, ref starts @ ..]) = encoded.split_last_chunk::<9>().expect("it was encoded here");
        let [key, item] = [0, 1].map(|index| u32::from_le_bytes(starts.as_chunks().0[index]) as usize);
        [&body[key..item], &body[item..]]
    }

    fn is_ranked(&self) -> bool {
        self.comparator.is_some() || self.has_items
    }

    fn write_ranked(&self, key: &[u8], item: &[u8], out: &mut SortKey) -> Result<()> {
        if let Some(comparator) = &self.comparator {
            comparator.write_rank(key, out);
        }
        if self.has_items {
            // Otherwise an item could sort one key into the middle of a longer one.
            out.push_text(key, false);
        }
        let starts = [u32::try_from(out.0.len())?, u32::try_from(out.0.len() + key.len())?];
        for piece in [key, item, &[0], starts.map(u32::to_le_bytes).as_flattened()] {
            append(&mut out.0, piece);
        }
        Ok(())
    }
}

/// The values in a payload, each with how often it comes.
#[inline]
pub fn values(mut payload: &[u8]) -> impl Iterator<Item = (&[u8], u16)> {
    std::iter::from_fn(move || {
        let mut count = 1;
        if let &[REPEATED, low, high, ref rest @ ..] = payload {
            (count, payload) = (u16::from_le_bytes([low, high]), rest);
        }
        let length = match *payload.split_off_first()? {
            LONG_VALUE => u32::from_le_bytes(*payload.split_off(..4)?.first_chunk()?) as usize,
            length => length.into(),
        };
        Some((payload.split_off(..length)?, count))
    })
}

/// Stands for a length that follows in four bytes.
const LONG_VALUE: u8 = u8::MAX;
/// Comes before a two-byte count, and is above every one-byte length.
const REPEATED: u8 = LONG_VALUE - 1;

#[inline]
fn write_value(value: &[u8], count: u16, out: &mut Vec<u8>) {
    if count > 1 {
        out.push(REPEATED);
        out.extend(count.to_le_bytes());
    }
    if value.len() < REPEATED.into() {
        out.push(value.len() as u8);
    } else {
        out.push(LONG_VALUE);
        out.extend(u32::try_from(value.len()).expect("records are limited in size").to_le_bytes());
    }
    append(out, value);
}

impl Partitioner {
    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let step = |hash: i32, unit: i32| hash.wrapping_mul(31).wrapping_add(unit);
        let signed = |hash, bytes: &[u8]| bytes.iter().map(|&byte| i32::from(byte as i8)).fold(hash, step);
        let hash = match self {
            Partitioner::Bytes => signed(1, key),
            Partitioner::Offset => key.last_chunk().map_or(0, |&low| i32::from_be_bytes(low)),
            Partitioner::Fields(fields) => fields.select(key).fold(0, signed),
            // Hadoop would hash U+FFFD for every invalid byte, and crowd such keys into a few parts.
            Partitioner::Utf16 => key.utf8_chunks().fold(0, |hash, chunk| {
                signed(chunk.valid().encode_utf16().map(i32::from).fold(hash, step), chunk.invalid())
            }),
        };
        (hash & i32::MAX) as u32
    }
}
