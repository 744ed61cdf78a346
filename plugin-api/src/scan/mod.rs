//! Finding words, lines and delimiters, 64 bytes at a time.
#![allow(unsafe_code)]

mod filler;
mod portable;
mod short;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

pub(crate) use filler::{Filler, fill};
pub(crate) use native::matching_slots;
#[doc(hidden)]
pub use native::min_max;
#[cfg(not(target_arch = "x86_64"))]
use portable as native;
use portable::zero_padded;
pub use short::{SPARE, append, equal, find, first_16, prefetch, put};
#[cfg(target_arch = "x86_64")]
use x86 as native;

/// The runs of bytes between ASCII white space: space, tab, LF, VT, FF and CR.
///
/// ```
/// let words: Vec<&[u8]> = plugin_api::scan::words(b" pear\tfig ").collect();
/// assert_eq!(words, [&b"pear"[..], b"fig"]);
/// ```
#[inline]
pub fn words(text: &[u8]) -> Words<'_> {
    Words::new(text, text.len())
}

/// Calls `each` with the range of every line, without its end. LF, CRLF and a lone CR each end a line, and
/// the last line needs no end.
#[inline]
pub fn lines(text: &[u8], mut each: impl FnMut(Range<usize>)) {
    const STRETCH: usize = 16 << 10;
    let mut start = 0;
    let mut ends = Vec::with_capacity(text.len().min(STRETCH) / 16);
    for (index, stretch) in text.chunks(STRETCH).enumerate() {
        positions(stretch, [b'\n', b'\r'], &mut ends);
        for end in ends.iter().map(|&end| index * STRETCH + end as usize) {
            // The LF of a CRLF lies before `start`.
            if end >= start {
                each(start..end);
                start = end + 1 + usize::from(text[end] == b'\r' && text.get(end + 1) == Some(&b'\n'));
            }
        }
    }
    if start < text.len() {
        each(start..text.len());
    }
}

/// Where the next line starts, when one ends at `end`.
#[inline(always)]
pub(crate) fn after_line_end(text: &[u8], end: usize) -> usize {
    if text[end..].starts_with(b"\r\n") { end + 2 } else { text.len().min(end + 1) }
}

/// The length of the whole lines that `text` starts with, when more text may follow.
pub fn complete_lines(text: &[u8]) -> usize {
    // A last CR may be half of a CRLF.
    let settled = text.strip_suffix(b"\r").unwrap_or(text);
    memchr::memrchr2(b'\n', b'\r', settled).map_or(0, |end| end + 1)
}

/// Replaces `found` with the position of every byte of `text` that is one of `wanted`. Where matches are
/// dense, this is several times faster than `memchr`, which starts over after each.
///
/// # Panics
/// If `text` is 4 GB or longer.
#[inline]
pub fn positions<const N: usize>(text: &[u8], wanted: [u8; N], found: &mut Vec<u32>) {
    assert!(u32::try_from(text.len()).is_ok());
    found.clear();
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
    {
        // SAFETY: The processor has the features that the function is compiled for.
        return unsafe { x86::positions(text, wanted, found) };
    }
    list_bits(text, |chunk| portable::equal(chunk, wanted), found);
}

/// The iterator of [`words`].
#[derive(Clone)]
pub struct Words<'a> {
    /// The text and whatever follows it, which is loaded but never counts.
    padded: &'a [u8],
    length: usize,
    base: usize,
    /// The word starts and ends in the 64 bytes from `base` that are still to come.
    edges: u64,
    ends_in_word: bool,
}

impl<'a> Words<'a> {
    #[inline]
    pub(crate) fn new(padded: &'a [u8], length: usize) -> Self {
        assert!(length <= padded.len());
        let mut words = Words { padded, length, base: 0, edges: 0, ends_in_word: false };
        words.load();
        words
    }

    #[inline(always)]
    fn load(&mut self) {
        let rest = &self.padded[self.base..];
        let spaces = match rest.first_chunk() {
            Some(chunk) => native::spaces(chunk),
            None => native::spaces(&zero_padded(rest)),
        };
        let remaining = self.length - self.base;
        let in_word = !spaces & if remaining < 64 { (1 << remaining) - 1 } else { u64::MAX };
        self.edges = in_word ^ (in_word << 1 | u64::from(self.ends_in_word));
        self.ends_in_word = in_word >> 63 == 1;
    }

    #[inline(always)]
    fn next_edge(&mut self) -> Option<usize> {
        while self.edges == 0 {
            if self.base + 64 > self.length {
                return None;
            }
            self.base += 64;
            self.load();
        }
        let edge = self.base + self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(edge)
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let start = self.next_edge()?;
        let end = self.next_edge()?;
        // SAFETY: Edges ascend and none lies past `length`, which `new` checked against `padded`.
        Some(unsafe { self.padded.get_unchecked(start..end) })
    }
}

#[inline(always)]
fn list_bits(text: &[u8], mask: impl Fn(&[u8; 64]) -> u64, found: &mut Vec<u32>) {
    // A local's length stays in a register.
    let mut list = std::mem::take(found);
    let mut add = |base: usize, mut bits: u64| {
        let end = list.len() + bits.count_ones() as usize;
        // Several at a time, whether or not there are as many, since a loop over the bits would mispredict its end.
        loop {
            let mut next = || {
                let position = base as u32 + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
                position
            };
            list.extend_from_slice(&[next(), next(), next(), next(), next(), next()]);
            if bits == 0 {
                break list.truncate(end);
            }
        }
    };
    let (chunks, tail) = text.as_chunks();
    for (index, chunk) in chunks.iter().enumerate() {
        add(index * 64, mask(chunk));
    }
    add(chunks.len() * 64, mask(&zero_padded(tail)) & ((1 << tail.len()) - 1));
    *found = list;
}
