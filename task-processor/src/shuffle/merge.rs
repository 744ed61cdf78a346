//! Merges one key range of several runs with a loser tree.
//!
//! Equal keys leave by their sequence numbers, if they have any, and then in run order.

use anyhow::Result;
use plugin_api::abi::entries::{self, Bounds};
use plugin_api::scan::{append, min_max, prefetch};

use super::head::{CURSOR_BITS, EXHAUSTED, Head, Heads, cursor_of};
use super::sort::shared_length;
use super::{Entry, KeyRange, Run, Sequence};

const SEQUENCED: usize = size_of::<Sequence>();

pub struct Merge<'a> {
    range: &'a KeyRange,
    /// How many first bytes all keys in the range share.
    shared: usize,
    is_sequenced: bool,
    cursors: Vec<Cursor<'a>>,
    /// The winner, and then the loser at each inner node, with reference to the winner there. Cursor `i` is the leaf
    /// `i + tree.len()`. The length is a power of two, so that the way up is never mispredicted.
    tree: Vec<Head>,
    /// Whether the winner's entry has been lent, so that its cursor must move first.
    is_lent: bool,
    /// The last key of a block that has been replaced.
    last_key: Vec<u8>,
    scratch: Vec<u8>,
}

struct Cursor<'a> {
    run: &'a Run,
    /// The next block, the first block that may hold keys past the range, and the end of all that may not.
    position: u64,
    last_blocks: u64,
    stop: u64,
    block: Vec<u8>,
    /// The address of the next block, or else of this one, for prefetching.
    upcoming: usize,
    entry: Bounds,
    /// Where the block's entries that are in the range stop.
    end: usize,
    is_before_range: bool,
}

impl<'a> Merge<'a> {
    pub(super) fn new(runs: &'a [Run], range: &'a KeyRange, is_sequenced: bool) -> Result<Self> {
        assert!(runs.len() < 1 << CURSOR_BITS, "the runs were not narrowed");
        let shared = range.end.as_ref().map_or(0, |end| shared_length(&range.start, end));
        let (cursors, tree, last_key, scratch) = Default::default();
        let mut merge =
            Merge { range, shared, is_sequenced, cursors, tree, is_lent: false, last_key, scratch };
        if is_sequenced {
            merge.start::<SEQUENCED>(runs)?
        } else {
            merge.start::<0>(runs)?
        }
        Ok(merge)
    }

    /// Whether the range holds no entry at all.
    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    /// The next key, with one or more of its values. A key may come several times in a row.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Entry<'_>>> {
        if self.is_sequenced { self.take::<SEQUENCED>() } else { self.take::<0>() }
    }

    /// Appends entries to `batch` until it has `bytes` or none is left.
    #[inline(never)]
    pub fn fill(&mut self, batch: &mut Vec<u8>, bytes: usize) -> Result<()> {
        while batch.len() < bytes
            && let Some(entry) = self.next()?
        {
            append(batch, entry.whole());
        }
        Ok(())
    }

    fn start<const GAP: usize>(&mut self, runs: &'a [Run]) -> Result<()> {
        let mut heads = Vec::new();
        // Making them all first lets the disk fetch their blocks side by side.
        for mut cursor in Vec::from_iter(runs.iter().map(|run| Cursor::new(run, self.range))) {
            if cursor.load(self.range, GAP, &mut self.scratch)? {
                heads.push(cursor.step::<GAP>(heads.len(), self.shared, Some(&[])));
                self.cursors.push(cursor);
            }
        }
        heads.resize(heads.len().next_power_of_two(), EXHAUSTED);
        self.tree = vec![EXHAUSTED; heads.len()];
        self.tree[0] = self.play::<GAP>(1, &heads);
        Ok(())
    }

    #[inline(always)]
    fn take<const GAP: usize>(&mut self) -> Result<Option<Entry<'_>>> {
        let mut best = self.tree[0];
        if self.is_lent {
            let index = cursor_of(best);
            let cursor = &mut self.cursors[index];
            best = match cursor.entry.end < cursor.end {
                true => cursor.step::<GAP>(index, self.shared, None),
                false => self.step_to_next_block::<GAP>(index)?,
            };
            let (tree, mut node) = (&mut self.tree[..], index);
            node += tree.len();
            while node > 1 {
                node /= 2;
                (best, tree[node]) = order::<GAP>(tree[node], best, &self.cursors, self.shared);
            }
            tree[0] = best;
        }
        let (cursor, sequence) = (self.cursors.get(cursor_of(best)), Heads::<GAP>::sequence(best));
        self.is_lent = cursor.is_some();
        Ok(cursor.map(|cursor| Entry { sequence, bytes: &cursor.block, bounds: cursor.entry }))
    }

    #[inline(never)]
    fn step_to_next_block<const GAP: usize>(&mut self, index: usize) -> Result<Head> {
        let cursor = &mut self.cursors[index];
        cursor.key_from(self.shared).clone_into(&mut self.last_key);
        let has_entry = cursor.load(self.range, GAP, &mut self.scratch)?;
        Ok(if has_entry { cursor.step::<GAP>(index, self.shared, Some(&self.last_key)) } else { EXHAUSTED })
    }

    /// Fills the tree under `node`, and returns its winner.
    fn play<const GAP: usize>(&mut self, node: usize, heads: &[Head]) -> Head {
        if let Some(leaf) = node.checked_sub(heads.len()) {
            return heads[leaf];
        }
        let (left, right) = (self.play::<GAP>(2 * node, heads), self.play::<GAP>(2 * node + 1, heads));
        let winner;
        (winner, self.tree[node]) = order::<GAP>(left, right, &self.cursors, self.shared);
        winner
    }
}

/// The winner and the loser.
#[inline(always)]
fn order<const GAP: usize>(left: Head, right: Head, cursors: &[Cursor], shared: usize) -> (Head, Head) {
    #[inline(never)]
    fn by_keys<const GAP: usize>(left: Head, right: Head, cursors: &[Cursor], shared: usize) -> (Head, Head) {
        let with_key = |head| (head, cursors[cursor_of(head)].key_from(shared));
        Heads::<GAP>::break_tie(with_key(left), with_key(right))
    }
    if Heads::<GAP>::tie(left, right) {
        by_keys::<GAP>(left, right, cursors, shared)
    } else {
        min_max(left, right)
    }
}

impl<'a> Cursor<'a> {
    fn new(run: &'a Run, range: &KeyRange) -> Self {
        let position = run.locate(&range.start).0;
        let (last_blocks, stop) = range.end.as_ref().map_or((run.end(), run.end()), |end| run.locate(end));
        run.read_ahead(position, stop.max(position));
        let (block, entry) = Default::default();
        Cursor { run, position, last_blocks, stop, block, upcoming: 0, entry, end: 0, is_before_range: true }
    }

    #[inline(always)]
    fn key_from(&self, shared: usize) -> &[u8] {
        &self.block[self.entry.key + shared..self.entry.payload]
    }

    /// Moves to the block's next entry, and returns its head with reference to `before` or else the entry before.
    #[inline(always)]
    fn step<const GAP: usize>(&mut self, index: usize, shared: usize, before: Option<&[u8]>) -> Head {
        // By the end of this block, the next has reached the cache.
        let upcoming = std::ptr::without_provenance::<u8>(self.upcoming + self.entry.end);
        prefetch(upcoming);
        prefetch(upcoming.wrapping_add(64));
        let (block, last) = (&self.block[..], self.entry);
        self.entry = Bounds::at(block, last.end + GAP);
        let sequence = if GAP > 0 { bytemuck::pod_read_unaligned(&block[last.end..][..GAP]) } else { 0 };
        let origin = Heads::<GAP>::origin(Sequence::from_le(sequence), index);
        let before = before.unwrap_or_else(|| &block[last.key + shared..last.payload]);
        Heads::<GAP>::after(before, self.key_from(shared), origin)
    }

    /// Moves to the next block that has entries in the range, each after `gap` other bytes.
    #[inline(never)]
    fn load(&mut self, range: &KeyRange, gap: usize, scratch: &mut Vec<u8>) -> Result<bool> {
        let length_below = |block: &[u8], bound: &[u8]| {
            let below = entries::bounds(block, gap).take_while(|entry| entry.key(block) < bound);
            below.last().map_or(0, |entry| entry.end)
        };
        while self.position < self.stop {
            let may_pass_range = self.position >= self.last_blocks;
            let (length, mut start);
            (length, self.position, self.upcoming) =
                self.run.read_block(self.position, &mut self.block, scratch)?;
            (start, self.end) = (0, length);
            if self.is_before_range {
                start = length_below(&self.block[..length], &range.start);
                self.is_before_range = start == length;
            }
            if let Some(end) = range.end.as_ref().filter(|_| may_pass_range) {
                self.end = start + length_below(&self.block[start..length], end);
                if self.end < length {
                    self.stop = 0;
                }
            }
            self.entry.end = start;
            if start < self.end {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
