//! Jobs on a Spark cluster of two workers, against the same jobs on this machine.

use std::fs;
use std::net::TcpListener;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tests::{Outcome, Running, Sandbox, binary, library, wait_until, words};

use super::{GATE, contents, folder_in, list, open_uploads, service, text};

const MAPPER: &str = "#!/usr/bin/env python3
import sys
for line in sys.stdin:
    key, *words = line.split()
    for word in words:
        print(word, key, sep='\\t')
    print('reporter:counter:test,lines,1', file=sys.stderr)
";

/// Its output shows the order of each key's values.
const REDUCER: &str = "#!/usr/bin/env python3
import itertools, sys
for word, pairs in itertools.groupby((line.split() for line in sys.stdin), key=lambda pair: pair[0]):
    print(word, ','.join(key for _, key in pairs), sep='\\t')
    print('reporter:counter:test,words,1', file=sys.stderr)
";

/// A sandbox with inputs and scripts, and the whole cluster to itself.
struct Fixture {
    sandbox: Sandbox,
    _turn: MutexGuard<'static, ()>,
}

impl Fixture {
    fn new() -> Fixture {
        static CLUSTER: Mutex<()> = Mutex::new(());
        let sandbox = Sandbox::new();
        for (seed, name, lines) in
            [(1, "a.txt", 6000), (2, "b.txt", 3000), (3, "c.txt", 40), (4, "d.txt", 2000)]
        {
            sandbox.write(format!("in/{name}"), text(seed, lines));
        }
        for (name, script) in
            [("map.py", MAPPER), ("reduce.py", REDUCER), ("gate.sh", GATE), ("stop", "w1 w2")]
        {
            sandbox.write(name, script);
        }
        Fixture { sandbox, _turn: CLUSTER.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// In `line`, `~` is a space inside a word.
    fn start(&self, flags: &[&str], line: &str) -> Running {
        let line = words(line).into_iter().map(|word| word.replace('~', " "));
        self.sandbox.start(["--json"].iter().chain(flags).map(|&flag| flag.to_owned()).chain(line))
    }

    fn here(&self, line: &str) -> Outcome {
        self.start(&["--local"], line).finish().succeeds()
    }

    fn on_spark(&self, options: &str, line: &str) -> Running {
        // Short jobs start sooner without the optimising compiler.
        let quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";
        let options = format!(
            "--driver-java-options '{quick}' --conf 'spark.executor.extraJavaOptions={quick}' {options}"
        );
        self.start(&["--spark", &service("MYMR_TEST_SPARK"), "--spark-options", &options], line)
    }

    /// Runs `job`, which reads `TOP/in` and writes `TOP/NAME`, here and on Spark with its data under `top`.
    fn check(&self, top: &str, name: &str, job: &str) -> Outcome {
        let expected = self.here(&job.replace("OUT", &format!("expected/{name}")).replace("TOP", "."));
        let line = job.replace("OUT", &format!("TOP/{name}")).replace("TOP", top);
        let found = self.on_spark("", &line).finish().succeeds();
        self.assert_same(&found, &format!("{top}/{name}"), &expected, &format!("expected/{name}"));
        found
    }

    #[track_caller]
    fn assert_same(&self, found: &Outcome, found_path: &str, expected: &Outcome, expected_path: &str) {
        let files = contents(&self.sandbox, expected_path);
        assert!(files.iter().any(|(_, bytes)| bytes.len() > 100));
        assert!(contents(&self.sandbox, found_path) == files, "{found_path} differs");
        let [found, expected] = [found, expected].map(|outcome| outcome.json()["report"].take());
        let is_fixed =
            |name: &str| ["user.", "input.", "output."].iter().any(|start| name.starts_with(start));
        let counters = |report: &Value| {
            Vec::from_iter(
                report["counters"]
                    .as_object()
                    .unwrap()
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| is_fixed(name)),
            )
        };
        assert_eq!(counters(&found), counters(&expected), "{found_path}");
        assert_eq!(
            found["warnings"].as_array().unwrap().len(),
            expected["warnings"].as_array().unwrap().len(),
            "{found}"
        );
    }

    fn check_classic_jobs(&self, top: &str) {
        let run = "run -D split.size=50K --output OUT --plugin";
        let wordcount = library("plugin-wordcount");
        self.check(
            top,
            "counts",
            &format!("{run} {wordcount} --input TOP/in --reducers 3 --file stop -D wordcount.stopwords=stop"),
        );
        self.check(
            top,
            "index",
            &format!("{run} examples --logic inverted-index --input TOP/in --reducers 2"),
        );
        self.check(
            top,
            "joined",
            &format!("{run} examples --logic join --input TOP/in/[ac].txt TOP/in/b.txt"),
        );
        self.check(top, "sorted.gz", &format!("{run} examples --logic sort --input TOP/in"));
        self.check(top, "single", &format!("{run} wordcount --logic wordcount-single --input TOP/in"));
        self.check(top, "streamed", &streaming("map.py", "reduce.py"));
        assert!(!list(&self.sandbox, top).concat().contains(".mymr-"));
    }

    fn upload_to(&self, store: &str) -> String {
        let top = folder_in(store, &self.sandbox);
        self.sandbox.user_app(&format!("fs put in {top}/in")).succeeds();
        top
    }

    fn gate(&self, first_task: usize, program: &str) -> String {
        format!("gate.sh~{}~{first_task}~python3~{program}", self.sandbox.folder().display())
    }

    /// Tasks 2 and 3 wait only once tasks 0 and 1 are done, and each worker has one of them.
    fn wait_for_both_workers(&self) {
        wait_until("both workers hold a task", || {
            self.sandbox.exists("waiting-2") && self.sandbox.exists("waiting-3")
        });
    }

    fn check_killed_worker(&self, top: &str, mapper: &str, reducer: &str) {
        let expected = self.here(&streaming("map.py", "reduce.py").replace("OUT", "out").replace("TOP", "."));
        let job =
            self.on_spark("", &streaming(mapper, reducer).replace("OUT", "TOP/out").replace("TOP", top));
        self.wait_for_both_workers();
        let worker =
            fs::read_to_string(format!("{}/worker-0.pid", service("MYMR_TEST_SPARK_FOLDER"))).unwrap();
        let executors = children(&worker);
        for process in executors.iter().chain([&worker]) {
            kill_process(Pid::from_raw(process.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
        self.sandbox.write("go", "");
        self.assert_same(&job.finish().succeeds(), &format!("{top}/out"), &expected, "out");
        assert!(self.sandbox.read("task/task.log").contains("Lost executor"));
        assert!(!list(&self.sandbox, top).concat().contains(".mymr-"));
    }
}

fn streaming(mapper: &str, reducer: &str) -> String {
    format!(
        "streaming -files map.py,reduce.py,gate.sh -input TOP/in -output OUT -numReduceTasks 4 -mapper {mapper} -reducer {reducer}"
    )
}

fn children(process: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("children")).ok());
    lists.flat_map(|list| Vec::from_iter(list.split_whitespace().map(str::to_owned))).collect()
}

#[test]
fn the_classic_jobs_on_shared_files() {
    Fixture::new().check_classic_jobs(".");
}

#[test]
fn the_classic_jobs_on_hdfs() {
    let fixture = Fixture::new();
    fixture.check_classic_jobs(&fixture.upload_to("MYMR_TEST_HDFS"));
}

#[test]
fn the_classic_jobs_on_s3_with_credentials_that_are_written_nowhere() {
    let fixture = Fixture::new();
    let top = fixture.upload_to("MYMR_TEST_S3");
    fixture.check_classic_jobs(&top);
    assert_eq!(open_uploads(&fixture.sandbox, &top), 0);
    let mut grep = fixture.sandbox.command("grep");
    grep.args([
        "-rlsF",
        "--exclude=mymr-task",
        &service("AWS_SECRET_ACCESS_KEY"),
        "task",
        &service("MYMR_TEST_SPARK_FOLDER"),
    ]);
    assert_eq!(Running::start(&mut grep).finish().text(), "");
}

#[test]
fn a_map_only_job_has_one_header_and_one_file_of_rejects() {
    let fixture = Fixture::new();
    // The first task has no match, so the header comes from the second.
    for (name, value) in [("0", "none"), ("1", "fig"), ("2", "fig")] {
        let rows = format!("{{\"fruit\":\"{value}\"}}\n").repeat(40);
        fixture.sandbox.write(format!("rows/{name}"), rows + "broken\n");
    }
    let job = "run --plugin examples --logic grep -D grep.pattern=fig -D split.size=1K --input TOP/rows --input-format jsonl \
               -D input.columns=fruit -D input.max.bad.rows=3 --output-format csv -D output.columns=row --output OUT";
    fixture.check(".", "found.gz", job);
    assert_eq!(fixture.sandbox.read("task/jobs/2/rejects.txt").lines().count(), 3);
    let strict = job.replace("rows=3", "rows=2").replace("OUT", "strict").replace("TOP", ".");
    fixture.on_spark("", &strict).finish().fails(1, "more than 2 bad rows");
    assert!(!fixture.sandbox.exists("strict"));
}

#[test]
fn a_worker_dies_in_the_map_phase() {
    let fixture = Fixture::new();
    fixture.check_killed_worker(
        &fixture.upload_to("MYMR_TEST_HDFS"),
        &fixture.gate(2, "map.py"),
        "reduce.py",
    );
}

#[test]
fn a_worker_dies_in_the_reduce_phase() {
    let fixture = Fixture::new();
    let top = fixture.upload_to("MYMR_TEST_S3");
    fixture.check_killed_worker(&top, "map.py", &fixture.gate(2, "reduce.py"));
    assert_eq!(open_uploads(&fixture.sandbox, &top), 0);
}

#[test]
fn ctrl_c_ends_the_scripts_on_the_nodes_and_leaves_no_output() {
    let fixture = Fixture::new();
    let top = fixture.upload_to("MYMR_TEST_S3");
    let line = streaming("map.py", &fixture.gate(2, "reduce.py"));
    let mut job = fixture.on_spark("", &line.replace("OUT", "TOP/out").replace("TOP", &top));
    fixture.wait_for_both_workers();
    job.signal(Signal::INT);
    job.finish().fails(1, "cancelled");
    let gate = format!("{}\u{0}2\u{0}", fixture.sandbox.folder().display());
    let is_gate = |process: fs::DirEntry| {
        fs::read_to_string(process.path().join("cmdline")).is_ok_and(|line| line.contains(&gate))
    };
    wait_until("the scripts are gone", || !fs::read_dir("/proc").unwrap().flatten().any(is_gate));
    assert_eq!((list(&fixture.sandbox, &top).len(), open_uploads(&fixture.sandbox, &top)), (4, 0));
}

#[test]
fn a_failure_on_a_node_reads_as_it_does_here() {
    let fixture = Fixture::new();
    fixture.sandbox.write("reduce.py", "#!/bin/sh\necho out of pears >&2; exit 3");
    let line = streaming("map.py", "reduce.py").replace("OUT", "out").replace("TOP", ".");
    fixture.on_spark("", &line).finish().fails(1, "out of pears").fails(1, "failed 4 times");

    fixture.sandbox.write("cut.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b");
    let failed = fixture.on_spark("", "run --plugin wordcount --input cut.gz --output out").finish();
    assert!(!failed.fails(1, "cut off or damaged").stderr.contains("org.apache"));
    assert!(!fixture.sandbox.list(".").iter().any(|name| name == "out" || name.starts_with(".mymr-")));
}

#[test]
fn a_cluster_that_cannot_be_used_is_named() {
    let fixture = Fixture::new();
    let job = "run --plugin wordcount --input in --output out";
    let closed = format!("spark://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    fixture.start(&["--spark", &closed], job).finish().fails(1, "cannot reach the Spark master");
    fixture.on_spark("--no-such-option", job).finish().fails(1, "--no-such-option");
    fixture
        .on_spark("", "run --plugin wordcount --input in --output -")
        .finish()
        .fails(1, "standard input or output");
    let mut command = fixture.sandbox.command(binary("user-app"));
    command.env_remove("SPARK_HOME").env("PATH", "/nowhere").args(["--spark", "yarn"]).args(words(job));
    Running::start(&mut command).finish().fails(1, "spark-submit is not on PATH");
}
