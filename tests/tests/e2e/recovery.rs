//! What is left when a client, worker or task process dies.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};
use tests::{Sandbox, TestCluster, is_full_scale, wait_until, words};

#[test]
fn running_and_queued_jobs_run_again_after_a_restart() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut cluster = TestCluster::new();
        let gates = ["first", "second"].map(|name| cluster.gate(name));
        let client =
            cluster.start(words("run --plugin wordcount --input first --output 1.txt --memory 100T"));
        let held = gates[0].hold();
        cluster.user_app("run --plugin wordcount --input second --output 2.txt --detach").succeeds();

        let stopped = cluster.stop_worker(signal);
        if signal == Signal::TERM {
            stopped.succeeds();
            assert_eq!(cluster.list("."), ["first", "second", "task"]);
        }
        wait_until("the task has ended", || cluster.job_processes().is_empty());
        drop(held);
        client.finish().fails(1, "`user-app logs 1 -f`");
        // An embedded worker leaves a server's jobs alone.
        assert_eq!(cluster.state(2), "queued");

        cluster.start_worker();
        gates[0].pass("fig");
        gates[1].pass("pear");
        cluster.user_app("logs 2 -f").succeeds();
        cluster.user_app("logs 1 -f").succeeds();
        assert_eq!([cluster.read("1.txt"), cluster.read("2.txt")], ["fig\t1\n", "pear\t1\n"]);
        cluster.assert_tidy();
    }
}

#[test]
fn a_job_that_had_committed_is_not_run_twice() {
    let mut cluster = TestCluster::new();
    let gate = cluster.gate("gate");
    cluster.user_app("run --plugin wordcount --input gate --output out.txt --overwrite --detach").succeeds();
    let held = gate.hold();
    // The worker is frozen, so it never learns of the commit.
    kill_process(rustix::process::Pid::from_raw(cluster.worker().id() as i32).unwrap(), Signal::STOP)
        .unwrap();
    drop(held);
    wait_until("the job has committed", || cluster.exists("out.txt"));
    cluster.stop_worker(Signal::KILL);

    cluster.start_worker();
    assert_eq!(cluster.state(1), "succeeded");
    cluster.assert_tidy();
}

#[test]
fn a_job_that_read_standard_input_fails_instead() {
    let mut cluster = TestCluster::new();
    let client = cluster
        .start(words("run --plugin wordcount --input - --output out.txt"))
        .feed("fig\n".repeat(5_000_000));
    cluster.stop_worker(Signal::KILL);
    client.finish().fails(1, "the connection was lost");
    cluster.start_worker();
    cluster.user_app("logs 1 -f").fails(1, "cannot run again");
    assert!(!cluster.exists("out.txt"));
    cluster.assert_tidy();
}

#[test]
fn no_script_outlives_its_worker_and_an_embedded_job_is_not_run_again() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "fig\n");
    let mapper = "sh -c '(setsid sleep 600 &); sleep 600 & wait'";
    let client =
        sandbox.start(words("streaming -input a.txt -output out -mapper").into_iter().chain([mapper]));
    wait_until("the script runs", || sandbox.job_processes().len() >= 5);
    drop(client);
    wait_until("every process has ended", || sandbox.job_processes().is_empty());

    let cluster = TestCluster::in_sandbox(sandbox);
    assert_eq!(cluster.state(1), "failed");
    cluster.assert_tidy();
}

#[test]
fn a_job_in_another_format_is_left_alone() {
    let mut cluster = TestCluster::new();
    let gate = cluster.gate("gate");
    cluster.user_app("run --plugin wordcount --input gate --output out.txt --detach").succeeds();
    let _held = gate.hold();
    cluster.stop_worker(Signal::TERM);
    let future = cluster.read("task/jobs/1/state.json").replace("\"format\":1", "\"format\":99");
    cluster.write("task/jobs/1/state.json", &future);

    cluster.start_worker();
    cluster.user_app("status 1").fails(1, "it has format 99");
    assert_eq!(cluster.read("task/jobs/1/state.json"), future);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Client,
    Worker,
    Task,
}

#[test]
fn killing_any_process_at_any_moment_loses_nothing() {
    let mut cluster = TestCluster::new();
    let words_in = if is_full_scale() { 100_000 } else { 20_000 };
    cluster.write("a.txt", (0..words_in).map(|number| format!("word{number}\n")).collect::<String>());
    let layouts = ["--output file", "--output folder --reducers 3"];
    let job = |layout: usize| {
        format!("run --plugin wordcount --input a.txt --memory 16M --overwrite {}", layouts[layout])
    };
    let output = |cluster: &TestCluster, layout: usize| match layout {
        0 => cluster.exists("file").then(|| cluster.read("file")),
        _ => cluster.exists("folder").then(|| {
            cluster
                .list("folder")
                .iter()
                .map(|name| name.clone() + &cluster.read(format!("folder/{name}")))
                .collect()
        }),
    };
    let started = Instant::now();
    let complete = [0, 1].map(|layout| {
        cluster.user_app(&job(layout)).succeeds();
        output(&cluster, layout)
    });
    let job_time = started.elapsed() / 2;

    let mut outcomes = std::collections::BTreeMap::<String, u32>::new();
    for seed in 0..if is_full_scale() { 200 } else { 18 } {
        let mut random = fastrand::Rng::with_seed(seed);
        let victim = [Victim::Client, Victim::Worker, Victim::Task][seed as usize % 3];
        let mode = ["", "--detach", "--local"][seed as usize / 3 % 3];
        let layout = random.usize(0..2);
        let _ = (std::fs::remove_file(cluster.path("file")), std::fs::remove_dir_all(cluster.path("folder")));
        if random.bool() {
            cluster.write(["file", "folder/part-r-00000"][layout], "old");
        }
        let old = output(&cluster, layout);
        let round = format!("seed {seed}, {victim:?}, `{mode}`");
        let name = format!("round-{seed}");

        let mut client = cluster.start(words(&format!("{} {mode} -D job.name={name}", job(layout))));
        thread::sleep(Duration::from_secs_f64(job_time.as_secs_f64() * 1.2 * random.f64()));
        match victim {
            Victim::Client => client.signal(Signal::KILL),
            Victim::Worker => drop(cluster.stop_worker(Signal::KILL)),
            Victim::Task => {
                let _ = random.choice(cluster.job_processes()).map(|task| kill_process(task, Signal::KILL));
            }
        }
        let client = client.finish();
        if victim == Victim::Worker {
            wait_until("the task has ended", || cluster.job_processes().is_empty());
            let now = output(&cluster, layout);
            assert!(now == old || now == complete[layout], "{round}: a partial output");
            cluster.start_worker();
        }
        // Starting an embedded worker recovers the job of a dead one.
        wait_until("the job has ended", || {
            cluster.user_app("--local jobs").succeeds();
            cluster.list("task/unfinished").is_empty()
        });

        let jobs = cluster.user_app("--json jobs").json();
        let stored = jobs.as_array().unwrap().iter().find(|job| job["name"] == name);
        let state = stored.map_or("not stored", |job| job["state"].as_str().unwrap());
        let expected = if state == "succeeded" { &complete[layout] } else { &old };
        assert!(output(&cluster, layout) == *expected, "{round}: the wrong output for a job that is {state}");
        let is_acknowledged = client.code == Some(0) || client.stderr.contains("the job goes on");
        let may_fail = victim == Victim::Task && mode == "--detach" && state == "failed";
        assert!(!is_acknowledged || state == "succeeded" || may_fail, "{round}: {state}\n{}", client.stderr);
        cluster.assert_tidy();
        *outcomes.entry(format!("{victim:?} {state}")).or_default() += 1;
    }
    println!("{outcomes:?}");
}

#[test]
fn no_script_outlives_a_killed_guardian() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "fig\n");
    let mapper = format!("sh -c 'sleep 600 & touch {}; exec sleep 600'", sandbox.path("started").display());
    let client = sandbox.start([words("streaming -input a.txt -output out -mapper"), vec![&mapper]].concat());
    wait_until("the mapper runs", || sandbox.exists("started"));
    let guardian = sandbox.read("task/jobs/1/task.lock").parse().unwrap();
    kill_process(rustix::process::Pid::from_raw(guardian).unwrap(), Signal::KILL).unwrap();
    client.finish().fails(1, "SIGKILL");
    sandbox.assert_tidy();
}
