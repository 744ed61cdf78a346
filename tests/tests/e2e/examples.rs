//! Each shipped job against coreutils, grep or awk.

use proptest::prelude::*;
use tests::{Sandbox, numbers, seeded, tuning, workspace};

/// Checks that a job writes what `script` prints.
#[track_caller]
fn check(sandbox: &Sandbox, line: &str, more: &[&str], script: &str) {
    sandbox.job_with("examples", &[&tests::words(line), more].concat()).succeeds();
    assert_eq!(sandbox.read("out"), sandbox.shell(script), "{line} {more:?}");
}

/// Lines of words and numbers, with uneven blanks.
fn text() -> impl Strategy<Value = String> {
    let line = "([ \t]{0,2}(-?[0-9]{1,3}(\\.[0-9]0?)?|[abAB]{1,2}|long-common-prefix-[ab],?) ){0,4}\n";
    prop::collection::vec(line, 0..120).prop_map(|lines| lines.concat())
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn sort_equals_coreutils(text in text(), tuning in tuning()) {
        let sandbox = Sandbox::new();
        sandbox.write("in", text);
        let line = format!("--logic sort --input in {tuning}");
        check(&sandbox, &line, &[], "sort in");
        for key in ["-k2,2nr", "-k3 -k1,1r", "-rn", "-r -k2.2,2.4", "-t, -k2,2 -k1,1n", "-k 2b,3.1b", "-t' ' -nk2"] {
            check(&sandbox, &line, &["-D", &format!("sort.key={key}")], &format!("sort {key} in"));
        }
    }

    #[test]
    fn grep_equals_grep(text in text(), tuning in tuning()) {
        let sandbox = Sandbox::new();
        sandbox.write("in", text);
        sandbox.shell("sed 's/$/\\r/' in > crlf");
        for pattern in ["a.*[0-9] $", "^$", "B[^x]*A", "x*"] {
            let line = format!("--logic grep --input in --input crlf {tuning}");
            check(&sandbox, &line, &["-D", &format!("grep.pattern={pattern}")], &format!("grep -hE '{pattern}' in in || true"));
        }
        check(&sandbox, "--logic grep --input in -D grep.pattern=\\Aa", &[], "grep ^a in || true");
    }

    #[test]
    fn top_and_ngrams_equal_awk(text in text(), tuning in tuning()) {
        let sandbox = Sandbox::new();
        sandbox.write("in", text);
        let count = |words: &str, last: u8| {
            format!("awk '{{ for (i = 1; i <= NF - {last}; i++) n[{words}]++ }} END {{ for (k in n) print k \"\\t\" n[k] }}' in")
        };
        let top = format!("{} | sort -k2,2nr -k1,1 | head -7", count("$i", 0));
        check(&sandbox, &format!("--logic top --input in -D top.count=7 {tuning}"), &[], &top);
        let ngrams = format!("{} | sort -t$'\\t' -k1,1", count("$i \" \" $(i+1) \" \" $(i+2)", 2));
        check(&sandbox, &format!("--logic ngrams --input in -D ngrams.n=3 {tuning}"), &[], &ngrams);
    }

    #[test]
    fn join_equals_coreutils(sides in [(); 2].map(|()| prop::collection::vec("[abc]{1,2}\t[0-9]{1,4}\n", 0..50)), tuning in tuning()) {
        let sandbox = Sandbox::new();
        sandbox.write("left", sides[0].concat());
        sandbox.write("right", sides[1].concat());
        let script = "join -t$'\\t' -o 0,2.2,1.2 <(sort -s -k1,1 right) <(sort -s -k1,1 left)";
        check(&sandbox, &format!("--logic join --input left --input right {tuning}"), &[], script);
    }

    #[test]
    fn stats_equal_awk(rows in prop::collection::vec(("[abc]", -4000..4000i32), 1..200), tuning in tuning()) {
        let sandbox = Sandbox::new();
        let rows = rows.iter().map(|(key, quarters)| (key, f64::from(*quarters) / 4.0));
        let csv: String = rows.clone().map(|(key, value)| format!("{value},{key}\n")).collect();
        sandbox.write("in.csv", format!("amount,shop\n{csv}"));
        sandbox.write("in.jsonl", rows.map(|(key, value)| format!("{{\"shop\":\"{key}\",\"sale\":{{\"amount\":{value}}}}}\n")).collect::<String>());
        let script = "awk -F, 'NR > 1 { k = $2; if (!n[k]++) lo[k] = hi[k] = $1; s[k] += $1; if ($1 < lo[k]) lo[k] = $1; if ($1 > hi[k]) hi[k] = $1 }
                      END { for (k in n) printf \"%s\\t%d\\t%s\\t%.3f\\t%s\\n\", k, n[k], lo[k], s[k] / n[k], hi[k] }' in.csv | sort";
        for input in ["in.csv -D stats.value=amount", "in.jsonl --input-format jsonl -D stats.value=sale.amount"] {
            check(&sandbox, &format!("--logic stats -D stats.key=shop --input {input} {tuning}"), &[], script);
        }
    }
}

#[test]
fn a_mean_does_not_depend_on_the_order_of_its_terms() {
    let sandbox = Sandbox::new();
    for rows in ["a,1e17\na,1\na,-1e17\n", "a,1e17\na,-1e17\na,1\n"] {
        sandbox.write("in", rows);
        let line = "--logic stats --input in -D csv.header=false -D stats.key=1 -D stats.value=2 --output-format jsonl";
        let expected = "{\"key\":\"a\",\"count\":3,\"min\":-100000000000000000,\"mean\":0.333,\"max\":100000000000000000}\n";
        assert_eq!(sandbox.output_of("plugin-examples", line), expected);
    }
}

#[test]
fn the_inverted_index_of_real_text_equals_awk() {
    let sandbox = Sandbox::new();
    let licence = std::fs::read_to_string(workspace().join("LICENSE")).unwrap();
    sandbox.write("in/x/a.txt", &licence);
    sandbox.write("in/y/a.txt", &licence[..500]);
    sandbox.write("in/y/b.txt", &licence[300..]);
    sandbox.write("stop.txt", "The OF\n");
    let script = "cd in; for file in y/b.txt x/a.txt y/a.txt; do
            tr A-Z a-z < $file | tr -s '[:punct:][:space:]' '\\n' | grep -vxE 'the|of|' | sort | uniq -c | sed \"s|$| ${file/y\\/b/b}|\"
        done | awk '{ list[$2] = list[$2] \"[\" $3 \",\" $1 \"] \"; total[$2] += $1; files[$2]++ }
            END { for (w in list) printf \"%s\\t%s[total,%d] [average,%.3f]\\n\", w, list[w], total[w], total[w] / files[w] }' | sort";
    let line =
        "--logic inverted-index --input in --file stop.txt -D index.stopwords=stop.txt -D split.size=100";
    check(&sandbox, line, &[], script);
    sandbox.job("examples", &format!("{line} --reducers 3 --output parts")).succeeds();
    assert_eq!(sandbox.shell("sort parts/part-*"), sandbox.read("out"));
}

#[test]
fn a_join_key_may_have_more_left_rows_than_fit_in_memory() {
    let (sandbox, mut random) = (Sandbox::new(), numbers(4));
    sandbox.write("left", (0..30_000).map(|_| format!("hot\t{:080}\n", random(1 << 30))).collect::<String>());
    sandbox.write("right", "hot\tx\nhot\ty\n");
    let output = sandbox.output_of("examples", "--logic join --input left --input right --memory 16M");
    assert!(output == sandbox.shell("sed 's/$/\\tx/' left; sed 's/$/\\ty/' left"));
    sandbox.refuses("examples", "--logic join --input left", &["a join needs two inputs"]);
}

#[test]
fn a_join_keeps_csv_columns_apart() {
    let sandbox = Sandbox::new();
    sandbox.write("left", "city,low,wind\nOslo,-7,east\n");
    sandbox.write("right", "city;land\nOslo;Norway\n");
    let join = "--logic join --input left --input right";
    let output = sandbox.output_of("examples", &format!("{join} --input-format csv --output-format csv"));
    assert_eq!(output, "key,value1,value2,value3\nOslo,-7,east,Norway\n");
    sandbox.refuses("examples", join, &["--input-format csv"]);
    sandbox.refuses("examples", &format!("{join} --input-format jsonl"), &["input.columns"]);
}

#[test]
fn a_wrong_pattern_is_reported_as_typed() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "ERROR\n");
    sandbox.refuses("examples", r"--logic grep --input in -D grep.pattern=ERROR\Z", &[r"ERROR\Z", "escape"]);
}

#[test]
fn chinese_is_cut_into_words() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "我们喜欢北京。\n北京，北京！\n");
    assert_eq!(
        sandbox.output_of("examples", "--logic wordcount-zh --input in"),
        "北京\t3\n喜欢\t1\n我们\t1\n"
    );
}
