//! A Streaming job as a cluster's tasks.

use std::sync::Arc;

use anyhow::Result;
use storage::{InputFile, Layout};

use super::script::ScriptFailure;
use super::splits::{Plan, Split};
use super::{Spec, StreamingJob};
use crate::cluster::{self, Blueprint, MapTask, Node, Role};
use crate::job::Job;
use crate::shuffle::Shuffle;

impl StreamingJob<'_> {
    pub(super) fn run_on_cluster(&self) -> Result<()> {
        let task = |split: &Split| {
            Ok(MapTask { input: cluster::encode(&(&*split.file, &split.range))?, bytes: split.length() })
        };
        let blueprint = Blueprint {
            layout: Layout::Parts,
            files: &self.plan.files,
            shared: cluster::encode(&(&self.plan.id, self.plan.map_count))?,
            maps: self.plan.splits.iter().map(task).collect::<Result<_>>()?,
            reducers: self.spec.reduce.as_ref().map_or(0, |reduce| reduce.keys.partitions.into()),
            allowed_bad_rows: 0,
        };
        cluster::coordinate(self.job, &blueprint).map(drop)
    }

    fn run_task(&self, node: &Node) -> Result<()> {
        let create = |index| node.create(Some(&self.part_name(index)));
        let Some(reduce) = &self.spec.reduce else { return self.map_to_part(node.index, &create) };
        let shuffle = Shuffle::new(self.job, self.memory_plan(), reduce.keys.partitions.into(), false);
        if node.role == Role::Map {
            return node.send_runs(&shuffle, self.map_to_runs(node.index, &shuffle)?);
        }
        let runs = node.receive_runs(&shuffle)?;
        shuffle.report_skew(&runs, vec![self.reduce_to_part(node.index, &shuffle, &runs, &create)?]);
        Ok(())
    }
}

pub(crate) fn run_on_node(job: &Job, node: &Node) -> Result<()> {
    let (id, map_count) = node.shared()?;
    let mut plan = Plan { id, files: Vec::new(), splits: Vec::new(), first_split: node.index, map_count };
    if node.role == Role::Map {
        let (file, range): (InputFile, _) = node.input()?;
        plan.splits.push(Split { file: Arc::new(file.clone()), range });
        plan.files.push(file);
    }
    let streaming = StreamingJob::new(job, Spec::parse(&job.conf)?, plan)?;
    streaming.run_task(node).map(|()| streaming.report_counters())
}

/// A script has had all the attempts that the job allows, so Spark must not give it more.
pub(crate) fn is_out_of_attempts(error: &anyhow::Error) -> bool {
    error.is::<ScriptFailure>()
}
