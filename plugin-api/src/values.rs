//! The values of one group, streamed from the shuffle.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Error, Result};

use crate::abi::{EntrySource, entries};
use crate::runtime::table::combine_failed;
use crate::{Bytes, Key, Value, key, scan, value};

pub(crate) type CombineFn<V> = Rc<dyn Fn(&mut V, V) -> Result<()>>;

/// An iterator over the values of one key, or of one group under
/// [`Job::group_by_first`](crate::Job::group_by_first). It streams, so a group may be larger than memory.
///
/// Without a combine, a key's values come in input order. With one, each key has exactly one value: the fold
/// of all that were written.
pub struct Values<'a, 'b, K, V> {
    source: &'a mut EntrySource<'b>,
    combine: Option<CombineFn<V>>,
    group_fields: Option<usize>,
    partition_width: usize,
    /// The current batch of entries. `at..payload_end` is the unread part of the current entry's payload,
    /// and the next entry starts at `payload_end`.
    batch: Vec<u8>,
    at: usize,
    payload_end: usize,
    range_has_ended: bool,
    /// Whether the next entry has been seen to be in another group.
    group_has_ended: bool,
    /// Where the current entry's key is in `batch`. Every key in the group has its first `group_length` bytes.
    encoded_key: Range<usize>,
    group_length: usize,
    key: K,
    is_key_decoded: bool,
    /// What `next_with_key` lends when the job has a combine.
    folded: Vec<u8>,
    /// Iteration ends at a failure, which is reported when the reducer returns.
    failure: Option<Error>,
}

impl<'a, 'b, K: Key, V: Value> Values<'a, 'b, K, V> {
    /// The whole key of the value that was returned last. It changes within a group under secondary sort.
    #[inline]
    pub fn key(&mut self) -> &K {
        if !std::mem::replace(&mut self.is_key_decoded, true) {
            let decoded = key::decode(&mut self.key, &self.batch[self.encoded_key.clone()]);
            self.note(decoded);
        }
        &self.key
    }

    pub(crate) fn new(
        source: &'a mut EntrySource<'b>,
        combine: Option<CombineFn<V>>,
        group_fields: Option<usize>,
        partitions: usize,
    ) -> Self {
        Values {
            source,
            combine,
            group_fields,
            partition_width: entries::partition_width(partitions),
            batch: Vec::new(),
            at: 0,
            payload_end: 0,
            range_has_ended: true,
            group_has_ended: false,
            encoded_key: 0..0,
            group_length: 0,
            key: K::default(),
            is_key_decoded: false,
            folded: Vec::new(),
            failure: None,
        }
    }

    pub(crate) fn has_many_keys(&self) -> bool {
        self.group_fields.is_some()
    }

    pub(crate) fn next_range(&mut self) -> Result<bool> {
        self.range_has_ended = false;
        self.source.next_range()
    }

    /// Moves to the range's next group and decodes its first key into `key`.
    #[inline(always)]
    pub(crate) fn start_group(&mut self, key: &mut K) -> Result<bool> {
        let Some((key_start, key_end, payload_end)) = self.peek() else {
            return self.check().map(|()| false);
        };
        (self.is_key_decoded, self.group_has_ended) = (false, false);
        self.encoded_key = key_start..key_end;
        (self.at, self.payload_end) = (key_end, payload_end);
        let encoded = &self.batch[key_start..key_end];
        self.group_length = key::prefix_length(&mut self.key, encoded, self.group_fields)?;
        key::decode(key, encoded).map(|()| true)
    }

    /// Passes over what the reducer left unread.
    #[inline(always)]
    pub(crate) fn end_group(&mut self) -> Result<()> {
        while self.enter_entry(true) {}
        self.check()
    }

    #[inline(always)]
    fn check(&mut self) -> Result<()> {
        if self.failure.is_none() { Ok(()) } else { self.failure.take().map_or(Ok(()), Err) }
    }

    #[inline(always)]
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(error)).ok()
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        (self.at, self.payload_end, self.range_has_ended) = (self.batch.len(), self.batch.len(), true);
    }

    /// Where the next entry's key starts and ends, and where its payload ends.
    #[inline(always)]
    fn peek(&mut self) -> Option<(usize, usize, usize)> {
        if self.payload_end == self.batch.len() && !self.refill() {
            return None;
        }
        let entry = entries::Bounds::at(&self.batch, self.payload_end);
        Some((entry.key + self.partition_width, entry.payload, entry.end))
    }

    /// Keeps the current key, at the front.
    #[inline(never)]
    fn refill(&mut self) -> bool {
        let kept = self.encoded_key.len();
        self.batch.copy_within(std::mem::replace(&mut self.encoded_key, 0..kept), 0);
        self.batch.truncate(kept);
        (self.at, self.payload_end) = (kept, kept);
        if !self.range_has_ended {
            let filled =
                self.source.next_entries().map(|entries| self.batch.extend_from_slice(entries.get()));
            self.note(filled);
            self.range_has_ended = self.batch.len() == kept;
        }
        !self.range_has_ended
    }

    /// Moves into the next entry if it has the same key or, with `whole_group`, is in the same group.
    #[inline(always)]
    fn enter_entry(&mut self, whole_group: bool) -> bool {
        if self.group_has_ended {
            return false;
        }
        let Some((key_start, key_end, payload_end)) = self.peek() else { return false };
        let (key, next_key) = (&self.batch[self.encoded_key.clone()], &self.batch[key_start..key_end]);
        if !scan::equal(next_key, key) {
            let group = self.group_fields.and(next_key.get(..self.group_length));
            self.group_has_ended = !group.is_some_and(|group| scan::equal(group, &key[..self.group_length]));
            if self.group_has_ended || !whole_group {
                return false;
            }
            self.is_key_decoded = false;
            self.encoded_key = key_start..key_end;
        }
        (self.at, self.payload_end) = (key_end, payload_end);
        true
    }

    #[inline(always)]
    fn next_written(&mut self, whole_group: bool) -> Option<V> {
        if self.at == self.payload_end && !self.enter_entry(whole_group) {
            return None;
        }
        let decoded = value::read(&self.batch[self.at..], self.payload_end - self.at);
        let (value, length) = self.note(decoded)?;
        self.at += length;
        Some(value)
    }
}

impl<K: Key> Values<'_, '_, K, Bytes> {
    /// Like `next`, but lends the value instead of allocating it, together with its whole key.
    #[inline]
    pub fn next_with_key(&mut self) -> Option<(&K, &[u8])> {
        if self.combine.is_some() {
            self.folded = self.next()?.into();
            self.key();
            return Some((&self.key, &self.folded));
        }
        if self.at == self.payload_end && !self.enter_entry(true) {
            return None;
        }
        let decoded = value::decode::<&[u8]>(&self.batch[self.at..], self.payload_end - self.at);
        let (bytes, length) = self.note(decoded.map(|(bytes, length)| (bytes.len(), length)))?;
        self.at += length;
        self.key();
        Some((&self.key, self.batch.get(self.at.checked_sub(bytes)?..self.at)?))
    }
}

impl<K: Key, V: Value> Iterator for Values<'_, '_, K, V> {
    type Item = V;

    #[inline(always)]
    fn next(&mut self) -> Option<V> {
        let mut total = self.next_written(true)?;
        while self.combine.is_some()
            && let Some(value) = self.next_written(false)
            && let Some(combine) = &self.combine
        {
            let combined = combine(&mut total, value)
                .map_err(|error| combine_failed(error, &self.batch[self.encoded_key.clone()]));
            self.note(combined)?;
        }
        Some(total)
    }
}
