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

/// A slice of up to this length is copied with no branch on its length, by copying this much.
#[doc(hidden)]
pub const SPARE: usize = 64;

/// `out.extend_from_slice(bytes)`, without a call to `memcpy` when `bytes` is short.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= SPARE
        && let Some(vectors) = x86::loose::<4>(bytes)
    {
        let length = out.len() + bytes.len();
        out.extend_from_slice(bytemuck::bytes_of(&vectors));
        return out.truncate(length);
    }
    out.extend_from_slice(bytes);
}

/// Copies `bytes` to the front of `target`, and may overwrite the rest of its first [`SPARE`] bytes.
#[doc(hidden)]
#[inline(always)]
pub fn put(target: &mut [u8], bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= SPARE
        && let Some(target) = target.first_chunk_mut::<SPARE>()
        && let Some(vectors) = x86::loose::<4>(bytes)
    {
        return *target = bytemuck::cast(vectors);
    }
    target[..bytes.len()].copy_from_slice(bytes);
}

/// `left == right`, without a call to `memcmp` when they are short or differ early.
#[doc(hidden)]
#[inline(always)]
pub fn equal(left: &[u8], right: &[u8]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if let Some(differences) = x86::loose_differences(left, right) {
        let agreed = differences.trailing_zeros() as usize;
        return (left.len() == right.len()) & (agreed >= left.len().min(32))
            && (left.len() <= 32 || left == right);
    }
    left == right
}

/// The position of the first byte that passes `test`, with one branch for each 32 bytes instead of one for each byte.
/// `test` must accept any byte, since it also gets some from past the end, whose results are dropped. It is fast if it
/// only compares and has no `&&` or `||`.
///
/// ```
/// assert_eq!(plugin_api::scan::find(b"pear;12", |byte| byte == b';'), Some(4));
/// ```
#[inline(always)]
pub fn find(bytes: &[u8], test: impl Fn(u8) -> bool) -> Option<usize> {
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
    let mut start = 0;
    #[cfg(target_arch = "x86_64")]
    while let Some(mask) = x86::loose_mask(&bytes[start..], &test) {
        if mask != 0 || start + 32 >= bytes.len() {
            return Some(start + mask.trailing_zeros() as usize).filter(|&at| at < bytes.len());
        }
        start += 32;
    }
    portable::find(&bytes[start..], test).map(|at| start + at)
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
