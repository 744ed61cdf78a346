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
        let length = self.apply(record.bytes()).len();
        // Lets the scan load whole vectors.
        self.buffer.extend_from_slice(&[0; 64]);
        Words::new(&self.buffer, length)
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

    /// Has no branch and no table, so that it is vectorised.
    fn push_ascii(&mut self, text: &[u8]) {
        let (lowercase, split) = (self.lowercase, self.split_punctuation);
        self.buffer.extend(text.iter().map(|&byte| {
            let within = |first: u8, last: u8| byte.wrapping_sub(first) <= last - first;
            let is_mark = within(b'!', b'/') | within(b':', b'@') | within(b'[', b'`') | within(b'{', b'~');
            if split & is_mark { b' ' } else { byte | u8::from(lowercase & within(b'A', b'Z')) << 5 }
        }));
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
