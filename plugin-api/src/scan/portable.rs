//! The safe twins of the `x86` functions, which other processors use.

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
    flags.as_chunks().0.iter().enumerate().fold(0, |mask, (index, eight)| mask | gather(eight) << (index * 8))
}
