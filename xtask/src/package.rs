//! `cargo xtask package`: a tarball and a .deb with the same files, and `cargo xtask install-test`.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run};
use crate::tools::{self, Tools};

/// The oldest that Rust supports, which is that of CentOS 7.
const GLIBC: &str = "2.17";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAMS: [&str; 3] = ["user-app", "worker-server", "task-processor"];

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

pub fn run(tools: &Tools) -> Result<Packages> {
    for (program, package) in [("readelf", "binutils"), ("dpkg-deb", "dpkg")] {
        tools.program(program, package)?;
    }
    let built = build(tools)?;
    let out = shell::target_dir().join("packages");
    fs::create_dir_all(&out)?;
    let staging = tempfile::tempdir_in(&out)?;
    let root = staging.path().join("root");
    lay_out(&built, &root.join("usr"))?;
    let packages = Packages { tarball: tarball(&root, &out)?, deb: deb(&root, &out)? };
    println!(
        "Wrote {} and {}, for glibc {GLIBC} or newer",
        packages.tarball.display(),
        packages.deb.display()
    );
    Ok(packages)
}

/// Builds the packages, and runs the tests that install mymr from them and from git.
pub fn test(tools: &Tools) -> Result<()> {
    let Packages { tarball, deb } = run(tools)?;
    let mut tests = shell::service_tests("install::");
    // Each test compiles on all cores, and side by side they would only make each other wait.
    tests.arg("--test-threads=1");
    tests.env("MYMR_TARBALL", tarball).env("MYMR_DEB", deb).env("PATH", zig_path(tools)?).run()?;
    shell::service_tests("scaffold::").env("PATH", zig_path(tools)?).run()
}

/// Returns the folder of the programs.
fn build(tools: &Tools) -> Result<PathBuf> {
    let target = format!("{ARCH}-unknown-linux-gnu");
    // A folder of its own, because `user-app run` builds the plugins' crates for this target with another linker.
    let target_dir = shell::target_dir().join("zig");
    let mut cargo = shell::cargo();
    cargo.args(["zigbuild", "--release", "--features", "s3,hdfs", "--package=manuals"]);
    cargo.args(PROGRAMS.map(|name| format!("--package={name}"))).arg(format!("--target={target}.{GLIBC}"));
    cargo.arg("--target-dir").arg(&target_dir).env("PATH", zig_path(tools)?).run()?;
    Ok(target_dir.join(target).join("release"))
}

fn zig_path(tools: &Tools) -> Result<OsString> {
    tools::path_with(&tools.python(&["cargo-zigbuild==0.24.1", "ziglang==0.17.1"])?)
}

/// Fills `prefix` as `/usr` or `/usr/local` would be.
fn lay_out(built: &Path, prefix: &Path) -> Result<()> {
    for program in PROGRAMS {
        check_glibc(&built.join(program))?;
        copy(&built.join(program), &prefix.join("bin").join(program))?;
    }
    // These stay off the PATH, where they would hide a real Hadoop.
    fs::create_dir_all(prefix.join("lib/mymr/bin"))?;
    for name in ["hadoop", "hdfs"] {
        symlink("../../../bin/user-app", prefix.join("lib/mymr/bin").join(name))?;
    }
    Command::new(built.join("manuals")).arg(prefix.join("share")).run()?;
    let pages = fs::read_dir(prefix.join("share/man/man1"))?.map(|page| Ok(page?.path()));
    Command::new("gzip").arg("-9n").args(pages.collect::<Result<Vec<_>>>()?).run()?;

    let documents = prefix.join("share/doc/mymr");
    copy(&shell::workspace().join("LICENSE"), &documents.join("copyright"))?;
    Command::new("cp").current_dir(shell::workspace()).args(["-r", "README.md", "docs"]).arg(documents).run()
}

fn check_glibc(program: &Path) -> Result<()> {
    let numbers = |version: &str| version.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().ok();
    let listing = Command::new("readelf").arg("--version-info").arg(program).read()?;
    let needed = listing.split_whitespace().filter_map(|word| numbers(word.strip_prefix("GLIBC_")?)).max();
    let needed = needed.with_context(|| format!("{} names no glibc version", program.display()))?;
    ensure!(Some(&needed) <= numbers(GLIBC).as_ref(), "{} needs glibc {needed:?}", program.display());
    Ok(())
}

fn tarball(root: &Path, out: &Path) -> Result<PathBuf> {
    let name = format!("mymr-{VERSION}-{ARCH}-linux");
    let path = out.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--gzip",
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--mode=u=rwX,go=rX",
    ]);
    // Under /usr/local, zsh looks in a folder of another name.
    tar.arg("--transform=s|zsh/vendor-completions|zsh/site-functions|");
    tar.arg(format!("--transform=s|^usr|{name}|"))
        .arg("--file")
        .arg(&path)
        .current_dir(root)
        .arg("usr")
        .run()?;
    Ok(path)
}

fn deb(root: &Path, out: &Path) -> Result<PathBuf> {
    let sources = shell::workspace().join("xtask/package");
    copy(&sources.join("mymr-worker.service"), &root.join("usr/lib/systemd/system/mymr-worker.service"))?;
    copy(&sources.join("mymr-worker.default"), &root.join("etc/default/mymr-worker"))?;
    for name in ["conffiles", "postinst", "prerm"] {
        copy(&sources.join("debian").join(name), &root.join("DEBIAN").join(name))?;
    }
    let architecture = Command::new("dpkg").arg("--print-architecture").read()?;
    let control = fs::read_to_string(sources.join("debian/control"))?;
    let control = control
        .replace("@VERSION@", VERSION)
        .replace("@GLIBC@", GLIBC)
        .replace("@ARCHITECTURE@", &architecture);
    fs::write(root.join("DEBIAN/control"), control)?;
    // The builder's umask must not reach the package.
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root).run()?;

    let path = out.join(format!("mymr_{VERSION}_{architecture}.deb"));
    Command::new("dpkg-deb")
        .args(["--build", "--root-owner-group", "-Zgzip", "-z6"])
        .arg(root)
        .arg(&path)
        .read()?;
    Ok(path)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file has a folder")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
