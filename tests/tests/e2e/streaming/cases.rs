//! The cases in `tests/streaming-cases`, whose outputs were recorded from Hadoop.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use bstr::{BString, ByteSlice};
use serde_json::Value;
use tests::{Sandbox, workspace};

use super::counter;

#[test]
fn match_hadoop() {
    assert_eq!(run_all(&[]), 0, "no case is large enough to spill by itself");
}

#[test]
fn match_hadoop_when_spilling() {
    let spilled = run_all(&["-D", "stream.debug.spill.every=256", "-D", "job.threads=1"]);
    assert!(spilled >= 60, "only {spilled} cases spilled");
}

/// Returns how many cases spilled.
fn run_all(extra: &[&str]) -> usize {
    let entries = fs::read_dir(workspace().join("tests/streaming-cases")).unwrap();
    let cases: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert_eq!(cases.len(), 79);
    cases.iter().filter(|case| run(case, extra)).count()
}

fn run(case: &Path, extra: &[&str]) -> bool {
    let spec: Value = serde_json::from_slice(&fs::read(case.join("case.json")).unwrap()).unwrap();
    let (name, compare) = (case.file_name().unwrap().display(), spec["compare"].as_str().unwrap());
    let sandbox = Sandbox::new();
    assert!(sandbox.command("cp").arg("-R").arg(case.join(".")).arg(".").status().unwrap().success());
    let before = read_parts(&sandbox.path("out"), "exact");

    let arguments = spec["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let outcome =
        sandbox.run(["--local", "--json", "streaming"].iter().chain(extra).copied().chain(arguments));
    let succeeds = spec["succeeds"] == true;
    assert_eq!(outcome.code, Some(if succeeds { 0 } else { 1 }), "{name}: {}", outcome.stderr);
    assert_eq!(sandbox.exists("out/_SUCCESS"), succeeds, "{name}");
    let expected = if succeeds { read_parts(&case.join("expected"), compare) } else { before };
    assert_eq!(read_parts(&sandbox.path("out"), compare), expected, "{name}");
    counter(&outcome, "spill.bytes") > 0
}

/// The decompressed lines of each file that a following job would read, less what `compare` ignores.
fn read_parts(folder: &Path, compare: &str) -> BTreeMap<String, Vec<BString>> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let mut name = path.file_name().unwrap().to_str().unwrap().to_owned();
        if name.starts_with(['_', '.']) {
            continue;
        }
        if compare == "all-lines" {
            name.replace_range(.."part-00000".len(), "part");
        }
        let lines = parts.entry(name).or_default();
        lines.extend(decompress(&path).lines_with_terminator().map(BString::from));
        if compare != "exact" {
            lines.sort();
        }
    }
    parts
}

fn decompress(path: &Path) -> Vec<u8> {
    let file = File::open(path).unwrap();
    let mut reader: Box<dyn Read> = match path.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some("bz2") => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        Some("deflate") => Box::new(flate2::read::ZlibDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}
