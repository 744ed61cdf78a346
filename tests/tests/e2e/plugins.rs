//! What a plugin sees, and how its faults are reported.

use std::collections::{BTreeMap, BTreeSet};

use tests::{Running, Sandbox, TestCluster, binary, library, numbers};

const PROBE: &str = "plugin-probe";

#[test]
fn one_instance_sees_every_record_in_order_with_its_place() {
    let sandbox = Sandbox::new();
    sandbox.write("x/a.txt", "\u{FEFF}one\r\n\ntwo");
    sandbox.write("y/a.txt", "three\n");
    sandbox.write("y/b.txt", "four\nfive\n");
    let expected = "x/a.txt\t0\t0\t3\tone\nx/a.txt\t0\t1\t8\t\nx/a.txt\t0\t2\t9\ttwo\ny/a.txt\t1\t0\t0\tthree\n\
                    b.txt\t1\t0\t0\tfour\nb.txt\t1\t1\t5\tfive\nb.txt\t2\t0\t0\tfour\nb.txt\t2\t1\t5\tfive\n";
    for size in ["2", "1M"] {
        let line =
            format!("--logic where --input x --input y --input y/b.txt --threads 4 -D split.size={size}");
        assert_eq!(sandbox.output_of(PROBE, &line), expected);
    }
    assert_eq!(sandbox.counter("user.probe.instances"), 1);
    let log = sandbox.read("task/task.log");
    assert!(log.contains("the probe cleans up") && log.contains("the probe prints"));
}

#[test]
fn values_keep_input_order_through_spills_and_merge_passes() {
    let (sandbox, mut random) = (Sandbox::new(), numbers(1));
    let line = |position| format!("{}\t{position:060}\n", if random(2) == 0 { 0 } else { random(3000) });
    sandbox.write("in", (0..40_000).map(line).collect::<String>());
    sandbox.shell("gzip -1 < in > in.gz");
    let expected = sandbox.shell("sort -s -k1,1 in in");
    for tuning in ["--threads 4 --memory 16M -D split.size=10K", "--memory 1M"] {
        assert!(
            sandbox.output_of(PROBE, &format!("--logic in-order --input in.gz --input in {tuning}"))
                == expected
        );
        assert!(sandbox.counter("spill.runs") > 0);
    }
    assert!(sandbox.counter("spill.merge.passes") > 0);
    assert!(sandbox.counter("spill.disk.bytes") < sandbox.counter("spill.bytes") / 2);
}

#[test]
fn secondary_sort_never_cuts_a_group() {
    let (sandbox, mut random) = (Sandbox::new(), numbers(2));
    let (mut input, mut visits) = (String::new(), BTreeMap::<String, Vec<(i64, String)>>::new());
    for page in 0..30_000 {
        let (user, time) = ("u".repeat(1 + random(9) as usize), random(5000) as i64 - 2500);
        input += &format!("{user} {time} p{page}\n");
        visits.entry(user).or_default().push((time, format!("p{page}")));
    }
    sandbox.write("in", input);
    let mut expected = String::new();
    for (user, mut visits) in visits {
        visits.sort_by_key(|&(time, _)| -time);
        let line = |(index, (time, page))| format!("{user}\t{}\t{time}\t{page}\n", index + 1);
        expected.extend(visits.into_iter().enumerate().map(line));
    }
    assert!(sandbox.output_of(PROBE, "--logic latest-first --input in --threads 4") == expected);
    sandbox.job(PROBE, "--logic latest-first --input in --reducers 3 --output parts").succeeds();
    assert!(sandbox.shell("cat parts/part-* | sort -s -k1,1") == expected);
}

#[test]
fn a_stateful_reducer_has_one_instance_per_partition() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "b\nccc\na\nb\n");
    sandbox.job(PROBE, "--logic rank --input in --reducers 3 --threads 1").succeeds();
    assert_eq!(sandbox.list("out"), ["_SUCCESS", "part-r-00000", "part-r-00001", "part-r-00002"]);
    assert_eq!(sandbox.shell("cat out/part-*"), "a\t1\nb\t2\nkeys\t2\nkeys\t0\nccc\t1\nkeys\t1\n");
    sandbox.refuses(PROBE, "--logic rank --input in --reducers 2", &["the partitioner chose 2"]);
}

#[test]
fn a_stateful_reducer_sees_every_key_in_order_when_other_threads_merge_for_it() {
    let (sandbox, mut random) = (Sandbox::new(), numbers(5));
    let keys: Vec<String> = (0..400_000).map(|_| format!("{:06}", random(300_000))).collect();
    sandbox.write("in", keys.join("\n"));
    let sorted = BTreeSet::from_iter(&keys);
    let ranks: String = sorted.iter().zip(1..).map(|(key, rank)| format!("{key}\t{rank}\n")).collect();
    for threads in [1, 2, 5] {
        let output = sandbox.output_of(PROBE, &format!("--logic rank-all --input in --threads {threads}"));
        assert!(output == format!("{ranks}keys\t{}\n", sorted.len()), "{threads} threads");
    }
}

#[test]
fn a_job_reads_the_folder_that_another_wrote() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "pear fig plum fig\n");
    sandbox.job("wordcount", "--input in --reducers 4 --output counts.gz").succeeds();
    assert_eq!(sandbox.list("counts.gz").len(), 5);
    assert_eq!(sandbox.output_of(PROBE, "--logic in-order --input counts.gz"), "fig\t2\npear\t1\nplum\t1\n");
}

#[test]
fn faults_name_their_cause_and_place_and_the_worker_goes_on() {
    let cluster = TestCluster::new();
    let run = |output: &str| {
        cluster
            .user_app(&format!("run --plugin {} --logic obey --input in --output {output}", library(PROBE)))
    };
    for (order, cause) in
        [("error", "the probe gives up"), ("panic", "the probe panics"), ("segfault", "SIGSEGV")]
    {
        cluster.write("in", format!("fine\n{order}\nfine\n"));
        let outcome = run("out").fails(1, cause);
        assert!(outcome.stderr.contains("/in, ") && outcome.stderr.contains("byte 5"), "{}", outcome.stderr);
        assert!(!cluster.exists("out"));
    }
    cluster.write("in", "fig\nfig\nfig\n");
    run("out").fails(1, "key \"fig\": the sum overflows");
    cluster.write("in", "fig\nfig\n");
    run("out").succeeds();
    assert_eq!(cluster.read("out"), "fig\t200\n");
}

#[test]
fn a_stored_job_runs_again_by_hand() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "fine\npanic\n");
    sandbox.refuses(PROBE, "--logic obey --input in -D split.size=4", &["line 2, byte 5 (split 1)"]);
    let folder = sandbox.path("task/jobs").join(&sandbox.list("task/jobs")[0]);
    let rerun = |split: &str| {
        let mut command = sandbox.command(binary("task-processor"));
        command
            .env("TMPDIR", sandbox.folder())
            .env_remove("RUST_BACKTRACE")
            .arg(&folder)
            .args(["--split", split]);
        Running::start(&mut command).finish()
    };
    rerun("1").fails(1, "stack backtrace");
    assert_eq!(sandbox.read(rerun("0").succeeds().text().trim()), "fine\t100\n");
    assert!(!sandbox.exists("refused"));
    rerun("7").fails(1, "the job has 3 splits");
}

#[test]
fn unknown_names_list_the_known_ones() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.refuses(
        "wordcount",
        "--input in --logic count",
        &["no logic `count`", "wordcount, wordcount-single"],
    );
    sandbox.refuses("examples", "--input in", &["no default logic", "grep, inverted-index"]);
    sandbox.refuses(
        "wordcount",
        "--input in --input-format xml",
        &["no input format `xml`", "text, lines, key-value"],
    );
    sandbox.refuses(
        "wordcount",
        "--input in --output-format xml",
        &["no output format `xml`", "counts, tsv"],
    );
    sandbox.refuses("wordcount", "--input in --logic wordcount-single --reducers 2", &["drop --reducers"]);
}

#[test]
fn a_library_that_cannot_be_loaded_is_explained() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("text.so", "not a library");
    sandbox.write("future.map", "GLIBC_9.99 { global: later; };");
    sandbox.shell(
        "build() { name=$1; source=$2; shift 2; echo \"$source\" | cc -shared -fPIC -x c - -x none -o $name.so \"$@\"; }
         build plain 'int other;'
         build abi 'int mymr_plugin_old = 77;'
         build future 'void later(void) {}' -Wl,--version-script=future.map
         build new 'void later(void); void mymr_plugin_new(void) { later(); }' ./future.so",
    );
    let mut foreign = std::fs::read(sandbox.path("abi.so")).unwrap();
    foreign[18] = 243;
    sandbox.write("foreign.so", foreign);
    for (name, message) in [
        ("./text.so", "not a mymr plugin"),
        ("./plain.so", "not a mymr plugin"),
        ("./abi.so", "ABI version 77"),
        ("./foreign.so", "built for riscv64"),
        ("./new.so", "needs glibc 9.99"),
    ] {
        sandbox.refuses(name, "--input in", &[message]);
    }
}
