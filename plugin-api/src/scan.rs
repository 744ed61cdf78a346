//! Finding words, lines and delimiters, 64 bytes at a time.
#![allow(unsafe_code)]

use std::ops::Range;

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
            Some(chunk) => space_mask(chunk),
            None => space_mask(&zero_padded(rest)),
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

/// The first 16 bytes of `bytes` as a little-endian number, zero-filled.
#[doc(hidden)]
#[inline(always)]
pub fn first_16(bytes: &[u8]) -> u128 {
    #[cfg(target_arch = "x86_64")]
    if let Some(loaded) = x86::first_16(bytes) {
        return loaded;
    }
    portable::first_16(bytes)
}

/// `out.extend_from_slice(bytes)`, without a call to `memcpy` when `bytes` is short.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    let Some(loose) = loose_32(bytes) else { return out.extend_from_slice(bytes) };
    let length = out.len() + bytes.len();
    out.extend_from_slice(&loose);
    out.truncate(length);
}

/// `bytes` and then anything, if they are short and that takes no branch on their length.
#[doc(hidden)]
#[inline(always)]
pub fn loose_32(bytes: &[u8]) -> Option<[u8; 32]> {
    #[cfg(target_arch = "x86_64")]
    return x86::loose_32(bytes);
    #[cfg(not(target_arch = "x86_64"))]
    bytes.try_into().ok()
}

/// `left == right`, without a call to `memcmp` when they are short or differ early.
#[doc(hidden)]
#[inline(always)]
pub fn equal(left: &[u8], right: &[u8]) -> bool {
    (left.len() == right.len()) & (first_16(left) == first_16(right)) && (left.len() <= 16 || left == right)
}

/// `memchr`, without a call when the match or the end is within 16 bytes.
#[inline(always)]
pub(crate) fn find_short(bytes: &[u8], wanted: u8) -> Option<usize> {
    const ONES: u128 = u128::from_ne_bytes([1; 16]);
    // A byte that is zero borrows, and the lowest such mark is exact.
    let differences = first_16(bytes) ^ (ONES * u128::from(wanted));
    let at = (differences.wrapping_sub(ONES) & !differences & ONES << 7).trailing_zeros() as usize / 8;
    if at < 16 || bytes.len() <= 16 {
        return (at < bytes.len()).then_some(at);
    }
    memchr::memchr(wanted, bytes)
}

/// Whether any byte of `text` is one of `wanted`, none of which may be zero.
#[inline(always)]
pub(crate) fn holds_any<const N: usize>(text: &[u8], wanted: [u8; N]) -> bool {
    // The fixed length makes this a few vector compares.
    text.chunks(16).any(|chunk| {
        let bytes = first_16(chunk).to_le_bytes();
        wanted
            .into_iter()
            .fold(false, |any, wanted| any | bytes.iter().fold(false, |any, &byte| any | (byte == wanted)))
    })
}

/// `str::from_utf8(bytes)`, without a call when they are short and ASCII.
#[inline(always)]
pub fn utf8(bytes: &[u8]) -> Result<&str, std::str::Utf8Error> {
    if bytes.len() <= 16 && first_16(bytes) & u128::from_ne_bytes([0x80; 16]) == 0 {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes)
}

/// Hints that `value` will soon be read.
#[doc(hidden)]
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: A prefetch reads nothing and cannot fault, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(value.cast());
    }
    let _ = value;
}

#[inline(always)]
fn space_mask(chunk: &[u8; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    return x86::spaces(chunk);
    #[cfg(not(target_arch = "x86_64"))]
    portable::spaces(chunk)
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

#[inline(never)]
fn zero_padded(tail: &[u8]) -> [u8; 64] {
    let mut chunk = [0; 64];
    chunk[..tail.len()].copy_from_slice(tail);
    chunk
}

/// The safe twins of the `x86` functions.
mod portable {
    #[inline]
    pub fn equal<const N: usize>(chunk: &[u8; 64], wanted: [u8; N]) -> u64 {
        mask(chunk, |byte| wanted.contains(&byte))
    }

    #[cfg(any(test, not(target_arch = "x86_64")))]
    #[inline]
    pub fn spaces(chunk: &[u8; 64]) -> u64 {
        mask(chunk, |byte| matches!(byte, b' ' | 9..=13))
    }

    #[inline(never)]
    pub fn first_16(bytes: &[u8]) -> u128 {
        let (mut padded, length) = ([0; 16], bytes.len().min(16));
        padded[..length].copy_from_slice(&bytes[..length]);
        u128::from_le_bytes(padded)
    }

    /// Compares bytes in a form that compilers vectorise, then gathers eight flags with each multiply.
    #[inline]
    fn mask(chunk: &[u8; 64], test: impl Fn(u8) -> bool) -> u64 {
        let flags = chunk.map(|byte| u8::from(test(byte)));
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags
            .as_chunks()
            .0
            .iter()
            .enumerate()
            .fold(0, |mask, (index, eight)| mask | gather(eight) << (index * 8))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    pub fn positions<const N: usize>(text: &[u8], wanted: [u8; N], found: &mut Vec<u32>) {
        let half = |bytes: &[u8; 32]| {
            // SAFETY: `bytes` is as long as the vector, and the load needs no alignment.
            let vector = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
            let mut equal = _mm256_setzero_si256();
            for byte in wanted {
                equal = _mm256_or_si256(equal, _mm256_cmpeq_epi8(vector, _mm256_set1_epi8(byte as i8)));
            }
            u64::from(_mm256_movemask_epi8(equal) as u32)
        };
        super::list_bits(
            text,
            |chunk| half(&chunk.as_chunks().0[0]) | half(&chunk.as_chunks().0[1]) << 32,
            found,
        );
    }

    /// SSE2, which needs no run-time check and so inlines into a job's own loop.
    #[inline(always)]
    pub fn spaces(chunk: &[u8; 64]) -> u64 {
        let mut mask = 0;
        for (index, bytes) in chunk.as_chunks::<16>().0.iter().enumerate() {
            // SAFETY: `bytes` is as long as the vector, and every x86-64 processor has SSE2.
            let bits = unsafe {
                let vector = _mm_loadu_si128(bytes.as_ptr().cast());
                // The addition moves 9..=13 to the five lowest signed values.
                let control = _mm_cmplt_epi8(_mm_add_epi8(vector, _mm_set1_epi8(119)), _mm_set1_epi8(-123));
                _mm_movemask_epi8(_mm_or_si128(control, _mm_cmpeq_epi8(vector, _mm_set1_epi8(32))))
            };
            mask |= (bits as u64) << (index * 16);
        }
        mask
    }

    #[inline(always)]
    pub fn loose_32(bytes: &[u8]) -> Option<[u8; 32]> {
        if !(1..=32).contains(&bytes.len()) || bytes.as_ptr().addr() % 4096 > 4096 - 32 {
            return None;
        }
        let (low, high): (__m128i, __m128i);
        // SAFETY: As in `first_16`. Any 32 bytes are a valid array.
        unsafe {
            std::arch::asm!(
                "movdqu {low}, [{start}]",
                "movdqu {high}, [{start} + 16]",
                start = in(reg) bytes.as_ptr(),
                low = out(xmm_reg) low,
                high = out(xmm_reg) high,
                options(pure, readonly, nostack, preserves_flags),
            );
            Some(std::mem::transmute::<[__m128i; 2], [u8; 32]>([low, high]))
        }
    }

    /// One load and a mask, where a copy would branch on the length and mispredict on most words.
    #[inline(always)]
    pub fn first_16(bytes: &[u8]) -> Option<u128> {
        const KEEP: [u128; 17] = {
            let (mut masks, mut length) = ([u128::MAX; 17], 0);
            while length < 16 {
                masks[length] = (1 << (length * 8)) - 1;
                length += 1;
            }
            masks
        };
        if bytes.is_empty() {
            return Some(0);
        }
        if bytes.as_ptr().addr() % 4096 > 4096 - 16 {
            return None;
        }
        let (low, high): (u64, u64);
        // SAFETY: The 16 bytes lie in the page of the slice's first byte, so the loads cannot fault. They are
        // assembly because Rust may not read past a slice; the mask drops whatever lay there.
        unsafe {
            std::arch::asm!(
                "mov {low}, [{start}]",
                "mov {high}, [{start} + 8]",
                start = in(reg) bytes.as_ptr(),
                low = out(reg) low,
                high = lateout(reg) high,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        Some((u128::from(high) << 64 | u128::from(low)) & KEEP[bytes.len().min(16)])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"ab \t\r\n\0"[..])];
        prop::collection::vec(byte, 0..200)
    }

    proptest! {
            #![proptest_config(crate::testing::seeded())]

            #[test]
            fn words_match_a_plain_split(text in text(), cut in 0..200usize) {
                let length = cut.min(text.len());
                let plain = text[..length].split(|byte| matches!(byte, b' ' | 9..=13)).filter(|word| !word.is_empty());
                prop_assert_eq!(Words::new(&text, length).collect::<Vec<_>>(), plain.collect::<Vec<_>>());
            }

            #[test]
            fn lines_match_a_plain_split(text in text()) {
                use bstr::ByteSlice;
                let unified = text.replace("\r\n", "\n").replace("\r", "\n");
                let mut found = Vec::new();
                lines(&text, |line| found.push(&text[line]));
                prop_assert_eq!(found, unified.lines().collect::<Vec<_>>());
            }

            #[test]
            fn vector_code_matches_its_twin(text in text()) {
                let (mut fast, mut plain) = (Vec::new(), Vec::new());
                positions(&text, [0, b'a'], &mut fast);
                list_bits(&text, |chunk| portable::equal(chunk, [0, b'a']), &mut plain);
                prop_assert!(plain.iter().map(|&at| at as usize).eq((0..text.len()).filter(|&at| [0, b'a'].contains(&text[at]))));
                prop_assert_eq!(fast, plain);
                for start in 0..text.len() {
                    let piece = &text[start..text.len().min(start + start % 40)];
                    prop_assert_eq!(first_16(piece), portable::first_16(piece));
                    prop_assert_eq!(find_short(piece, text[0]), memchr::memchr(text[0], piece));
                    let mut joined = vec![7];
    append(&mut joined, piece);
    prop_assert_eq!(joined, [&[7], piece].concat());
    prop_assert_eq!(utf8(piece), str::from_utf8(piece));
                }
                if let Some(chunk) = text.first_chunk() {
                    prop_assert_eq!(space_mask(chunk), portable::spaces(chunk));
                }
            }
        }
}
