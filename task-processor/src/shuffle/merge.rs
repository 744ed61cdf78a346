//! Merges one key range of several runs with a loser tree.
//!
//! Equal keys leave by their sequence numbers, if they have any, and then in run order.

use std::hint::select_unpredictable;

use anyhow::Result;
use plugin_api::abi::entries;
use plugin_api::scan::first_16;

use super::sort::shared_length;
use super::{KeyRange, Run};

/// 15 bytes of a key from where the range's keys can differ, then how many it has from there (16 for more).
type Prefix = u128;
const EXHAUSTED: Prefix = u128::MAX;

pub struct Merge<'a> {
    range: &'a KeyRange,
    /// How many first bytes all keys in the range share.
    shared: usize,
    ordered: bool,
    cursors: Vec<Cursor<'a>>,
    prefixes: Vec<Prefix>,
    /// The winner, and then the loser at each inner node. Cursor `i` is the leaf `i + cursors.len()`.
    tree: Vec<u32>,
    /// Whether the winner's entry has been lent, so that its cursor must move first.
    is_lent: bool,
    scratch: Vec<u8>,
}

struct Cursor<'a> {
    run: &'a Run,
    /// The next block, the first block that may hold keys past the range, and the end of all that may not.
    position: u64,
    last_blocks: u64,
    stop: u64,
    block: Vec<u8>,
    /// The current entry's key starts at `key`, its payload at `payload` and the next entry at `next`. The
    /// block's entries that are in the range stop at `end`.
    key: usize,
    payload: usize,
    next: usize,
    end: usize,
    is_before_range: bool,
}

impl<'a> Merge<'a> {
    pub(super) fn new(runs: &'a [Run], range: &'a KeyRange, ordered: bool) -> Result<Self> {
        let shared = range.end.as_ref().map_or(0, |end| shared_length(&range.start, end));
        let (cursors, prefixes, tree, scratch) = Default::default();
        let mut merge = Merge { range, shared, ordered, cursors, prefixes, tree, is_lent: false, scratch };
        let cursors: Vec<Cursor> = runs.iter().map(|run| Cursor::new(run, range)).collect();
        for mut cursor in cursors {
            let prefix = cursor.advance(range, shared, &mut merge.scratch)?;
            if prefix != EXHAUSTED {
                merge.cursors.push(cursor);
                merge.prefixes.push(prefix);
            }
        }
        if merge.cursors.is_empty() {
            merge.prefixes.push(EXHAUSTED);
        }
        merge.tree = vec![0; merge.prefixes.len()];
        merge.tree[0] = merge.play(1) as u32;
        Ok(merge)
    }

    /// Whether the range holds no entry at all.
    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    /// The next key, with one or more of its values. A key may come several times in a row.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        let sequence = if self.ordered { 8 } else { 0 };
        Ok(self.next_stored()?.map(|(key, payload)| (key, &payload[sequence..])))
    }

    /// Like `next`, but a payload keeps its sequence number.
    #[inline(always)]
    pub(super) fn next_stored(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        let mut winner = self.tree[0] as usize;
        if self.is_lent {
            let mut best = self.cursors[winner].advance(self.range, self.shared, &mut self.scratch)?;
            self.prefixes[winner] = best;
            let mut node = (winner + self.tree.len()) / 2;
            while node > 0 {
                let other = self.tree[node] as usize;
                let prefix = self.prefixes[other];
                let other_wins = if prefix == best { self.wins_tie(other, winner) } else { prefix < best };
                self.tree[node] = select_unpredictable(other_wins, winner, other) as u32;
                winner = select_unpredictable(other_wins, other, winner);
                best = select_unpredictable(other_wins, prefix, best);
                node /= 2;
            }
            self.tree[0] = winner as u32;
        }
        self.is_lent = self.prefixes[winner] != EXHAUSTED;
        Ok(self.is_lent.then(|| self.cursors[winner].entry()))
    }

    /// Fills the tree under `node`, and returns its winner.
    fn play(&mut self, node: usize) -> usize {
        if let Some(leaf) = node.checked_sub(self.tree.len()) {
            return leaf;
        }
        let (left, right) = (self.play(2 * node), self.play(2 * node + 1));
        let order = self.prefixes[left].cmp(&self.prefixes[right]);
        let left_wins = order.is_lt() || (order.is_eq() && self.wins_tie(left, right));
        self.tree[node] = if left_wins { right } else { left } as u32;
        if left_wins { left } else { right }
    }

    #[inline(never)]
    fn wins_tie(&self, left: usize, right: usize) -> bool {
        let length = self.prefixes[left] as u8;
        if length > 16 || (length < 16 && !self.ordered) {
            return left < right;
        }
        let ((left_key, left_payload), (right_key, right_payload)) =
            (self.cursors[left].entry(), self.cursors[right].entry());
        let by_key = if length == 16 {
            left_key[self.shared + 15..].cmp(&right_key[self.shared + 15..])
        } else {
            std::cmp::Ordering::Equal
        };
        let sequence = |payload: &[u8]| {
            payload.first_chunk().filter(|_| self.ordered).map(|bytes| u64::from_be_bytes(*bytes))
        };
        by_key.then_with(|| (sequence(left_payload), left).cmp(&(sequence(right_payload), right))).is_lt()
    }
}

impl<'a> Cursor<'a> {
    fn new(run: &'a Run, range: &KeyRange) -> Self {
        let position = run.locate(&range.start).0;
        let (last_blocks, stop) = range.end.as_ref().map_or((run.end(), run.end()), |end| run.locate(end));
        run.read_ahead(position, stop.max(position));
        let block = Vec::new();
        Cursor {
            run,
            position,
            last_blocks,
            stop,
            block,
            key: 0,
            payload: 0,
            next: 0,
            end: 0,
            is_before_range: true,
        }
    }

    #[inline(always)]
    fn entry(&self) -> (&[u8], &[u8]) {
        (&self.block[self.key..self.payload], &self.block[self.payload..self.next])
    }

    #[inline(always)]
    fn advance(&mut self, range: &KeyRange, shared: usize, scratch: &mut Vec<u8>) -> Result<Prefix> {
        if self.next == self.end && !self.load(range, scratch)? {
            return Ok(EXHAUSTED);
        }
        let (key_length, payload_length) = entries::lengths(&self.block[self.next..]);
        self.key = self.next + entries::HEADER;
        self.payload = self.key + key_length;
        self.next = self.payload + payload_length;
        let rest = &self.block[self.key + shared..self.payload];
        Ok(first_16(rest).swap_bytes() >> 8 << 8 | rest.len().min(16) as u128)
    }

    /// Moves to the next block that has entries in the range.
    #[inline(never)]
    fn load(&mut self, range: &KeyRange, scratch: &mut Vec<u8>) -> Result<bool> {
        while self.position < self.stop {
            let may_pass_range = self.position >= self.last_blocks;
            let length;
            (length, self.position) = self.run.read_block(self.position, &mut self.block, scratch)?;
            (self.next, self.end) = (0, length);
            if self.is_before_range {
                self.next = length_below(&self.block[..length], &range.start);
                self.is_before_range = self.next == length;
            }
            if let Some(end) = range.end.as_ref().filter(|_| may_pass_range) {
                self.end = self.next + length_below(&self.block[self.next..length], end);
                if self.end < length {
                    self.stop = 0;
                }
            }
            if self.next < self.end {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The length of the first entries, whose keys are less than `bound`.
fn length_below(block: &[u8], bound: &[u8]) -> usize {
    let below = entries::iter(block).take_while(|(key, _)| *key < bound);
    below.map(|(key, payload)| entries::HEADER + key.len() + payload.len()).sum()
}
