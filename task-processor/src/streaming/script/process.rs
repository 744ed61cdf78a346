//! A script's process group. Descendants that leave the group are ended with the job, by the guardian.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// Dropping it kills the whole group. Until then the leader is not reaped, so that its id cannot be reused.
pub struct Process {
    leader: Child,
    waiter: Option<JoinHandle<io::Result<ExitStatus>>>,
    ended: PipeReader,
}

impl Process {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let (ended, waiting) = io::pipe()?;
        let mut process = Process { leader: command.process_group(0).spawn()?, waiter: None, ended };
        let id = Pid::from_child(&process.leader);
        process.waiter = Some(thread::Builder::new().spawn(move || {
            let _closed_on_return = waiting;
            let wait = || waitid(WaitId::Pid(id), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let status = rustix::io::retry_on_intr(wait)?.expect("the wait blocks");
            let code = status.exit_status().unwrap_or_default();
            Ok(ExitStatus::from_raw(status.terminating_signal().unwrap_or(code << 8)))
        })?);
        Ok(process)
    }

    /// Blocks until the leader has ended. Call it once.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.waiter.take().expect("waited once").join().expect("the waiter does not panic")
    }
}

/// Readable once [`Process::wait`] will not block.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only when there is nothing left to end.
        let _ = kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
        let _ = self.leader.kill();
        let _ = self.waiter.take().map(JoinHandle::join);
        let _ = self.leader.wait();
    }
}
