//! The most frequent words, most frequent first.

use std::collections::BinaryHeap;

use plugin_api::prelude::*;

pub fn job() -> Job<Words> {
    Job::of::<Words>()
        .combine(sum)
        .reduce_stateful::<KeepTop>()
        .about("Writes the most frequent words")
        .option("top.count", "how many, 10 unless set")
}

#[derive(Default)]
pub struct Words;

impl ProcessLogic for Words {
    type Key = Bytes;
    type Value = u64;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        record.words().for_each(|word| context.write(word, 1));
        Ok(())
    }
}

#[derive(Default)]
struct KeepTop {
    count: usize,
    /// The weakest of the best so far is on top.
    best: BinaryHeap<(Reverse<u64>, Bytes)>,
}

impl StatefulReducer for KeepTop {
    type Key = Bytes;
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.count = setup.get("top.count")?.unwrap_or(10);
        let parts = setup.get::<usize>("job.reducers")?.unwrap_or(1);
        ensure!(parts == 1, "one reducer must see every word to find the top ones; drop --reducers");
        Ok(())
    }

    fn reduce(&mut self, word: &Bytes, totals: &mut Values<Bytes, u64>, _: &mut Output) -> Result<()> {
        let total = totals.sum();
        // Words come in order, so a tie goes to the word that is already there.
        if self.best.len() < self.count {
            self.best.push((Reverse(total), word.clone()));
        } else if let Some(mut weakest) = self.best.peek_mut().filter(|weakest| total > weakest.0.0) {
            *weakest = (Reverse(total), word.clone());
        }
        Ok(())
    }

    fn clean_up(&mut self, output: &mut Output) -> Result<()> {
        for (Reverse(total), word) in std::mem::take(&mut self.best).into_sorted_vec() {
            output.write(word, total);
        }
        Ok(())
    }
}
