//! Each way to install mymr gives a complete product in an empty home folder.
//!
//! `cargo xtask install-test` builds the packages and names them in `MYMR_TARBALL` and `MYMR_DEB`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tests::{Outcome, Running, Sandbox, cargo, workspace};

const TEXT: &str = "pear fig\npear\n";
const COUNTS: &str = "fig\t1\npear\t2\n";

/// Installs the commit that is checked out. It is a debug build, to save CI several minutes.
#[test]
fn from_git() {
    let home = Home::new();
    // Cargo takes a git checkout never to change, so a used build folder would supply another commit's crates.
    let build = tempfile::tempdir_in(scratch()).unwrap();
    let status = cargo()
        .args(["install", "--locked", "--debug", "--git", &format!("file://{}", workspace().display())])
        .args(["user-app", "worker-server", "task-processor", "--root"])
        .arg(home.0.path(".local"))
        .arg("--target-dir")
        .arg(build.path())
        .status();
    assert!(status.unwrap().success());
    home.check_product();
}

#[test]
fn from_the_tarball() {
    let home = Home::with_tarball();
    home.check_product();

    home.shell(".local/lib/mymr/bin/hadoop fs -put in.txt /in.txt").succeeds();
    assert_eq!(home.shell(".local/lib/mymr/bin/hdfs dfs -cat /in.txt").succeeds().text(), TEXT);
    assert!(
        home.shell("zcat .local/share/man/man1/user-app-run.1.gz").succeeds().text().contains("overwrite")
    );
    let complete = "source .local/share/bash-completion/completions/user-app.bash
        COMP_WORDS=(user-app stre) COMP_CWORD=1; _user__app user-app stre user-app; echo $COMPREPLY";
    assert_eq!(home.shell(complete).succeeds().text(), "streaming\n");
}

/// The worker asks `getconf` for its glibc, so a script of that name makes it an old server.
#[test]
fn a_crate_is_built_for_the_workers_older_glibc() {
    let home = Home::with_tarball();
    home.0.write("old/getconf", "#!/bin/sh\necho glibc 2.17\n");
    let start = "chmod +x old/getconf; PATH=$PWD/old:$PATH exec worker-server --listen 127.0.0.1:0";
    let mut worker = Running::start(&mut home.bash(start));
    worker.wait_for_line("listening on ");

    let job =
        "user-app new my-job >&2; user-app --worker 127.0.0.1 run --plugin my-job --input in.txt --output -";
    assert_eq!(home.shell(job).succeeds().text(), COUNTS);
    let newest = "readelf --version-info task/job.so | grep -o 'GLIBC_[0-9.]*' | sed 's/GLIBC_2.//' | sort -n | tail -1";
    assert!(home.shell(newest).succeeds().text().trim().parse::<u32>().unwrap() <= 17);
}

/// Unpacks the package rather than installing it, and starts the worker as its unit would.
#[test]
fn from_the_deb() {
    let home = Home::new();
    home.shell(r#"dpkg-deb --extract "$MYMR_DEB" root && ln -s root/usr .local"#).succeeds();
    let unit = home.0.read("root/usr/lib/systemd/system/mymr-worker.service");
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/")).unwrap();
    home.0.write("state/data/words.txt", TEXT);
    let mut worker = Running::start(&mut home.bash(&format!("cd state; LISTEN=127.0.0.1:0; exec {start}")));
    worker.wait_for_line("listening on ");

    let client = "user-app --worker 127.0.0.1 --access state/access.toml";
    home.shell(&format!("{client} run --plugin wordcount --input words.txt --output counts.txt")).succeeds();
    assert_eq!(home.0.read("state/data/counts.txt"), COUNTS);
}

/// The working folder is the home folder, and mymr is under its `.local`.
struct Home(Sandbox);

impl Home {
    fn new() -> Home {
        let home = Home(Sandbox::new());
        home.0.write("in.txt", TEXT);
        home
    }

    fn with_tarball() -> Home {
        let home = Home::new();
        home.shell(r#"mkdir .local && tar -xf "$MYMR_TARBALL" --strip-components=1 -C .local"#).succeeds();
        home
    }

    fn check_product(&self) {
        let output_of = |script: &str| self.shell(script).succeeds().text().to_owned();
        assert_eq!(
            output_of("user-app run --plugin wordcount --input in.txt --output a.txt; cat a.txt"),
            COUNTS
        );
        assert_eq!(
            output_of("user-app run --plugin examples --logic sort --input in.txt --output -"),
            "pear\npear fig\n"
        );

        let streaming = r#"printf '#!/bin/sh\nexec sed "s/ /\\n/g"\n' > map.sh
            user-app streaming -input in.txt -output b -file map.sh -mapper map.sh -reducer uniq
            cut -f 1 b/part-00000"#;
        assert_eq!(output_of(streaming), "fig\npear\n");

        self.shell("user-app new my-job").succeeds();
        let manifest = self.0.read("my-job/Cargo.toml");
        assert!(
            !manifest.contains(&format!("\"{}", workspace().display())),
            "it needs the checkout:\n{manifest}"
        );
        assert_eq!(output_of("user-app run --plugin my-job --input in.txt --output -"), COUNTS);

        let mut worker = Running::start(&mut self.bash("exec worker-server --listen 127.0.0.1:0"));
        worker.wait_for_line("listening on ");
        assert_eq!(
            output_of("user-app --worker 127.0.0.1 run --plugin wordcount --input in.txt --output -"),
            COUNTS
        );
    }

    #[track_caller]
    fn shell(&self, script: &str) -> Outcome {
        Running::start(&mut self.bash(script)).finish()
    }

    /// Only the Rust toolchain comes from the real home folder.
    fn bash(&self, script: &str) -> Command {
        let mut bash = self.0.command("bash");
        bash.args(["-ec", &format!("PATH=$HOME/.local/bin:$PATH; {script}")]).env("HOME", self.0.folder());
        for (name, _) in env::vars_os() {
            if name.to_str().is_some_and(|name| name.starts_with("XDG_") || name.starts_with("CARGO_PKG_")) {
                bash.env_remove(name);
            }
        }
        for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            bash.env(
                name,
                env::var_os(name).map_or_else(|| env::home_dir().unwrap().join(default), PathBuf::from),
            );
        }
        bash.env_remove("XDG_CONFIG_HOME").env_remove("XDG_DATA_HOME").env_remove("LD_LIBRARY_PATH");
        bash
    }
}

/// `target/tmp`.
fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}
