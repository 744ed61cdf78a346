//! For each word, the files that hold it and how often: `word TAB [a.txt,3] [b.txt,4] [total,7] [average,3.500]`.

use std::fmt::Write;

use plugin_api::prelude::*;

/// A word and a file's name.
type Posting = (Bytes, String);

pub fn job() -> Job<Postings> {
    Job::of::<Postings>()
        .combine(sum)
        .group_by_first(1)
        .partition(by_word)
        .reduce::<ListFiles>()
        .input_format("index-text")
        .about("Lists the files that hold each word")
        .option("index.stopwords", "a side file or folder of words to leave out")
}

/// Lines in lower case, with spaces for punctuation.
pub struct IndexText(Normalizer);

impl Default for IndexText {
    fn default() -> Self {
        IndexText(Normalizer::new(true, true))
    }
}

impl InputFormat for IndexText {
    const FRAMING: Framing = Framing::Lines;

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        records.push_lines(self.0.apply(block));
        Ok(())
    }
}

#[derive(Default)]
pub struct Postings;

impl ProcessLogic for Postings {
    type Key = Posting;
    type Value = u64;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        for word in record.words() {
            context.write((word, record.file_name()), 1);
        }
        Ok(())
    }
}

/// All of a word's postings must meet in one part, so the file's name plays no role.
fn by_word((word, _): &Posting, parts: usize) -> usize {
    word.iter().fold(0u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into())) as usize % parts
}

#[derive(Default)]
struct ListFiles {
    stop_words: WordSet,
}

impl Reducer for ListFiles {
    type Key = Posting;
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.stop_words =
            setup.word_list("index.stopwords", &mut IndexText::default().0)?.unwrap_or_default();
        Ok(())
    }

    fn reduce(
        &self,
        (word, _): &Posting,
        counts: &mut Values<Posting, u64>,
        output: &mut Output,
    ) -> Result<()> {
        if self.stop_words.contains(word.as_slice()) {
            return Ok(());
        }
        let (mut list, mut total, mut files) = (String::with_capacity(256), 0, 0);
        while let Some(count) = counts.next() {
            list.extend(["[", &counts.key().1, ",", itoa::Buffer::new().format(count), "] "]);
            total += count;
            files += 1;
        }
        write!(list, "[total,{total}] [average,{:.3}]", total as f64 / f64::from(files))?;
        output.write(word, list);
        Ok(())
    }
}
