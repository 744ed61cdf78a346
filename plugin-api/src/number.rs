//! Parses short numbers with no branch on their length. Anything else is left to `FromStr`.

use std::any::Any;

use crate::scan::{find_short, first_16};

const EACH_BYTE: u128 = u128::from_ne_bytes([1; 16]);

/// What `T::from_str` would give, if `T` is a common number type and `text` is short and plain.
#[inline(always)]
pub(crate) fn parse<T: 'static>(text: &[u8]) -> Option<T> {
    // Only the assignment for `T` survives compilation.
    fn set<N: 'static>(slot: &mut dyn Any, parse: impl FnOnce() -> Option<N>) {
        if let Some(slot) = slot.downcast_mut() {
            *slot = parse();
        }
    }
    let mut parsed: Option<T> = None;
    set::<u64>(&mut parsed, || unsigned(text));
    set::<u32>(&mut parsed, || unsigned(text)?.try_into().ok());
    set::<usize>(&mut parsed, || unsigned(text)?.try_into().ok());
    set::<i64>(&mut parsed, || signed(text));
    set::<i32>(&mut parsed, || signed(text)?.try_into().ok());
    set::<f64>(&mut parsed, || decimal(text));
    parsed
}

#[inline(always)]
fn unsigned(text: &[u8]) -> Option<u64> {
    digits(first_16(text), text.len())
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
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let is_negative = *text.first()? == b'-';
    let text = &text[usize::from(is_negative)..];
    if text.len() > 15 {
        return None;
    }
    let (bytes, point) = (first_16(text), find_short(text, b'.').unwrap_or(text.len()));
    let before_point = (1 << (point * 8)) - 1;
    let length = text.len() - usize::from(point < text.len());
    let whole = digits(bytes & before_point | bytes >> 8 & !before_point, length)?;
    let magnitude = whole as i64 as f64 / POWERS[length - point];
    Some(f64::from_bits(magnitude.to_bits() | u64::from(is_negative) << 63))
}

/// The value of the first `length` bytes, if there are 1 to 16 and all are digits.
#[inline(always)]
fn digits(bytes: u128, length: usize) -> Option<u64> {
    if !(1..=16).contains(&length) {
        return None;
    }
    // The shift fills in leading zeros.
    let values = (bytes ^ (EACH_BYTE * 0x30)) << (128 - length * 8);
    if (values.wrapping_add(EACH_BYTE * 0x76) | values) & (EACH_BYTE * 0x80) != 0 {
        return None;
    }
    let eight = |values: u64| {
        let pairs = (values.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
        fours.wrapping_mul(10_000 << 32 | 1) >> 32
    };
    Some(eight(values as u64) * 100_000_000 + eight((values >> 64) as u64))
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;
    use std::str::FromStr;

    use proptest::prelude::*;

    fn check<T: FromStr + Debug + 'static>(text: &str) {
        let (fast, exact) = (super::parse::<T>(text.as_bytes()), text.parse::<T>().ok());
        if fast.is_some() || (text.len() <= 15 && !text.contains(['e', '+'])) {
            assert_eq!(format!("{fast:?}"), format!("{exact:?}"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..crate::testing::seeded() })]

        #[test]
        fn agrees_with_from_str(text in "-?[0-9]{0,10}[.]{0,2}[0-9]{0,8}|[-+.e1:/é\0]{0,4}") {
            check::<f64>(&text);
            check::<u64>(&text);
            check::<i64>(&text);
            check::<i32>(&text);
        }
    }
}
