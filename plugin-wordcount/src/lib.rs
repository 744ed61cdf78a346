//! Word count, the model mymr plugin. It has all three kinds of component, and both kinds of logic.

use std::collections::BTreeMap;

use plugin_api::prelude::*;

plugin! {
    logic "wordcount" => Job::of::<WordCount>()
        .combine(sum)
        .reduce::<Select>()
        .by_default()
        .about("Counts words on all cores")
        .option("wordcount.lowercase", "true to count words in lower case")
        .option("wordcount.split.punctuation", "true to end words at punctuation too")
        .option("wordcount.stopwords", "a side file or folder of words to leave out")
        .option("wordcount.only", "a side file or folder of the only words to keep")
        .option("wordcount.word", "the one word to keep")
        .option("wordcount.min.count", "keep totals of at least this"),
    logic "wordcount-single" => Job::of::<CountAlone>().about("Counts words in one instance's own map"),
    input "text" => TextInput,
    output "counts" => CountsOutput,
}

/// Writes 1 for each word. The combine adds them up.
#[derive(Default)]
struct WordCount {
    normalizer: Normalizer,
}

impl ProcessLogic for WordCount {
    type Key = Bytes;
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.normalizer = normalizer(setup)?;
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        for word in self.normalizer.words(record) {
            context.write(word, 1);
        }
        Ok(())
    }
}

/// Keeps the words that the options ask for. A reducer sees final totals, and each word only once.
#[derive(Default)]
struct Select {
    stop_words: Option<WordSet>,
    only: Option<WordSet>,
    word: Option<WordSet>,
    min_count: u64,
}

impl Reducer for Select {
    type Key = Bytes;
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let mut normalizer = normalizer(setup)?;
        self.stop_words = setup.word_list("wordcount.stopwords", &mut normalizer)?;
        self.only = setup.word_list("wordcount.only", &mut normalizer)?;
        let word = setup.get::<String>("wordcount.word")?;
        self.word = word.map(|word| scan::words(normalizer.apply(word.as_bytes())).map(Vec::from).collect());
        self.min_count = setup.get("wordcount.min.count")?.unwrap_or(0);
        Ok(())
    }

    fn reduce(&self, word: &Bytes, totals: &mut Values<Bytes, u64>, output: &mut Output) -> Result<()> {
        let total: u64 = totals.sum();
        let is_in = |list: &Option<WordSet>| list.as_ref().map(|words| words.contains(word.as_slice()));
        let is_wanted = is_in(&self.only).unwrap_or(true) && is_in(&self.word).unwrap_or(true);
        if is_wanted && total >= self.min_count && is_in(&self.stop_words) != Some(true) {
            output.write(word, total);
        }
        Ok(())
    }
}

fn normalizer(setup: &mut Setup) -> Result<Normalizer> {
    Ok(Normalizer::new(setup.flag("wordcount.lowercase")?, setup.flag("wordcount.split.punctuation")?))
}

/// With no combine or reducer there is one instance, so it can count in a map of its own.
#[derive(Default)]
struct CountAlone {
    counts: BTreeMap<Vec<u8>, u64>,
}

impl ProcessLogic for CountAlone {
    type Key = Bytes;
    type Value = u64;

    fn process(&mut self, record: Record<'_>, _: &mut Context<Self>) -> Result<()> {
        for word in record.words() {
            *self.counts.entry(word.to_vec()).or_default() += 1;
        }
        Ok(())
    }

    fn clean_up(&mut self, context: &mut Context<Self>) -> Result<()> {
        for (word, &count) in &self.counts {
            context.write(word, count);
        }
        Ok(())
    }
}

/// One record per line.
#[derive(Default)]
struct TextInput;

impl InputFormat for TextInput {
    const FRAMING: Framing = Framing::Lines;

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        records.push_lines(block);
        Ok(())
    }
}

/// `word TAB count`. A word holds no white space, so nothing needs checking.
#[derive(Default)]
struct CountsOutput;

impl OutputFormat for CountsOutput {
    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        for field in row.fields() {
            scan::append(out, field.bytes);
            out.push(if field.is_key { b'\t' } else { b'\n' });
        }
        Ok(())
    }
}
