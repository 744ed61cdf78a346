//! A scaffolded crate, built for a worker with an old glibc. This downloads crates, and needs cargo-zigbuild.

use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use tests::{Running, Sandbox, binary, words};

#[test]
fn a_new_crate_passes_its_test_and_is_built_for_the_workers_glibc() {
    let (laptop, server) = (Sandbox::new(), Sandbox::new());
    laptop.user_app("new my-job").succeeds();
    let mut cargo = laptop.command(env!("CARGO"));
    let tested = Running::start(cargo.arg("test").current_dir(laptop.path("my-job"))).finish().succeeds();
    assert!(tested.text().contains("1 passed") && !tested.stderr.contains("warning"), "{}", tested.stderr);

    // The worker learns its glibc's version from this program.
    let getconf = server.write("bin/getconf", "#!/bin/sh\necho glibc 2.17");
    fs::set_permissions(getconf, fs::Permissions::from_mode(0o755)).unwrap();
    let mut worker = server.command(binary("worker-server"));
    let mut worker = Running::start(worker.args(["--listen", "127.0.0.1:0"]).env("PATH", server.path("bin")));
    let flags = format!(
        "--worker {} --access {}",
        worker.wait_for_line("listening on "),
        server.access_file().display()
    );
    server.write("in.txt", "pear fig pear");
    let run = laptop.user_app(&format!("{flags} run --plugin my-job --input in.txt --output -")).succeeds();
    assert_eq!(run.text(), "fig\t1\npear\t2\n");

    let versions =
        Running::start(server.command("readelf").args(words("--version-info task/job.so"))).finish();
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.split('.').next()?.parse::<u32>().ok();
    let newest = words(versions.text()).into_iter().filter_map(minor).max().unwrap();
    assert!(newest <= 17, "it needs glibc 2.{newest}");
}
