//! Cuts the keys into ranges that threads can merge apart.

use anyhow::Result;
use plugin_api::abi::entries;

use super::{Run, Shuffle};

/// The keys from `start` up to, but without, `end`. All are in one partition.
#[derive(Clone, Debug, Default)]
pub struct KeyRange {
    pub partition: usize,
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    /// Every key of every partition.
    pub fn everything() -> KeyRange {
        KeyRange::default()
    }
}

impl Shuffle<'_> {
    pub fn whole_partition(&self, partition: usize) -> KeyRange {
        if self.partitions == 1 {
            return KeyRange::everything();
        }
        let mark = |partition: usize| (partition as u16).to_be_bytes().to_vec();
        KeyRange { partition, start: mark(partition), end: Some(mark(partition + 1)) }
    }

    /// Ranges of about even size, in order; each partition has at least one. `boundary_length` shortens the
    /// first bytes of a key, without its partition, to a boundary that cuts no group.
    pub fn ranges(
        &self,
        runs: &[Run],
        mut boundary_length: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result<Vec<KeyRange>> {
        let target = self.range_size(runs);
        let width = entries::partition_width(self.partitions);
        let (mut boundaries, mut bytes) = (Vec::<&[u8]>::new(), 0);
        for (separator, weight) in samples(runs, target) {
            bytes += weight;
            if bytes >= target && separator.len() > width {
                let boundary = &separator[..width + boundary_length(&separator[width..])?];
                if boundaries.last().is_none_or(|&last| last < boundary) {
                    boundaries.push(boundary);
                    bytes = 0;
                }
            }
        }
        let (mut ranges, mut boundaries) = (Vec::new(), boundaries.into_iter().peekable());
        for partition in 0..self.partitions {
            let mut rest = self.whole_partition(partition);
            while let Some(boundary) =
                boundaries.next_if(|&next| rest.end.as_deref().is_none_or(|end| next < end))
            {
                let start = std::mem::replace(&mut rest.start, boundary.to_vec());
                ranges.push(KeyRange { partition, start, end: Some(boundary.to_vec()) });
            }
            ranges.push(rest);
        }
        Ok(ranges)
    }

    /// Small enough that threads finish together and waiting output stays in memory, yet much larger than
    /// the block of each run that a range reads in vain.
    fn range_size(&self, runs: &[Run]) -> u64 {
        let (threads, wasted) = (self.memory.threads, runs.iter().map(|run| run.mark_spacing).sum::<usize>());
        let even = runs.iter().map(Run::bytes).sum::<u64>() as usize / (threads * 16);
        let roomy = (wasted * 16).max(2 << 20).min(self.memory.waiting_output / threads / 2);
        even.min(roomy).max(wasted * 2) as u64
    }
}

/// Separators in order, each with the bytes that it stands for. Sorting them is serial, so they are few.
fn samples(runs: &[Run], target: u64) -> Vec<(&[u8], u64)> {
    let (spacing, mut samples) = (target / 32, Vec::new());
    for (index, run) in runs.iter().enumerate() {
        // Runs that look alike must not all be sampled at the same keys.
        let mut due = spacing * (index as u64 + 1) / runs.len() as u64;
        let mut bytes = 0;
        for (separator, weight) in run.separators() {
            bytes += weight;
            if bytes >= due {
                let stands_for = bytes - due + spacing;
                samples.push((separator, stands_for));
                (bytes, due) = (0, spacing);
            }
        }
    }
    samples.sort_unstable();
    samples
}
