//! Word count for Chinese, which has no spaces between words.

use std::sync::LazyLock;

use jieba_rs::Jieba;
use plugin_api::prelude::*;

/// The dictionary is large, so all instances share one.
static JIEBA: LazyLock<Jieba> = LazyLock::new(Jieba::new);

pub fn job() -> Job<Segment> {
    Job::of::<Segment>().combine(sum).about("Counts Chinese words, leaving out spaces and punctuation")
}

#[derive(Default)]
pub struct Segment;

impl ProcessLogic for Segment {
    type Key = Bytes;
    type Value = u64;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let text = match record.text() {
            Ok(text) => text,
            Err(error) => return context.reject(record, error),
        };
        for token in JIEBA.cut(text, true) {
            if token.word.chars().any(char::is_alphanumeric) {
                context.write(token.word, 1);
            }
        }
        Ok(())
    }
}
