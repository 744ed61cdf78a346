//! Makes sure that no process of a job outlives the job or its worker.
//!
//! A process cannot clean up after its own crash, so the task runs as the child of a guardian that does
//! nothing else. The guardian adopts every orphan below it, which catches scripts that start a session of
//! their own too.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::{process, ptr};

use anyhow::{Context, Result, ensure};
use protocol::JobFolder;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, WaitStatus, getpid, getppid, kill_process,
    set_child_subreaper, set_dumpable_behavior, set_parent_process_death_signal, wait,
};

/// Returns in a new child process. The calling process kills everything below it when that child ends, on
/// SIGTERM and when the worker dies, and then exits as the child did.
///
/// Call this before any thread is started.
pub fn fork(folder: &JobFolder) -> Result<()> {
    let guardian = getpid();
    let signals = Signals::block();
    set_parent_process_death_signal(Some(Signal::TERM))?;
    set_child_subreaper(Some(guardian))?;

    // The child inherits the lock, so it is free only when both are gone.
    let mut lock = File::create(folder.task_lock()).context("cannot create the task's lock")?;
    lock.lock()?;
    let _ = write!(lock, "{}", process::id());
    std::mem::forget(lock);
    // With the lock held, a worker that is alive now cannot be succeeded by one that misses this task.
    ensure!(is_worker_listening()?, "the worker is gone");

    // SAFETY: the process has one thread, so the child inherits no lock that another thread holds.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).context("cannot start the task process"),
        0 => {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            ensure!(getppid() == Some(guardian), "the guardian is gone");
            signals.mask(libc::SIG_UNBLOCK);
            Ok(())
        }
        task => {
            let status = watch(task, &signals);
            kill_descendants();
            exit_as(status, &signals)
        }
    }
}

fn is_worker_listening() -> io::Result<bool> {
    let mut events = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    Ok(poll(&mut events, Some(&Timespec::default()))? == 0)
}

/// Returns the task's status, or `None` if told to stop first.
fn watch(task: i32, signals: &Signals) -> Option<WaitStatus> {
    while signals.next() != libc::SIGTERM {
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
            if child.as_raw_pid() == task {
                return Some(status);
            }
        }
    }
    None
}

/// Each child that dies hands its own children over, so this goes on until there are none.
fn kill_descendants() {
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            // A child's id cannot be reused before it is reaped here.
            let killed = children().filter(|&child| kill_process(child, Signal::KILL).is_ok()).count();
            if killed == 0 || wait(WaitOptions::empty()).is_err() {
                return;
            }
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let own_id = process::id().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which is in brackets and may hold anything.
        let parent = stat.rsplit(|&byte| byte == b')').next()?.split(|&byte| byte == b' ').nth(2)?;
        (parent == own_id.as_bytes()).then_some(id)
    })
}

fn exit_as(status: Option<WaitStatus>, signals: &Signals) -> ! {
    if let Some(code) = status.and_then(WaitStatus::exit_status) {
        process::exit(code);
    }
    let signal = status.and_then(WaitStatus::terminating_signal).unwrap_or(libc::SIGTERM);
    // A core file of the guardian would replace the task's.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    signals.mask(libc::SIG_UNBLOCK);
    // SAFETY: both calls take plain numbers, and the default action runs no code of this process.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    process::exit(128 + signal)
}

/// SIGTERM and SIGCHLD.
struct Signals(libc::sigset_t);

impl Signals {
    fn block() -> Signals {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initializes the set before it is read. An ignored SIGCHLD, which can be
        // inherited, would discard exit statuses.
        let signals = Signals(unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), libc::SIGTERM);
            libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
            set.assume_init()
        });
        signals.mask(libc::SIG_BLOCK);
        signals
    }

    fn mask(&self, how: i32) {
        // SAFETY: the set is initialized, and the old mask may be null.
        unsafe { libc::sigprocmask(how, &self.0, ptr::null_mut()) };
    }

    fn next(&self) -> i32 {
        // SAFETY: the set is initialized, and the details may be null.
        unsafe { libc::sigwaitinfo(&self.0, ptr::null_mut()) }
    }
}
