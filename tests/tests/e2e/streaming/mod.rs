//! Hadoop Streaming jobs.

mod cases;
mod failures;
mod run_script;
mod semantics;

use tests::{Outcome, Sandbox};

/// Runs a job from `in` to `out`. `line` is split as a shell would split it.
#[track_caller]
fn streaming(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.run(arguments(line))
}

fn arguments(line: &str) -> Vec<String> {
    shlex::split(&format!("--local --json streaming -input in -output out {line}")).unwrap()
}

fn sandbox_with(input: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in/data.txt", input);
    sandbox
}

/// Checks the one part file of a job.
#[track_caller]
fn check(input: &str, line: &str, expected: &str) {
    let sandbox = sandbox_with(input);
    streaming(&sandbox, line).succeeds();
    assert_eq!(sandbox.read("out/part-00000"), expected);
}

/// Zero for a counter that the job does not have.
fn counter(outcome: &Outcome, name: &str) -> u64 {
    outcome.json()["report"]["counters"][name].as_u64().unwrap_or(0)
}

fn numbered_lines(count: usize) -> String {
    (0..count).map(|number| format!("{number:07}\tline\n")).collect()
}
