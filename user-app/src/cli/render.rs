//! How jobs look on a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use protocol::{JobDetails, JobStatus, Phase, Progress, Report};
use serde::Serialize;

/// A progress bar on standard error, if that is a terminal. It leaves nothing behind.
pub struct Bar {
    bar: ProgressBar,
    created: Instant,
}

impl Bar {
    pub fn new() -> Bar {
        Bar { bar: ProgressBar::no_length(), created: Instant::now() }
    }

    pub fn show(&self, progress: Progress) {
        // A bar would only flash for a job that is over at once.
        if self.bar.is_hidden() || self.created.elapsed() < Duration::from_millis(100) {
            return;
        }
        let phase = phase_name(progress.phase);
        if self.bar.message() != phase {
            let template = match progress.total {
                0 => "{msg:6} {spinner} {bytes} {elapsed}",
                _ => "{msg:6} [{bar:30}] {percent:>3}% of {total_bytes}, {eta} left",
            };
            self.bar.set_style(
                ProgressStyle::with_template(template).expect("it is valid").progress_chars("=> "),
            );
            self.bar.set_message(phase);
            self.bar.reset_eta();
        }
        self.bar.update(|state| {
            state.set_len(progress.total);
            state.set_pos(progress.done);
        });
    }

    /// Writes without tearing the bar.
    pub fn print(&self, mut sink: impl Write, bytes: &[u8]) -> io::Result<()> {
        let mut write = || sink.write_all(bytes).and_then(|()| sink.flush());
        if self.bar.message().is_empty() { write() } else { self.bar.suspend(write) }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Writes to standard error, whose being closed is no reason to fail.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// One line of JSON.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("results have only text keys") + "\n"
}

/// The outcome of a job in a few lines.
pub fn summary(JobDetails { status, report, .. }: &JobDetails) -> String {
    let heading = format!("job {} {}", status.id, state(status));
    let mut lines = match report {
        None => vec![heading],
        Some(Report { failure: Some(cause), .. }) => vec![format!("{heading}: {cause}")],
        Some(report) => {
            let amount = |side: &str| {
                let counter = |name| report.counters.get(&format!("{side}.{name}")).copied().unwrap_or(0);
                let noun = if counter("records") == 1 { "record" } else { "records" };
                format!("{} {noun}, {}", HumanCount(counter("records")), HumanBytes(counter("bytes")))
            };
            vec![
                format!("{heading} in {}", run_time(status)),
                format!("  read    {}", amount("input")),
                format!("  wrote   {}", amount("output")),
                format!("  output  {}", report.output),
            ]
        }
    };
    lines.push(format!("  log     {}", status.log.display()));
    lines.extend(
        report.iter().flat_map(|report| &report.warnings).map(|warning| format!("warning: {warning}")),
    );
    join(lines)
}

/// The scripts' own counters in the layout of Hadoop's client, which mrjob and log scrapers read.
pub fn hadoop_counters(job: &JobDetails) -> String {
    let all = job.report.iter().flat_map(|report| &report.counters);
    let counters: Vec<_> =
        all.filter_map(|(name, total)| Some((name.strip_prefix("user.")?.split_once('.')?, total))).collect();
    let heading = format!("job {} INFO mapreduce.Job: Counters: {}", job.status.id, counters.len());
    let mut lines = Vec::from_iter(counters.first().map(|_| heading));
    for group in counters.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
        lines.push(format!("\t{}", group[0].0.0));
        lines.extend(group.iter().map(|((_, name), total)| format!("\t\t{name}={total}")));
    }
    join(lines)
}

/// The summary with the conf and every counter.
pub fn status(job: &JobDetails) -> String {
    let mut lines = vec!["conf".to_owned()];
    lines.extend(job.conf.to_toml().lines().map(|line| format!("  {line}")));
    if let Some(report) = job.report.as_ref().filter(|report| !report.counters.is_empty()) {
        lines.push("counters".to_owned());
        lines
            .extend(report.counters.iter().map(|(name, &count)| format!("  {name} = {}", HumanCount(count))));
    }
    summary(job) + &join(lines)
}

pub fn table(jobs: &[JobStatus]) -> String {
    let row = |[id, state, submitted, time, name]: [&str; 5]| {
        format!("{id:>5}  {state:22} {submitted:15} {time:>9}  {name}")
    };
    let heading = jobs.first().map(|_| row(["ID", "STATE", "SUBMITTED", "TIME", "NAME"]));
    let rows = jobs.iter().map(|job| {
        let age = format!("{} ago", HumanDuration(between(job.submitted, None)));
        row([&job.id.to_string(), &state(job), &age, &run_time(job), &job.name.replace('\n', " ")])
    });
    join(heading.into_iter().chain(rows))
}

fn state(status: &JobStatus) -> String {
    match status.progress {
        Some(progress) if progress.total > 0 => {
            let percent = 100.0 * progress.done as f64 / progress.total as f64;
            format!("{} ({} {percent:.0}%)", status.state, phase_name(progress.phase))
        }
        _ => status.state.to_string(),
    }
}

pub fn phase_name(phase: Phase) -> String {
    format!("{phase:?}").to_lowercase()
}

pub fn run_time(status: &JobStatus) -> String {
    match status.started.map(|started| between(started, status.ended)) {
        None => "-".to_owned(),
        Some(time) if time.as_secs() < 60 => format!("{:.2} s", time.as_secs_f64()),
        Some(time) => indicatif::FormattedDuration(time).to_string(),
    }
}

/// `end` is now unless it is given.
pub fn between(start: f64, end: Option<f64>) -> Duration {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    Duration::try_from_secs_f64(end.unwrap_or_else(now) - start).unwrap_or_default()
}

/// Names, keys and failures come from users' data, which must not be able to drive the terminal.
fn join(lines: impl IntoIterator<Item = String>) -> String {
    let is_unsafe = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    lines.into_iter().map(|line| line.replace(is_unsafe, "\u{fffd}") + "\n").collect()
}
