//! Matches `* ? [a-z] [^a] {a,b}` one folder at a time, so that only folders on the way are listed.

use anyhow::{Context, Result, ensure};
use globset::GlobBuilder;

use crate::{Entry, Kind, Location, Storage};

/// Nested braces multiply, so a short pattern could otherwise fill memory.
const MAX_ALTERNATIVES: usize = 100_000;

impl Storage {
    /// What `pattern` matches, which may be nothing. Wildcards match only names that `keep` accepts.
    pub(crate) fn glob(&self, pattern: &str, keep: fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        let (start, rest) = self.split_start(pattern)?;
        let mut matches = Vec::new();
        for alternative in expand_braces(rest)? {
            self.match_from(&start, &alternative, keep, &mut matches)?;
        }
        Ok(matches)
    }

    fn match_from(
        &self,
        start: &Location,
        pattern: &str,
        keep: fn(&Entry) -> bool,
        matches: &mut Vec<Entry>,
    ) -> Result<()> {
        let Some(wildcard) = pattern.find(['*', '?', '[', '\\']) else {
            let location = start.join(pattern);
            self.admit(&location)?;
            matches.extend(location.stat()?);
            return Ok(());
        };
        let (folder, pattern) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let (name, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
        let glob = GlobBuilder::new(name).backslash_escape(true).build();
        let matcher = glob.with_context(|| format!("`{name}` is not a valid pattern"))?.compile_matcher();

        let folder = start.join(folder);
        self.admit(&folder)?;
        if !folder.stat()?.is_some_and(|entry| entry.is_folder()) {
            return Ok(());
        }
        for child in self.children(&folder, |child| keep(child) && matcher.is_match(child.location.name()))? {
            if rest.is_empty() {
                matches.push(child);
            } else if matches!(child.status.kind, Kind::Folder | Kind::OutwardLink) {
                self.match_from(&child.location, rest, keep, matches)?;
            }
        }
        Ok(())
    }
}

/// `a/{b,c/d}` becomes `a/b` and `a/c/d`.
pub fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let mut pending = vec![pattern.to_owned()];
    let mut expanded = Vec::new();
    while let Some(text) = pending.pop() {
        let Some(marks) = first_braces(&text) else {
            expanded.push(text);
            continue;
        };
        let (before, after) = (&text[..marks[0]], &text[marks[marks.len() - 1] + 1..]);
        pending
            .extend(marks.windows(2).rev().map(|pair| [before, &text[pair[0] + 1..pair[1]], after].concat()));
        ensure!(
            pending.len() + expanded.len() <= MAX_ALTERNATIVES,
            "the braces in `{pattern}` give more than {MAX_ALTERNATIVES} alternatives; use * or [0-9] instead"
        );
    }
    Ok(expanded)
}

/// The offsets of the first `{`, of its own commas, and of the `}` that closes it.
fn first_braces(pattern: &str) -> Option<Vec<usize>> {
    let mut marks = Vec::new();
    let mut depth = 0;
    let mut bytes = pattern.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match (byte, depth) {
            (b'\\', _) => drop(bytes.next()),
            (b'{', 0) | (b',', 1) => {
                marks.push(offset);
                depth = 1;
            }
            (b'}', 1) => {
                marks.push(offset);
                return Some(marks);
            }
            (b'{', _) => depth += 1,
            (b'}', 2..) => depth -= 1,
            _ => {}
        }
    }
    None
}
