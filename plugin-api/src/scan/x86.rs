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
