//! Helpers for the tests of what jobs compute.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Outcome, Sandbox, library, words};

/// Property tests see the same few cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, max_shrink_iters: 30, ..Default::default() }
}

/// Flags that must never change a job's output.
pub fn tuning() -> impl Strategy<Value = String> {
    let split_size = prop_oneof![1..40usize, 40..5000usize, Just(1 << 20)];
    (1..5usize, split_size, prop::sample::select(&["16M", "1G"][..])).prop_map(|(threads, split, memory)| {
        format!("--threads {threads} -D split.size={split} --memory {memory}")
    })
}

/// The same numbers on every run, for inputs too large to shrink.
pub fn numbers(seed: u64) -> impl FnMut(u64) -> u64 {
    let mut state = seed;
    move |bound| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % bound
    }
}

impl Sandbox {
    /// Runs a job into `out`. `plugin` is a package, such as `plugin-wordcount`, whose library is shipped.
    pub fn job(&self, plugin: &str, line: &str) -> Outcome {
        self.job_with(plugin, &words(line))
    }

    pub fn job_with(&self, plugin: &str, arguments: &[&str]) -> Outcome {
        let library = if plugin.starts_with("plugin-") { library(plugin) } else { plugin.to_owned() };
        let output: &[&str] =
            if arguments.contains(&"--output") { &[] } else { &["--output", "out", "--overwrite"] };
        self.run([&["--local", "run", "--plugin", &library], arguments, output].concat())
    }

    /// The output of a job that must succeed.
    #[track_caller]
    pub fn output_of(&self, plugin: &str, line: &str) -> String {
        self.job(plugin, line).succeeds();
        self.read("out")
    }

    /// Checks that a job fails with every one of `messages`, and leaves no output.
    #[track_caller]
    pub fn refuses(&self, plugin: &str, line: &str, messages: &[&str]) {
        let outcome = self.job(plugin, &format!("{line} --output refused")).fails(1, messages[0]);
        messages.iter().for_each(|message| assert!(outcome.stderr.contains(message), "{}", outcome.stderr));
        assert!(self.list(".").iter().all(|name| !name.contains("refused")));
    }

    /// What a shell command prints in the C locale.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let mut shell = self.command("bash");
        crate::Running::start(shell.env("LC_ALL", "C").args(["-ec", script]))
            .finish()
            .succeeds()
            .text()
            .to_owned()
    }

    /// A counter of the latest job.
    pub fn counter(&self, name: &str) -> u64 {
        let log = self.read("task/task.log");
        log.lines()
            .find_map(|line| line.split_once(&format!("counter: {name} = "))?.1.parse().ok())
            .unwrap_or(0)
    }
}
