//! The queue, and watching and stopping jobs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tests::{Running, Sandbox, TestCluster, binary, wait_until, words};

const GATED_JOB: &str = "run --plugin wordcount --input gate --output out.txt";

#[test]
fn a_detached_job_can_be_listed_followed_and_inspected() {
    let cluster = TestCluster::new();
    let gate = cluster.gate("gate");
    assert_eq!(
        cluster.user_app(&format!("{GATED_JOB} --detach -D job.name=nightly")).succeeds().text(),
        "1\n"
    );
    let follower = cluster.start(words("logs 1 -f"));
    wait_until("the log is followed", || follower.stdout().contains("nightly"));
    assert_eq!(cluster.state(1), "running");

    gate.pass("pear fig pear");
    let followed = follower.finish().succeeds();
    assert_eq!(followed.text(), cluster.read("task/jobs/1/task.log"));
    assert_eq!(cluster.read("out.txt"), "fig\t1\npear\t2\n");

    let table = cluster.user_app("jobs").succeeds();
    assert!(
        table.text().lines().any(|row| row.contains("succeeded") && row.ends_with("nightly")),
        "{}",
        table.text()
    );
    assert_eq!(cluster.user_app("--json jobs").json()[0]["name"], "nightly");
    assert_eq!(cluster.user_app("status 1 --json").json()["report"]["counters"]["output.records"], 2);
    let parse = |line| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["line"].as_str().unwrap().to_owned() + "\n"
    };
    assert_eq!(
        cluster.user_app("--json logs 1").text().lines().map(parse).collect::<String>(),
        followed.text()
    );
    cluster.user_app("cancel 1").fails(1, "had already ended");
    cluster.user_app("status 2").fails(1, "there is no job 2");
}

#[test]
fn a_small_job_passes_a_long_one_that_holds_all_memory() {
    let cluster = TestCluster::new();
    let (gate, second_gate) = (cluster.gate("gate"), cluster.gate("second"));
    cluster.write("a.txt", "fig");
    cluster.user_app(&format!("{GATED_JOB} --detach --memory 100T")).succeeds();
    for output in ["2.txt", "3.txt"] {
        cluster
            .user_app(&format!("run --plugin wordcount --input second --output {output} --detach"))
            .succeeds();
    }
    assert_eq!(
        cluster.user_app("run --plugin wordcount --input a.txt --output -").succeeds().text(),
        "fig\t1\n"
    );
    assert_eq!([2, 3].map(|id| cluster.state(id)), ["queued", "queued"]);

    assert_eq!(cluster.user_app("--json cancel 2").succeeds().json()["status"]["state"], "cancelled");
    gate.pass("pear");
    second_gate.pass("plum");
    cluster.user_app("logs 3 -f").succeeds();
    assert_eq!(cluster.read("3.txt"), "plum\t1\n");
    assert!(!cluster.exists("2.txt"));
}

#[test]
fn ctrl_c_cancels_an_attached_job() {
    let cluster = TestCluster::new();
    let gate = cluster.gate("gate");
    for flags in ["", "--local"] {
        // A test that was started in the background inherits an ignored SIGINT.
        let mut command = cluster.command("env");
        command
            .arg("--default-signal=INT")
            .arg(binary("user-app"))
            .args(words(&format!("{flags} {GATED_JOB}")));
        let mut client = Running::start(&mut command);
        let _held = gate.hold();
        client.signal(Signal::INT);
        client.finish().fails(1, "cancelled");
        assert!(!cluster.exists("out.txt"));
        cluster.assert_tidy();
    }
}

#[test]
fn a_job_outlives_its_client() {
    let cluster = TestCluster::new();
    let gate = cluster.gate("gate");
    let client = cluster.start(words(GATED_JOB));
    let held = gate.hold();
    drop(client);
    assert_eq!(cluster.state(1), "running");
    drop(held);
    cluster.user_app("logs 1 -f").succeeds();
    assert_eq!(cluster.read("out.txt"), "");
}

#[test]
fn half_of_standard_input_is_never_committed() {
    let cluster = TestCluster::new();
    let client = cluster
        .start(words("run --plugin wordcount --input - --output out.txt"))
        .feed("fig\n".repeat(500_000));
    drop(client);
    cluster.user_app("logs 1 -f").fails(1, "standard input was cut off");
    assert!(!cluster.exists("out.txt"));
}

#[test]
fn a_job_past_its_time_limit_fails() {
    let sandbox = Sandbox::new();
    sandbox.gate("gate");
    sandbox.user_app(&format!("{GATED_JOB} --time-limit 0.2")).fails(1, "time limit of 200ms");
    sandbox.assert_tidy();
}

#[test]
fn cancelling_ends_the_whole_process_tree_whoever_owns_the_job() {
    let cluster = TestCluster::new();
    cluster.write("a.txt", "fig\n");
    for (id, flags) in [(1, ""), (2, "--local")] {
        let started = cluster.path(format!("started-{id}"));
        let mapper = format!("sh -c '(setsid sleep 600 &); sleep 600 & touch {}; wait'", started.display());
        let job = format!("{flags} streaming -input a.txt -output out -mapper");
        let client = cluster.start(words(&job).into_iter().chain([mapper.as_str()]));
        wait_until("the script runs", || started.exists());
        assert!(cluster.job_processes().len() >= 4);

        cluster.user_app(&format!("cancel {id}")).succeeds();
        client.finish().fails(1, "cancelled");
        cluster.assert_tidy();
    }
}

#[test]
fn secrets_reach_the_job_and_are_never_shown_or_kept() {
    let cluster = TestCluster::new();
    cluster.write("a.txt", "fig\n");
    let script = "echo $db_password $API_TOKEN | tee /dev/stderr; stat -c %a \"$1\"";
    cluster.write("map.sh", script);
    let mapper = format!("sh map.sh {}", cluster.path("task/jobs/1/secrets").display());
    let mut client = cluster.command(binary("user-app"));
    client.args(words("-v streaming -D db.password=hunter2-a -input a.txt -output out -file map.sh"));
    client
        .args(["-cmdenv", "API_TOKEN=hunter2-b", "-reducer", "NONE", "-mapper", &mapper])
        .env("OTHER", "hunter2-c");
    let run = Running::start(&mut client).finish().succeeds();
    assert_eq!(words(&cluster.read("out/part-00000")), ["hunter2-a", "hunter2-b", "600"]);

    let mut shown = run.stderr + &cluster.worker().stderr();
    for command in ["status 1", "--json status 1", "logs 1", "jobs"] {
        shown += cluster.user_app(command).succeeds().text();
    }
    for name in cluster.list("task/jobs/1") {
        shown +=
            &String::from_utf8_lossy(&fs::read(cluster.path("task/jobs/1").join(name)).unwrap_or_default());
    }
    assert!(shown.contains("API_TOKEN\" = \"********") && !shown.contains("hunter2"), "{shown}");
    assert_eq!(cluster.path("task").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn old_jobs_and_uploads_are_pruned_and_outputs_are_not() {
    let mut cluster = TestCluster::new();
    for name in ["old", "new"] {
        cluster.write(name, name);
        cluster
            .user_app(&format!("run --plugin wordcount --input {name} --file {name} --output {name}.out"))
            .succeeds();
        if name == "old" {
            let age = "touch -d '40 days ago' task/jobs/1 task/cache/* old.out";
            Running::start(cluster.command("sh").args(["-c", age])).finish().succeeds();
        }
    }
    cluster.stop_worker(Signal::TERM);
    cluster.start_worker();
    wait_until("the old ones are gone", || {
        cluster.list("task/jobs") == ["2"] && cluster.list("task/cache").len() == 1
    });
    assert_eq!(cluster.read("old.out"), "old\t1\n");
}

#[test]
fn secrets_in_urls_flags_other_values_and_counters_are_hidden() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "fig\n");
    sandbox.write("m.sh", "echo reporter:counter:db,$2,1 >&2; echo $URL >&2; cat >/dev/null; echo $2 $URL");
    let job = "streaming -D db.secret=swordfish -D note=a-swordfish -input a.txt -output out -file m.sh \
               -cmdenv URL=postgres://u:pw12345678@db/x -mapper";
    let run = sandbox.run([words(job), vec!["sh m.sh --password hunter2222"]].concat()).succeeds();
    assert_eq!(sandbox.read("out/part-00000"), "hunter2222 postgres://u:pw12345678@db/x\t\n");

    let stored =
        ["job.conf", "task.log", "report.json"].map(|name| sandbox.read(format!("task/jobs/1/{name}")));
    let shown = stored.concat() + &run.stderr + sandbox.user_app("status 1").succeeds().text();
    assert!(shown.contains("postgres://u:********@db/x"), "{shown}");
    for secret in ["swordfish", "pw12345678", "hunter2222"] {
        assert!(!shown.contains(secret), "{secret} in {shown}");
    }
}

#[test]
fn a_small_glob_and_standard_input_pass_a_job_that_holds_the_machine() {
    let cluster = TestCluster::new();
    cluster.write("data/in1.txt", "fig");
    let gate = cluster.gate("gate");
    cluster.user_app(&format!("{GATED_JOB} --memory 100T --detach")).succeeds();
    let _held = gate.hold();
    for input in ["data/in*.txt", "-"] {
        let job = cluster.start(words(&format!("run --plugin wordcount --input {input} --output -")));
        assert_eq!(job.feed("fig").finish().succeeds().text(), "fig\t1\n");
    }
    cluster.user_app("cancel 1").succeeds();
}

#[test]
fn job_commands_say_when_the_worker_does_not_answer() {
    let mut cluster = TestCluster::new();
    cluster.user_app("run --plugin wordcount --input - --output -").succeeds();
    cluster.stop_worker(Signal::TERM).succeeds();
    let notice = format!("task directory {}", cluster.path("task").display());
    for command in ["jobs", "status 1", "logs 1"] {
        assert!(cluster.user_app(command).succeeds().stderr.contains(&notice), "{command}");
        assert_eq!(cluster.user_app(&format!("--local {command}")).succeeds().stderr, "");
    }
    cluster.user_app("cancel 1").fails(2, "add --local");
    cluster.user_app("--local cancel 1").fails(1, "had already ended");
}
