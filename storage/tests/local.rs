//! Finding inputs, committing outputs and guarding paths, on real local files.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;
use storage::{
    InputFile, Layout, OutputRequest, Recovery, Selection, StagedOutput, Storage, TASK_DIR_MARKER, recover,
};
use tempfile::TempDir;

const HADOOP: Selection = Selection::Hadoop { recursive: false };

/// A confined storage on `data/`, in which each file holds its own name.
struct Fixture {
    top: TempDir,
    storage: Storage,
}

impl Fixture {
    fn new(files: &[&str]) -> Fixture {
        let top = TempDir::new().unwrap();
        let data = top.path().join("data");
        fs::create_dir(&data).unwrap();
        for file in files {
            fs::create_dir_all(data.join(file).parent().unwrap()).unwrap();
            fs::write(data.join(file), file).unwrap();
        }
        Fixture { storage: Storage::new(&data, true).unwrap(), top }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.top.path().join("data").join(name)
    }

    fn record(&self) -> PathBuf {
        self.top.path().join("record")
    }

    fn find(&self, pattern: &str, selection: Selection) -> Result<String> {
        let files = self.storage.find(pattern, selection)?;
        Ok(files.iter().map(|file| read(file).unwrap()).collect::<Vec<_>>().join(" "))
    }

    fn begin(
        &self,
        target: &str,
        layout: Layout,
        overwrite: bool,
        inputs: &[InputFile],
    ) -> Result<StagedOutput> {
        let target = self.storage.resolve(target)?;
        StagedOutput::begin(OutputRequest { target, layout, overwrite, inputs, record: &self.record() })
    }

    /// An output `out` that is ready to commit.
    fn stage(&self, layout: Layout, overwrite: bool) -> StagedOutput {
        let output = self.begin("out", layout, overwrite, &[]).unwrap();
        let mut writer = output.create((layout == Layout::Parts).then_some("part-00000")).unwrap();
        writer.write_all(b"new").unwrap();
        writer.finish().unwrap();
        output
    }

    /// Every file as `name=text`, and every empty folder.
    fn tree(&self) -> String {
        fn visit(path: &Path, top: &Path) -> Vec<String> {
            let name = path.strip_prefix(top).unwrap().display();
            let Ok(children) = fs::read_dir(path) else {
                return vec![format!("{name}={}", fs::read_to_string(path).unwrap())];
            };
            let mut found: Vec<_> = children.flat_map(|child| visit(&child.unwrap().path(), top)).collect();
            found.sort();
            if found.is_empty() { vec![format!("{name}/")] } else { found }
        }
        visit(&self.path(""), &self.path("")).join(" ")
    }
}

fn read(file: &InputFile) -> Result<String> {
    let mut text = String::new();
    file.open(0..file.size)?.read_to_string(&mut text)?;
    Ok(text)
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, cause: &str) {
    let message = format!("{:#}", result.err().expect("it succeeded"));
    assert!(message.contains(cause), "{message}");
}

#[test]
fn folders_and_globs_give_visible_files_in_byte_order() {
    let fixture =
        Fixture::new(&["in/b", "in/a/x", "in/a.txt", "in/_SUCCESS", "in/.git/c", "in/[b]", "other/1"]);
    for (pattern, expected) in [
        ("in", "in/[b] in/a.txt in/a/x in/b"),
        ("in/*", "in/[b] in/a.txt in/a/x in/b"),
        ("./in/../in/?", "in/a/x in/b"),
        ("in/[^a]", "in/b"),
        ("in/[b]", "in/[b]"),
        ("{other,in/{a,b,b}}", "in/a/x in/b other/1"),
        ("*/*/x", "in/a/x"),
        ("in/_SUCCESS", "in/_SUCCESS"),
    ] {
        assert_eq!(fixture.find(pattern, Selection::Plain).unwrap(), expected, "{pattern}");
    }
    assert_fails(fixture.find("in/*.gz", Selection::Plain), "matches no files");
    assert_fails(fixture.find("", Selection::Plain), "empty");
    assert_fails(fixture.find(&"{a,b}".repeat(30), Selection::Plain), "alternatives");
    assert_fails(fixture.find("gs://bucket/x", Selection::Plain), "gs:// is not supported");

    assert_eq!(fixture.find("in/[b]", HADOOP).unwrap(), "in/b");
    assert_eq!(fixture.find(r"in/\[b\]", HADOOP).unwrap(), "in/[b]");
    assert_fails(fixture.find("in/_SUCCESS", HADOOP), "is skipped");
    assert_fails(fixture.find("in", HADOOP), "dir.recursive=true");
}

#[test]
fn a_base_folder_is_never_a_pattern() {
    let fixture = Fixture::new(&["[x]{y}/a"]);
    let storage = Storage::new(&fixture.path("[x]{y}"), false).unwrap();
    assert_eq!(storage.find("*", HADOOP).unwrap().len(), 1);
}

#[test]
fn bad_links_are_named() {
    let fixture = Fixture::new(&["loop/a", "broken/a"]);
    symlink("..", fixture.path("loop/up")).unwrap();
    assert_fails(fixture.find("loop", Selection::Plain), "a folder that holds it");
    symlink("gone", fixture.path("broken/link")).unwrap();
    assert_fails(fixture.find("broken", Selection::Plain), "link to nothing");
}

#[test]
fn an_input_may_grow_but_not_be_replaced() {
    let fixture = Fixture::new(&["log"]);
    let find = || fixture.storage.find("log", Selection::Plain).unwrap().remove(0);
    let file = find();
    fs::File::options().append(true).open(fixture.path("log")).unwrap().write_all(b" more").unwrap();
    assert_eq!(read(&file).unwrap(), "log more");
    fs::write(fixture.path("log"), "x").unwrap();
    assert_fails(read(&file), "replaced");
    let file = find();
    fs::write(fixture.path("new"), "longer").unwrap();
    fs::rename(fixture.path("new"), fixture.path("log")).unwrap();
    assert_fails(read(&file), "replaced");
}

#[test]
fn nothing_leaves_a_confined_base() {
    let fixture = Fixture::new(&["in/a", "../secret"]);
    symlink("../../secret", fixture.path("in/link")).unwrap();
    symlink("../missing", fixture.path("dangling")).unwrap();
    symlink("..", fixture.path("up")).unwrap();
    let url = format!("file://{}/secret", fixture.top.path().display());
    for path in [
        "../secret",
        "in",
        "in/link",
        "i*/l*",
        "../s*",
        "up/new",
        "dangling",
        "no/../../secret",
        "{..,x}/secret",
        &url,
    ] {
        assert_fails(fixture.find(path, Selection::Plain), "leaves the worker's data folder");
    }
    assert_eq!(fixture.find("up/data/in/a", Selection::Plain).unwrap(), "in/a");
}

#[test]
fn a_task_directory_is_closed() {
    let fixture = Fixture::new(&["d/a", "d/task/jobs/1/job.conf", &format!("d/task/{TASK_DIR_MARKER}")]);
    symlink("task/jobs", fixture.path("d/link")).unwrap();
    for pattern in [".", "d/*"] {
        assert_eq!(fixture.find(pattern, Selection::Plain).unwrap(), "d/a");
    }
    for path in ["d/task", "d/link/1/job.conf", "d/task/jobs/*", "*/task/jobs", TASK_DIR_MARKER] {
        assert_fails(fixture.find(path, Selection::Plain), "task directory");
    }
    let remove = |path| fixture.storage.remove(&fixture.storage.resolve(path)?.stat()?.unwrap());
    assert_fails(remove("d"), "task directory");
    assert_fails(remove("."), "working folder");
    assert!(fixture.path("d/a").exists());
}

#[test]
fn an_output_appears_only_on_commit() {
    let old_outputs: [&[&str]; 3] =
        [&[], &["out"], &["out/part-r-00007.gz", "out/_SUCCESS", "out/._SUCCESS.crc"]];
    for old in old_outputs {
        for (layout, expected) in
            [(Layout::File, "out=new"), (Layout::Parts, "out/_SUCCESS= out/part-00000=new")]
        {
            let fixture = Fixture::new(old);
            let before = fixture.tree();
            drop(fixture.stage(layout, true));
            assert_eq!(fixture.tree(), before);

            std::mem::forget(fixture.stage(layout, true));
            assert_eq!(recover(&fixture.record()).unwrap(), Recovery::NotCommitted);
            assert_eq!(fixture.tree(), before);

            fixture.stage(layout, true).commit().unwrap();
            assert_eq!(fixture.tree(), expected);
            assert_eq!(recover(&fixture.record()).unwrap(), Recovery::Committed);
        }
    }
}

#[test]
fn an_unfinished_attempt_does_not_count() {
    let fixture = Fixture::new(&[]);
    let output = fixture.stage(Layout::Parts, false);
    for part in ["part-00000", "part-00001"] {
        output.create(Some(part)).unwrap().write_all(b"half").unwrap();
    }
    output.commit().unwrap();
    assert_eq!(fixture.tree(), "out/_SUCCESS= out/part-00000=new");
}

#[test]
fn outputs_that_would_lose_data_are_refused() {
    let fixture =
        Fixture::new(&["file", "job/part-00000", "mine/part-00000", "mine/notes.txt", "deep/part-00000/x"]);
    symlink("file", fixture.path("link")).unwrap();
    let before = fixture.tree();
    let begin = |target, overwrite, input: &str| {
        let inputs = fixture.storage.find(input, Selection::Plain).unwrap();
        fixture.begin(target, Layout::File, overwrite, &inputs)
    };
    assert_fails(begin("file", false, "job"), "add --overwrite");
    assert_fails(begin("mine", true, "job"), "notes.txt");
    assert_fails(begin("deep", true, "job"), "not a job's part");
    assert_fails(begin("job", true, "job"), "holds the input");
    assert_fails(begin("file", true, "link"), "is the input");
    assert_fails(begin("link", true, "file"), "is the input");
    assert_eq!(fixture.tree(), before);
}

#[test]
fn an_output_that_appears_during_the_job_is_kept() {
    let fixture = Fixture::new(&[]);
    let output = fixture.stage(Layout::File, false);
    fs::write(fixture.path("out"), "theirs").unwrap();
    assert_fails(output.commit(), "already exists");
    assert_eq!(fixture.tree(), "out=theirs");
}

#[test]
fn a_private_output_stays_private() {
    let fixture = Fixture::new(&["out"]);
    fs::set_permissions(fixture.path("out"), fs::Permissions::from_mode(0o600)).unwrap();
    fixture.stage(Layout::File, true).commit().unwrap();
    assert_eq!(fs::metadata(fixture.path("out")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_unfinished_whole_file_leaves_nothing() {
    let fixture = Fixture::new(&["file"]);
    let mut writer = fixture.storage.resolve("file").unwrap().create_whole().unwrap();
    writer.write_all(&[b'x'; 1 << 20]).unwrap();
    drop(writer);
    assert_eq!(fixture.tree(), "file=file");
}
