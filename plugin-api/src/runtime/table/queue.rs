//! Writes on their way to the table.

use anyhow::{Result, ensure};

use super::key::{Entry, INLINE_BYTES, PackedKey};
use crate::runtime::TOO_LARGE;
use crate::scan::append;

pub(super) const QUEUE_LENGTH: usize = 256;
/// A queue with this many bytes of keys is due, however few they are.
const KEY_BYTES: usize = 32 << 10;

pub(crate) struct Queue<V> {
    pub(super) writes: Vec<Entry<V>>,
    /// The keys that are not inline, and which writes have them.
    pub(super) key_bytes: Vec<u8>,
    pub(super) outsiders: Vec<u8>,
}

impl<V> Queue<V> {
    pub(crate) fn new() -> Self {
        Queue { writes: Vec::new(), key_bytes: Vec::new(), outsiders: Vec::new() }
    }

    /// Returns whether the queue must now be given to [`Combine::absorb`](super::Combine::absorb).
    #[inline(always)]
    pub(crate) fn push(&mut self, key: &[u8], value: V) -> bool {
        if !(1..=INLINE_BYTES).contains(&key.len()) {
            return self.push_long(key, value);
        }
        self.writes.push(Entry { key: PackedKey::inline(key), value });
        self.writes.len() >= QUEUE_LENGTH
    }

    /// Like `push`. The key is packed only later, since loading bytes that were just stored in pieces stalls.
    #[inline(always)]
    pub(crate) fn push_encoded(&mut self, encode_key: impl FnOnce(&mut Vec<u8>), value: V) -> bool {
        let place = self.key_bytes.len();
        encode_key(&mut self.key_bytes);
        let key = PackedKey::queued(place, self.key_bytes.len() - place);
        self.outsiders.push(self.writes.len() as u8);
        self.writes.push(Entry { key, value });
        self.writes.len() >= QUEUE_LENGTH || self.key_bytes.len() >= KEY_BYTES
    }

    pub(crate) fn len(&self) -> usize {
        self.writes.len()
    }

    pub(crate) fn clear(&mut self) {
        self.writes.clear();
        self.key_bytes.clear();
        self.outsiders.clear();
    }

    /// Leaves only long keys as outsiders.
    #[inline(always)]
    pub(super) fn settle(&mut self) -> Result<()> {
        ensure!(self.key_bytes.len() < 1 << 31, TOO_LARGE);
        let (writes, outsiders, mut kept) = (&mut self.writes[..], &mut self.outsiders[..], 0);
        for index in 0..outsiders.len() {
            let position = outsiders[index];
            let key = writes[usize::from(position)].key.settled(&self.key_bytes);
            (writes[usize::from(position)].key, outsiders[kept]) = (key, position);
            kept += usize::from(key.is_long());
        }
        self.outsiders.truncate(kept);
        Ok(())
    }

    /// The empty key comes here too, which spares short ones a test.
    #[inline(never)]
    fn push_long(&mut self, key: &[u8], value: V) -> bool {
        self.push_encoded(|out| append(out, key), value)
    }
}
