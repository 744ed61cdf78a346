//! Keys whose fields are known only when the job runs.

use crate::number::{self, count_digits};
use crate::{AsKey, Bytes, key, scan};

/// Starts a whole part of over 16 digits. A shorter one is a `u64` key, whose first byte is lower.
const MANY_DIGITS: u8 = 0x90;

/// Builds a [`Bytes`] key, field by field, whose byte order is the order of those fields.
///
/// ```
/// let key = |text: &str| {
///     let mut key = plugin_api::SortKey::default();
///     key.push_number(text.as_bytes(), false);
///     key.0
/// };
/// assert!(key("-10") < key("-9.5") && key("9") < key("10") && key("007") == key("7.0"));
/// ```
#[derive(Clone, Default)]
pub struct SortKey(pub Vec<u8>);

impl SortKey {
    /// Adds a field that orders as bytes.
    #[inline]
    pub fn push_text(&mut self, text: &[u8], reverse: bool) {
        let start = self.0.len();
        AsKey::<Bytes>::encode(text, &mut self.0, false);
        self.invert_from(start, reverse);
    }

    /// Adds a field that orders by the `-?digits[.digits]` that `text` starts with, exactly and at any
    /// length. Text that starts with no number counts as zero.
    #[inline(always)]
    pub fn push_number(&mut self, text: &[u8], reverse: bool) {
        let Some(whole) = number::unsigned(text) else { return self.push_any_number(text, reverse) };
        self.push_whole(whole, u8::from(reverse).wrapping_neg());
    }

    /// The byte after the number is zero, or `flip`, and so ends the field.
    #[inline(always)]
    fn push_whole(&mut self, whole: u64, flip: u8) {
        let (encoded, length) = key::encode_integer(whole, 0);
        let end = self.0.len() + length + 1;
        self.0.extend_from_slice(&(encoded ^ u128::from_ne_bytes([flip; 16])).to_le_bytes());
        self.0.truncate(end);
    }

    fn push_any_number(&mut self, text: &[u8], reverse: bool) {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let (whole, rest) = unsigned.split_at(count_digits(unsigned));
        let fraction = rest.strip_prefix(b".").map_or(&[][..], |rest| &rest[..count_digits(rest)]);
        let whole = &whole[whole.iter().take_while(|&&digit| digit == b'0').count()..];
        let fraction =
            &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
        let is_negative = unsigned.len() < text.len() && whole.len() + fraction.len() > 0;

        // The first byte has its top bit set, so that inverting it sorts lower.
        let (start, flip) = (self.0.len(), u8::from(is_negative != reverse).wrapping_neg());
        if whole.len() <= 16 {
            self.push_whole(number::unsigned(whole).unwrap_or(0), flip);
            self.0.pop();
        } else {
            self.0.push(MANY_DIGITS);
            self.0.extend((whole.len() as u32).to_be_bytes().iter().chain(whole));
            self.invert_from(start, flip != 0);
        }
        self.0.extend(fraction.iter().map(|digit| digit ^ flip));
        self.0.push(flip);
    }

    /// What follows the field that `key` starts with, if [`Self::push_text`] made it.
    #[inline]
    pub fn after_text(key: &[u8], reverse: bool) -> Option<&[u8]> {
        let flip = u8::from(reverse).wrapping_neg();
        let mut rest = key;
        loop {
            let zero = scan::find(rest, |byte| byte == flip)?;
            let is_end = *rest.get(zero + 1)? == 1 ^ flip;
            rest = &rest[zero + 2..];
            if is_end {
                return Some(rest);
            }
        }
    }

    /// What follows the field that `key` starts with, if [`Self::push_number`] made it.
    #[inline]
    pub fn after_number(key: &[u8]) -> Option<&[u8]> {
        let flip = u8::from(*key.first()? < 0x80).wrapping_neg();
        let binary_length = if key[0] ^ flip == MANY_DIGITS { 4 } else { (key[0] ^ flip) & 0xF };
        let digits = key.get(1 + usize::from(binary_length)..)?;
        if let Some(rest) = digits.strip_prefix(&[flip]) {
            return Some(rest);
        }
        digits.get(scan::find(digits, |byte| byte == flip)? + 1..)
    }

    #[inline]
    fn invert_from(&mut self, start: usize, invert: bool) {
        if invert {
            self.0[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NUMBER: &str = "-?0{0,2}([019]{0,3}|[019]{15,18})(\\.[019]{0,2})?";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::testing::seeded() })]

        #[test]
        fn numbers_order_by_value_and_fields_can_be_skipped(
            numbers in [NUMBER, NUMBER],
            text in prop::collection::vec(prop::sample::select(&[0u8, 1, 254, 255][..]), 0..4),
            reverse: bool,
        ) {
            let hundredths = numbers.each_ref().map(|number| {
                let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
                format!("{whole}{fraction:0<2}").parse::<i128>().unwrap() * if reverse { -1 } else { 1 }
            });
            let keys = numbers.map(|number| {
                let mut key = SortKey::default();
                key.push_number(number.as_bytes(), reverse);
                key.push_text(&text, reverse);
                [&key.0[..], b"\0rest"].concat()
            });
            prop_assert_eq!(keys[0].cmp(&keys[1]), hundredths[0].cmp(&hundredths[1]));
            let rest = SortKey::after_number(&keys[0]).and_then(|rest| SortKey::after_text(rest, reverse));
            prop_assert_eq!(rest, Some(&b"\0rest"[..]));
        }
    }
}
