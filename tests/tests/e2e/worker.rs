//! `worker-server`: starting it, finding it, and what its jobs can see.

use std::{fs, thread};

use rustix::process::Signal;
use tests::{Running, Sandbox, TestCluster, binary, is_full_scale, library, wait_until, words};

#[test]
fn a_client_in_another_folder_finds_the_worker_and_ships_its_plugin_once() {
    let (cluster, elsewhere) = (TestCluster::new(), Sandbox::new());
    elsewhere.write("a.txt", "pear fig\npear");
    for output in ["one.txt", "two.txt"] {
        let mut client = cluster.command(binary("user-app"));
        client.args([
            "run",
            "--plugin",
            &library("plugin-wordcount"),
            "--input",
            "a.txt",
            "--output",
            output,
        ]);
        let run = Running::start(client.current_dir(elsewhere.folder())).finish().succeeds();
        assert!(
            run.stderr.contains(&format!("your worker-server at {}", cluster.address())),
            "{}",
            run.stderr
        );
        assert_eq!(elsewhere.read(output), "fig\t1\npear\t2\n");
    }
    assert!(!elsewhere.exists("task"));
    assert!(cluster.read("task/task.log").contains("job 2 succeeded"));

    let log = cluster.worker().stderr();
    let commands: Vec<_> = log
        .split([' ', ':', '\n'])
        .filter(|word| ["jarfile", "cached", "jobconf", "job2run"].contains(word))
        .collect();
    assert_eq!(commands, words("jarfile jobconf job2run jarfile cached jobconf job2run"));
}

#[test]
fn a_stopped_worker_is_replaced_only_when_none_was_named() {
    let mut cluster = TestCluster::new();
    cluster.write("a.txt", "fig");
    cluster.stop_worker(Signal::TERM).succeeds();
    let job = "run --plugin wordcount --input a.txt --output out.txt";
    cluster.remotely(&cluster, job).fails(1, "cannot reach a worker");
    let (host, port) = cluster.address().split_once(':').unwrap();
    cluster
        .user_app(&format!("{job} -D worker.host={host} -D worker.port={port}"))
        .fails(1, "cannot reach a worker");
    assert!(cluster.user_app(job).succeeds().stderr.contains("an embedded worker"));
}

#[test]
fn a_remote_job_stays_in_the_data_folder() {
    let (cluster, laptop) = (TestCluster::new(), Sandbox::new());
    cluster.write("a.txt", "pear fig\npear");
    laptop.write("stop.txt", "fig");
    let private = laptop.write("private.txt", "secret");
    std::os::unix::fs::symlink(&private, cluster.path("link.txt")).unwrap();
    let run = |rest: &str| cluster.remotely(&laptop, &format!("run --plugin wordcount {rest}"));

    run("--input a.txt --output out.txt --file stop.txt -D wordcount.stopwords=stop.txt").succeeds();
    assert_eq!(cluster.read("out.txt"), "pear\t2\n");
    for input in [private.to_str().unwrap(), "../config/mymr/access.toml", "link.txt"] {
        run(&format!("--input {input} --output leak.txt")).fails(1, "data folder");
    }
    run("--input a.txt --output ../leak.txt").fails(1, "data folder");
    run("--input task/jobs/1/job.conf --output leak.txt").fails(1, "task directory");
    run("--input a.txt --output task/leak.txt").fails(1, "task directory");
    assert_eq!(cluster.list("."), ["a.txt", "link.txt", "out.txt", "task"]);
    assert_eq!(laptop.list("."), ["private.txt", "stop.txt"]);
}

#[test]
fn only_a_local_job_gets_the_clients_environment() {
    let cluster = TestCluster::new();
    cluster.write("a.txt", "fig\n");
    for (flags, output, expected) in
        [("", "near", "from-client"), (&format!("--worker {}", cluster.address()), "far", "none")]
    {
        let mut client = cluster.command(binary("user-app"));
        client.args(words(&format!("{flags} streaming -input a.txt -output {output} -mapper")));
        client.arg("sh -c 'echo ${GREETING:-none}'").env("GREETING", "from-client");
        Running::start(&mut client).finish().succeeds();
        assert_eq!(cluster.read(format!("{output}/part-00000")).trim(), expected);
    }
}

#[test]
fn a_worker_that_cannot_start_says_why() {
    let cluster = TestCluster::new();
    let start = |program, flags: &str| Running::start(cluster.command(program).args(words(flags))).finish();
    let server = binary("worker-server");
    start(&server, &format!("--listen {}", cluster.address())).fails(1, "is in use");
    start(&server, "--listen 127.0.0.1:0").fails(1, "another worker-server is using");
    start(&server, "--listen 127.0.0.1:0 --task-dir other --data-dir gone")
        .fails(1, "cannot use the folder gone");

    let alone = cluster.path("worker-server");
    Running::start(cluster.command("cp").args([&server, &alone])).finish().succeeds();
    start(&alone, "--listen 127.0.0.1:0").fails(1, "-p task-processor");
    assert!(cluster.user_app("jobs").succeeds().stderr.contains(cluster.address()));
}

#[test]
fn many_clients_get_their_own_answers_and_the_worker_does_not_grow() {
    let (clients, jobs_each) = if is_full_scale() { (50, 20) } else { (20, 1) };
    let cluster = TestCluster::new();
    let plugin = library("plugin-wordcount");
    let run = |name: String, count: usize| {
        cluster.write(format!("{name}.txt"), format!("{name} ").repeat(count));
        let [input, output] = ["txt", "out"].map(|extension| format!("{name}.{extension}"));
        let run =
            cluster.run(["run", "--plugin", &plugin, "--input", &input, "--output", &output]).succeeds();
        assert!(run.stderr.contains("your worker-server"), "{}", run.stderr);
        assert_eq!(cluster.read(output), format!("{name}\t{count}\n"));
    };
    let process = format!("/proc/{}", cluster.worker().id());
    let open_files = || fs::read_dir(format!("{process}/fd")).unwrap().count();
    let heap_kib = || {
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        status.lines().find_map(|line| words(line.strip_prefix("RssAnon:")?)[0].parse::<u64>().ok()).unwrap()
    };

    let (files_at_start, heap_at_start) = (open_files(), heap_kib());
    thread::scope(|scope| {
        for client in 1..=clients {
            scope.spawn(move || {
                (0..jobs_each).for_each(|job| run(format!("job-{client}-{job}"), client + job))
            });
        }
    });
    wait_until("the worker has closed its files", || open_files() <= files_at_start);
    // What stays is mostly the stacks that glibc keeps for new threads.
    wait_until("the worker has given back its memory", || {
        cluster.user_app("status 1").succeeds();
        heap_kib() < heap_at_start + 2048
    });
    println!("heap: {heap_at_start} KiB before and {} after {} jobs", heap_kib(), clients * jobs_each);
    cluster.assert_tidy();
}
