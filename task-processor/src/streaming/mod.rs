//! Runs a Hadoop Streaming job on the same input, shuffle and output as a plugin's.
//!
//! ```text
//! map task:     split -> mapper -> shuffle keys -> runs [-> merge -> combiner -> runs]
//! reduce task:  one partition of all runs -> merge -> reducer -> part file
//! ```
//!
//! A task gives its runs, part file and counters only once an attempt has succeeded.

mod aggregate;
mod attempt;
mod cluster;
mod environment;
mod field_selection;
mod framing;
mod input;
mod key_fields;
mod map;
mod part;
pub mod properties;
mod record;
mod reduce;
mod repeats;
mod script;
mod settings;
mod shuffle_keys;
mod side_files;
mod spec;
mod splits;
mod typed_bytes;
mod write_behind;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use protocol::{JobConf, Phase};
use storage::Layout;

pub(crate) use self::cluster::{is_out_of_attempts, run_on_node};
use self::script::Tally;
use self::side_files::SideFiles;
use self::spec::Spec;
use self::splits::Plan;
use crate::compression::Codec;
use crate::job::Job;
use crate::memory::MemoryPlan;
use crate::output::Destination;
use crate::shuffle::{Run, Shuffle};

/// Fails if the conf asks for something that is malformed or not supported.
pub fn check(conf: &JobConf) -> Result<()> {
    Spec::parse(conf).map(drop)
}

pub(crate) fn run(job: &Job) -> Result<()> {
    let spec = Spec::parse(&job.conf)?;
    let tuning = properties::without_effect(&job.conf);
    if !tuning.is_empty() {
        log::info!("these Hadoop properties have no effect here: {}", tuning.join(", "));
    }
    spec.warnings.iter().for_each(|warning| job.monitor.warn(warning.clone()));
    let plan = Plan::new(job, &spec.input)?;
    let streaming = StreamingJob::new(job, spec, plan)?;
    let outcome = if job.uses_cluster { streaming.run_on_cluster() } else { streaming.run() };
    streaming.report_counters();
    outcome
}

/// A job with its conf checked and its splits planned. Its tasks are in `map` and `reduce`.
pub(crate) struct StreamingJob<'a> {
    job: &'a Job,
    spec: Spec,
    plan: Plan,
    side_files: SideFiles,
    tally: Mutex<Tally>,
    warnings: Mutex<BTreeSet<String>>,
}

impl<'a> StreamingJob<'a> {
    pub fn new(job: &'a Job, spec: Spec, plan: Plan) -> Result<Self> {
        let side_files =
            SideFiles::protect(&job.folder.side_files()).context("cannot prepare the side files")?;
        Ok(StreamingJob { job, spec, plan, side_files, tally: Mutex::default(), warnings: Mutex::default() })
    }

    pub fn part_name(&self, index: usize) -> String {
        format!("part-{index:05}{}", self.spec.output.codec.map_or("", Codec::extension))
    }

    /// Hands the totals of the finished tasks to the monitor.
    pub fn report_counters(&self) {
        for (name, total) in std::mem::take(&mut *self.tally.lock().unwrap()) {
            match u64::try_from(total) {
                Ok(total) => self.job.monitor.count(&name, total),
                Err(_) => self.warn(format!("the counter {name} ended below zero, at {total}")),
            }
        }
    }

    fn run(&self) -> Result<()> {
        let (job, count) = (self.job, self.plan.splits.len());
        let splits = job.only_split.map_or(0..count, |split| split..split + 1);
        ensure!(splits.end <= count, "the job has {count} splits, numbered from 0");
        let destination = Destination::begin(job, Layout::Parts, &self.plan.files)?;
        let create = |index| destination.create(Some(&self.part_name(index)));
        let memory = self.memory_plan();
        log::info!("threads: {}, memory: {} MB", memory.threads, job.memory >> 20);

        job.monitor.phase(Phase::Map, self.plan.files.iter().map(|file| file.size).sum());
        let Some(reduce) = &self.spec.reduce else {
            self.run_tasks(Phase::Map, splits, memory.threads, |index| self.map_to_part(index, &create))?;
            return destination.commit();
        };
        // Runs stay in the order of their splits, which puts each key's values in input order.
        let shuffle = Shuffle::new(job, memory, reduce.keys.partitions.into(), false);
        let runs =
            self.run_tasks(Phase::Map, splits, memory.threads, |index| self.map_to_runs(index, &shuffle))?;
        let runs = shuffle.narrow(runs.into_iter().flatten().collect())?;

        job.monitor.phase(Phase::Reduce, runs.iter().map(Run::bytes).sum());
        let reduce_one = |partition| self.reduce_to_part(partition, &shuffle, &runs, &create);
        let sizes = self.run_tasks(Phase::Reduce, 0..shuffle.partitions, memory.threads, reduce_one)?;
        shuffle.report_skew(&runs, sizes);
        destination.commit()
    }

    fn memory_plan(&self) -> MemoryPlan {
        let mut memory = MemoryPlan::for_job(self.job, &self.plan.files, false);
        if let Some(bytes) = self.spec.spill_every {
            memory = MemoryPlan { sort_buffer: memory.sort_buffer.min(bytes), retained_runs: 0, ..memory };
        }
        memory
    }

    /// Returns the results in the order of `tasks`.
    fn run_tasks<T: Send>(
        &self,
        phase: Phase,
        tasks: Range<usize>,
        threads: usize,
        task: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let next = AtomicUsize::new(tasks.start);
        let lanes = self.job.in_parallel(threads.min(tasks.len()), |lane| {
            let mut results = Vec::new();
            while let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|index| tasks.contains(index)) {
                self.job.check_cancelled()?;
                let _span = self.job.monitor.span(lane, phase, format!("task {index}"));
                results.push((index, task(index)?));
            }
            Ok(results)
        })?;
        let mut results: Vec<_> = lanes.into_iter().flatten().collect();
        results.sort_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    fn count(&self, tally: Tally) {
        let mut totals = self.tally.lock().unwrap();
        for (name, amount) in tally {
            let total = totals.entry(name).or_default();
            *total = total.saturating_add(amount);
        }
    }

    /// Many tasks may find the same thing, or many files be alike.
    fn warn(&self, warning: String) {
        const MAX_WARNINGS: usize = 10;
        let mut warnings = self.warnings.lock().unwrap();
        if warnings.len() < MAX_WARNINGS && warnings.insert(warning.clone()) {
            self.job.monitor.warn(warning);
        }
    }
}
