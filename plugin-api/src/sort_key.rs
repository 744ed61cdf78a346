//! Keys whose fields are known only when the job runs.

use crate::{AsKey, Bytes};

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
    #[inline]
    pub fn push_number(&mut self, text: &[u8], reverse: bool) {
        let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let (whole, rest) = unsigned.split_at(digits(unsigned));
        let fraction = rest.strip_prefix(b".").map_or(&[][..], |rest| &rest[..digits(rest)]);
        let whole = &whole[whole.iter().take_while(|&&digit| digit == b'0').count()..];
        let fraction =
            &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
        let is_negative = unsigned.len() < text.len() && whole.len() + fraction.len() > 0;

        // The count of whole digits comes first, with the top bit set so that inverting it sorts lower.
        let start = self.0.len();
        self.0.push(0x80 | whole.len().min(0x7F) as u8);
        if whole.len() >= 0x7F {
            self.0.extend_from_slice(&(whole.len() as u32).to_be_bytes());
        }
        self.0.extend(whole.iter().chain(fraction).chain(&[0]));
        self.invert_from(start, is_negative != reverse);
    }

    #[inline]
    fn invert_from(&mut self, start: usize, invert: bool) {
        if invert {
            self.0[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}
