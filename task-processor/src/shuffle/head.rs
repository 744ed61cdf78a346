//! A number that orders a merge's entries without a look at their keys.
//!
//! Keys are cut into columns, from where those of the range can differ. A head holds the first column in which its key
//! differs from a key that is not greater, or else its last column. Heads that refer to the same key then order as
//! their keys do, and the greater of two is also right with reference to the lesser. This is offset-value coding. Only
//! heads that tie need the keys, so a shared prefix is compared once, not at each level of the tree.
//!
//! ```text
//! | 255 - column: 8 bits | its 13 bytes, or 9 | how many it has: 4 | sequence number: 0, or 32 | cursor: 12 |
//! ```

use std::hint::select_unpredictable;

use plugin_api::scan::first_16;

use super::Sequence;
use super::sort::shared_length;

pub type Head = u128;
/// Above all others, since no key has a length of 15.
pub const EXHAUSTED: Head = Head::MAX;
pub const CURSOR_BITS: u32 = 12;
/// The length of a column that is not the key's last.
const LONG: u64 = 14;
/// Keys that agree beyond it tie every time.
const LAST_COLUMN: usize = u8::MAX as usize;

/// `SEQUENCE_WIDTH` is that of the runs.
pub struct Heads<const SEQUENCE_WIDTH: usize>;

impl<const SEQUENCE_WIDTH: usize> Heads<SEQUENCE_WIDTH> {
    const WIDTH: usize = 13 - SEQUENCE_WIDTH;
    const LENGTH_SHIFT: usize = CURSOR_BITS as usize + 8 * SEQUENCE_WIDTH;
    /// The sequence number and the cursor.
    const ORIGIN: u64 = (1 << Self::LENGTH_SHIFT) - 1;

    #[inline(always)]
    pub fn origin(sequence: Sequence, cursor: usize) -> u64 {
        u64::from(sequence) << CURSOR_BITS | cursor as u64
    }

    /// The head of `key` with reference to `before`. Both start at the first column.
    #[inline(always)]
    pub fn after(before: &[u8], key: &[u8], origin: u64) -> Head {
        let may_agree =
            key.len() > Self::WIDTH && (first_16(before) ^ first_16(key)) << (128 - 8 * Self::WIDTH) == 0;
        match may_agree {
            true => Self::at(Self::differing_column(before, shared_length(before, key)), key, origin),
            false => Self::at(0, key, origin),
        }
    }

    /// Whether both have the same column, and keys that go on after it.
    #[inline(always)]
    pub fn tie(left: Head, right: Head) -> bool {
        let differences = left ^ right;
        let is_not_long = (left as u64 ^ LONG << Self::LENGTH_SHIFT) & 15 << Self::LENGTH_SHIFT;
        (differences >> 64) as u64 | differences as u64 & !Self::ORIGIN | is_not_long == 0
    }

    /// The lesser and the greater of two heads that tie, the greater with reference to the lesser.
    #[inline(always)]
    pub fn break_tie(left: (Head, &[u8]), right: (Head, &[u8])) -> (Head, Head) {
        let agreed = (LAST_COLUMN - (left.0 >> 120) as usize + 1) * Self::WIDTH;
        let shared = agreed + shared_length(&left.1[agreed..], &right.1[agreed..]);
        let rank = |(head, key): (Head, &[u8])| {
            let byte = key.get(shared).map_or(0, |&byte| u64::from(byte) + 1);
            byte << Self::LENGTH_SHIFT | head as u64 & Self::ORIGIN
        };
        let (lesser, greater) = select_unpredictable(rank(left) < rank(right), (left, right), (right, left));
        let column = Self::differing_column(lesser.1, shared);
        (lesser.0, Self::at(column, greater.1, greater.0 as u64 & Self::ORIGIN))
    }

    #[inline(always)]
    pub fn sequence(head: Head) -> Sequence {
        ((head as u64 & Self::ORIGIN) >> CURSOR_BITS) as Sequence
    }

    /// A column that one key fills and ends with differs from the same bytes in a longer key.
    #[inline(always)]
    fn differing_column(lesser: &[u8], shared: usize) -> usize {
        (shared.min(lesser.len().saturating_sub(1)) / Self::WIDTH).min(LAST_COLUMN)
    }

    #[inline(always)]
    fn at(column: usize, key: &[u8], origin: u64) -> Head {
        let rest = &key[column * Self::WIDTH..];
        let length = select_unpredictable(rest.len() > Self::WIDTH, LONG, rest.len() as u64);
        let bytes = first_16(rest).swap_bytes() >> 8 & Head::MAX << (120 - 8 * Self::WIDTH);
        ((LAST_COLUMN - column) as Head) << 120 | bytes | Head::from(length << Self::LENGTH_SHIFT | origin)
    }
}

/// No cursor has the number that [`EXHAUSTED`] gives.
#[inline(always)]
pub fn cursor_of(head: Head) -> usize {
    head as usize & ((1 << CURSOR_BITS) - 1)
}
