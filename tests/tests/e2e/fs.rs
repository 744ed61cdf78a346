//! `user-app fs` and `hadoop fs`, on this machine's files and on a worker's.

use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;
use tests::{Outcome, Running, Sandbox, TestCluster, binary, wait_until, words};

/// Runs a line that starts with `hadoop` or `hdfs` through a symlink of that name.
#[track_caller]
fn as_hadoop(sandbox: &Sandbox, line: &str) -> Outcome {
    let words = words(line);
    let link = sandbox.path("..").join(words[0]);
    let _ = symlink(binary("user-app"), &link);
    let mut command = sandbox.command(link);
    command
        .env("USER", "ann")
        .env_remove("HADOOP_USER_NAME")
        .env_remove("HADOOP_CONF_DIR")
        .env_remove("HADOOP_HOME");
    Running::start(command.args(&words[1..])).finish()
}

#[test]
fn a_folder_goes_to_a_worker_and_back() {
    let (cluster, laptop) = (TestCluster::new(), Sandbox::new());
    let large = "0123456789abcde\n".repeat(100_000);
    laptop.write("in/large", &large);
    laptop.write("in/sub/[a] b", "odd");
    laptop.write("in/_empty", "");
    let fs = |line: &str| cluster.remotely(&laptop, &format!("fs {line}"));

    fs("mkdir data/raw").succeeds();
    fs("put in data/raw").succeeds();
    assert_eq!(cluster.read("data/raw/in/large"), large);
    let listed = fs("ls -R data/*/in --json").succeeds().json();
    let paths: Vec<_> =
        listed.as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap()).collect();
    assert_eq!(paths, ["_empty", "large", "sub", "sub/[a] b"].map(|name| format!("data/raw/in/{name}")));
    assert_eq!(fs("cat data/raw/in/sub").succeeds().text(), "odd");

    fs("get data/raw/in back").succeeds();
    assert_eq!((laptop.read("back/large"), laptop.read("back/sub/[a] b")), (large, "odd".to_owned()));
    laptop.write("in/large", "changed");
    fs("put in data/raw").fails(1, "File exists");
    fs("put -f in data/raw").succeeds();
    assert_eq!(cluster.read("data/raw/in/large"), "changed");

    fs("rm data").fails(1, "add -r");
    fs("rm -r data").succeeds();
    fs("rm data").fails(1, "No such file");
    fs("rm -f data").succeeds();
    assert_eq!(fs("ls").succeeds().text(), "", "the task directory is not shown");
}

#[test]
fn a_worker_keeps_fs_inside_its_data_folder() {
    let (cluster, laptop) = (TestCluster::new(), Sandbox::new());
    laptop.write("a", "a");
    cluster.write("../secret", "secret");
    symlink("..", cluster.path("up")).unwrap();
    for line in ["cat ../secret", "get up/secret", "put a ../a", "mkdir up/new", "rm ../secret", "ls /"] {
        cluster.remotely(&laptop, &format!("fs {line}")).fails(1, "leaves the worker's data folder");
    }
    for line in ["ls task", "put a task/a", "rm -r task"] {
        cluster.remotely(&laptop, &format!("fs {line}")).fails(1, "task directory");
    }
    cluster.remotely(&laptop, "fs rm -r .").fails(1, "cannot be removed");
    assert_eq!(cluster.read("../secret"), "secret");
}

#[test]
fn a_killed_put_leaves_no_file() {
    let cluster = TestCluster::new();
    cluster.write("in/old", "old");
    for flags in [String::new(), format!("--worker {}", cluster.address())] {
        for name in ["old", "new"] {
            // Feeding more than the pipe and the sockets hold shows that the copy is under way.
            let mut put =
                cluster.start(words(&format!("{flags} fs put -f - in/{name}"))).feed(vec![b'x'; 16 << 20]);
            put.signal(Signal::KILL);
            assert_eq!(put.finish().code, None);
        }
    }
    wait_until("only the old file is there", || cluster.list("in") == ["old"]);
    assert_eq!(cluster.read("in/old"), "old");
}

#[test]
fn hadoop_paths_live_in_a_private_folder() {
    let sandbox = Sandbox::new();
    let real = sandbox.write("output/precious", "kept");
    let real_folder = real.parent().unwrap().display();
    as_hadoop(&sandbox, &format!("hadoop fs -rm -r {real_folder}")).fails(1, "No such file or directory");
    as_hadoop(&sandbox, "hadoop fs -rm -r output").fails(1, "rm: `output': No such file or directory");
    as_hadoop(&sandbox, "hadoop fs -rm -r /../../../work/output").fails(1, "goes above /");
    as_hadoop(&sandbox, "hadoop fs -rm -r /").fails(1, "top folder");

    as_hadoop(&sandbox, "hdfs dfs -put output/precious").succeeds();
    assert_eq!(sandbox.read("../data/mymr/hdfs/user/ann/precious"), "kept");
    assert_eq!(sandbox.path("../data/mymr/hdfs").metadata().unwrap().permissions().mode() & 0o077, 0);
    assert_eq!(as_hadoop(&sandbox, "hadoop fs -cat hdfs:///user/ann/precious").text(), "kept");

    sandbox.write("conf/core-site.xml", "<configuration><property><name>fs.defaultFS</name><value>file:///</value></property></configuration>");
    for start in ["hadoop --config conf fs", "hadoop fs -fs file:///", "hadoop fs -Dfs.default.name=file:///"]
    {
        assert_eq!(as_hadoop(&sandbox, &format!("{start} -cat output/precious")).succeeds().text(), "kept");
    }
}

#[test]
fn hadoop_fs_has_hadoops_output_and_exit_codes() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "one\n");
    sandbox.write("b", "x".repeat(1536));
    let fs = |line: &str| as_hadoop(&sandbox, &format!("hadoop fs {line}"));
    fs("-mkdir /in").succeeds();
    fs("-mkdir /in").fails(1, "mkdir: `/in': File exists");
    fs("-mkdir -p /in /in/sub").succeeds();
    fs("-put a b /in").succeeds();
    fs("-put a /in").fails(1, "File exists");
    fs("-put a b /in/a").fails(1, "not a folder");
    fs("-touchz /in/sub/zero").succeeds();
    fs("-touchz /in/a").fails(1, "Not a zero-length file");

    let listing = fs("-ls /in").succeeds();
    let lines: Vec<_> = listing.text().lines().map(words).collect();
    assert_eq!(lines[0], ["Found", "3", "items"]);
    assert_eq!((lines[2].len(), lines[2][4], lines[2][7]), (8, "1536", "/in/b"));
    assert!(lines[3][0].starts_with('d'));
    assert_eq!(fs("-ls -C -R hdfs:///i*/s*").text(), "hdfs:///in/sub/zero\n");
    assert_eq!(fs("-ls -C -d /*").text(), "/in\n/user\n");
    assert_eq!(fs("-du -s /in").text(), "1540  1540  /in\n");
    assert_eq!(fs("-du -h /in/b").text(), "1.5 K  1.5 K  /in/b\n");
    assert_eq!(fs("-cat /missing /in /in/a").fails(1, "cat: `/in': Is a directory").text(), "one\n");
    for (test, code) in
        [("-e /in", 0), ("-e /no", 1), ("-d /in", 0), ("-f /in", 1), ("-s /in/a", 0), ("-z /in/a", 1)]
    {
        assert_eq!(fs(&format!("-test {test}")).code, Some(code), "{test}");
    }

    fs("-cp /in/a /in/c").succeeds();
    fs("-mv /in/b /in/sub").succeeds();
    fs("-getmerge -nl /in merged").succeeds();
    assert_eq!(sandbox.read("merged"), "one\n\none\n\n");
    fs("-get /in/sub").succeeds();
    assert_eq!(sandbox.list("sub"), ["b", "zero"]);
    fs("-get /in/a").fails(1, "File exists");
    fs("-rm /in").fails(1, "Is a directory");
    assert_eq!(fs("-rm -R -f -skipTrash /no /in").succeeds().text(), "Deleted /in\n");

    fs("-ls -x /").fails(255, "Illegal option -x");
    fs("-setrep 3 /").fails(255, "Unknown command");
    as_hadoop(&sandbox, "hdfs dfsadmin -report").fails(2, "mymr supports");
    as_hadoop(&sandbox, "hadoop jar mine.jar Main").fails(2, "mymr supports");
    assert!(as_hadoop(&sandbox, "hadoop version").text().starts_with("Hadoop 3."));
}

#[test]
fn hadoop_text_decompresses_and_notices_a_cut() {
    let sandbox = Sandbox::new();
    let script = "echo one | gzip > a.gz; echo two | gzip >> a.gz; head -c 15 a.gz > cut.gz";
    Running::start(sandbox.command("sh").args(["-c", script])).finish().succeeds();
    as_hadoop(&sandbox, "hadoop fs -put a.gz cut.gz /").succeeds();
    assert_eq!(as_hadoop(&sandbox, "hadoop fs -text /a.gz").succeeds().text(), "one\ntwo\n");
    as_hadoop(&sandbox, "hadoop fs -text /cut.gz").fails(1, "cut.gz");
}

#[test]
fn the_examples_jar_counts_words() {
    let sandbox = Sandbox::new();
    sandbox.write("fruit", "pear fig pear");
    as_hadoop(&sandbox, "hadoop fs -put fruit /in/").succeeds();
    as_hadoop(&sandbox, "hadoop jar hadoop-mapreduce-examples-3.5.0.jar wordcount /in /out").succeeds();
    assert_eq!(as_hadoop(&sandbox, "hadoop fs -cat /out/part-r-00000").text(), "fig\t1\npear\t2\n");
}

#[test]
fn a_link_that_leads_outside_is_listed_and_removed_but_not_followed() {
    let (cluster, laptop) = (TestCluster::new(), Sandbox::new());
    cluster.write("in/a.txt", "fig");
    symlink(laptop.write("kept/private.txt", "secret"), cluster.path("in/file")).unwrap();
    symlink(laptop.path("kept"), cluster.path("in/folder")).unwrap();
    symlink("loop", cluster.path("in/loop")).unwrap();
    let run = |line: &str| cluster.remotely(&laptop, line);

    for line in ["fs ls in", "fs ls -R in", "fs ls in/*"] {
        let listing = run(line).succeeds();
        let names: Vec<_> = listing.text().lines().filter_map(|line| line.rsplit(' ').next()).collect();
        assert_eq!(names, ["in/a.txt", "in/file", "in/folder", "in/loop"]);
    }
    let job = "run --plugin wordcount --output - --input in";
    for line in ["fs cat in/file", "fs ls in/folder/private.txt", "fs rm in/folder/private.txt", job] {
        run(line).fails(1, "data folder");
    }
    run("fs rm in/file in/folder in/loop").succeeds();
    assert_eq!(cluster.list("in"), ["a.txt"]);
    assert_eq!(laptop.read("kept/private.txt"), "secret");
}
