//! `--file` and `--archive`.

use std::io::{Cursor, Write};

use tar::EntryType;
use tests::{Outcome, Running, Sandbox, TestCluster, words};

/// Counts three words, less those in the side file or folder `stop`.
fn count(sandbox: &Sandbox, flags: &str) -> Outcome {
    sandbox.write("a.txt", "fig pear plum");
    sandbox.user_app(&format!(
        "run --plugin wordcount --input a.txt --output - -D wordcount.stopwords=stop {flags}"
    ))
}

/// Writes names as they are, which the library's own calls refuse to do for unsafe ones.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, name, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o555);
        let data = if kind.is_file() { content } else { "" };
        header.set_link_name_literal(&content[data.len()..]).unwrap();
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip(name: &str, content: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(content.as_bytes()).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn files_folders_and_archives_arrive_under_their_aliases() {
    let cluster = TestCluster::new();
    cluster.write("stop", "fig plum");
    cluster.write("list#1.txt", "fig plum");
    cluster.write("lists/one.txt", "fig");
    cluster.write("lists/more/two.txt", "plum");
    cluster.write("lists.zip", zip("deep/words.txt", "fig plum"));
    Running::start(cluster.command("tar").args(words("czf lists.tgz lists"))).finish().succeeds();
    let all = [
        "--file stop --file ./stop",
        "--file list#1.txt#stop",
        "--file lists/#stop",
        "--archive lists.zip#stop",
        "--archive lists.tgz#stop",
    ];
    for flags in all.iter().chain(&all) {
        assert_eq!(count(&cluster, flags).succeeds().text(), "pear\t1\n", "{flags}");
    }
    assert_eq!(cluster.list("task/cache").len(), 4);
    count(&cluster, "--file stop --file lists#stop").fails(1, "two side files are named `stop`");
}

#[test]
fn a_job_that_changes_its_side_file_does_not_change_the_next_jobs() {
    let cluster = TestCluster::new();
    cluster.write("a.txt", "line\n");
    cluster.write("list", "original\n");
    let run = |mapper: &str| {
        cluster.run(
            words("streaming -input a.txt -output out -file list -reducer NONE -mapper")
                .into_iter()
                .chain([mapper]),
        )
    };
    run("sh -c 'chmod u+w list; echo changed > list'").fails(1, "changed the side file `list`");
    run("cat list").succeeds();
    assert_eq!(cluster.read("out/part-00000").trim(), "original");
}

#[test]
fn nothing_leaves_the_jobs_folder() {
    let sandbox = Sandbox::new();
    let outside = sandbox.folder().display().to_string();
    let private = sandbox.write("private.txt", "fig").display().to_string();
    for alias in ["../escaped", "..", &format!("{outside}/escaped"), ""] {
        count(&sandbox, &format!("--file private.txt#{alias}")).fails(1, "not a plain file name");
    }
    for archive in [
        tar(&[(EntryType::Regular, "../../../../../escaped", "x")]),
        tar(&[(EntryType::Regular, &format!("{outside}/escaped"), "x")]),
        tar(&[(EntryType::Symlink, "link", &outside), (EntryType::Regular, "link/escaped", "x")]),
        tar(&[(EntryType::Symlink, "link", &private)]),
        tar(&[(EntryType::Link, "link", &private)]),
        zip("../../../../../escaped", "x"),
    ] {
        sandbox.write("bad", archive);
        count(&sandbox, "--archive bad#stop").fails(1, "outside");
    }
    assert_eq!(sandbox.list("."), ["a.txt", "bad", "private.txt", "task"]);
}

#[test]
fn a_damaged_or_huge_archive_is_refused() {
    let sandbox = Sandbox::new();
    let whole = tar(&[(EntryType::Regular, "words.txt", &"fig ".repeat(1000))]);
    let mut huge = tar::Header::from_byte_slice(&whole[..512]).clone();
    huge.set_size(protocol::limits::MAX_UNPACKED + 1);
    huge.set_cksum();
    for (archive, message) in [
        ("plain text".as_bytes(), "not an intact .zip"),
        (&whole[..1000], "words.txt"),
        (huge.as_bytes(), "more than the limit of 16 GiB"),
    ] {
        sandbox.write("bad.tar", archive);
        count(&sandbox, "--archive bad.tar#stop").fails(1, message);
    }
}

#[test]
fn an_output_never_replaces_what_the_job_ships() {
    let sandbox = Sandbox::new();
    let kept = ["a.txt", "stop.txt", "prev/part-r-00000", "job.so"];
    for name in kept {
        sandbox.write(name, "fig");
    }
    std::os::unix::fs::symlink("stop.txt", sandbox.path("link")).unwrap();
    for (flags, message) in [
        ("wordcount --file stop.txt#stop --output ./stop.txt", "is the side file"),
        ("wordcount --file stop.txt --output link", "is the side file"),
        ("wordcount --archive link --output stop.txt", "is the side file"),
        ("wordcount --file prev --output prev", "is the side file"),
        ("wordcount --file prev/part-r-00000 --output prev", "holds the side file"),
        ("job.so --output job.so", "is the plugin"),
    ] {
        sandbox.user_app(&format!("run --input a.txt --overwrite --plugin {flags}")).fails(1, message);
    }
    assert_eq!(kept.map(|name| sandbox.read(name)), ["fig"; 4]);
    sandbox.write("job.toml", "");
    sandbox
        .user_app("run job.toml --plugin wordcount --input a.txt --output ./job.toml --overwrite")
        .fails(2, "is the job file");
}
