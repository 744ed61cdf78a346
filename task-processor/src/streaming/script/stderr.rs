//! A script's standard error: `reporter:` lines, and messages for the log.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

/// Counters by name. A script may also count down.
pub type Tally = BTreeMap<String, i64>;

pub struct StderrReader<'a> {
    /// Starts each log line.
    label: &'a str,
    tally: &'a mut Tally,
    /// The unfinished line, cut to [`MAX_LINE`].
    line: Vec<u8>,
    tail: VecDeque<Vec<u8>>,
    logged_lines: usize,
    status_logged_at: Option<Instant>,
}

impl<'a> StderrReader<'a> {
    pub fn new(label: &'a str, tally: &'a mut Tally) -> Self {
        let (line, tail) = Default::default();
        StderrReader { label, tally, line, tail, logged_lines: 0, status_logged_at: None }
    }

    /// The last lines that were not reports.
    pub fn finish(mut self) -> Vec<u8> {
        self.end_line();
        bstr::join("\n", self.tail)
    }

    fn end_line(&mut self) {
        let mut line = std::mem::take(&mut self.line);
        let text = line.trim_ascii_end();
        if let Some(counter) = text.strip_prefix(b"reporter:counter:") {
            if let Err(problem) = self.count(&counter.to_str_lossy()) {
                self.log(format_args!("ignored `{}`: {problem}", text.as_bstr()));
            }
        } else if let Some(status) = text.strip_prefix(b"reporter:status:") {
            if self.status_logged_at.is_none_or(|then| then.elapsed() >= STATUS_INTERVAL) {
                self.status_logged_at = Some(Instant::now());
                log::info!("{}: status: {}", self.label, status.as_bstr());
            }
        } else if !text.is_empty() {
            self.log(format_args!("{}", text.as_bstr()));
            if self.tail.len() == TAIL_LINES {
                self.tail.pop_front();
            }
            self.tail.push_back(text.to_vec());
        }
        line.clear();
        self.line = line;
    }

    fn count(&mut self, report: &str) -> Result<(), &'static str> {
        let form = "a counter is GROUP,NAME,AMOUNT";
        let [group, name, amount] =
            report.trim().split(',').collect::<Vec<_>>().try_into().map_err(|_| form)?;
        let amount: i64 = amount.trim().parse().map_err(|_| form)?;
        let name = format!("user.{group}.{name}");
        if self.tally.len() >= MAX_COUNTERS && !self.tally.contains_key(&name) {
            return Err("the task has too many counters");
        }
        let total = self.tally.entry(name).or_default();
        *total = total.saturating_add(amount);
        Ok(())
    }

    fn log(&mut self, message: std::fmt::Arguments<'_>) {
        self.logged_lines += 1;
        if self.logged_lines <= MAX_LOGGED_LINES {
            log::info!("{}: {message}", self.label);
        } else if self.logged_lines == MAX_LOGGED_LINES + 1 {
            log::info!("{}: the rest of its stderr is left out of the log", self.label);
        }
    }
}

impl Write for StderrReader<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.lines_with_terminator() {
            self.line.extend_from_slice(&piece[..piece.len().min(MAX_LINE - self.line.len())]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

const MAX_LINE: usize = 1000;
const MAX_LOGGED_LINES: usize = 1000;
const MAX_COUNTERS: usize = 1000;
const TAIL_LINES: usize = 20;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
