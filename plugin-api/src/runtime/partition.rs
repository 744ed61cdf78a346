//! Encodes a logic's keys and values as shuffle entries, each marked with its partition.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::{BATCH_BYTES, TOO_LARGE};
use crate::abi::{Sink, entries};
use crate::{AsValue, Key, Value, key, value};

pub(crate) enum Partitioner<K> {
    /// A fixed hash of the key's first fields, or of all of it.
    Hash(Option<usize>),
    Custom(Rc<Choose<K>>),
}

type Choose<K> = dyn Fn(&K, usize) -> usize;

impl<K> Clone for Partitioner<K> {
    fn clone(&self) -> Self {
        match self {
            Partitioner::Hash(fields) => Partitioner::Hash(*fields),
            Partitioner::Custom(choose) => Partitioner::Custom(choose.clone()),
        }
    }
}

pub(crate) struct EntryBuffer<K> {
    entries: Vec<u8>,
    partitions: usize,
    partitioner: Partitioner<K>,
    scratch: K,
}

impl<K: Key> EntryBuffer<K> {
    pub(crate) fn new(partitions: usize, partitioner: Partitioner<K>) -> Self {
        EntryBuffer { entries: Vec::new(), partitions, partitioner, scratch: K::default() }
    }

    #[inline(always)]
    pub(crate) fn push<V: Value>(
        &mut self,
        encode_key: impl FnOnce(&mut Vec<u8>),
        value: impl AsValue<V>,
        sink: &mut Sink,
    ) -> Result<()> {
        let key_start = entries::open(&mut self.entries);
        if self.partitions > 1 {
            self.entries.extend_from_slice(&[0; 2]);
        }
        encode_key(&mut self.entries);
        if self.partitions > 1 {
            self.mark_partition(key_start)?;
        }
        let key_end = self.entries.len();
        value::write(value, &mut self.entries)?;
        entries::close(&mut self.entries, key_start, key_end);
        if self.entries.len() >= BATCH_BYTES { self.flush(sink) } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        ensure!(self.entries.len() < 1 << 31, TOO_LARGE);
        sink.entries(self.entries[..].into())?;
        self.entries.clear();
        Ok(())
    }

    fn mark_partition(&mut self, key_start: usize) -> Result<()> {
        let (mark, encoded) = self.entries[key_start..].split_at_mut(2);
        let partition = match &self.partitioner {
            Partitioner::Hash(fields) => {
                let length = key::prefix_length(&mut self.scratch, encoded, *fields)?;
                (rapidhash::v3::rapidhash_v3(&encoded[..length]) % self.partitions as u64) as usize
            }
            Partitioner::Custom(choose) => {
                key::decode(&mut self.scratch, encoded)?;
                choose(&self.scratch, self.partitions)
            }
        };
        let last = self.partitions - 1;
        ensure!(partition <= last, "the partitioner chose {partition}, but partitions go from 0 to {last}");
        mark.copy_from_slice(&(partition as u16).to_be_bytes());
        Ok(())
    }
}
