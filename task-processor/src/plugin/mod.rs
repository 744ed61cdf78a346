//! Runs a plugin's job: plan, map, shuffle, reduce, commit.

mod cluster;
mod components;
mod inspect;
mod load;
mod map;
mod reduce;
mod rejects;
mod rows;
mod settings;

use anyhow::{Result, ensure};
use plugin_api::abi::{self, Shape, entries};
use protocol::{Phase, keys};
use storage::Layout;

pub use cluster::run_on_node;
pub use inspect::{Description, inspect};
pub use rejects::warn_of_rejects;

use crate::compression::Codec;
use crate::input::Plan;
use crate::job::Job;
use crate::memory::MemoryPlan;
use crate::output::Destination;
use crate::shuffle::Shuffle;
use components::Components;
use settings::Conf;

pub fn run(job: &Job) -> Result<()> {
    let plugin = PluginJob::load(job)?;
    let outcome = plugin.run();
    plugin.conf.warn_of_unread_keys(outcome.is_ok());
    outcome
}

/// A job with its components loaded and its conf checked.
pub struct PluginJob<'a> {
    job: &'a Job,
    components: Components,
    conf: Conf<'a>,
    /// `None` for one output file.
    reducers: Option<usize>,
    codec: Option<Codec>,
}

impl<'a> PluginJob<'a> {
    pub fn load(job: &'a Job) -> Result<Self> {
        let components = Components::load(job)?;
        let conf = Conf::new(job, &components.logic);
        let reducers = conf.parse::<usize>(keys::REDUCERS)?;
        if let Some(reducers) = reducers {
            let (name, most) = (&components.logic.name, entries::MAX_PARTITIONS);
            let shuffles = matches!(components.logic.shape, Shape::Shuffle { .. });
            ensure!(shuffles, "the logic `{name}` has no reducer and writes one file; drop --reducers");
            ensure!((1..=most).contains(&reducers), "--reducers must be between 1 and {most}");
        }
        let codec = Codec::of_name(job.conf.get(keys::OUTPUT).unwrap_or_default().trim_end_matches('/'))?;
        ensure!(codec != Some(Codec::Deflate), "a plugin job cannot write .deflate; use .gz, .bz2 or .zst");
        Ok(PluginJob { job, components, conf, reducers, codec })
    }

    pub fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::new(self.job, self.conf.read_options(self.components.framing)?)?;
        let (files, bytes, splits) = (plan.files.len(), plan.stored_bytes(), plan.splits.len());
        log::info!("input: {files} files, {bytes} bytes, {splits} splits");
        self.job.monitor.count("input.files", files as u64);
        if let Some(split) = self.job.only_split {
            plan.keep_only(split..split + 1)?;
        }
        Ok(plan)
    }

    pub fn part_name(&self, partition: usize) -> Option<String> {
        self.reducers.map(|_| format!("part-r-{partition:05}{}", self.codec.map_or("", Codec::extension)))
    }

    fn run(&self) -> Result<()> {
        let (job, plan) = (self.job, self.plan()?);
        if job.uses_cluster {
            return self.run_on_cluster(&plan);
        }
        let destination = Destination::begin(job, self.layout(), &plan.files)?;
        let create = |partition| destination.create(self.part_name(partition).as_deref());
        let memory = self.memory_plan(&plan);
        log::info!("threads: {}, memory: {} MB", memory.threads, job.memory >> 20);

        if let Shape::Shuffle { ordered, .. } = self.components.logic.shape {
            self.check_reducer()?;
            let shuffle = Shuffle::new(job, memory, self.reducers.unwrap_or(1), ordered);
            job.monitor.phase(Phase::Map, plan.stored_bytes());
            let runs = shuffle.narrow(self.map_to_runs(&plan, &shuffle)?)?;
            job.monitor.phase(Phase::Reduce, runs.iter().map(|run| run.bytes()).sum());
            self.reduce(&shuffle, &runs, 0..shuffle.partitions, &create)?;
        } else {
            job.monitor.phase(Phase::Map, plan.stored_bytes());
            self.map_to_file(&plan, memory, &create)?;
        }
        // The process is about to end, and freeing the names of many files would only delay that.
        std::mem::forget(plan);
        destination.commit()
    }

    fn memory_plan(&self, plan: &Plan) -> MemoryPlan {
        let combines = matches!(self.components.logic.shape, Shape::Shuffle { combines: true, .. });
        MemoryPlan::for_job(self.job, &plan.files, combines)
    }

    fn layout(&self) -> Layout {
        if self.reducers.is_some() { Layout::Parts } else { Layout::File }
    }

    fn task(&self, table_bytes: usize) -> abi::Task {
        abi::Task { logic: self.components.logic_index, partitions: self.reducers.unwrap_or(1), table_bytes }
    }
}
