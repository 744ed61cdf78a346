//! Has Spark run a job's tasks, adds up one result of each, and commits.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use protocol::{Phase, keys};
use storage::{InputFile, Layout, StagedOutput};

use super::Role;
use super::spark::{Driver, News};
use super::wire::{Charter, TaskResult, encode};
use crate::job::Job;
use crate::output::Destination;
use crate::shuffle;

/// A job cut into tasks.
pub struct Blueprint<'a> {
    pub layout: Layout,
    pub files: &'a [InputFile],
    /// What every task must know beyond the conf, encoded.
    pub shared: Vec<u8>,
    pub maps: Vec<MapTask>,
    /// With none, the map tasks write the output.
    pub reducers: usize,
    pub allowed_bad_rows: u64,
}

pub struct MapTask {
    /// What to read, encoded. A task is sent only its own.
    pub input: Vec<u8>,
    pub bytes: u64,
}

const MANY_BLOCKS: usize = 1_000_000_000;
const MAX_WARNINGS: usize = 10;
/// Past this many, the lightest of the keys that reducers have named are forgotten.
const MAX_HEAVY_KEYS: usize = 1000;

/// Returns the conf keys that the tasks read.
pub fn coordinate(job: &Job, blueprint: &Blueprint) -> Result<BTreeSet<String>> {
    if let Some(pipe) = blueprint.files.iter().find(|file| file.is_stream()) {
        bail!("Spark's nodes cannot read the pipe {}; save it to a file that they share", pipe.location);
    }
    let destination = Destination::begin(job, blueprint.layout, blueprint.files)?;
    let output = destination.staged().context("the output is a file")?;
    let charter = Charter {
        conf: job.conf.clone(),
        ticket: encode(output.ticket())?,
        shared: blueprint.shared.clone(),
    };
    let (maps, reducers) = (blueprint.maps.len(), blueprint.reducers);
    log::info!(
        "spark: {maps} map and {reducers} reduce tasks on {}",
        job.conf.get(keys::SPARK_MASTER).unwrap_or_default()
    );

    if maps * reducers > MANY_BLOCKS {
        job.monitor.warn(format!(
            "{maps} map tasks times {reducers} reducers is more than Spark's shuffle handles well; use fewer \
             reducers, or a larger split.size (for Streaming, mapreduce.input.fileinputformat.split.minsize)"
        ));
    }

    let mut totals = Totals::new(job, blueprint, output);
    let mut driver = Driver::start(job, &charter, blueprint)?;
    loop {
        match driver.next()? {
            News::Started => totals.enter_due_phase(),
            News::Result(result) => totals.add(*result)?,
            News::Finished => break,
        }
    }
    let asked_keys = totals.finish()?;
    destination.commit()?;
    driver.wait();
    Ok(asked_keys)
}

struct Totals<'a> {
    job: &'a Job,
    blueprint: &'a Blueprint<'a>,
    output: &'a StagedOutput,
    /// Spark runs a finished task again when it loses that task's blocks.
    done: HashSet<(Role, usize)>,
    shuffled_bytes: u64,
    partition_bytes: Vec<u64>,
    heavy_keys: Vec<(String, u64)>,
    warnings: HashSet<String>,
    asked_keys: BTreeSet<String>,
    bad_rows: u64,
    peak_memory: u64,
    /// When the last task in each lane of the timeline ended.
    lanes: Vec<Instant>,
}

impl<'a> Totals<'a> {
    fn new(job: &'a Job, blueprint: &'a Blueprint<'a>, output: &'a StagedOutput) -> Self {
        let (done, heavy_keys, warnings, asked_keys, lanes) = Default::default();
        let partition_bytes = vec![0; blueprint.reducers];
        Totals {
            job,
            blueprint,
            output,
            done,
            shuffled_bytes: 0,
            partition_bytes,
            heavy_keys,
            warnings,
            asked_keys,
            bad_rows: 0,
            peak_memory: 0,
            lanes,
        }
    }

    fn enter_due_phase(&self) {
        let Blueprint { maps, reducers, .. } = self.blueprint;
        if self.done.is_empty() {
            self.job.monitor.phase(Phase::Map, maps.iter().map(|task| task.bytes).sum());
        }
        if self.done.len() == maps.len() && *reducers > 0 {
            self.job.monitor.phase(Phase::Reduce, self.shuffled_bytes);
        }
    }

    fn add(&mut self, result: TaskResult) -> Result<()> {
        let TaskResult { role, index, host, mut report, attempts, asked_keys, rejects, log } = result;
        let monitor = &self.job.monitor;
        let (phase, name, bytes) = match role {
            Role::Check => return Ok(()),
            Role::Map => (Phase::Map, format!("map {index}"), self.blueprint.maps[index].bytes),
            Role::Reduce => (
                Phase::Reduce,
                format!("reduce {index}"),
                self.shuffled_bytes / self.blueprint.reducers as u64,
            ),
        };
        if !self.done.insert((role, index)) && report.failure.is_none() {
            log::info!("spark: {name} ran again on {host}");
            monitor.count("task.reruns", 1);
            return Ok(());
        }
        let seconds: f64 = report.phases.iter().map(|(_, seconds)| seconds).sum();
        log::info!("spark: {name} took {seconds:.3} s on {host}");
        log.lines().for_each(|line| eprintln!("{line} ({name})"));
        if let Some(failure) = report.failure {
            bail!(failure);
        }
        let free = self.lanes.iter().position(|end| end.elapsed().as_secs_f64() >= seconds);
        let lane = free.unwrap_or(self.lanes.len());
        self.lanes.resize(self.lanes.len().max(lane + 1), Instant::now());
        self.lanes[lane] = Instant::now();
        monitor.span(lane, phase, format!("{name} on {host}")).started_ago(seconds);
        monitor.advance(bytes);

        attempts.into_iter().for_each(|attempt| self.output.accept(attempt));
        self.asked_keys.extend(asked_keys);
        self.peak_memory = self.peak_memory.max(report.counters.remove("memory.peak").unwrap_or(0));
        self.shuffled_bytes += report.counters.get("shuffle.bytes").unwrap_or(&0);
        report.counters.iter().for_each(|(name, total)| monitor.count(name, *total));
        for warning in report.warnings {
            if self.warnings.len() < MAX_WARNINGS && self.warnings.insert(warning.clone()) {
                monitor.update(|report| report.warnings.push(warning));
            }
        }
        if role == Role::Reduce {
            self.partition_bytes[index] = report.partition_bytes.iter().sum();
            self.heavy_keys.append(&mut report.heavy_keys);
            if self.heavy_keys.len() > MAX_HEAVY_KEYS {
                shuffle::keep_heaviest(&mut self.heavy_keys);
            }
        }
        self.add_rejects(&rejects, report.counters.get("input.bad.rows").copied().unwrap_or(0))?;
        self.enter_due_phase();
        Ok(())
    }

    /// Each task holds only its own rows against the limit.
    fn add_rejects(&mut self, rejects: &[u8], count: u64) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let (path, allowed) = (self.job.workspace.rejects(), self.blueprint.allowed_bad_rows);
        let file =
            if self.bad_rows == 0 { File::create(&path) } else { File::options().append(true).open(&path) };
        file.and_then(|mut file| file.write_all(rejects))
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.bad_rows += count;
        ensure!(
            self.bad_rows <= allowed,
            "there are more than {allowed} bad rows; fix those in {}, or raise input.max.bad.rows",
            path.display()
        );
        Ok(())
    }

    fn finish(self) -> Result<BTreeSet<String>> {
        let (monitor, tasks) = (&self.job.monitor, self.blueprint.maps.len() + self.blueprint.reducers);
        ensure!(
            self.done.len() == tasks,
            "Spark gave the results of {} tasks out of {tasks}",
            self.done.len()
        );
        monitor.count("task.memory.peak", self.peak_memory);
        crate::plugin::warn_of_rejects(self.job, self.bad_rows);
        let total = self.partition_bytes.iter().sum();
        if total > 0 {
            shuffle::report_sizes(monitor, self.heavy_keys, total, self.partition_bytes);
        }
        Ok(self.asked_keys)
    }
}
