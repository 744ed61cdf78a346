//! A whole `run.sh` that was written for Hadoop.

use tests::{Running, Sandbox, TestCluster, binary};

const RUN_SH: &str = r#"
set -e
STREAM_JAR_PATH=/usr/local/hadoop/share/hadoop/tools/lib/hadoop-streaming-3.4.1.jar
INPUT=/books/article.txt
OUTPUT=/output/counts

$HADOOP_CMD fs -rm -r -f -skipTrash $OUTPUT /books /lists.tar.gz
$HADOOP_CMD fs -mkdir -p /books
$HADOOP_CMD fs -put article.txt $INPUT
tar -czf lists.tar.gz -C lists .
$HADOOP_CMD fs -put lists.tar.gz /

$HADOOP_CMD jar $STREAM_JAR_PATH \
    -input $INPUT \
    -output $OUTPUT \
    -mapper "sh map.sh WHITE.gz" \
    -reducer "awk -f reduce.awk" \
    -jobconf "mapred.reduce.tasks=2" \
    -jobconf "mapred.job.name=white list" \
    -cacheArchive "hdfs:///lists.tar.gz#WHITE.gz" \
    -file ./map.sh \
    -file ./reduce.awk

$HADOOP_CMD fs -test -e $OUTPUT/_SUCCESS
rm -rf result
$HADOOP_CMD fs -get $OUTPUT result
sort result/part-*
"#;

#[test]
fn runs_twice_in_a_row() {
    let sandbox = Sandbox::new();
    sandbox.write("run.sh", RUN_SH);
    sandbox.write("map.sh", r#"cat "$1"/* >wanted; tr ' ' '\n' | grep -Fxf wanted"#);
    sandbox.write("reduce.awk", r#"{ count[$1]++ } END { for (word in count) print word "\t" count[word] }"#);
    sandbox.write("lists/birds", "gull\ntern\n");
    sandbox.write("lists/weather", "rain\n");
    for (article, expected) in
        [("a gull in rain\nrain again\n", "gull\t1\nrain\t2\n"), ("one tern\n", "tern\t1\n")]
    {
        sandbox.write("article.txt", article);
        let mut command = sandbox.command("sh");
        command.arg("run.sh").env("HADOOP_CMD", format!("{} hadoop", binary("user-app").display()));
        command.env_remove("HADOOP_CONF_DIR").env_remove("HADOOP_HOME");
        let outcome = Running::start(&mut command).finish().succeeds();
        assert!(outcome.text().ends_with(expected), "{}", outcome.text());
    }
}

#[test]
fn a_cached_file_comes_from_the_worker() {
    let (cluster, laptop) = (TestCluster::new(), Sandbox::new());
    cluster.write("in", "");
    cluster.write("h/s.sh", "echo worker");
    laptop.write("h/s.sh", "echo laptop");
    cluster
        .remotely(&laptop, "hadoop jar streaming.jar -input /in -output /out -cacheFile /h/s.sh#s -mapper s")
        .succeeds();
    assert_eq!(cluster.read("out/part-00000"), "worker\t\n");
}

#[test]
fn dfs_local_means_ordinary_paths() {
    let sandbox = super::sandbox_with("a\t1\n");
    sandbox
        .user_app("--local hadoop jar streaming.jar -dfs local -input in -output out -mapper cat")
        .succeeds();
    assert_eq!(sandbox.read("out/part-00000"), "a\t1\n");
}
