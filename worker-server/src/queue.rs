//! Shares the machine between jobs.
//!
//! Every job may use all cores, and the kernel divides them. Memory cannot be taken back, so it is what a
//! job waits for. Jobs draw on one pool in order of arrival, each taking half of what is free. Jobs with
//! little input have places of their own besides, and so do not wait behind long ones. A job on
//! standard input may be of any size, so it takes such a place only when it would otherwise wait.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};

use anyhow::Result;
use protocol::{JobConf, Resources, keys};
use storage::Storage;

use crate::machine::Machine;

const QUICK_PLACES: usize = 4;
const QUICK_INPUT: u64 = 16 << 20;
/// More files than this in a folder or glob are not measured.
const MOST_FILES: usize = 64;
const QUICK_MEMORY: u64 = 256 << 20;
const LEAST_DEFAULT_MEMORY: u64 = 32 << 20;

/// What a job's conf asks of the worker.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub resources: Resources,
    /// Standard input aside.
    has_little_input: bool,
    reads_stdin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub threads: usize,
    pub memory: u64,
}

#[derive(Clone)]
pub struct Queue(Arc<(Mutex<Ledger>, Condvar)>);

/// A place in the queue, and later the grant. Dropping it frees either.
pub struct Ticket {
    queue: Queue,
    number: u64,
}

impl Demand {
    pub fn of(conf: &JobConf, base: &Path, confined: bool) -> Result<Demand> {
        let size = |&path: &&str| match path {
            keys::STANDARD_STREAM => Some(0),
            _ if path.contains(":/") && !path.starts_with("file:") => None,
            _ => local_size(&base.join(path))
                .or_else(|| matched_size(&Storage::new(base, confined).ok()?, path)),
        };
        let input_size: Option<u64> = conf.list(keys::INPUT).iter().map(size).sum();
        let has_little_input = input_size.is_some_and(|size| size <= QUICK_INPUT);
        Ok(Demand { resources: conf.resources()?, has_little_input, reads_stdin: conf.reads_stdin() })
    }
}

impl Queue {
    pub fn new(machine: Machine) -> Queue {
        let ledger = Ledger { machine, last_number: 0, waiting: BTreeMap::new(), running: BTreeMap::new() };
        Queue(Arc::new((Mutex::new(ledger), Condvar::new())))
    }

    pub fn enter(&self, demand: Demand) -> Ticket {
        let number = self.change(|ledger| {
            ledger.last_number += 1;
            ledger.waiting.insert(ledger.last_number, demand);
            ledger.last_number
        });
        Ticket { queue: self.clone(), number }
    }

    /// Makes waiting jobs check whether they were stopped.
    pub fn wake(&self) {
        self.change(|_| ());
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let (ledger, changed) = &*self.0;
        let mut ledger = ledger.lock().unwrap();
        let result = change(&mut ledger);
        ledger.admit();
        changed.notify_all();
        result
    }
}

impl Ticket {
    /// Waits for the job's turn, or returns `None` if it is stopped first.
    pub fn wait(&self, is_stopped: impl Fn() -> bool, on_wait: impl FnOnce()) -> Option<Grant> {
        let (ledger, changed) = &*self.queue.0;
        let (mut ledger, mut on_wait) = (ledger.lock().unwrap(), Some(on_wait));
        while !is_stopped() {
            if let Some(&(_, grant)) = ledger.running.get(&self.number) {
                return Some(grant);
            }
            if let Some(on_wait) = on_wait.take() {
                on_wait();
            }
            ledger = changed.wait(ledger).unwrap();
        }
        None
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue
            .change(|ledger| (ledger.waiting.remove(&self.number), ledger.running.remove(&self.number)));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Quick,
    Pool,
}

struct Ledger {
    machine: Machine,
    last_number: u64,
    waiting: BTreeMap<u64, Demand>,
    running: BTreeMap<u64, (Lane, Grant)>,
}

impl Ledger {
    fn admit(&mut self) {
        // Nobody passes a job that waits for the pool, or a large one might never run.
        let mut pool_is_open = true;
        for (number, demand) in self.waiting.clone() {
            let (quick, pool) = (self.quick_offer(demand), self.pool_offer(demand).filter(|_| pool_is_open));
            let offer = if demand.reads_stdin { pool.or(quick) } else { quick.or(pool) };
            let Some((lane, memory)) = offer else {
                pool_is_open = false;
                continue;
            };
            let threads = demand.resources.threads.unwrap_or(self.machine.cores);
            self.waiting.remove(&number);
            self.running.insert(number, (lane, Grant { threads, memory }));
        }
    }

    fn quick_offer(&self, demand: Demand) -> Option<(Lane, u64)> {
        let share = (self.machine.memory / 32).clamp(LEAST_DEFAULT_MEMORY, QUICK_MEMORY);
        let memory = demand.resources.memory.unwrap_or(share);
        let fits =
            demand.has_little_input && memory <= share && self.grants(Lane::Quick).count() < QUICK_PLACES;
        fits.then_some((Lane::Quick, memory))
    }

    fn pool_offer(&self, demand: Demand) -> Option<(Lane, u64)> {
        let pool = self.machine.memory / 4 * 3;
        let free = self.grants(Lane::Pool).fold(pool, u64::saturating_sub);
        let memory = demand.resources.memory.unwrap_or((free / 2).max(pool / 16).max(LEAST_DEFAULT_MEMORY));
        let count = self.grants(Lane::Pool).count();
        // A job that asks for more than the pool runs alone.
        (count == 0 || (memory <= free && count < self.machine.cores.max(8))).then_some((Lane::Pool, memory))
    }

    fn grants(&self, lane: Lane) -> impl Iterator<Item = u64> {
        self.running.values().filter(move |entry| entry.0 == lane).map(|(_, grant)| grant.memory)
    }
}

fn matched_size(storage: &Storage, pattern: &str) -> Option<u64> {
    let matches = storage.matches(pattern, |entry| !entry.is_hidden()).ok();
    let matches = matches.filter(|matches| matches.len() <= MOST_FILES)?;
    matches.iter().map(|entry| local_size(entry.location.local_path()?)).sum()
}

/// The size of a file or of a small, flat folder. Anything else would take too long to measure.
fn local_size(path: &Path) -> Option<u64> {
    let file_size = |path: &Path| path.metadata().ok().filter(|data| data.is_file()).map(|data| data.len());
    file_size(path).or_else(|| {
        let entries = path.read_dir().ok()?.enumerate();
        entries.map(|(index, entry)| file_size(&entry.ok().filter(|_| index < MOST_FILES)?.path())).sum()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn queue() -> Queue {
        Queue::new(Machine { cores: 4, memory: 64 * GIB })
    }

    fn memory(ticket: &Ticket) -> Option<u64> {
        ticket.queue.change(|ledger| ledger.running.get(&ticket.number).map(|(_, grant)| grant.memory))
    }

    #[test]
    fn long_jobs_share_the_pool_and_a_small_one_passes_them() {
        let queue = queue();
        let mut long: Vec<_> = (0..6).map(|_| queue.enter(Demand::default())).collect();
        let granted: Vec<_> = long.iter().map(|ticket| memory(ticket).map(|bytes| bytes / GIB)).collect();
        assert_eq!(granted, [Some(24), Some(12), Some(6), Some(3), Some(3), None]);

        let small = queue.enter(Demand { has_little_input: true, ..Demand::default() });
        assert_eq!(memory(&small), Some(QUICK_MEMORY));
        long.remove(0);
        assert_eq!(memory(&long[4]), Some(12 * GIB));
    }

    #[test]
    fn standard_input_gets_a_quick_place_only_instead_of_waiting() {
        let queue = queue();
        let piped = Demand { has_little_input: true, reads_stdin: true, ..Demand::default() };
        assert_eq!(memory(&queue.enter(piped)), Some(24 * GIB));
        let _long: Vec<_> = (0..6).map(|_| queue.enter(Demand::default())).collect();
        assert_eq!(memory(&queue.enter(piped)), Some(QUICK_MEMORY));
    }

    #[test]
    fn a_huge_job_runs_alone_and_keeps_its_turn() {
        let queue = queue();
        let first = queue.enter(Demand::default());
        let huge = queue.enter(Demand {
            resources: Resources { memory: Some(100 * GIB), ..Resources::default() },
            ..Demand::default()
        });
        let last = queue.enter(Demand::default());
        assert_eq!((memory(&huge), memory(&last)), (None, None));
        drop(first);
        assert_eq!((memory(&huge), memory(&last)), (Some(100 * GIB), None));
        drop(huge);
        assert_eq!(memory(&last), Some(24 * GIB));
    }
}
