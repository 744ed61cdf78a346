//! Parses short numbers eight digits at a time. Anything else is left to `FromStr`.

use std::any::Any;

use crate::scan::{self, first_16};

const EACH_BYTE: u64 = u64::from_ne_bytes([1; 8]);

/// What `T::from_str` would give, if `T` is a common number type and `text` is short and plain.
#[inline(always)]
pub(crate) fn parse<T: 'static>(text: &[u8]) -> Option<T> {
    let mut parsed: Option<T> = None;
    let slot: &mut dyn Any = &mut parsed;
    // Only the assignment for `T` survives compilation.
    if let Some(slot) = slot.downcast_mut::<Option<u64>>() {
        *slot = unsigned(text);
    } else if let Some(slot) = slot.downcast_mut::<Option<u32>>() {
        *slot = unsigned(text)?.try_into().ok();
    } else if let Some(slot) = slot.downcast_mut::<Option<usize>>() {
        *slot = unsigned(text)?.try_into().ok();
    } else if let Some(slot) = slot.downcast_mut::<Option<i64>>() {
        *slot = signed(text);
    } else if let Some(slot) = slot.downcast_mut::<Option<i32>>() {
        *slot = signed(text)?.try_into().ok();
    } else if let Some(slot) = slot.downcast_mut::<Option<f64>>() {
        *slot = decimal(text);
    }
    parsed
}

/// The value of 1 to 16 digits.
#[inline(always)]
pub(crate) fn unsigned(text: &[u8]) -> Option<u64> {
    match text.split_last_chunk() {
        Some((high, &low)) if !high.is_empty() => Some(
            digits(first_16(high) as u64, high.len())? * 100_000_000 + digits(u64::from_le_bytes(low), 8)?,
        ),
        _ => digits(first_16(text) as u64, text.len()),
    }
}

/// How many digits `text` starts with.
#[inline(always)]
pub(crate) fn count_digits(text: &[u8]) -> usize {
    scan::find(text, |byte| !byte.is_ascii_digit()).unwrap_or(text.len())
}

#[inline(always)]
fn signed(text: &[u8]) -> Option<i64> {
    let is_negative = *text.first()? == b'-';
    let magnitude = unsigned(&text[usize::from(is_negative)..])? as i64;
    Some(if is_negative { -magnitude } else { magnitude })
}

/// Up to 15 digits and their power of ten are exact as floats, so one division rounds correctly.
#[inline(always)]
fn decimal(text: &[u8]) -> Option<f64> {
    if !(1..=8).contains(&text.len()) {
        return long_decimal(text);
    }
    let bytes = first_16(text) as u64;
    let is_negative = bytes as u8 == b'-';
    // The sign becomes a leading zero, and so does the point.
    let values = aligned_values(bytes + u64::from(is_negative) * u64::from(b'0' - b'-'), text.len());
    let others = non_digits(values);
    let point = (others & others.wrapping_neg()) >> 7;
    let values = values ^ (point * u64::from(b'.' ^ b'0'));
    let has_digit = text.len() > usize::from(is_negative) + usize::from(point != 0);
    if others != point << 7 || values & (point * 0xFF) != 0 || !has_digit {
        return None;
    }
    let scaled = add_up(values + (values & point.saturating_sub(1)) * 0xFF);
    const DIVISORS: [[f64; 9]; 2] = [
        [1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1.0, 1.0],
        [-1e7, -1e6, -1e5, -1e4, -1e3, -1e2, -1e1, -1.0, -1.0],
    ];
    Some(scaled as i64 as f64 / DIVISORS[usize::from(is_negative)][others.trailing_zeros() as usize / 8])
}

fn long_decimal(text: &[u8]) -> Option<f64> {
    let is_negative = *text.first()? == b'-';
    let text = Some(&text[usize::from(is_negative)..]).filter(|text| text.len() <= 15)?;
    let (whole, rest) = text.split_at(count_digits(text));
    let fraction = if rest.is_empty() { rest } else { rest.strip_prefix(b".")? };
    let scale = POWERS[fraction.len()];
    let scaled = unsigned(whole)? * scale + if fraction.is_empty() { 0 } else { unsigned(fraction)? };
    let magnitude = scaled as i64 as f64 / scale as i64 as f64;
    Some(f64::from_bits(magnitude.to_bits() | u64::from(is_negative) << 63))
}

const POWERS: [u64; 16] = {
    let (mut powers, mut exponent) = ([1; 16], 1);
    while exponent < 16 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The value of the first `length` bytes, if there are 1 to 8 and all are digits.
#[inline(always)]
fn digits(bytes: u64, length: usize) -> Option<u64> {
    if !(1..=8).contains(&length) {
        return None;
    }
    let values = aligned_values(bytes, length);
    (non_digits(values) == 0).then(|| add_up(values))
}

/// The digits' values, after as many zeros as make eight.
#[inline(always)]
fn aligned_values(bytes: u64, length: usize) -> u64 {
    (bytes ^ (EACH_BYTE * 0x30)) << (64 - length * 8)
}

/// The top bit of each value above 9, and maybe of the one after a value above 137.
#[inline(always)]
fn non_digits(values: u64) -> u64 {
    (values.wrapping_add(EACH_BYTE * 0x76) | values) & (EACH_BYTE * 0x80)
}

#[inline(always)]
fn add_up(values: u64) -> u64 {
    let pairs = (values.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;
    use std::str::FromStr;

    use proptest::prelude::*;

    fn check<T: FromStr + Debug + 'static>(text: &str) {
        let (fast, exact) = (super::parse::<T>(text.as_bytes()), text.parse::<T>().ok());
        let has_bare_point = text.trim_start_matches('-').starts_with('.') || text.ends_with('.');
        if fast.is_some() || (text.len() <= 15 && !text.contains(['e', '+']) && !has_bare_point) {
            assert_eq!(format!("{fast:?}"), format!("{exact:?}"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..crate::testing::seeded() })]

        #[test]
        fn agrees_with_from_str(text in "-?[0-9]{0,10}[.]{0,2}[0-9]{0,8}|-?[0-9]{0,7}[.]?[0-9]{0,7}|[-+.e1:/é\0]{0,4}") {
            check::<f64>(&text);
            check::<u64>(&text);
            check::<i64>(&text);
            check::<i32>(&text);
        }
    }
}
