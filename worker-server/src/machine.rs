//! The cores and memory that this process may use.

use std::path::Path;
use std::{fs, thread};

#[derive(Clone, Copy)]
pub struct Machine {
    pub cores: usize,
    pub memory: u64,
}

impl Machine {
    pub fn detect() -> Machine {
        let info = rustix::system::sysinfo();
        let installed = u64::from(info.mem_unit).saturating_mul(info.totalram as _);
        Machine {
            cores: thread::available_parallelism().map_or(1, usize::from),
            memory: cgroup_limit().unwrap_or(u64::MAX).min(installed),
        }
    }
}

/// The tightest limit of this process's control group and those above it, in version 1 or 2.
fn cgroup_limit() -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read =
            |group| fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    fs::read_to_string("/proc/self/cgroup").ok()?.lines().filter_map(limit_of).min()
}
