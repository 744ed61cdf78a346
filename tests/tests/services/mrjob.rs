//! mrjob's Hadoop runner against a `hadoop` symlink. Run with `cargo xtask mrjob`.

use std::env;
use std::os::unix::fs::symlink;

use tests::{Running, Sandbox, binary};

#[test]
fn the_hadoop_runner_matches_the_inline_runner() {
    let python = env::var("MYMR_TEST_PYTHON").expect("run this test with `cargo xtask mrjob`");
    let sandbox = Sandbox::new();
    sandbox.write("job.py", include_str!("mrjob_job.py"));
    sandbox.write("a.txt", "the tide came in and the gulls rose\nthe boats came home\n");
    sandbox.write("b.txt", "salt wind and salt rain\n海 and the 海\n");
    symlink(binary("user-app"), sandbox.path("hadoop")).unwrap();
    let path = format!("{}:{}", sandbox.folder().display(), env::var("PATH").unwrap());

    let run = |runner: &[&str]| {
        let mut command = sandbox.command(&python);
        command.args(["job.py", "--no-conf", "a.txt", "b.txt"]).args(runner).env("PATH", &path);
        command.env_remove("HADOOP_CONF_DIR").env_remove("HADOOP_HOME");
        let outcome = Running::start(&mut command).finish().succeeds();
        let mut lines: Vec<_> = outcome.text().lines().map(str::to_owned).collect();
        lines.sort();
        (lines, outcome.stderr)
    };
    let (inline, _) = run(&["-r", "inline"]);
    let (hadoop, log) =
        run(&["-r", "hadoop", "--hadoop-streaming-jar", "streaming.jar", "--python-bin", &python]);
    assert_eq!(inline.last().unwrap(), "4\t[\"the\"]");
    assert_eq!(hadoop, inline);
    assert!(log.contains("lines=4") && log.contains("combined=15"), "mrjob found no counters in:\n{log}");
}
