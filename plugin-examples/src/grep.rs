//! The records that match a regular expression, in input order.

use plugin_api::prelude::*;
use regex::bytes::{Regex, RegexBuilder};

pub fn job() -> Job<Grep> {
    Job::of::<Grep>()
        .map_only()
        .input_format("grep-lines")
        .output_format("lines")
        .about("Writes the lines that match a regular expression")
        .option("grep.pattern", "the expression, in the syntax of Rust's regex crate; (?i) ignores case")
}

#[derive(Default)]
pub struct Grep {
    pattern: Option<Regex>,
}

impl ProcessLogic for Grep {
    type Key = Bytes;
    type Value = ();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.pattern = Some(setup.require("grep.pattern")?);
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        if self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(record.bytes())) {
            context.write(record.bytes(), ());
        }
        Ok(())
    }
}

/// The lines in which a match starts. Searching a whole block is far faster than searching each line, but
/// such a match may run past its line, so the logic checks again.
#[derive(Default)]
pub struct LikelyLines {
    /// `None` for a pattern that would mean something else in a block.
    pattern: Option<Regex>,
}

impl InputFormat for LikelyLines {
    const FRAMING: Framing = Framing::Lines;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let text: String = setup.require("grep.pattern")?;
        let clears_flags = text
            .split("(?")
            .skip(1)
            .any(|group| group.split([':', ')']).take(1).any(|flags| flags.contains('-')));
        if !(clears_flags || text.contains(r"\A") || text.contains(r"\z")) {
            self.pattern = Some(RegexBuilder::new(&text).multi_line(true).crlf(true).build()?);
        }
        Ok(())
    }

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        let Some(pattern) = &self.pattern else {
            records.push_lines(block);
            return Ok(());
        };
        let mut rest = block;
        while let Some(found) = pattern.find(rest) {
            let is_inside_crlf =
                rest[..found.start()].ends_with(b"\r") && rest[found.start()..].starts_with(b"\n");
            let (before, after) = rest.split_at(found.start() - usize::from(is_inside_crlf));
            let start = before.rfind_byteset("\r\n").map_or(0, |end| end + 1);
            let end = before.len() + after.find_byteset("\r\n").unwrap_or(after.len());
            if start == rest.len() {
                break;
            }
            // Every later search might run as far, so that would take quadratic time.
            if found.end() > end + 2 {
                records.push_lines(&rest[start..]);
                break;
            }
            records.push(&rest[start..end]);
            rest = rest[end..].strip_prefix(b"\r\n").or(rest.get(end + 1..)).unwrap_or_default();
        }
        Ok(())
    }
}
