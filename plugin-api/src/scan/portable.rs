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

#[cfg_attr(target_arch = "x86_64", inline(never))]
#[cfg_attr(not(target_arch = "x86_64"), inline)]
pub fn first_16(bytes: &[u8]) -> u128 {
    u128::from_le_bytes(zero_padded(bytes))
}

#[cfg_attr(target_arch = "x86_64", inline(never))]
#[cfg_attr(not(target_arch = "x86_64"), inline)]
pub fn zero_padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let (mut padded, length) = ([0; N], bytes.len().min(N));
    padded[..length].copy_from_slice(&bytes[..length]);
    padded
}

/// Compares bytes in a form that compilers vectorise, then gathers eight flags with each multiply.
#[inline]
fn mask(chunk: &[u8; 64], test: impl Fn(u8) -> bool) -> u64 {
    let flags = chunk.map(|byte| u8::from(test(byte)));
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().enumerate().fold(0, |mask, (index, eight)| mask | gather(eight) << (index * 8))
}

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline]
pub fn matching_slots(slots: [u32; 4], mask: u32, tag: u32) -> u32 {
    slots.into_iter().fold(0, |all, slot| all | if slot & mask == tag { slot } else { 0 })
}

#[cfg_attr(target_arch = "x86_64", cold, inline(never))]
pub fn find(bytes: &[u8], test: impl Fn(u8) -> bool) -> Option<usize> {
    let (chunks, tail) = bytes.as_chunks();
    let mut masks = chunks.iter().map(|chunk| mask(chunk, &test)).enumerate();
    match masks.find(|&(_, mask)| mask != 0) {
        Some((index, mask)) => Some(index * 64 + mask.trailing_zeros() as usize),
        None => tail.iter().position(|&byte| test(byte)).map(|at| chunks.len() * 64 + at),
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline]
pub fn min_max(left: u128, right: u128) -> (u128, u128) {
    (left.min(right), left.max(right))
}
