//! Counters, progress and the timeline, and their way to the worker.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use protocol::{Event, Phase, Progress, Report, TaskSpan, codec};

use crate::crash;

const TICK: Duration = Duration::from_millis(200);
/// The rest are only in the log.
const MAX_WARNINGS: usize = 20;
const MAX_SPANS: usize = 2000;
/// Keeps the report well inside one frame, whatever a job names its counters.
const MAX_COUNTERS: usize = 2000;

pub struct Monitor {
    started: Instant,
    events: Option<Mutex<File>>,
    done: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    report: Report,
    progress: Progress,
    phase_start: f64,
    /// Set once the last event is due, which no progress may follow.
    is_finished: bool,
}

/// Adds itself to the timeline when dropped.
pub struct Span<'a> {
    monitor: &'a Monitor,
    span: TaskSpan,
}

impl Monitor {
    pub fn start(events: Option<File>) -> Arc<Monitor> {
        let (started, events) = (Instant::now(), events.map(Mutex::new));
        let monitor = Arc::new(Monitor { started, events, done: AtomicU64::new(0), state: Mutex::default() });
        let weak = Arc::downgrade(&monitor);
        std::thread::spawn(move || tick(&weak));
        monitor
    }

    pub fn send(&self, event: &Event) -> Result<()> {
        let events = self.events.as_ref().context("no worker is listening")?;
        codec::write_frame(&mut *events.lock().unwrap(), event).context("the worker has gone")
    }

    /// Ends the current phase. `total` is the bytes that the next one has to get through, or 0 if unknown.
    pub fn phase(&self, phase: Phase, total: u64) {
        let mut state = self.state.lock().unwrap();
        self.end_phase(&mut state);
        self.done.store(0, Relaxed);
        state.progress = Progress { phase, done: 0, total };
    }

    pub fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    pub fn count(&self, name: &str, amount: u64) {
        let counters = &mut self.state.lock().unwrap().report.counters;
        if let Some(total) = counters.get_mut(name) {
            return *total = total.saturating_add(amount);
        }
        let is_surplus = name.starts_with("user.") && counters.len() >= MAX_COUNTERS;
        let name = if is_surplus { "user.(other counters)" } else { &name[..name.floor_char_boundary(500)] };
        let total = counters.entry(name.to_owned()).or_default();
        *total = total.saturating_add(amount);
    }

    /// Logs something that the user should also see under the summary.
    pub fn warn(&self, warning: String) {
        log::warn!("{warning}");
        self.update(|report| {
            report.warnings.extend((report.warnings.len() < MAX_WARNINGS).then_some(warning))
        });
    }

    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.state.lock().unwrap().report);
    }

    pub fn span(&self, lane: usize, phase: Phase, label: String) -> Span<'_> {
        let start = self.seconds();
        Span { monitor: self, span: TaskSpan { lane: lane as u32, phase, label, start, end: start } }
    }

    /// Logs the phase times and counters, and returns all that was gathered.
    pub fn finish(&self, outcome: Result<()>) -> Report {
        self.count("memory.peak", peak_memory().unwrap_or(0));
        let mut state = self.state.lock().unwrap();
        self.end_phase(&mut state);
        state.is_finished = true;
        let report = std::mem::take(&mut state.report);
        report.phases.iter().for_each(|(phase, seconds)| log::info!("phase: {phase:?} took {seconds:.3} s"));
        report.counters.iter().for_each(|(name, total)| log::info!("counter: {name} = {total}"));
        let failure = outcome.err().map(|error| format!("{:.20000}", format!("{error:#}")));
        Report { failure, ..report }
    }

    fn end_phase(&self, state: &mut State) {
        let now = self.seconds();
        state.report.phases.push((state.progress.phase, now - state.phase_start));
        state.phase_start = now;
    }

    fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }
}

impl Span<'_> {
    /// Ends a span for work that was done elsewhere, and took this long.
    pub fn started_ago(mut self, seconds: f64) {
        self.span.start = (self.span.start - seconds).max(0.0);
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let span = TaskSpan { end: self.monitor.seconds(), ..self.span.clone() };
        self.monitor.update(|report| {
            let is_full = report.timeline.len() >= MAX_SPANS;
            match report.timeline.iter_mut().rfind(|last| last.lane == span.lane) {
                Some(last) if is_full && last.phase == span.phase => last.end = span.end,
                _ => report.timeline.push(span),
            }
        });
    }
}

fn tick(monitor: &Weak<Monitor>) {
    loop {
        std::thread::sleep(TICK);
        let Some(monitor) = monitor.upgrade() else { return };
        // If the worker has gone, this process is about to be ended.
        crash::report_if_crashed(|place| {
            log::error!("crashed at {place}");
            let _ = monitor.send(&Event::CrashedAt(place.to_string()));
        });
        let state = monitor.state.lock().unwrap();
        if !state.is_finished {
            let _ = monitor
                .send(&Event::Progress(Progress { done: monitor.done.load(Relaxed), ..state.progress }));
        }
    }
}

fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    protocol::parse_size(kilobytes).ok()
}
