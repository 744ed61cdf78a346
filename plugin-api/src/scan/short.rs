//! Operations on short slices. Keys and fields are mostly a few bytes of unpredictable length, where a call
//! to the C library and its branches on that length cost more than the work.

use super::portable;
#[cfg(target_arch = "x86_64")]
use super::x86;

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
