//! Finds a job's files and gives each as many mappers as Hadoop would. Scripts that skip a header rely on that.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use protocol::keys;
use storage::{InputFile, Selection};

use super::input::SplitReader;
use super::spec::{InputFormat, InputSpec};
use crate::compression::Codec;
use crate::job::Job;

pub struct Plan {
    /// What follows `job_` in the job's id, in Hadoop's form.
    pub id: String,
    pub files: Vec<InputFile>,
    /// In input order.
    pub splits: Vec<Split>,
    /// A cluster's node holds only its own split. These are the number of that one, and the job's count.
    pub first_split: usize,
    pub map_count: usize,
}

/// The records that start in a range of a file. A compressed file or a pipe is always whole.
pub struct Split {
    pub file: Arc<InputFile>,
    pub range: Range<u64>,
}

impl Plan {
    pub fn new(job: &Job, spec: &InputSpec) -> Result<Plan> {
        let mut files = Vec::new();
        for pattern in job.conf.list(keys::INPUT) {
            files.append(&mut job.storage.find(pattern, Selection::Hadoop { recursive: spec.recursive })?);
        }
        let total: u64 = files.iter().map(|file| file.size).sum();
        let goal = spec.wanted_maps.map_or(u64::MAX, |maps| total / maps);
        let split_size = goal.min(spec.max_split).max(spec.min_split);

        let mut splits = Vec::new();
        for file in &files {
            let whole = Split { file: Arc::new(file.clone()), range: 0..file.size };
            let is_plain = Codec::of_name(file.location.name())?.is_none() && !file.is_stream();
            let can_seek = is_plain && !spec.delimiter.as_deref().is_some_and(overlaps_itself);
            let starts = match spec.format {
                InputFormat::NLine { lines } => {
                    ensure!(
                        can_seek,
                        "NLineInputFormat cannot divide {}; give it a plain file",
                        file.location
                    );
                    every_nth_start(job, spec, &whole, lines.get())?
                }
                _ if can_seek => even_starts(file.size, split_size),
                _ => vec![0],
            };
            let ends = starts.iter().skip(1).chain([&file.size]);
            splits.extend(
                starts
                    .iter()
                    .zip(ends)
                    .map(|(&start, &end)| Split { file: whole.file.clone(), range: start..end }),
            );
        }
        log::info!("input: {} files, {total} bytes, {} splits", files.len(), splits.len());
        job.monitor.count("input.files", files.len() as u64);
        let number = job.folder.path().file_name().unwrap_or_default().to_string_lossy();
        Ok(Plan {
            id: format!("{}_{number:0>4}", UNIX_EPOCH.elapsed()?.as_millis()),
            files,
            first_split: 0,
            map_count: splits.len(),
            splits,
        })
    }

    pub fn split(&self, index: usize) -> &Split {
        &self.splits[index - self.first_split]
    }
}

impl Split {
    pub fn length(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Display for Split {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, bytes {} to {}", self.file.location, self.range.start, self.range.end)
    }
}

/// Hadoop lets the last split be a tenth larger. Its count is kept, but equal sizes finish together.
fn even_starts(size: u64, split_size: u64) -> Vec<u64> {
    let count = size.saturating_sub(split_size / 10).div_ceil(split_size).max(1);
    (0..count).map(|index| (u128::from(size) * u128::from(index) / u128::from(count)) as u64).collect()
}

fn every_nth_start(job: &Job, spec: &InputSpec, whole: &Split, lines: u64) -> Result<Vec<u64>> {
    let (mut starts, mut seen) = (Vec::new(), 0);
    SplitReader::new(job, spec, whole).for_each_record(|offset, _| {
        starts.extend((seen % lines == 0).then_some(offset));
        seen += 1;
        Ok(())
    })?;
    Ok(starts)
}

/// In `;;;`, where `;;` starts depends on all that came before, so reading cannot start in the middle.
fn overlaps_itself(delimiter: &[u8]) -> bool {
    (1..delimiter.len()).any(|shift| delimiter.starts_with(&delimiter[shift..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_as_many_splits_as_in_hadoop() {
        let counts = [0, 100, 110, 111, 210, 211].map(|size| even_starts(size, 100).len());
        assert_eq!(counts, [1, 1, 1, 2, 2, 3]);
    }
}
