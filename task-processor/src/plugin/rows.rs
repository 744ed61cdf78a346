//! Renders a thread's output rows into its slot of a file.

use anyhow::Result;
use plugin_api::Rows;
use plugin_api::abi::Renderer;

use super::PluginJob;
use crate::job::Job;
use crate::output::{OrderedFiles, SlotWriter};

pub struct RowWriter<'a> {
    job: &'a Job,
    renderer: Renderer<'static>,
    pub slots: SlotWriter<'a>,
}

impl<'a> RowWriter<'a> {
    pub fn new(plugin: &PluginJob<'a>, files: &'a OrderedFiles<'a>) -> Result<Self> {
        plugin.job.monitor.count("output.records", 0);
        plugin.job.monitor.count("output.bytes", 0);
        Ok(RowWriter {
            job: plugin.job,
            renderer: plugin.components.renderer(&plugin.conf)?,
            slots: files.writer(),
        })
    }

    pub fn write(&mut self, rows: Rows<'_>) -> Result<()> {
        if self.slots.needs_header() {
            self.slots.set_header(self.renderer.header(rows)?.get());
        }
        self.job.monitor.count("output.records", rows.iter().len() as u64);
        self.slots.write(self.renderer.render(rows)?.get())
    }
}
