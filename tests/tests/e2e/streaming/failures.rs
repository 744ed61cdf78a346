//! Scripts that fail, hang, flood their pipes or leave processes behind.

use std::path::Path;

use rustix::process::Signal;
use tests::{Sandbox, wait_until};

use super::{arguments, check, counter, numbered_lines, sandbox_with, streaming};

/// Runs `script` as the mapper `m` and expects a failure with all of `messages`.
#[track_caller]
fn check_failure(script: &str, line: &str, messages: &[&str]) {
    let sandbox = sandbox_with(numbered_lines(200_000));
    sandbox.write("m", script);
    let outcome = streaming(&sandbox, &format!("-D mapreduce.map.maxattempts=1 {line}")).fails(1, "failed");
    for message in messages {
        assert!(outcome.stderr.contains(message), "expected `{message}` in:\n{}", outcome.stderr);
    }
    assert!(!outcome.stderr.to_lowercase().contains("broken pipe"), "{}", outcome.stderr);
    assert!(!sandbox.exists("out"));
}

#[test]
fn a_failure_gives_the_command_status_split_and_stderr() {
    let script = "#!/bin/sh\nseq 5000 >&2; echo 'no such column' >&2; exit 3";
    let messages =
        ["`m --strict` exited with status 3", "in/data.txt, bytes 0 to 2600000", "5000\n    no such column"];
    check_failure(script, "-file m -mapper 'm --strict'", &messages);
}

#[test]
fn a_signal_is_named_even_if_the_status_does_not_matter() {
    let line = "-D stream.non.zero.exit.is.failure=false -file m -mapper m";
    check_failure("#!/bin/sh\ncat; kill -TERM $$", line, &["SIGTERM"]);
}

#[test]
fn common_mistakes_are_named() {
    check_failure("#!/no/such/python\n", "-file m -mapper m", &["interpreter `/no/such/python`"]);
    check_failure("#!/usr/bin/env pithon\n", "-file m -mapper m", &["interpreter `pithon`"]);
    check_failure("#!/bin/sh\r\ncat\r\n", "-file m -mapper m", &["Windows line ends"]);
    check_failure("#!/usr/bin/env sh\r\ncat\r\n", "-file m -mapper ./m", &["Windows line ends"]);
    check_failure("cat\r\n", "-file m -mapper 'sh m'", &["Windows line ends"]);
    check_failure("\u{feff}#!/usr/bin/env python3\nprint(1)\n", "-file m -mapper m", &["byte order mark"]);
    check_failure("cat", "-mapper 'sh m'", &["`m` was not shipped"]);
    check_failure("", "-mapper 'python3 -c open(chr(109))'", &["`m` was not shipped"]);
    check_failure("cat", "-mapper ./m", &["`./m` is neither a shipped file nor a program", "-file"]);
    check_failure("", "-mapper 'cat | sort'", &["no shell reads the command"]);
}

#[test]
fn much_unread_input_fails_unless_allowed() {
    check_failure("", "-mapper 'head -1'", &["without reading all of its input"]);
    check(
        &numbered_lines(200_000),
        "-D stream.minRecWrittenToEnableSkip_=0 -mapper 'head -1'",
        "0000000\tline\n",
    );
}

#[test]
fn a_silent_script_times_out() {
    check_failure("exec sleep 1000", "-D mapreduce.task.timeout=200 -file m -mapper m", &["timed out"]);
}

#[test]
fn unreadable_input_is_the_first_cause() {
    for name in ["in/b.gz", "in/b.bz2"] {
        let sandbox = sandbox_with("");
        sandbox.write(name, "this is not compressed\n");
        let outcome =
            streaming(&sandbox, "-mapper \"sh -c 'grep x || test $map_input_length = 0'\"").fails(1, name);
        assert!(!outcome.stderr.contains("exited with"), "{}", outcome.stderr);
    }
}

#[test]
fn a_failed_attempt_leaves_no_output_or_counters() {
    let flaky = "cat; echo reporter:counter:runs,$1,1 >&2; test ! -e mark && touch mark &&
                 case $mapreduce_task_attempt_id in *_2) ;; *) exit 1;; esac";
    for (reducers, runs) in [(0, 0), (1, 1)] {
        let sandbox = sandbox_with(numbered_lines(50_000));
        sandbox.write("flaky", flaky);
        let line =
            format!("-file flaky -mapper 'flaky map' -reducer 'flaky reduce' -numReduceTasks {reducers}");
        streaming(&sandbox, &format!("-D mapred.map.max.attempts=2 {line}")).fails(1, "failed 2 times");
        let outcome = streaming(&sandbox, &line).succeeds();
        assert_eq!(sandbox.read("out/part-00000"), numbered_lines(50_000));
        let counters = ["user.runs.map", "user.runs.reduce", "input.records", "output.records"];
        assert_eq!(counters.map(|name| counter(&outcome, name)), [1, runs, 50_000, 50_000]);
    }
}

#[test]
fn flooding_both_pipes_before_reading_does_not_deadlock() {
    let sandbox = sandbox_with(numbered_lines(200_000));
    sandbox.write("flood", "head -c 5000000 /dev/zero >&2; seq 500000; wc -l >&2");
    let outcome = streaming(&sandbox, "-file flood -mapper flood -reducer flood").succeeds();
    assert_eq!(counter(&outcome, "output.records"), 500_000);
}

#[test]
fn output_that_outlasts_its_script_is_awaited_or_fails_the_job() {
    check("b\t1\na\t2\n", "-reducer NONE -mapper \"bash -c 'exec > >(sleep 3; sort); cat'\"", "a\t2\nb\t1\n");
    let sandbox = sandbox_with("");
    streaming(&sandbox, "-D mapreduce.task.timeout=3000 -mapper \"sh -c 'sleep 1000 &'\"")
        .fails(1, "kept its output open");
}

#[test]
fn no_attempt_sees_what_another_wrote_to_a_side_file() {
    let sandbox = sandbox_with("");
    sandbox.write("list", "kept\n");
    sandbox.write("m", "case $mapreduce_task_attempt_id in *_0) echo more >>list; exit 1;; esac; cat list");
    let outcome = streaming(&sandbox, "-files m,list -mapper m");
    if rustix::process::geteuid().is_root() {
        outcome.fails(1, "changed the side file `list`");
    } else {
        outcome.succeeds();
        assert_eq!(sandbox.read("out/part-00000"), "kept\t\n");
    }
}

/// Starts a background process and a daemon, and lists them and itself in `pids` once they run.
fn write_spawner(sandbox: &Sandbox, then: &str) {
    let pids = sandbox.path("pids");
    let start = "sleep 1000 >/dev/null & a=$!; setsid sleep 1000 >/dev/null & b=$!; echo $$ $a $b >pids";
    sandbox.write("spawn", format!("{start}; mv pids {}; {then}", pids.display()));
}

fn survivors(sandbox: &Sandbox) -> usize {
    sandbox.read("pids").split_whitespace().filter(|pid| Path::new("/proc").join(pid).exists()).count()
}

#[test]
fn no_process_outlives_a_job_that_ends() {
    for (then, code) in [("cat", 0), ("exit 1", 1)] {
        let sandbox = sandbox_with("a\n");
        write_spawner(&sandbox, then);
        assert_eq!(streaming(&sandbox, "-file spawn -mapper spawn").code, Some(code));
        assert_eq!(survivors(&sandbox), 0);
    }
}

#[test]
fn no_process_outlives_a_job_that_is_stopped() {
    for signal in [Signal::INT, Signal::KILL] {
        let sandbox = sandbox_with("a\n");
        write_spawner(&sandbox, "wait");
        let mut client = sandbox.start(arguments("-file spawn -mapper spawn"));
        wait_until("the script runs", || sandbox.exists("pids"));
        assert_eq!(survivors(&sandbox), 3);
        client.signal(signal);
        wait_until("its processes are gone", || survivors(&sandbox) == 0);
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let sandbox = sandbox_with("a\n");
    for (line, message) in [
        ("-inputformat org.apache.hadoop.mapred.SequenceFileInputFormat", "SequenceFileInputFormat"),
        ("-outputformat com.example.TextOutputFormat", "com.example.TextOutputFormat"),
        ("-partitioner com.example.ByDate", "com.example.ByDate"),
        ("-mapper org.apache.hadoop.mapred.lib.RegexMapper", "RegexMapper"),
        ("-inputreader StreamXmlRecordReader", "-inputreader"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=a.b.SnappyCodec", "SnappyCodec"),
        ("-D mapred.output.value.groupfn.class=a.b.Group", "group.comparator.class"),
        ("-io avro", "avro"),
        ("-input /dev/stdin", "standard stream"),
        ("-input /dev/fd/0", "standard stream"),
        ("-reducer cat", "add -mapper cat"),
        ("-numReduceTasks many", "many"),
        ("-maper cat", "did you mean -mapper?"),
        ("-mapper python3 map.py", "needs quotes"),
        ("-file absent.py", "absent.py"),
        ("-D a=${a}", "refer to itself"),
    ] {
        streaming(&sandbox, line).fails(2, message);
    }
}
