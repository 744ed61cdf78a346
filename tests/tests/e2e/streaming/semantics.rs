//! Rules that the recorded cases leave open, and the places where Hadoop silently loses or damages data.

use std::fs;

use tests::Sandbox;

use super::{check, counter, numbered_lines, sandbox_with, streaming};

const COMPARE: &str = "-D mapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator \
                       -D mapred.text.key.comparator.options";

fn parts(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox.list("out").into_iter().filter(|name| name.starts_with("part-"));
    names.map(|name| sandbox.read(format!("out/{name}"))).collect()
}

#[test]
fn a_combiner_runs_and_keeps_every_key_field() {
    let sandbox = sandbox_with("a\ty\t1\na\tx\t2\na\ty\t3\n");
    sandbox.write("in/more.txt", "a\tx\t4\na\ty\t5\n");
    let sum =
        r#"k != $1 FS $2 && NR > 1 { print k FS n; n = 0 } { k = $1 FS $2; n += $3 } END { print k FS n }"#;
    sandbox.write("sum", format!("awk -F'\\t' '{sum}'"));
    let line = "-D stream.num.map.output.key.fields=2 -file sum -mapper cat -combiner sum -reducer sum";
    let outcome = streaming(&sandbox, line).succeeds();
    assert_eq!(parts(&sandbox), ["a\tx\t6\na\ty\t9\n"]);
    assert_eq!([counter(&outcome, "map.output.records"), counter(&outcome, "reduce.input.records")], [5, 4]);
}

#[test]
fn a_combiner_cannot_damage_keys_with_another_separator() {
    check(
        "b,1\na,2\n",
        "-D stream.map.output.field.separator=, -mapper cat -combiner cat -reducer cat",
        "a\t2\nb\t1\n",
    );
}

#[test]
fn keys_that_tie_stay_grouped_with_values_in_input_order() {
    check(
        "7.0\tz\n7\ty\n7.0\tx\n7\tw\n10\tv\n",
        &format!("{COMPARE}=-rn -mapper cat"),
        "10\tv\n7\ty\n7\tw\n7.0\tz\n7.0\tx\n",
    );
}

#[test]
fn repeated_and_long_values_keep_their_number_and_order() {
    let long: String = (252..257).map(|length| format!("k\t{}\n", "v".repeat(length))).collect();
    let input = ["k\t1\n".repeat(70_000), long, "k\t1\nk\t2\nk\t2\nk\t1\n".to_owned()].concat();
    check(&input, "-mapper cat -reducer cat", &input);
}

#[test]
fn aggregate_keeps_bytes_and_does_not_wrap_around() {
    let sums = format!("LongValueSum:n\t{}\n", i64::MAX).repeat(2);
    let names = b"UniqValueCount:\xb0\0\t\xb1\nUniqValueCount:\xb0\0\t\xb2\nUniqValueCount:\xb0\0\t\xb1\n";
    let sandbox = sandbox_with([sums.as_bytes(), names].concat());
    streaming(&sandbox, "-mapper cat -reducer aggregate").succeeds();
    assert_eq!(fs::read(sandbox.path("out/part-00000")).unwrap(), b"n\t18446744073709551614\n\xb0\0\t2\n");
}

#[test]
fn aggregate_names_a_bad_record() {
    streaming(&sandbox_with("LongValueSum:n\t1.5\n"), "-mapper cat -reducer aggregate")
        .fails(1, "\"1.5\" is not");
    streaming(&sandbox_with("Sum:n\t1\n"), "-mapper cat -reducer aggregate").fails(1, "\"Sum:n\"");
}

#[test]
fn nothing_is_dropped_from_lines_values_or_separators() {
    check("long\tline\n", "-D mapreduce.input.linerecordreader.line.maxlength=3 -mapper cat", "long\tline\n");
    check("", "-cmdenv 'A=x y' -mapper 'printenv A'", "x y\t\n");
    check("a\tb\n", "-D mapreduce.output.textoutputformat.separator= -mapper cat", "ab\n");
    check("a\tb-c\n", r"-mapper 'tr - \r'", "a\tb\rc\n");
}

#[test]
fn two_side_files_cannot_share_a_name() {
    let sandbox = sandbox_with("");
    sandbox.write("a/list", "a");
    sandbox.write("b/list", "b");
    streaming(&sandbox, "-files a/list,b/list -mapper cat").fails(1, "list");
}

#[test]
fn properties_with_our_own_names_go_to_the_script() {
    check("a\n", "-D output.path=elsewhere -mapper 'printenv output_path'", "elsewhere\t\n");
    check("a\n", "-D mapreduce.map.env=A=1,B=2 -cmdenv B=3 -mapper 'printenv A B'", "1\t\n3\t\n");
}

#[test]
fn an_expanded_secret_reaches_only_the_script() {
    let sandbox = sandbox_with("");
    streaming(
        &sandbox,
        "-D db.password=hunter22 -D url=u:${db.password} -cmdenv P=${env.PATH} -mapper 'printenv url'",
    )
    .succeeds();
    assert_eq!(sandbox.read("out/part-00000"), "u:hunter22\t\n");
    let stored = sandbox.read("task/job.conf") + &sandbox.read("task/task.log");
    assert!(
        stored.contains("u:${db.password}") && stored.contains("${env.PATH}") && !stored.contains("hunter22")
    );
}

#[test]
fn tuning_properties_are_listed_once() {
    let sandbox = sandbox_with("a\n");
    streaming(&sandbox, "-D mapreduce.map.memory.mb=4096 -D mapred.child.java.opts=-Xmx1g -mapper cat")
        .succeeds();
    let listing = "no effect here: mapred.child.java.opts, mapreduce.map.memory.mb";
    assert_eq!(sandbox.read("task/task.log").matches(listing).count(), 1);
}

#[test]
fn each_small_file_gets_one_mapper_of_its_own() {
    let sandbox = sandbox_with(numbered_lines(100_000));
    sandbox.write("in/empty.txt", "");
    sandbox.write("in/short.txt", "a\n");
    streaming(&sandbox, "-D job.threads=8 -mapper 'wc -l' -reducer NONE").succeeds();
    assert_eq!(parts(&sandbox), ["100000\t\n", "0\t\n", "1\t\n"]);
}

#[test]
fn splits_neither_lose_nor_repeat_a_record() {
    for (input, option) in [
        ("\u{feff}one\r\ntwo\rthree\n\n\u{feff}four\r\nlast", ""),
        ("\u{feff}one<>two<><>th\nree<<>>last<>", "-D 'textinputformat.record.delimiter=<>'"),
        ("a;;;;;b;;;c;;;;d", "-D 'textinputformat.record.delimiter=;;'"),
    ] {
        let run = |size| {
            let sandbox = sandbox_with(input);
            streaming(&sandbox, &format!("-D mapred.max.split.size={size} {option} -reducer NONE"))
                .succeeds();
            parts(&sandbox)
        };
        let whole = run(100);
        assert_eq!(whole.len(), 1);
        for size in [1, 3, 7] {
            let pieces = run(size);
            assert_eq!(pieces.concat(), whole[0], "splits of {size}");
            assert_eq!(pieces.len() == 1, option.contains(";;"));
        }
    }
}

#[test]
fn the_output_does_not_depend_on_threads_or_memory() {
    let input: String = (0..300_000u64).map(|n| format!("{}\t{n:080}\n", n * n % 50_021)).collect();
    let run = |options: &str| {
        let sandbox = sandbox_with(&input);
        let line = format!(
            "{options} -D mapred.map.tasks=3 -mapper cat -combiner cat -reducer cat -numReduceTasks 3"
        );
        let outcome = streaming(&sandbox, &line).succeeds();
        (parts(&sandbox), counter(&outcome, "spill.bytes"))
    };
    let (roomy, tight) = (run("-D job.threads=3"), run("-D job.threads=1 -D job.memory=16M"));
    assert!(roomy.1 == 0 && tight.1 > 0, "spilled {} and {} bytes", roomy.1, tight.1);
    assert!(roomy.0 == tight.0);
    assert_eq!(roomy.0.concat().len(), input.len());
}

#[test]
fn one_huge_group_stays_within_the_memory_budget() {
    let sandbox = sandbox_with("");
    sandbox.write("items", "seq -f 'UniqValueCount:n\t%01000.0f' 150000");
    for (stages, expected) in
        [("-combiner cat -reducer 'wc -l'", "150000\t\n"), ("-reducer aggregate", "n\t150000\n")]
    {
        let line = format!("-D job.memory=16M -D output.overwrite=true -file items -mapper items {stages}");
        let peak = counter(&streaming(&sandbox, &line).succeeds(), "memory.peak");
        assert!((1..(16 + 64) << 20).contains(&peak), "{stages}: {peak} bytes");
        assert_eq!(parts(&sandbox), [expected]);
    }
}

#[test]
fn likely_mistakes_get_a_warning() {
    for (input, option, warning) in [
        (&b"\xff\xfea\0\n\0"[..], "", "is UTF-16"),
        (b"a\n", r"-D 'stream.map.output.field.separator=\t'", "a backslash and a t"),
        (b"a\n", "-D num.key.fields.for.partition=1 -numReduceTasks 2", "no effect without -partitioner"),
        (b"a\n", "-D stream.map.output.field.separator=, -combiner cat", "the combiner did not run"),
    ] {
        let outcome = streaming(&sandbox_with(input), &format!("{option} -mapper cat")).succeeds();
        assert!(outcome.stderr.contains(warning), "{}", outcome.stderr);
    }
}

#[test]
fn a_pipe_is_read_once() {
    let sandbox = Sandbox::new();
    let script =
        "mkfifo in; printf 'b\\na\\n' >in & exec \"$0\" --local streaming -input in -output out -mapper cat";
    assert!(
        sandbox
            .command("sh")
            .args(["-c", script])
            .arg(tests::binary("user-app"))
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(parts(&sandbox), ["a\t\nb\t\n"]);
}
