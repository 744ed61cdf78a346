//! The page of one job.

use std::fmt::Display;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use maud::{Markup, html};
use protocol::{JobDetails, JobId, JobState, JobStatus, Report};

use super::charts;
use super::layout::{self, Page};
use crate::Runner;
use crate::cli::render::run_time;

const LOG_BYTES: u64 = 256 << 10;

pub fn page(runner: &Runner, id: JobId) -> Result<Page> {
    // The log is read second, so that a job which has ended is shown with all of it.
    let JobDetails { status, conf, report } = runner.job(id)?;
    let log = runner.log(id, Some(LOG_BYTES))?;
    let report = report.unwrap_or_default();
    let counters = report.counters.iter().map(|(name, &count)| (name, HumanCount(count)));

    let body = html! {
        h1 { span.muted { "Job " (id) } " " (status.name) " " (layout::state(status.state)) }
        @if let Some(cause) = &report.failure {
            section #failure class={ "notice " (status.state) } { h2 { "Why it stopped" } pre { (cause) } }
        }
        @if !report.warnings.is_empty() {
            section #warnings .notice.warning { h2 { "Warnings" } @for warning in &report.warnings { p { (warning) } } }
        }
        section {
            (figures(&status, &report))
            @if status.state == JobState::Succeeded { p #output { span.muted { "Output " } code { (report.output) } } }
        }
        @if let Some(progress) = status.progress { section { (layout::progress(progress)) } }
        @if !report.phases.is_empty() || !report.timeline.is_empty() {
            section { h2 { "Timeline" } (charts::timeline(&report)) }
        }
        div.pair {
            @if report.partition_bytes.len() > 1 {
                section { h2 { "Partition sizes" } (charts::partitions(&report.partition_bytes)) }
            }
            @if !report.heavy_keys.is_empty() {
                section { h2 { "Heaviest keys" span.muted { "by bytes shuffled" } } (charts::heavy_keys(&report.heavy_keys)) }
            }
        }
        div.pair {
            @if !report.counters.is_empty() { section #counters { h2 { "Counters" } (pairs(counters)) } }
            section #conf { h2 { "Conf" } (pairs(conf.iter())) }
        }
        section {
            h2 { "Log" span.muted { (status.log.display()) } }
            @if log.len() as u64 >= LOG_BYTES {
                p.muted { "This is its last " (HumanBytes(LOG_BYTES)) ". " code { "user-app logs " (id) } " prints all of it." }
            }
            div #log tabindex="0" { pre { (String::from_utf8_lossy(&log)) } }
        }
    };
    Ok(Page { title: format!("Job {id} {}", status.state), is_live: !status.state.has_ended(), body })
}

fn figures(status: &JobStatus, report: &Report) -> Markup {
    let counter = |name: &str| report.counters.get(name).copied();
    html! {
        dl.figures {
            div { dt { "Time" } dd { (run_time(status)) } dd.muted { "submitted " (layout::moment(status.submitted)) } }
            @for (label, side) in [("Read", "input"), ("Wrote", "output")] {
                @if let Some((bytes, records)) = counter(&format!("{side}.bytes")).zip(counter(&format!("{side}.records"))) {
                    div { dt { (label) } dd { (HumanBytes(bytes)) } dd.muted { (HumanCount(records)) " records" } }
                }
            }
            @for (label, name) in [("Spilled", "spill.bytes"), ("Peak memory", "memory.peak")] {
                @if let Some(bytes) = counter(name) { div { dt { (label) } dd { (HumanBytes(bytes)) } } }
            }
        }
    }
}

fn pairs(rows: impl Iterator<Item = (impl Display, impl Display)>) -> Markup {
    html! { table.pairs { @for (name, value) in rows { tr { th scope="row" { (name) } td { (value) } } } } }
}
