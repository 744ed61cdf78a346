//! A mymr job. `cargo test` tests it, and `cargo doc --open -p plugin-api` shows what else a job can do.
//!
//! Run it from this crate's folder with `user-app`, which builds it and reads job.toml.

use plugin_api::prelude::*;

plugin! {
    logic "{name}" => Job::of::<CountWords>()
        .combine(sum)
        .about("Counts words")
        .option("min.length", "leave out words of fewer bytes"),
}

/// Each thread has an instance. The values that they write for one key are added up by `sum`.
#[derive(Default)]
struct CountWords {
    min_length: usize,
}

impl ProcessLogic for CountWords {
    type Key = Bytes;
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.min_length = setup.get("min.length")?.unwrap_or(0);
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        for word in record.words() {
            if word.len() >= self.min_length {
                context.write(word, 1);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_words_are_left_out() -> Result<()> {
        let output = TestJob::new(plugin).set("min.length", "3").input("a pear\na fig a pear").run()?;
        assert_eq!(output, "fig\t1\npear\t2\n");
        Ok(())
    }
}
