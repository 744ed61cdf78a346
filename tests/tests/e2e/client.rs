//! `user-app run` and its embedded worker.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tests::{Running, Sandbox, TestCluster, binary, library, wait_until, words};

const COUNTS: &str = "fig\t1\npear\t2\n";

#[test]
fn a_wrong_call_exits_with_2_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let check = |line: &str, message: &str| drop(sandbox.user_app(line).fails(2, message));
    let job = "run --plugin wordcount --input a.txt --output out.txt";
    check("", "Usage: user-app");
    check("run --plugin wordcount --output out.txt", "needs --input");
    check("run missing.toml", "cannot read missing.toml");
    check(&format!("{job} -D lowercase"), "KEY=VALUE");
    check(&format!("{job} --memory lots"), "is not a size");
    check(&format!("{job} --threads 0"), "at least 1");
    check(&format!("{job} --time-limit 1h"), "number of seconds");
    check(&format!("{job} --detach"), "start `worker-server`");
    assert_eq!(sandbox.list("."), [""; 0]);
}

#[test]
fn the_embedded_worker_counts_words_and_fills_the_task_directory() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "pear fig\npear");
    let plugin = library("plugin-wordcount");
    let run = sandbox.run(["run", "--plugin", &plugin, "--input", "a.txt", "--output", "out.txt"]).succeeds();

    assert_eq!(sandbox.read("out.txt"), COUNTS);
    assert_eq!(run.text(), "");
    let [output, log] =
        ["out.txt", "task/jobs/1/task.log"].map(|path| sandbox.path(path).display().to_string());
    for shown in ["an embedded worker", "2 records", &output, &log] {
        assert!(run.stderr.contains(shown), "{shown} is not in {}", run.stderr);
    }
    assert!(sandbox.read("task/task.log").contains("job 1 succeeded"));
    assert!(sandbox.read("task/job.conf").contains("\"input.path\" = \"a.txt\""));
    assert_eq!(fs::read(sandbox.path("task/job.so")).unwrap(), fs::read(plugin).unwrap());
    assert_eq!(sandbox.path("task").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!sandbox.access_file().exists());
    sandbox.assert_tidy();
}

#[test]
fn a_job_file_runs_again_from_any_folder_and_flags_win() {
    let sandbox = Sandbox::new();
    sandbox.write("my jobs/词, [1].txt", "pear fig\npear");
    let job = "\u{feff}jar.path = 'wordcount'\r\n[input]\r\npath = ['词, [1].txt']\r\n[output]\r\n\
               path = 'out.txt'\r\noverwrite = true\r\n";
    sandbox.write("my jobs/job.toml", job);

    Running::start(sandbox.command(binary("user-app")).current_dir(sandbox.path("my jobs")))
        .finish()
        .succeeds();
    assert_eq!(sandbox.read("my jobs/out.txt"), COUNTS);
    sandbox.run(["run", "my jobs/job.toml", "-D", "wordcount.word=fig"]).succeeds();
    assert_eq!(sandbox.read("my jobs/out.txt"), "fig\t1\n");
    sandbox.run(["run", "my jobs/job.toml", "--output", "here.txt"]).succeeds();
    assert_eq!(sandbox.read("here.txt"), COUNTS);
}

#[test]
fn the_conf_swaps_each_component() {
    let cluster = TestCluster::new();
    cluster.write("a.txt", "pear\nfig pear\n");
    let run = |settings: &str| {
        let job = "input.path = 'a.txt'\noutput.path = 'out.txt'\noutput.overwrite = true";
        cluster.write("job.toml", format!("jar.path = '{}'\n{job}\n{settings}", library("plugin-wordcount")));
        cluster.user_app("").succeeds();
        (cluster.read("out.txt"), cluster.read("task/task.log"))
    };
    let (plain_output, plain_log) = run("");
    assert_eq!(plain_output, COUNTS);
    for (key, name, more, expected) in [
        // The first line is now a header.
        ("input.format.class", "csv", "", "fig\t1\npear\t1\n"),
        ("output.format.class", "csv", "", "key,value\nfig,1\npear,2\n"),
        // Unlike the default logic, this one has no options.
        ("user.logic.class", "wordcount-single", "wordcount.word = 'fig'", COUNTS),
    ] {
        let (output, log) = run(&format!("{key} = '{name}'\n{more}"));
        assert_eq!(output, expected, "{name}");
        let names_it = |log: &str| log.lines().any(|line| line.contains(name) && !line.contains(key));
        assert!(names_it(&log) && !names_it(&plain_log), "{log}");
    }
}

#[test]
fn a_failed_job_exits_with_1_and_the_worker_goes_on() {
    let cluster = TestCluster::new();
    cluster.write("a.txt", "pear fig\npear");
    cluster.write("old.txt", "old");
    let check = |job: &str, message: &str| drop(cluster.user_app(&format!("run {job}")).fails(1, message));
    check("--plugin wordcount --input gone.txt --output out.txt", "gone.txt");
    check("--plugin wordcount --input a.txt --output old.txt", "--overwrite");
    check("--plugin wordcont --input a.txt --output out.txt", "wordcount, examples");
    check("--plugin a.txt --input a.txt --output out.txt", "plugin");
    check("--plugin wordcount --input a.txt --output out.txt --file gone.lst", "gone.lst does not exist");
    assert_eq!(cluster.list("."), ["a.txt", "old.txt", "task"]);
    assert_eq!(cluster.read("old.txt"), "old");

    cluster.user_app("run --plugin wordcount --input a.txt --output out.txt").succeeds();
    assert_eq!(cluster.read("out.txt"), COUNTS);
    cluster.assert_tidy();
}

#[test]
fn standard_streams_work_with_every_kind_of_worker() {
    let cluster = TestCluster::new();
    // Far more than any buffer on the way holds, in both directions at once.
    let lines: String = (0..200_000).map(|number| format!("line {number} of many\n")).collect();
    for flags in ["--local", "", &format!("--worker {}", cluster.address())] {
        let job =
            format!("{flags} run --plugin examples --logic grep -D grep.pattern=line --input - --output -");
        let run = cluster.start(words(&job)).feed(&lines).finish().succeeds();
        assert!(run.text() == lines, "{flags}: {} bytes", run.stdout.len());
    }
    cluster.assert_tidy();
}

#[test]
fn a_shell_can_pipe_into_and_out_of_a_job() {
    let cluster = TestCluster::new();
    for flags in ["--local", ""] {
        let job = format!("\"$0\" {flags} run --plugin wordcount --output -");
        let script = format!("{job} --input <(echo fig); seq 200000 | {job} --input /dev/stdin | head -n 1");
        let run =
            Running::start(cluster.command("bash").args(["-c", &script]).arg(binary("user-app"))).finish();
        assert_eq!(run.text(), "fig\t1\n1\t1\n", "{}", run.stderr);
        assert!(!run.stderr.contains("user-app:") && !run.stderr.contains("panic"), "{}", run.stderr);
    }
    wait_until("the job without a reader ends", || cluster.list("task/unfinished").is_empty());
    cluster.assert_tidy();
}

#[test]
fn embedded_workers_share_a_task_directory() {
    let sandbox = Sandbox::new();
    let start = |number| {
        sandbox.write(format!("{number}.txt"), format!("word{number}"));
        sandbox.start(words(&format!("run --plugin wordcount --input {number}.txt --output {number}.out")))
    };
    for (number, client) in (0..8).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        client.finish().succeeds();
        assert_eq!(sandbox.read(format!("{number}.out")), format!("word{number}\t1\n"));
    }
    assert_eq!(sandbox.user_app("--json jobs").json().as_array().unwrap().len(), 8);
    sandbox.assert_tidy();
}

#[test]
fn a_folder_of_the_users_is_not_taken_for_the_task_directory() {
    let sandbox = Sandbox::new();
    sandbox.write("task/a.txt", "pear fig\npear");
    let job = words("run --plugin wordcount --input task --output out.txt");
    sandbox.run(&job).fails(1, "MYMR_TASK_DIR");
    assert_eq!(sandbox.list("task"), ["a.txt"]);

    Running::start(sandbox.command(binary("user-app")).args(job).env("MYMR_TASK_DIR", "other"))
        .finish()
        .succeeds();
    assert_eq!(sandbox.read("out.txt"), COUNTS);
}

#[test]
fn every_name_of_standard_input_reads_it() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink("/dev/stdin", sandbox.path("link")).unwrap();
    for name in ["/dev/stdin", "/dev/fd/0", "/proc/self/fd/0", "file:///dev/stdin", "link"] {
        let job = format!("run --plugin wordcount --input {name} --output /dev/fd/1");
        assert_eq!(sandbox.start(words(&job)).feed("pear fig pear").finish().succeeds().text(), COUNTS);
        sandbox
            .user_app(&format!("streaming -input {name} -output out -mapper cat"))
            .fails(2, "a Streaming job cannot use");
    }
}

#[test]
fn an_output_or_pipe_that_cannot_work_is_explained() {
    let cluster = TestCluster::new();
    cluster.write("a.txt", "fig");
    for (flags, message) in [
        ("--input a.txt --output new/", "add --reducers"),
        ("--input a.txt --output >(cat)", "`--output -`"),
        ("--input <(echo fig) --output new --detach", "cannot be detached"),
    ] {
        let mut shell = cluster.command("bash");
        shell.args(["-c", &format!("\"$0\" run --plugin wordcount {flags}")]).arg(binary("user-app"));
        Running::start(&mut shell).finish().fails(2, message);
    }
    assert!(!cluster.exists("new"));
    cluster.user_app("run --plugin wordcount --input a.txt --output new/ --reducers 1").succeeds();
}
