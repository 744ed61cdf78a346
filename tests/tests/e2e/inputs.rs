//! Finding, unpacking and parsing input, and writing output.

use std::io::Write;

use proptest::prelude::*;
use tests::{Sandbox, library, numbers, seeded, tuning, wait_until, words};

const PROBE: &str = "plugin-probe";

fn many_lines() -> String {
    let mut random = numbers(3);
    (0..30_000).map(|position| format!("{}\t{position:030}\n", random(1 << 30))).collect()
}

#[test]
fn compressed_files_are_written_and_read_to_the_last_member() {
    let (sandbox, text) = (Sandbox::new(), many_lines());
    sandbox.write("in", &text);
    let copy = "--logic fields --input-format key-value --threads 3";
    for name in ["copy.gz", "copy.bz2", "copy.zst"] {
        sandbox.job(PROBE, &format!("{copy} --input in --output {name}")).succeeds();
        sandbox
            .shell(&format!("cat {name} {name} | tee twice > twice-{name}; head -c -9 {name} > cut-{name}"));
        for input in ["twice".to_owned(), format!("twice-{name} -D split.size=1K")] {
            let output = sandbox.output_of(PROBE, &format!("{copy} --input {input}"));
            assert!(output == text.repeat(2));
        }
        sandbox.refuses(
            PROBE,
            &format!("{copy} --input cut-{name}"),
            &["cut off or damaged", &format!("cut-{name}")],
        );
    }
    assert!(sandbox.shell("gzip -dc copy.gz") == text);
    sandbox.write("text.bz2", "plain text\n");
    sandbox.refuses("wordcount", "--input text.bz2", &["cut off or damaged"]);
    sandbox.write("other.xz", "x");
    sandbox.write("sheet", b"PK\x03\x04");
    sandbox.shell("tar czf all.tar.gz in");
    for name in ["other.xz", "sheet", "all.tar.gz"] {
        sandbox.refuses("wordcount", &format!("--input {name}"), &["files are not supported"]);
    }
    assert_eq!(
        sandbox.output_of(PROBE, "--logic fields --input sheet --input-format whole-file"),
        "PK\x03\x04\t\n"
    );
}

#[test]
fn a_slow_first_split_parks_later_output_on_disk_and_keeps_the_order() {
    let (sandbox, text) = (Sandbox::new(), many_lines().repeat(6));
    sandbox.write("in", &text);
    let line = format!(
        "--local run --plugin {} --logic fields --input-format key-value --input - --input in --output out --threads 2 --memory 8M",
        library(PROBE)
    );
    let mut job = sandbox.start(words(&line));
    wait_until("output waits on disk", || {
        sandbox.shell("find task -name scratch 2>/dev/null || true").contains("scratch")
    });
    job.stdin().write_all(b"first\t1\n").unwrap();
    job.finish().succeeds();
    assert!(sandbox.read("out") == format!("first\t1\n{text}"));
    assert!(sandbox.counter("spill.output.bytes") > 0);
}

#[test]
fn a_growing_log_is_read_to_its_last_planned_line_end() {
    for size in ["3", "1M"] {
        let sandbox = Sandbox::new();
        let path = sandbox.write("log", "whole\nhal");
        let line = format!(
            "--local run --plugin wordcount --input - --input log --output out --threads 1 -D split.size={size}"
        );
        let job = sandbox.start(words(&line));
        wait_until("the job is planned", || {
            sandbox.exists("task/task.log") && sandbox.read("task/task.log").contains("splits")
        });
        std::fs::File::options().append(true).open(path).unwrap().write_all(b"f\nlater\n").unwrap();
        job.finish().succeeds();
        assert_eq!(sandbox.read("out"), "whole\t1\n");
    }
}

#[test]
fn other_encodings_are_decoded_and_malformed_text_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "utf16",
        "\u{FEFF}中文 a\r\n中文".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    sandbox.write("gbk", b"\xD6\xD0\xCE\xC4 a\n\xD6\xD0\xCE\xC4\n");
    sandbox.write("broken", b"a \xD6\n");
    for input in ["utf16", "utf16 -D split.size=2", "gbk -D input.encoding=gbk -D split.size=3"] {
        assert_eq!(sandbox.output_of("wordcount", &format!("--input {input}")), "a\t1\n中文\t2\n");
    }
    sandbox.write("utf8", "中文");
    let stop = "--input gbk -D input.encoding=gbk --file utf8 --file gbk -D wordcount.stopwords";
    assert_eq!(sandbox.output_of("wordcount", &format!("{stop}=utf8")), "a\t1\n");
    sandbox.refuses("wordcount", &format!("{stop}=gbk"), &["side.encoding"]);
    assert_eq!(sandbox.output_of("wordcount", &format!("{stop}=gbk -D side.encoding=gbk")), "");
    sandbox.refuses(
        "wordcount",
        "--input broken -D input.encoding=gbk",
        &["not valid in its encoding", "broken"],
    );
    sandbox.refuses("wordcount", "--input gbk -D input.encoding=klingon", &["klingon is unknown"]);
}

#[test]
fn a_record_past_the_limit_is_refused_with_its_place() {
    let sandbox = Sandbox::new();
    sandbox.write("in", format!("short\n{}\n", "x".repeat(500_000)));
    sandbox.refuses(
        "wordcount",
        "--input in -D input.max.record=400K",
        &["longer than 409600 bytes", "line 2, byte 6"],
    );
    assert_eq!(sandbox.output_of("wordcount", "--input in").len(), 500_011);
}

#[test]
fn bad_rows_fail_the_job_or_are_saved() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "k,v\n\"x\ny\",1\nshort\n\"a\"b,2\nz,3\n");
    sandbox.write("a.jsonl", "{\"k\":1}\n\n{\"k\":\n");
    let csv = "--logic fields --input a.csv --input-format csv --output-format jsonl";
    sandbox.refuses(PROBE, csv, &["a.csv, line 4, byte 12", "has 1 fields"]);
    sandbox.refuses(PROBE, &format!("{csv} -D input.max.bad.rows=1"), &["line 5", "closing quote"]);
    sandbox.refuses(
        PROBE,
        "--logic fields --input a.jsonl --input-format jsonl",
        &["a.jsonl, line 3", "JSON"],
    );

    let output = sandbox.output_of(PROBE, &format!("{csv} -D input.max.bad.rows=2"));
    assert_eq!(output, "{\"key\":\"x\\ny\",\"value\":\"1\"}\n{\"key\":\"z\",\"value\":\"3\"}\n");
    assert_eq!(sandbox.counter("input.bad.rows"), 2);
    assert_eq!(
        sandbox.shell("cut -f2,4 \"$(dirname \"$(realpath task/task.log)\")/rejects.txt\""),
        "12\tshort\n18\t\"a\"b,2\n"
    );
    sandbox.refuses(
        PROBE,
        "--logic fields --input a.csv --input-format csv -D input.max.bad.rows=2",
        &["line end", "csv"],
    );
}

#[test]
fn each_csv_file_has_its_own_header() {
    let (sandbox, rows) = (Sandbox::new(), 40_000);
    sandbox.write("in/1.csv", format!("City,Price\n{}", "\"a\n\"\"b\",1\n".repeat(rows)));
    sandbox.write(
        "in/2.csv",
        format!("Prices in 2026\r\n\r\nnote; price ;CITY\r\n{};;\r\n", "5\" nail;2;c\r\n".repeat(rows)),
    );
    let line = "--logic fields --input in --input-format csv --output-format csv -D input.columns=city,price --threads 4";
    let expected = format!("key,value\n{}{}", "\"a\n\"\"b\",1\n".repeat(rows), "c,2\n".repeat(rows));
    assert!(sandbox.output_of(PROBE, line) == expected);
    sandbox.refuses(
        PROBE,
        "--logic fields --input in/1.csv --input-format csv -D input.columns=town",
        &["`town`", "`City`, `Price`"],
    );
    sandbox.refuses(PROBE, "--logic fields --input in -D input.columns=city", &["`lines` has no columns"]);
}

#[test]
fn a_whole_file_is_one_record_even_when_empty() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a", "one\ntwo\n");
    sandbox.write("in/b", "");
    let output = sandbox.output_of(
        PROBE,
        "--logic fields --input in --input-format whole-file --output-format csv -D split.size=1",
    );
    assert_eq!(output, "key,value\n\"one\ntwo\n\",\n\"\",\n");
}

#[test]
fn many_small_files_need_few_descriptors() {
    let sandbox = Sandbox::new();
    (0..1500).for_each(|number| drop(sandbox.write(format!("in/{}/{number}", number % 7), "fig")));
    sandbox.write("in/_skipped", "pear");
    let user_app = tests::binary("user-app");
    let count = format!(
        "ulimit -n 64; {} --local run --plugin wordcount --input in --output - --threads 4",
        user_app.display()
    );
    assert_eq!(sandbox.shell(&count), "fig\t1500\n");
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn what_a_format_writes_the_next_job_reads_back(
        rows in prop::collection::vec(["[a =+'\",;\t\r\n\u{FEFF}é1-]{0,6}", "[a @'\",\\\\\r\n]{0,6}"], 1..200),
        tuning in tuning(),
    ) {
        let sandbox = Sandbox::new();
        let line = |[key, value]: &[String; 2]| format!("{}\n", serde_json::json!({"key": key, "value": value}));
        let original: String = rows.iter().map(line).collect();
        sandbox.write("in", &original);
        sandbox.job(PROBE, &format!("--logic fields --input in --input-format jsonl --output mid --output-format csv {tuning}")).succeeds();
        let back = sandbox.output_of(PROBE, &format!("--logic fields --input mid --input-format csv --output-format jsonl {tuning}"));
        prop_assert_eq!(back, original);
    }
}

#[test]
fn csv_output_holds_no_formula() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "=SUM(A1)\t-1.5\n@x\t-cmd\n");
    let output =
        sandbox.output_of(PROBE, "--logic fields --input in --input-format key-value --output-format csv");
    assert_eq!(output, "key,value\n\"'=SUM(A1)\",-1.5\n\"'@x\",\"'-cmd\"\n");
}

#[test]
fn ambiguous_csv_is_refused_and_untidy_csv_is_read() {
    let sandbox = Sandbox::new();
    let stats = "--logic stats --input in -D stats.key=1 -D stats.value=2";
    sandbox.write("in", "a,1\n a ,3\n \"b,\", \"5\"\n");
    sandbox.refuses("examples", stats, &["may be data or a header"]);
    sandbox.refuses("examples", &format!("{stats} -D csv.header=true"), &["also a position"]);
    let expected = "a\t2\t1\t2.000\t3\nb,\t1\t5\t5.000\t5\n";
    assert_eq!(sandbox.output_of("examples", &format!("{stats} -D csv.header=false")), expected);

    sandbox.write("in", format!("{}k,v\na,1\n", "\n".repeat(30)));
    assert_eq!(sandbox.output_of("examples", stats), "a\t1\t1\t1.000\t1\n");
    sandbox.write("in", "k,v\n\"stray,1\na,2\nb,3\n");
    sandbox.refuses("examples", &format!("{stats} -D input.max.bad.rows=1"), &["never closed"]);
}
