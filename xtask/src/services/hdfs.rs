//! Hadoop's MiniDFSCluster: a real NameNode and DataNode in one JVM.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::daemon::{Daemon, free_ports, has_logged};
use crate::shell::Run;
use crate::tools::Tools;

pub struct Hdfs {
    pub url: String,
    _server: Daemon,
    _folder: TempDir,
}

const ARTIFACTS: &[&str] = &[
    "org.apache.hadoop:hadoop-client-api:3.5.0",
    "org.apache.hadoop:hadoop-client-runtime:3.5.0",
    "org.apache.hadoop:hadoop-client-minicluster:3.5.0",
    "commons-logging:commons-logging:1.3.0",
    "org.slf4j:slf4j-api:1.7.36",
];

/// A folder of Hadoop's jars.
pub fn jars(tools: &Tools) -> Result<PathBuf> {
    tools.program("javac", "default-jdk-headless")?;
    tools.program("mvn", "maven")?;
    tools.folder("hadoop-3.5.0-minicluster", |folder| {
        ARTIFACTS.iter().try_for_each(|artifact| {
            let mut copy = Command::new("mvn");
            copy.current_dir(folder).args(["--quiet", "--batch-mode", "dependency:copy"]);
            copy.arg(format!("-Dartifact={artifact}"))
                .arg(format!("-DoutputDirectory={}", folder.display()))
                .run()
        })
    })
}

impl Hdfs {
    pub fn start(tools: &Tools) -> Result<Hdfs> {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("MiniHdfs.java"), include_str!("MiniHdfs.java"))?;
        let [port] = free_ports()?;
        let mut command = Command::new("java");
        command
            .current_dir(&folder)
            .args(["-Xmx1g", "-XX:TieredStopAtLevel=1", "-cp"])
            .arg(jars(tools)?.join("*"));
        command.args(["MiniHdfs.java", &port.to_string()]);
        let log = folder.path().join("log");
        let server = Daemon::start(&mut command, &log, || has_logged(&log, "HDFS is ready"))?;
        Ok(Hdfs { url: format!("hdfs://127.0.0.1:{port}"), _server: server, _folder: folder })
    }

    pub fn configure(&self, command: &mut Command) {
        command.env_remove("HADOOP_CONF_DIR").env_remove("HADOOP_HOME").env("MYMR_TEST_HDFS", &self.url);
    }
}
