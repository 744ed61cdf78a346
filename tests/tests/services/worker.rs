//! The worker on a full disk and across a network. These need root, to mount and to make namespaces.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use tests::{Running, Sandbox, TestCluster, binary, library, words};

const FULL: &str = "No space left on device";

#[track_caller]
fn system(line: &str) {
    let words = words(line);
    Running::start(Command::new(words[0]).args(&words[1..])).finish().succeeds();
}

/// Runs a command line when dropped.
struct Undo(String);

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", &self.0]).status();
    }
}

/// A worker with a disk of 4 MB at `folder`, and 20 MB of input that does not compress.
fn cluster_with_small(folder: &str) -> (Undo, TestCluster) {
    let sandbox = Sandbox::new();
    let mount = sandbox.path(folder);
    fs::create_dir(&mount).unwrap();
    system(&format!("mount -t tmpfs -o size=4m tmpfs {}", mount.display()));
    let unmount = Undo(format!("umount --lazy {}", mount.display()));
    let mut random = fastrand::Rng::with_seed(1);
    sandbox.write("big.txt", (0..600_000).map(|_| format!("{:x}\n", random.u128(..))).collect::<String>());
    sandbox.write("small.txt", "fig");
    (unmount, TestCluster::in_sandbox(sandbox))
}

fn fill(path: PathBuf, leaving: u64) {
    let mut file = File::create(path).unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
    file.set_len(file.metadata().unwrap().len() - leaving).unwrap();
}

#[track_caller]
fn assert_next_job_succeeds(cluster: &TestCluster, output: &str) {
    let run =
        cluster.user_app(&format!("run --plugin wordcount --input small.txt --output {output}")).succeeds();
    assert!(run.stderr.contains("your worker-server"), "{}", run.stderr);
    assert_eq!(cluster.read(output), "fig\t1\n");
    cluster.assert_tidy();
}

#[test]
fn a_full_disk_during_an_upload_or_a_spill_fails_only_that_job() {
    let (unmount, cluster) = cluster_with_small("task");
    cluster.user_app("run --plugin wordcount --input small.txt --output out --file big.txt").fails(1, FULL);
    assert_eq!(cluster.list("task/cache"), [""; 0]);
    assert_next_job_succeeds(&cluster, "first");

    cluster.user_app("run --plugin wordcount --input big.txt --output out --memory 16M").fails(1, FULL);
    assert_eq!(cluster.state(2), "failed");
    assert!(!cluster.exists("out"));
    assert_next_job_succeeds(&cluster, "second");
    drop(unmount);
}

#[test]
fn a_full_disk_during_a_commit_keeps_the_old_output() {
    let (unmount, cluster) = cluster_with_small("disk");
    cluster.write("disk/out", "old");
    for output in ["disk/out --overwrite", "disk/parts --reducers 3"] {
        cluster.user_app(&format!("run --plugin wordcount --input big.txt --output {output}")).fails(1, FULL);
        assert_eq!(
            (cluster.list("disk"), cluster.read("disk/out")),
            (vec!["out".to_owned()], "old".to_owned())
        );
    }
    assert_next_job_succeeds(&cluster, "disk/next");
    drop(unmount);
}

#[test]
fn a_task_directory_that_fills_at_any_step_gives_a_true_answer() {
    let (unmount, cluster) = cluster_with_small("task");
    let mut codes = Vec::new();
    for pages in 0..24 {
        fill(cluster.path("task/filler"), pages * 4096);
        let run = cluster.user_app(&format!("run --plugin wordcount --input small.txt --output {pages}.txt"));
        assert_eq!(cluster.exists(format!("{pages}.txt")), run.code == Some(0), "{pages}: {}", run.stderr);
        assert!(run.code == Some(0) || run.stderr.contains(FULL), "{pages}: {}", run.stderr);
        codes.push(run.code);
    }
    assert_eq!((codes[0], codes[23]), (Some(1), Some(0)));
    fs::remove_file(cluster.path("task/filler")).unwrap();
    assert_next_job_succeeds(&cluster, "next");
    drop(unmount);
}

#[test]
fn a_client_in_another_network_namespace_puts_runs_and_gets() {
    let [near, far] = ["client", "worker"].map(|side| format!("mymr-{side}-{}", std::process::id()));
    let _namespaces = [&near, &far].map(|name| {
        system(&format!("ip netns add {name}"));
        Undo(format!("ip netns delete {name}"))
    });
    system(&format!("ip -n {near} link add wire type veth peer name wire netns {far}"));
    for (name, host) in [(&near, 1), (&far, 2)] {
        system(&format!("ip -n {name} address add 192.0.2.{host}/30 dev wire"));
        system(&format!("ip -n {name} link set wire up"));
    }
    let start = |sandbox: &Sandbox, namespace: &str, program, line: &str| {
        Running::start(
            sandbox.command("ip").args(["netns", "exec", namespace]).arg(binary(program)).args(words(line)),
        )
    };
    let (laptop, server) = (Sandbox::new(), Sandbox::new());
    let mut worker = start(&server, &far, "worker-server", "--listen 0.0.0.0:9889");
    worker.wait_for_line("listening on");
    fs::create_dir_all(laptop.access_file().parent().unwrap()).unwrap();
    fs::copy(server.access_file(), laptop.access_file()).unwrap();

    laptop.write("mine.txt", "pear fig pear\n".repeat(100_000));
    let job = format!("run --plugin {} --input in.txt --output out.txt", library("plugin-wordcount"));
    for command in ["fs put mine.txt in.txt", &job, "fs get out.txt counts.txt"] {
        start(&laptop, &near, "user-app", &format!("--worker 192.0.2.2 {command}")).finish().succeeds();
    }
    assert_eq!(laptop.read("counts.txt"), "fig\t100000\npear\t200000\n");
    assert_eq!(server.list("."), ["in.txt", "out.txt", "task"]);
    assert!(worker.stderr().contains("192.0.2.1"));
}
