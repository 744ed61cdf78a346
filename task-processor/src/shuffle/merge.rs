//! Merges one key range of several runs with a loser tree.
//!
//! Equal keys leave by their sequence numbers, if they have any, and then in run order.

use std::hint::select_unpredictable;

use anyhow::Result;
use plugin_api::abi::entries::{self, Bounds};
use plugin_api::scan::{append, first_16, min_max, prefetch};

use super::sort::shared_length;
use super::{Entry, KeyRange, Run, Sequence};

/// All that orders a cursor's entry, unless its key is long: the key's bytes from where the range's keys can differ,
/// 4 bits for how many there are (15 for more than fit), the sequence number if any, and 12 bits for the cursor.
type Head = u128;
const CURSOR_BITS: u32 = 12;
const LONG: usize = 15;
const EXHAUSTED: Head = Head::MAX;

pub struct Merge<'a> {
    shape: Shape<'a>,
    cursors: Vec<Cursor<'a>>,
    /// The winner, and then the loser at each inner node. Cursor `i` is the leaf `i + cursors.len()`.
    tree: Vec<Head>,
    /// Whether the winner's entry has been lent, so that its cursor must move first.
    is_lent: bool,
    /// Until one comes, heads alone decide.
    has_long_keys: bool,
    scratch: Vec<u8>,
}

/// What the entries of one merge have in common.
struct Shape<'a> {
    range: &'a KeyRange,
    /// How many first bytes all keys in the range share.
    shared: usize,
    sequence_width: usize,
    /// How many of a key's bytes a head holds, and where.
    key_bytes: usize,
    key_mask: Head,
    length: LengthBits,
}

/// Where a head has its length.
#[derive(Clone, Copy)]
struct LengthBits {
    lowest: u64,
    all: u64,
}

impl LengthBits {
    #[inline(always)]
    fn is_long(self, head: Head) -> bool {
        !(head as u64) & self.all == 0
    }

    /// Whether both keys are long, and agree as far as their heads go.
    #[inline(always)]
    fn ties(self, left: Head, right: Head) -> bool {
        let differences = left ^ right;
        (differences >> 64) as u64
            | differences as u64 & self.lowest.wrapping_neg()
            | !(left as u64) & self.all
            == 0
    }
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
    pub(super) fn new(runs: &'a [Run], range: &'a KeyRange, sequence_width: usize) -> Result<Self> {
        assert!(runs.len() < 1 << CURSOR_BITS, "the runs were not narrowed");
        let shape = Shape::new(range, sequence_width);
        let (mut cursors, mut heads, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        // Making them all first lets the disk fetch their blocks side by side.
        for mut cursor in Vec::from_iter(runs.iter().map(|run| Cursor::new(run, range))) {
            let head = cursor.advance(&shape, &mut scratch)? | cursors.len() as Head;
            if head != EXHAUSTED {
                cursors.push(cursor);
                heads.push(head);
            }
        }
        let has_long_keys = heads.iter().any(|&head| shape.length.is_long(head));
        let mut merge = Merge {
            has_long_keys,
            shape,
            tree: vec![EXHAUSTED; cursors.len().max(1)],
            cursors,
            is_lent: false,
            scratch,
        };
        if !heads.is_empty() {
            merge.tree[0] = merge.play(1, &heads);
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
        let mut best = self.tree[0];
        if self.is_lent {
            let index = cursor_of(best);
            best = self.cursors[index].advance(&self.shape, &mut self.scratch)? | index as Head;
            best = if self.has_long_keys || self.shape.length.is_long(best) {
                self.has_long_keys |= best != EXHAUSTED;
                self.replay::<true>(index, best)
            } else {
                self.replay::<false>(index, best)
            };
            self.tree[0] = best;
        }
        let cursor = self.cursors.get(cursor_of(best));
        self.is_lent = cursor.is_some();
        let sequence = (best >> CURSOR_BITS) as Sequence & self.shape.sequence_mask();
        Ok(cursor.map(|cursor| Entry { sequence, bytes: &cursor.block, bounds: cursor.entry }))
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

    /// Takes cursor `index`'s new head up the tree, and returns the winner.
    #[inline(always)]
    fn replay<const MAY_TIE: bool>(&mut self, index: usize, mut best: Head) -> Head {
        let (tree, mut node) = (&mut self.tree[..], (index + self.cursors.len()) / 2);
        let length = self.shape.length;
        while node > 0 {
            let other = tree[node];
            if MAY_TIE && length.ties(other, best) {
                (best, tree[node]) = order_in_full(other, best, &self.cursors, &self.shape);
            } else {
                (best, tree[node]) = min_max(other, best);
            }
            node /= 2;
        }
        best
    }

    /// Fills the tree under `node`, and returns its winner.
    fn play(&mut self, node: usize, heads: &[Head]) -> Head {
        if let Some(leaf) = node.checked_sub(heads.len()) {
            return heads[leaf];
        }
        let (left, right) = (self.play(2 * node, heads), self.play(2 * node + 1, heads));
        let (winner, loser) = match self.shape.length.ties(left, right) {
            true => order_in_full(left, right, &self.cursors, &self.shape),
            false => min_max(left, right),
        };
        self.tree[node] = loser;
        winner
    }
}

/// The winner and the loser of two heads that tie.
#[inline(never)]
fn order_in_full(left: Head, right: Head, cursors: &[Cursor], shape: &Shape) -> (Head, Head) {
    let rest = |head| {
        let cursor = cursors.get(cursor_of(head))?;
        Some(&cursor.entry.key(&cursor.block)[shape.shared + shape.key_bytes..])
    };
    let left_wins =
        rest(left).zip(rest(right)).map_or(left < right, |rests| (rests.0, left) < (rests.1, right));
    select_unpredictable(left_wins, (left, right), (right, left))
}

/// No cursor has the number that [`EXHAUSTED`] gives.
#[inline(always)]
fn cursor_of(head: Head) -> usize {
    head as usize & ((1 << CURSOR_BITS) - 1)
}

impl<'a> Shape<'a> {
    fn new(range: &'a KeyRange, sequence_width: usize) -> Self {
        let shared = range.end.as_ref().map_or(0, |end| shared_length(&range.start, end));
        let (key_bytes, lowest) = (14 - sequence_width, 1 << (CURSOR_BITS as usize + 8 * sequence_width));
        Shape {
            range,
            shared,
            sequence_width,
            key_bytes,
            key_mask: !(Head::MAX >> (8 * key_bytes)),
            length: LengthBits { lowest, all: lowest * LONG as u64 },
        }
    }

    #[inline(always)]
    fn sequence_mask(&self) -> Sequence {
        ((self.length.lowest - 1) >> CURSOR_BITS) as Sequence
    }

    /// Without the cursor's number.
    #[inline(always)]
    fn head(&self, block: &[u8], entry: Bounds) -> Head {
        let rest = &block[entry.key + self.shared..entry.payload];
        let length = select_unpredictable(rest.len() > self.key_bytes, LONG, rest.len()) as u64;
        let sequence = match block[..entry.start].last_chunk() {
            Some(&bytes) if self.sequence_width > 0 => Sequence::from_le_bytes(bytes),
            _ => 0,
        };
        first_16(rest).swap_bytes() & self.key_mask
            | Head::from((length * self.length.lowest) | u64::from(sequence) << CURSOR_BITS)
    }

    /// The length of the first entries, whose keys are less than `bound`.
    fn length_below(&self, block: &[u8], bound: &[u8]) -> usize {
        let below = entries::bounds(block, self.sequence_width).take_while(|entry| entry.key(block) < bound);
        below.last().map_or(0, |entry| entry.end)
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
    fn advance(&mut self, shape: &Shape, scratch: &mut Vec<u8>) -> Result<Head> {
        if self.entry.end == self.end && !self.load(shape, scratch)? {
            return Ok(EXHAUSTED);
        }
        // By the end of this block, the next has reached the cache.
        let upcoming = std::ptr::without_provenance::<u8>(self.upcoming + self.entry.end);
        prefetch(upcoming);
        prefetch(upcoming.wrapping_add(64));
        self.entry = Bounds::at(&self.block, self.entry.end + shape.sequence_width);
        Ok(shape.head(&self.block, self.entry))
    }

    /// Moves to the next block that has entries in the range.
    #[inline(never)]
    fn load(&mut self, shape: &Shape, scratch: &mut Vec<u8>) -> Result<bool> {
        while self.position < self.stop {
            let may_pass_range = self.position >= self.last_blocks;
            let (length, mut start);
            (length, self.position, self.upcoming) = self.run.read_block(self.position, &mut self.block, scratch)?;
            (start, self.end) = (0, length);
            if self.is_before_range {
                start = shape.length_below(&self.block[..length], &shape.range.start);
                self.is_before_range = start == length;
            }
            if let Some(end) = shape.range.end.as_ref().filter(|_| may_pass_range) {
                self.end = start + shape.length_below(&self.block[start..length], end);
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
