//! S3, HDFS and Spark. `cargo xtask clusters` starts them and says where they are.

mod spark;
mod storage;

use std::env;
use std::fmt::Write;

use tests::{Running, Sandbox};

fn service(variable: &str) -> String {
    env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run these tests with `cargo xtask clusters`"))
}

/// A folder of this sandbox's own in the store that `variable` names.
fn folder_in(variable: &str, sandbox: &Sandbox) -> String {
    format!("{}/{}", service(variable), sandbox.folder().parent().unwrap().file_name().unwrap().display())
}

/// Seeded lines of a key and some words, many of which repeat.
fn text(seed: u64, lines: usize) -> String {
    let mut state = seed;
    let mut next = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % limit
    };
    (0..lines).fold(String::new(), |mut text, _| {
        writeln!(text, "k{}\tw{} w{} 词{}", next(lines as u64 / 2), next(50), next(5000), next(300)).unwrap();
        text
    })
}

/// The names and bytes of an output file or folder, wherever it is.
#[track_caller]
fn contents(sandbox: &Sandbox, path: &str) -> Vec<(String, Vec<u8>)> {
    let read = |path: &str| {
        let name = path.rsplit('/').next().unwrap().to_owned();
        (name, sandbox.run(["hadoop", "fs", "-fs", "file:///", "-text", path]).succeeds().stdout)
    };
    list(sandbox, path).iter().map(|path| read(path)).collect()
}

/// The files at or under `path`, hidden ones too.
#[track_caller]
fn list(sandbox: &Sandbox, path: &str) -> Vec<String> {
    let listed = sandbox.run(["--json", "fs", "ls", "-R", path]).succeeds().json();
    let files = listed.as_array().unwrap().iter().filter(|file| file["is_folder"] == false);
    files.map(|file| file["path"].as_str().unwrap().to_owned()).collect()
}

/// How many multipart uploads are open under an S3 folder.
fn open_uploads(sandbox: &Sandbox, folder: &str) -> usize {
    let (bucket, prefix) = folder.trim_start_matches("s3://").split_once('/').unwrap();
    let user = format!("{}:{}", service("AWS_ACCESS_KEY_ID"), service("AWS_SECRET_ACCESS_KEY"));
    let mut curl = sandbox.command("curl");
    curl.args([
        "--silent",
        "--fail",
        "--noproxy",
        "*",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--user",
        &user,
    ]);
    let reply = Running::start(curl.arg(format!("{}/{bucket}?uploads=", service("AWS_ENDPOINT_URL"))))
        .finish()
        .succeeds();
    reply.text().matches(&format!("<Key>{prefix}/")).count()
}

/// Ships as `gate.sh DIR FIRST PROGRAM...`. Tasks from `FIRST` on run the program, and then wait for `DIR/go`.
const GATE: &str = r#"#!/bin/sh
dir=$1 first=$2
shift 2
"$@" || exit
if [ "$mapreduce_task_partition" -ge "$first" ]; then
    touch "$dir/waiting-$mapreduce_task_partition"
    until [ -e "$dir/go" ]; do sleep 0.1; done
fi
"#;
