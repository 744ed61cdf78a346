//! A Spark standalone master and two workers of one core each.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;
use tempfile::TempDir;

use crate::daemon::{Daemon, free_ports, has_logged};
use crate::shell::Run;
use crate::tools::Tools;

pub struct Spark {
    pub master: String,
    pub site: Site,
    /// Dropping the sender stops the thread.
    keeper: Option<(mpsc::Sender<()>, JoinHandle<Result<()>>)>,
    _master: Daemon,
    _folder: TempDir,
}

#[derive(Clone)]
pub struct Site {
    pub home: PathBuf,
    folder: PathBuf,
}

const DEFAULTS: &str = "\
spark.master.rest.enabled false
spark.ui.enabled false
spark.driver.host 127.0.0.1
spark.driver.bindAddress 127.0.0.1
";

impl Spark {
    pub fn start(tools: &Tools) -> Result<Spark> {
        tools.program("javac", "default-jdk-headless")?;
        let python = tools.python(&["pyspark"])?.join("python");
        let home = Command::new(python).args(["-c", "import pyspark; print(pyspark.__path__[0])"]).read()?;
        let folder = TempDir::new()?;
        fs::write(folder.path().join("spark-defaults.conf"), DEFAULTS)?;
        let site = Site { home: home.into(), folder: folder.path().to_owned() };

        let [port] = free_ports()?;
        let url = format!("spark://127.0.0.1:{port}");
        let mut command = site.daemon("master.Master");
        command.args(["--port", &port.to_string()]);
        let log = site.folder.join("master.log");
        let master = Daemon::start(&mut command, &log, || has_logged(&log, "New state: ALIVE"))?;
        let mut workers = [site.start_worker(0, &url)?, site.start_worker(1, &url)?];

        // Tests kill workers. Each is replaced, as a cluster's own supervisor would do.
        let (stop, stopped) = mpsc::channel();
        let (keeper_site, keeper_url) = (site.clone(), url.clone());
        let keeper = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
                for (index, worker) in workers.iter_mut().enumerate() {
                    if worker.has_ended() {
                        *worker = keeper_site.start_worker(index, &keeper_url)?;
                    }
                }
            }
            Ok(())
        });
        Ok(Spark { master: url, site, keeper: Some((stop, keeper)), _master: master, _folder: folder })
    }

    pub fn configure(&self, command: &mut Command) {
        self.site.configure(command);
        command.env("MYMR_TEST_SPARK", &self.master).env("MYMR_TEST_SPARK_FOLDER", &self.site.folder);
    }
}

impl Drop for Spark {
    fn drop(&mut self) {
        if let Some((stop, keeper)) = self.keeper.take() {
            drop(stop);
            let _ = keeper.join();
        }
    }
}

impl Site {
    fn configure(&self, command: &mut Command) {
        command
            .env("SPARK_HOME", &self.home)
            .env("SPARK_CONF_DIR", &self.folder)
            .env("SPARK_LOCAL_IP", "127.0.0.1");
    }

    fn daemon(&self, class: &str) -> Command {
        let mut command = Command::new(self.home.join("bin/spark-class"));
        // The nodes get none of the caller's credentials, so a job works only if it brings its own.
        command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "JAVA_HOME" || name == "HOME"));
        self.configure(&mut command);
        command.env("SPARK_DAEMON_JAVA_OPTS", "-XX:TieredStopAtLevel=1").current_dir(&self.folder);
        command.arg(format!("org.apache.spark.deploy.{class}")).args([
            "--host",
            "127.0.0.1",
            "--webui-port",
            "0",
        ]);
        command
    }

    fn start_worker(&self, index: usize, master: &str) -> Result<Daemon> {
        let folder: &Path = &self.folder.join(format!("worker-{index}"));
        let mut command = self.daemon("worker.Worker");
        command.env("SPARK_LOCAL_DIRS", folder.join("local"));
        command.args(["--cores", "1", "--memory", "4g", "--work-dir"]).arg(folder).arg(master);
        let log = folder.with_extension("log");
        let worker = Daemon::start(&mut command, &log, || has_logged(&log, "Successfully registered"))?;
        fs::write(folder.with_extension("pid"), worker.id().to_string())?;
        Ok(worker)
    }
}
