//! The page that lists the jobs, newest first.

use anyhow::Result;
use maud::html;
use protocol::{JobId, JobState};

use super::layout::{self, Page};
use crate::Runner;
use crate::cli::render::run_time;

const JOBS_PER_PAGE: usize = 100;

/// Lists jobs older than `before`. The first page also keeps every unfinished job in sight.
pub fn page(runner: &Runner, before: Option<JobId>) -> Result<Page> {
    let mut jobs = runner.jobs()?;
    let count = |state| jobs.iter().filter(|job| job.state == state).count();
    let counts =
        [JobState::Running, JobState::Queued, JobState::Succeeded, JobState::Failed, JobState::Cancelled]
            .map(|state| (state, count(state)));

    jobs.retain(|job| before.is_none_or(|before| job.id < before));
    jobs.reverse();
    let (recent, older) = jobs.split_at(jobs.len().min(JOBS_PER_PAGE));
    let unfinished = older.iter().filter(|job| before.is_none() && !job.state.has_ended());

    let body = html! {
        h1 { "Jobs" }
        @if jobs.is_empty() {
            section { "No jobs yet. Start one with " code { "user-app run" } " and it will appear here." }
        } @else {
            ul.legend {
                @for (state, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
                    li class=(state) { (count) " " (state) }
                }
            }
            section.scrolls {
                table #jobs {
                    thead { tr { th { "Job" } th { "Name" } th { "State" } th.wide { "Progress" } th { "Submitted" } th.number { "Time" } } }
                    tbody {
                        @for job in recent.iter().chain(unfinished) {
                            tr {
                                td { a href={ "job-" (job.id) } { (job.id) } }
                                td.name { a href={ "job-" (job.id) } { (job.name) } }
                                td { (layout::state(job.state)) }
                                td { @if let Some(progress) = job.progress { (layout::progress(progress)) } }
                                td.muted { (layout::moment(job.submitted)) }
                                td.number { (run_time(job)) }
                            }
                        }
                    }
                }
            }
            @if let Some(next) = older.first() { a href={ "?before=" (next.id + 1) } { "Older jobs" } }
        }
    };
    Ok(Page { title: "Jobs".to_owned(), is_live: true, body })
}
