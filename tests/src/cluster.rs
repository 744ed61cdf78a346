//! A sandbox with a `worker-server` on a free loopback port.

use std::ops::Deref;

use rustix::process::Signal;

use crate::{Outcome, Running, Sandbox, binary};

/// The working folder is the worker's data folder and holds its task directory, `task`. A client that is
/// started here finds the worker with no flag.
pub struct TestCluster {
    // Declared first, so that it ends before its folder is removed.
    worker: Option<Running>,
    address: String,
    sandbox: Sandbox,
}

impl TestCluster {
    pub fn new() -> TestCluster {
        TestCluster::in_sandbox(Sandbox::new())
    }

    pub fn in_sandbox(sandbox: Sandbox) -> TestCluster {
        let mut cluster = TestCluster { worker: None, address: String::new(), sandbox };
        cluster.start_worker();
        cluster
    }

    /// `127.0.0.1:PORT`, for `--worker`. It changes with each start.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The worker's process. Its standard error is its log.
    pub fn worker(&self) -> &Running {
        self.worker.as_ref().expect("the worker is stopped")
    }

    pub fn start_worker(&mut self) {
        let mut worker =
            Running::start(self.command(binary("worker-server")).args(["--listen", "127.0.0.1:0"]));
        self.address = worker.wait_for_line("listening on ");
        self.worker = Some(worker);
    }

    pub fn stop_worker(&mut self, signal: Signal) -> Outcome {
        let mut worker = self.worker.take().expect("the worker is stopped");
        worker.signal(signal);
        worker.finish()
    }

    /// Runs `user-app --worker ADDRESS` on the words of a line, from another sandbox.
    #[track_caller]
    pub fn remotely(&self, client: &Sandbox, line: &str) -> Outcome {
        client.user_app(&format!(
            "--worker {} --access {} {line}",
            self.address,
            self.access_file().display()
        ))
    }
}

impl Default for TestCluster {
    fn default() -> TestCluster {
        TestCluster::new()
    }
}

impl Deref for TestCluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
