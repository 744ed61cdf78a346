//! Counts each run of N words within a line.

use std::num::NonZero;

use plugin_api::prelude::*;

pub fn job() -> Job<Ngrams> {
    Job::of::<Ngrams>()
        .combine(sum)
        .about("Counts each run of N words within a line")
        .option("ngrams.n", "how many words, 2 unless set")
}

#[derive(Default)]
pub struct Ngrams {
    n: usize,
    /// The line's words with one space after each, so that every n-gram is a slice of it.
    line: Vec<u8>,
    word_starts: Vec<usize>,
}

impl ProcessLogic for Ngrams {
    type Key = Bytes;
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.n = setup.get::<NonZero<u16>>("ngrams.n")?.map_or(2, |n| n.get().into());
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        self.line.clear();
        self.word_starts.clear();
        self.word_starts.push(0);
        for word in record.words() {
            scan::append(&mut self.line, word);
            self.line.push(b' ');
            self.word_starts.push(self.line.len());
        }
        for starts in self.word_starts.windows(self.n + 1) {
            context.write(&self.line[starts[0]..starts[self.n] - 1], 1);
        }
        Ok(())
    }
}
