//! The x86-64 forms. Each has a safe twin in `portable` or the standard library that it is tested against.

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

/// `16 * N` bytes: those of `bytes` and then anything. `None` if that could fault.
#[inline(always)]
pub fn loose<const N: usize>(bytes: &[u8]) -> Option<[__m128i; N]> {
    if bytes.is_empty() || bytes.as_ptr().addr() % 4096 > 4096 - 16 * N {
        return None;
    }
    let mut vectors = [bytemuck::Zeroable::zeroed(); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: As in `first_16`.
        unsafe {
            std::arch::asm!(
                "movdqu {vector}, [{start}]",
                start = in(reg) bytes.as_ptr().wrapping_add(16 * index),
                vector = out(xmm_reg) *vector,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
    }
    Some(vectors)
}

/// A bit for each of the first 32 bytes that passes `test`. Those past the end of `bytes` are anything.
#[inline(always)]
pub fn loose_mask(bytes: &[u8], test: impl Fn(u8) -> bool) -> Option<u32> {
    let half = |vector: __m128i| {
        // The compiler vectorises this loop, but would not gather its results with one instruction.
        let mut flags: [u8; 16] = bytemuck::cast(vector);
        for flag in &mut flags {
            *flag = u8::from(test(*flag)).wrapping_neg();
        }
        // SAFETY: Every x86-64 processor has SSE2.
        unsafe { _mm_movemask_epi8(bytemuck::cast(flags)) as u32 }
    };
    let [low, high] = loose(bytes)?;
    Some(half(low) | half(high) << 16)
}

/// A bit for each of the first 32 bytes that differ. Those past the end of either slice are anything.
#[inline(always)]
pub fn loose_differences(left: &[u8], right: &[u8]) -> Option<u32> {
    let (left, right) = (loose::<2>(left)?, loose::<2>(right)?);
    // SAFETY: Every x86-64 processor has SSE2.
    let half = |index: usize| unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(left[index], right[index])) as u32 };
    Some(!(half(0) | half(1) << 16))
}

#[inline(always)]
pub fn matching_slots(slots: [u32; 4], mask: u32, tag: u32) -> u32 {
    // SAFETY: Every x86-64 processor has SSE2.
    unsafe {
        let slots: __m128i = bytemuck::cast(slots);
        let tags = _mm_and_si128(slots, _mm_set1_epi32(mask as i32));
        let matches = _mm_and_si128(slots, _mm_cmpeq_epi32(tags, _mm_set1_epi32(tag as i32)));
        let halves = _mm_or_si128(matches, _mm_shuffle_epi32::<0b01_00_11_10>(matches));
        _mm_cvtsi128_si32(_mm_or_si128(halves, _mm_shuffle_epi32::<1>(halves))) as u32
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

/// The compiler turns a choice between 128-bit numbers into a branch, even when told that it is unpredictable.
#[inline(always)]
pub fn min_max(left: u128, right: u128) -> (u128, u128) {
    let [mut min_low, mut min_high] = [left as u64, (left >> 64) as u64];
    let [mut max_low, mut max_high] = [right as u64, (right >> 64) as u64];
    // SAFETY: This touches only its own registers and the flags.
    unsafe {
        std::arch::asm!(
            "cmp {max_low}, {min_low}",
            "mov {spare}, {max_high}",
            "sbb {spare}, {min_high}",
            "mov {spare}, {min_low}",
            "cmovb {min_low}, {max_low}",
            "cmovb {max_low}, {spare}",
            "mov {spare}, {min_high}",
            "cmovb {min_high}, {max_high}",
            "cmovb {max_high}, {spare}",
            min_low = inout(reg) min_low,
            min_high = inout(reg) min_high,
            max_low = inout(reg) max_low,
            max_high = inout(reg) max_high,
            spare = out(reg) _,
            options(pure, nomem, nostack),
        );
    }
    (u128::from(min_high) << 64 | u128::from(min_low), u128::from(max_high) << 64 | u128::from(max_low))
}
