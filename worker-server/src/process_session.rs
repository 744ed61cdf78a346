//! Gives a task a session of its own, by which its processes are found even if its guardian is killed.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process, setsid};

pub fn lead_new(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
}

/// Returns when the session has no live member. `leader` must not be reaped yet, or its id could be reused.
pub fn kill(leader: Pid) {
    while live_members(leader).filter(|&member| kill_process(member, Signal::KILL).is_ok()).count() > 0 {
        thread::sleep(Duration::from_millis(1));
    }
}

fn live_members(leader: Pid) -> impl Iterator<Item = Pid> {
    let session = leader.as_raw_pid().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // After the name come the state, the parent, the group and the session.
        let mut fields = stat.rsplit_once_str(")")?.1.fields_with(char::is_whitespace);
        (fields.next()? != b"Z" && fields.nth(2)? == session.as_bytes()).then_some(id)
    })
}
