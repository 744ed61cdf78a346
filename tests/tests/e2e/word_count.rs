//! Word count through its real library.

use std::collections::BTreeMap;

use proptest::prelude::*;
use tests::{Sandbox, seeded, tuning};

const PLUGIN: &str = "plugin-wordcount";

fn plain_count(text: &[u8]) -> Vec<u8> {
    let mut counts = BTreeMap::<&[u8], u64>::new();
    for word in text.split(|byte| b" \t\n\r\x0B\x0C".contains(byte)).filter(|word| !word.is_empty()) {
        *counts.entry(word).or_default() += 1;
    }
    counts.iter().flat_map(|(word, count)| [word, format!("\t{count}\n").as_bytes()].concat()).collect()
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn equals_a_plain_count(
        pieces in prop::collection::vec(prop_oneof![
            5 => prop::sample::select(vec![&b" "[..], b"\n", b"\r\n", b"\r", b"\t", b"a", b"b", b"\0", b"\xFF"]).prop_map(Vec::from),
            1 => prop::collection::vec(b'a'..b'c', 10..90),
        ], 0..1500),
        has_mark: bool,
        tuning in tuning(),
        components in prop::sample::select(&["", "--logic wordcount-single", "--input-format text --output-format counts"][..]),
    ) {
        let (sandbox, text) = (Sandbox::new(), pieces.concat());
        sandbox.write("in", [if has_mark { "\u{FEFF}".as_bytes() } else { b"" }, &text].concat());
        sandbox.job(PLUGIN, &format!("--input in {tuning} {components}")).succeeds();
        prop_assert_eq!(std::fs::read(sandbox.path("out")).unwrap(), plain_count(&text));
    }
}

#[test]
fn line_ends_and_marks_change_nothing_at_any_split_size() {
    let sandbox = Sandbox::new();
    for (index, text) in ["a b\nb\n", "a b\r\nb\r\n", "a b\rb\r", "\u{FEFF}a b\nb"].into_iter().enumerate() {
        sandbox.write(format!("in/{index}"), text);
    }
    for size in 1..=9 {
        assert_eq!(sandbox.output_of(PLUGIN, &format!("--input in -D split.size={size}")), "a\t4\nb\t8\n");
        assert_eq!(sandbox.counter("input.records"), 8);
    }
}

#[test]
fn empty_input_gives_empty_output() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "");
    assert_eq!(sandbox.output_of(PLUGIN, "--input in"), "");
    assert_eq!(sandbox.output_of(PLUGIN, "--input in --logic wordcount-single"), "");
}

#[test]
fn options_select_and_normalise_words() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "The fig, the PEAR; «the» Été\nété fig\u{3002}fig\n");
    sandbox.write("lists/a.txt", "\u{FEFF}  THE \r\n\r\n");
    sandbox.write("lists/b.txt", "été");
    sandbox.shell("tar czf lists.tgz lists");
    let count = |options: &str| {
        let normalised = "--input in -D wordcount.lowercase=True -D wordcount.split.punctuation=true";
        sandbox.output_of(PLUGIN, &format!("{normalised} {options}"))
    };
    assert_eq!(count(""), "fig\t3\npear\t1\nthe\t3\nété\t2\n");
    assert_eq!(count("--file lists/a.txt -D wordcount.stopwords=lists/a.txt"), "fig\t3\npear\t1\nété\t2\n");
    assert_eq!(count("--archive lists.tgz#keep -D wordcount.only=keep"), "the\t3\nété\t2\n");
    assert_eq!(count("-D wordcount.word=Fig"), "fig\t3\n");
    assert_eq!(count("-D wordcount.min.count=3 -D split.size=5"), "fig\t3\nthe\t3\n");
    sandbox.refuses(PLUGIN, "--input in -D wordcount.only=absent.txt", &["ship it with --file absent.txt"]);
    sandbox.refuses(PLUGIN, "--input in -D wordcount.min.count=few", &["wordcount.min.count=few"]);
}

#[test]
fn a_key_that_nothing_read_is_reported_with_the_nearest() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let outcome =
        sandbox.job(PLUGIN, "--input in -D wordcount.lowercas=true -D wordcount.min.count=1").succeeds();
    assert!(outcome.stderr.contains("`wordcount.lowercas`; the nearest known key is `wordcount.lowercase`"));
    assert!(!outcome.stderr.contains("`wordcount.min.count`"));
}
