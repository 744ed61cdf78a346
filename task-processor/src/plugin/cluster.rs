//! A plugin's job as a cluster's tasks.

use anyhow::Result;
use plugin_api::abi::Shape;

use super::PluginJob;
use crate::cluster::{self, Blueprint, MapTask, Node, Role};
use crate::input::Plan;
use crate::job::Job;
use crate::memory::MemoryPlan;
use crate::shuffle::Shuffle;

impl PluginJob<'_> {
    pub(super) fn run_on_cluster(&self, plan: &Plan) -> Result<()> {
        let (shape, count) = (self.components.logic.shape, plan.splits.len());
        // Even with no input, one instance of the logic runs.
        let is_one_task = shape == Shape::Single || count <= 1;
        let groups: Vec<_> = if is_one_task {
            std::iter::once(0..count).collect()
        } else {
            (0..count).map(|split| split..split + 1).collect()
        };
        let maps = groups.into_iter().map(|splits| {
            let excerpt = plan.excerpt(splits);
            Ok(MapTask { bytes: excerpt.bytes(), input: cluster::encode(&excerpt)? })
        });
        let reducers = match shape {
            Shape::Shuffle { .. } => self.check_reducer().map(|()| self.reducers.unwrap_or(1))?,
            // One task joins the others' pieces into the file.
            _ => usize::from(!is_one_task),
        };
        let blueprint = Blueprint {
            layout: self.layout(),
            files: &plan.files,
            shared: cluster::encode(&is_one_task)?,
            maps: maps.collect::<Result<_>>()?,
            reducers,
            allowed_bad_rows: self.allowed_bad_rows()?,
        };
        cluster::coordinate(self.job, &blueprint)?.iter().for_each(|key| _ = self.conf.ask(key));
        Ok(())
    }

    fn map_on_node(&self, node: &Node) -> Result<()> {
        let plan = Plan::of_excerpt(node.input()?, self.conf.read_options(self.components.framing)?);
        let memory = self.memory_plan(&plan);
        if let Shape::Shuffle { ordered, .. } = self.components.logic.shape {
            let shuffle = Shuffle::new(self.job, memory, self.reducers.unwrap_or(1), ordered);
            return node.send_runs(&shuffle, self.map_to_runs(&plan, &shuffle)?);
        }
        if node.shared()? {
            return self.map_to_file(&plan, memory, &|_| node.create(None)).map(drop);
        }
        let header = node.send_piece(|create| self.map_to_file(&plan, memory, create))?;
        // The task that joins the pieces counts the one header that it keeps.
        self.job.monitor.update(|report| {
            *report.counters.entry("output.bytes".into()).or_default() -= header.plain as u64
        });
        Ok(())
    }

    fn reduce_on_node(&self, node: &Node) -> Result<()> {
        if !matches!(self.components.logic.shape, Shape::Shuffle { .. }) {
            return node
                .join_pieces(self.job)
                .map(|header| self.job.monitor.count("output.bytes", header.plain as u64));
        }
        let shuffle = Shuffle::new(
            self.job,
            MemoryPlan::for_job(self.job, &[], false),
            self.reducers.unwrap_or(1),
            false,
        );
        let create = |_| node.create(self.part_name(node.index).as_deref());
        self.reduce(&shuffle, &node.receive_runs(&shuffle)?, node.index..node.index + 1, &create)
    }
}

pub fn run_on_node(job: &mut Job, node: &Node) -> Result<()> {
    // The coordinator has logged the components.
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Warn);
    // A failure then names the split that `task-processor --split` reruns.
    job.only_split = Some(node.index);
    let plugin = PluginJob::load(job)?;
    log::set_max_level(level);
    if node.role == Role::Map { plugin.map_on_node(node) } else { plugin.reduce_on_node(node) }?;
    *node.asked_keys.lock().unwrap() = plugin.conf.asked_keys();
    Ok(())
}
