//! Preparing text for word counts and indexes.

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::Record;
use crate::scan::Words;

/// Lower-cases text and turns its punctuation into spaces, by Unicode's rules. Bytes that are not UTF-8 stay
/// as they are.
///
/// ```
/// let mut normalizer = plugin_api::Normalizer::new(true, true);
/// assert_eq!(normalizer.apply("«ÉTÉ», Fig!".as_bytes()), " été   fig ".as_bytes());
/// ```
#[derive(Clone, Default)]
pub struct Normalizer {
    lowercase: bool,
    split_punctuation: bool,
    buffer: Vec<u8>,
}

impl Normalizer {
    /// Punctuation is ASCII's, symbols included, and Unicode's punctuation and separator categories.
    pub fn new(lowercase: bool, split_punctuation: bool) -> Self {
        Normalizer { lowercase, split_punctuation, buffer: Vec::new() }
    }

    /// The words of the changed record. With both changes off, this is as fast as [`Record::words`].
    #[inline(always)]
    pub fn words<'a>(&'a mut self, record: Record<'a>) -> Words<'a> {
        if !(self.lowercase || self.split_punctuation) {
            return record.words();
        }
        self.changed_words(record)
    }

    /// The changed text, which lasts until the next call.
    pub fn apply(&mut self, text: &[u8]) -> &[u8] {
        self.buffer.clear();
        if text.is_ascii() {
            self.push_ascii(text);
            return &self.buffer;
        }
        // Lower-casing a sigma depends on its neighbours, so a word is converted as a whole.
        for word in text.split_inclusive(u8::is_ascii_whitespace) {
            if word.is_ascii() { self.push_ascii(word) } else { self.push_unicode(word) }
        }
        &self.buffer
    }

    /// Converts whole vectors, since a loop over a line's last few bytes would take longer than the rest.
    fn changed_words<'a>(&'a mut self, record: Record<'a>) -> Words<'a> {
        let (length, convert) = (record.bytes().len(), self.ascii_conversion());
        if let Some(chunks) = record.padded().as_chunks::<64>().0.get(..=length / 64) {
            self.buffer.resize(self.buffer.len().max(size_of_val(chunks)), 0);
            let mut bits = 0;
            for (changed, chunk) in self.buffer.as_chunks_mut::<64>().0.iter_mut().zip(chunks) {
                let chunk = *chunk;
                changed.iter_mut().zip(chunk).for_each(|(changed, byte)| *changed = convert(byte));
                bits |= bytemuck::cast::<_, [u64; 8]>(chunk).into_iter().fold(0, |bits, word| bits | word);
            }
            if bits.to_ne_bytes().is_ascii() {
                return Words::new(&self.buffer, length);
            }
        }
        let length = self.apply(record.bytes()).len();
        self.buffer.extend_from_slice(&[0; 64]);
        Words::new(&self.buffer, length)
    }

    fn push_ascii(&mut self, text: &[u8]) {
        self.buffer.extend(text.iter().copied().map(self.ascii_conversion()));
    }

    /// Has no branch and no table, so that it is vectorised.
    #[inline(always)]
    fn ascii_conversion(&self) -> impl Fn(u8) -> u8 + use<> {
        let (lower, split) = (u8::from(self.lowercase) << 5, self.split_punctuation);
        move |byte| {
            let within = |byte: u8, first: u8, last: u8| byte.wrapping_sub(first) <= last - first;
            let is_letter = within(byte | 1 << 5, b'a', b'z');
            let is_mark = within(byte, b'!', b'~') & !is_letter & !within(byte, b'0', b'9');
            if split & is_mark { b' ' } else { byte | u8::from(is_letter).wrapping_neg() & lower }
        }
    }

    fn push_unicode(&mut self, word: &[u8]) {
        for chunk in word.utf8_chunks() {
            let pieces = chunk.valid().split(|character| self.split_punctuation && is_punctuation(character));
            for (index, piece) in pieces.enumerate() {
                self.buffer.extend((index > 0).then_some(b' '));
                if self.lowercase {
                    self.buffer.extend_from_slice(piece.to_lowercase().as_bytes());
                } else {
                    self.buffer.extend_from_slice(piece.as_bytes());
                }
            }
            self.buffer.extend_from_slice(chunk.invalid());
        }
    }
}

fn is_punctuation(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_punctuation();
    }
    matches!(
        character.general_category_group(),
        GeneralCategoryGroup::Punctuation | GeneralCategoryGroup::Separator
    )
}

#[test]
fn ascii_is_converted_as_other_text_is() {
    let ascii = Vec::from_iter(0..128);
    for (lowercase, split) in [(false, true), (true, false), (true, true)] {
        let mut slow = Normalizer::new(lowercase, split);
        slow.push_unicode(&ascii);
        assert_eq!(Normalizer::new(lowercase, split).apply(&ascii), slow.buffer);
    }
}
