//! Jobs and `fs` commands on this machine, with their data in S3 and HDFS.

use std::net::TcpListener;

use rustix::process::Signal;
use tests::{Running, Sandbox, binary, wait_until, words};

use super::{GATE, contents, folder_in, list, open_uploads, service, text};

fn on_each_store(test: impl Fn(&Sandbox, &str)) {
    for store in ["MYMR_TEST_S3", "MYMR_TEST_HDFS"] {
        let sandbox = Sandbox::new();
        let folder = folder_in(store, &sandbox);
        test(&sandbox, &folder);
        if store == "MYMR_TEST_S3" {
            assert_eq!(open_uploads(&sandbox, &folder), 0);
        }
    }
}

/// Starts a Streaming job whose second reducer has written part of its file and waits for `go`.
fn start_held_job(sandbox: &Sandbox, folder: &str, flags: &str) -> Running {
    sandbox.write("gate.sh", GATE);
    let line = format!(
        "streaming -D job.threads=1 {flags} -input {folder}/in -output {folder}/out -numReduceTasks 2 -file gate.sh -mapper cat -reducer"
    );
    let job = sandbox
        .start([words(&line), vec![&format!("gate.sh {} 1 cat", sandbox.folder().display())]].concat());
    wait_until("the reducer waits", || sandbox.exists("waiting-1"));
    job
}

#[test]
fn files_come_back_as_they_were_put() {
    on_each_store(|sandbox, folder| {
        // Several upload parts, read-ahead chunks and HDFS blocks.
        let large = text(1, 5000).repeat(180);
        assert!(large.len() > 17 << 20);
        sandbox.write("in/large", &large);
        sandbox.write("in/sub/a b+%20é#", "odd");
        sandbox.write("in/empty", "");
        sandbox.user_app(&format!("fs put in {folder}/in")).succeeds();
        sandbox.user_app(&format!("fs get {folder}/i? back")).succeeds();
        assert!(contents(sandbox, "back") == contents(sandbox, "in"));

        sandbox.user_app(&format!("fs mkdir {folder}/new")).succeeds();
        sandbox.user_app(&format!("fs put in/empty {folder}/new")).succeeds();
        sandbox.user_app(&format!("fs put in/empty {folder}/new")).fails(1, "File exists");
        sandbox.user_app(&format!("fs rm -r {folder}/in")).succeeds();
        assert_eq!(list(sandbox, folder), [format!("{folder}/new/empty")]);
    });
}

#[test]
fn a_listing_of_several_pages_is_read_whole() {
    on_each_store(|sandbox, folder| {
        let count = if folder.starts_with("s3") { 1010 } else { 110 };
        (0..count).for_each(|index| drop(sandbox.write(format!("in/{index}"), "word\n")));
        sandbox.user_app(&format!("fs put in {folder}/in")).succeeds();
        let counted =
            sandbox.user_app(&format!("run --plugin wordcount --input {folder}/in --output -")).succeeds();
        assert_eq!(counted.text(), format!("word\t{count}\n"));
    });
}

#[test]
fn a_job_reads_and_overwrites_there_as_it_does_here() {
    on_each_store(|sandbox, folder| {
        sandbox.write("in/a.txt", text(1, 9000));
        sandbox.write("in/b.txt", text(2, 900));
        sandbox.write("in/_skipped.txt", "no");
        sandbox.write("stop", "w1 w2");
        sandbox.user_app(&format!("fs put in stop {folder}/")).succeeds();
        let run = |top: &str, flags: &str| {
            sandbox.user_app(&format!("run --plugin wordcount --input {top}/in/*.txt --output {top}/out --file {top}/stop#list -D wordcount.stopwords=list -D split.size=50K {flags}"))
        };
        for flags in ["--reducers 3", "--overwrite --reducers 2", "--overwrite", "--overwrite --reducers 1"] {
            if folder.starts_with("s3") && flags == "--overwrite" {
                run(folder, flags).fails(1, "cannot replace each other");
                continue;
            }
            run(".", flags).succeeds();
            run(folder, flags).succeeds();
            assert_eq!(contents(sandbox, &format!("{folder}/out")), contents(sandbox, "out"), "{flags}");
        }
        run(folder, "").fails(1, "already exists");
        sandbox
            .user_app(&format!("run --plugin wordcount --input in/b.txt --output {folder}/stop --overwrite"))
            .succeeds();
        assert!(sandbox.user_app(&format!("fs cat {folder}/stop")).text().starts_with("k0\t"));
        sandbox
            .user_app(&format!(
                "run --plugin wordcount --input {folder}/out --output {folder}/out --overwrite"
            ))
            .fails(1, "holds the input");
        sandbox
            .user_app(&format!(
                "run --plugin wordcount --input {folder}/stop --output {folder}/in --overwrite"
            ))
            .fails(1, "not a job's part");
        assert!(!list(sandbox, folder).concat().contains(".mymr-"));
    });
}

#[test]
fn a_cancelled_job_leaves_the_old_output_and_nothing_else() {
    on_each_store(|sandbox, folder| {
        sandbox.write("in", text(1, 30_000));
        sandbox.write("out/part-00000", "old");
        sandbox.user_app(&format!("fs put in out {folder}/")).succeeds();
        let before = contents(sandbox, folder);
        let mut job = start_held_job(sandbox, folder, "-D output.overwrite=true");
        assert!(!folder.starts_with("s3") || open_uploads(sandbox, folder) > 0);
        job.signal(Signal::TERM);
        job.finish().fails(1, "cancelled");
        assert!(contents(sandbox, folder) == before);
    });
}

#[test]
fn an_input_that_is_replaced_fails_the_job() {
    on_each_store(|sandbox, folder| {
        sandbox.write("gate.sh", GATE);
        sandbox.write("in/a", "a\n");
        sandbox.write("in/b", "b\n");
        sandbox.user_app(&format!("fs put in {folder}/in")).succeeds();
        let line = format!(
            "streaming -D job.threads=1 -input {folder}/in -output {folder}/out -file gate.sh -mapper"
        );
        let job = sandbox
            .start([words(&line), vec![&format!("gate.sh {} 0 cat", sandbox.folder().display())]].concat());
        wait_until("the first mapper waits", || sandbox.exists("waiting-0"));
        sandbox.user_app(&format!("fs put -f in/a {folder}/in/b")).succeeds();
        sandbox.write("go", "");
        job.finish().fails(1, "was replaced");
        assert_eq!(list(sandbox, folder).len(), 2);
    });
}

#[test]
fn hadoop_commands_follow_the_conf_folder() {
    let sandbox = Sandbox::new();
    let (hdfs, folder) = (service("MYMR_TEST_HDFS"), folder_in("MYMR_TEST_HDFS", &sandbox));
    let path = folder.strip_prefix(&hdfs).unwrap();
    sandbox.write("conf/core-site.xml", format!("<configuration><property><name>fs.defaultFS</name><value>{hdfs}/</value></property></configuration>"));
    sandbox.write("list", "fig\n");
    sandbox.write("in", "pear\nfig\n");
    sandbox.user_app(&format!("hadoop --config conf fs -put list in {path}/")).succeeds();
    let line = format!(
        "hadoop --config conf jar streaming.jar -input {path}/in -output hdfs://{path}/out -cacheFile {folder}/list#words -mapper"
    );
    sandbox.run([words(&line), vec!["grep -f words"]].concat()).succeeds();
    assert_eq!(sandbox.user_app(&format!("fs cat {folder}/out")).text(), "fig\t\n");
}

#[test]
fn a_store_that_cannot_be_used_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "word");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (bucket, endpoint) = (service("MYMR_TEST_S3"), format!("http://{closed}"));
    let check = |top: &str, variables: &[(&str, &str)], cause: &str| {
        for paths in [format!("--input {top}/in --output out"), format!("--input in --output {top}/out")] {
            let mut command = sandbox.command(binary("user-app"));
            command.args(words(&format!("run --plugin wordcount {paths}"))).envs(variables.iter().copied());
            let failed = Running::start(&mut command).finish().fails(1, cause);
            assert!(
                !(failed.stderr + &sandbox.read("task/task.log") + &sandbox.read("task/job.conf"))
                    .contains("hunter2")
            );
        }
    };
    check("s3://no-such-bucket", &[], "NoSuchBucket");
    check(&bucket, &[("AWS_SECRET_ACCESS_KEY", "hunter2")], "check the credentials");
    // The fallback for missing keys, AWS_METADATA_ENDPOINT, is on loopback too.
    assert!(service("AWS_METADATA_ENDPOINT").starts_with("http://127.0.0.1:"));
    check(&bucket, &[("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")], "no S3 credentials");
    check(&bucket, &[("AWS_ENDPOINT_URL", &endpoint)], "Connection refused");
    check(&format!("hdfs://{closed}"), &[], "cannot reach the NameNode");
    check("s3://key:hunter2@bucket", &[], "must not hold credentials");
}
