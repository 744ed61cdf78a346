//! Notices keys and partitions that hold much more than their share.

use std::collections::HashMap;

use plugin_api::abi::entries;
use plugin_api::bstr::ByteSlice;

use super::{Run, Shuffle};
use crate::monitor::Monitor;

const KEPT: usize = 10;
const SHOWN_BYTES: usize = 100;
/// Skew in less data than this costs nothing worth a warning.
const NOTABLE_BYTES: u64 = 16 << 20;

/// The keys with most bytes in one run, heaviest first.
#[derive(Default)]
pub struct HeavyKeys {
    keys: Vec<(Vec<u8>, u64)>,
    /// What a key must exceed to be kept.
    floor: u64,
}

impl HeavyKeys {
    #[inline(always)]
    pub fn floor(&self) -> usize {
        self.floor as usize
    }

    pub fn offer(&mut self, key: &[u8], bytes: usize) {
        if bytes <= self.floor() {
            return;
        }
        let bytes = bytes as u64;
        let rank = self.keys.partition_point(|&(_, heavier)| heavier >= bytes);
        self.keys.insert(rank, (key[..key.len().min(SHOWN_BYTES)].to_vec(), bytes));
        self.keys.truncate(KEPT);
        self.floor = self.keys.get(KEPT - 1).map_or(0, |&(_, lightest)| lightest);
    }
}

impl Shuffle<'_> {
    /// Reports the heaviest keys and the partitions' sizes, and warns if they are uneven.
    pub fn report_skew(&self, runs: &[Run], partition_bytes: Vec<u64>) {
        let mut totals = HashMap::<&[u8], u64>::new();
        for (key, bytes) in runs.iter().flat_map(|run| &run.heavy_keys.keys) {
            *totals.entry(&key[entries::partition_width(self.partitions)..]).or_default() += bytes;
        }
        let heavy_keys = totals.into_iter().map(|(key, bytes)| (show(key), bytes)).collect();
        report_sizes(&self.job.monitor, heavy_keys, runs.iter().map(Run::bytes).sum(), partition_bytes);
    }
}

pub fn keep_heaviest(keys: &mut Vec<(String, u64)>) {
    keys.sort_by(|left, right| (right.1, &left.0).cmp(&(left.1, &right.0)));
    keys.truncate(KEPT);
}

pub fn report_sizes(
    monitor: &Monitor,
    mut heavy_keys: Vec<(String, u64)>,
    total: u64,
    partition_bytes: Vec<u64>,
) {
    keep_heaviest(&mut heavy_keys);
    if let Some((key, bytes)) = heavy_keys.first().filter(|&&(_, bytes)| bytes > NOTABLE_BYTES.max(total / 4))
    {
        monitor.warn(format!(
            "skew: the key `{key}` holds {}% of the shuffled data, which one thread has to reduce; a combine \
                 would spread that work",
            bytes * 100 / total
        ));
    }
    let mean = partition_bytes.iter().sum::<u64>() / partition_bytes.len() as u64;
    let largest = partition_bytes.iter().enumerate().max_by_key(|&(_, bytes)| bytes);
    if let Some((partition, bytes)) = largest.filter(|&(_, &bytes)| bytes > NOTABLE_BYTES.max(mean * 7 / 4)) {
        let ratio = *bytes as f64 / mean as f64;
        monitor
            .warn(format!("skew: partition {partition} is {ratio:.1} times the mean; check the partitioner"));
    }
    monitor.update(|report| (report.heavy_keys, report.partition_bytes) = (heavy_keys, partition_bytes));
}

/// An encoded key as text, with escapes for what is not. The end of a text field shows as a comma.
fn show(key: &[u8]) -> String {
    let quoted = format!("{:?}", key.replace([0, 1], ", ").as_bstr());
    quoted[1..quoted.len() - 1].to_owned()
}
