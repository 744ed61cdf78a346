//! Finds a job's files and divides them into splits.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::{Result, ensure};
use plugin_api::Framing;
use protocol::keys;
use rapidhash::fast::RandomState;
use serde::{Deserialize, Serialize};
use storage::{InputFile, Selection};

use super::open::{self, Decoding};
use crate::job::Job;
use crate::output::Slot;
use crate::shuffle::Sequence;

/// What opening a file costs, in bytes read.
const FILE_COST: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub struct ReadOptions {
    pub framing: Framing,
    pub decoding: Decoding,
    pub max_record: usize,
    /// `None` picks a size that keeps every thread busy.
    pub split_size: Option<u64>,
}

pub struct Plan {
    pub options: ReadOptions,
    pub files: Vec<InputFile>,
    /// How many files the job has up to the end of each `--input`.
    input_ends: Vec<usize>,
    /// How many path components tell each file from the others.
    name_depths: Vec<u16>,
    /// In input order.
    pub splits: Vec<Split>,
}

/// Some of a plan's splits with only their own files, for a task on another machine.
#[derive(Serialize, Deserialize)]
pub struct Excerpt {
    files: Vec<InputFile>,
    input_ends: Vec<usize>,
    name_depths: Vec<u16>,
    splits: Vec<Split>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Split {
    /// Whole files, read by one thread.
    Files(Range<usize>),
    /// The lines that start in a range of a plain file.
    Lines {
        file: usize,
        range: Range<u64>,
    },
    /// A large file that can only be read from its start. Threads take turns to cut blocks off it.
    Stream {
        file: usize,
    },
    StandardInput {
        input: usize,
    },
}

impl Plan {
    pub fn new(job: &Job, options: ReadOptions) -> Result<Plan> {
        let inputs = job.conf.list(keys::INPUT);
        ensure!(!inputs.is_empty(), "the job has no input; pass --input PATH");
        let standard_inputs = inputs.iter().filter(|&&input| input == keys::STANDARD_STREAM).count();
        ensure!(standard_inputs <= 1, "standard input can be read only once; pass --input - once");

        let (mut files, mut input_ends) = (Vec::new(), Vec::new());
        for &input in &inputs {
            if input != keys::STANDARD_STREAM {
                files.append(&mut job.storage.find(input, Selection::Plain)?);
            }
            input_ends.push(files.len());
        }
        let mut plan =
            Plan { options, name_depths: name_depths(&files), files, input_ends, splits: Vec::new() };
        let split_size = options.split_size.unwrap_or_else(|| plan.even_split_size(job)).max(1);
        let mut start = 0;
        for (input, path) in inputs.into_iter().enumerate() {
            if path == keys::STANDARD_STREAM {
                plan.splits.push(Split::StandardInput { input });
            }
            plan.add_splits(start..plan.input_ends[input], split_size)?;
            start = plan.input_ends[input];
        }
        Ok(plan)
    }

    pub fn keep_only(&mut self, splits: Range<usize>) -> Result<()> {
        let count = self.splits.len();
        ensure!(splits.end <= count, "the job has {count} splits, numbered from 0");
        self.splits = self.splits[splits].to_vec();
        Ok(())
    }

    pub fn excerpt(&self, splits: Range<usize>) -> Excerpt {
        let splits = &self.splits[splits];
        let [start, end] = [
            splits.first().map_or(0, |split| split.files().start),
            splits.last().map_or(0, |split| split.files().end),
        ];
        let shift = |split: &Split| match split.clone() {
            Split::Files(files) => Split::Files(files.start - start..files.end - start),
            Split::Lines { file, range } => Split::Lines { file: file - start, range },
            Split::Stream { file } => Split::Stream { file: file - start },
            split @ Split::StandardInput { .. } => split,
        };
        Excerpt {
            files: self.files[start..end].to_vec(),
            input_ends: self.input_ends.iter().map(|end| end.saturating_sub(start)).collect(),
            name_depths: self.name_depths[start..end].to_vec(),
            splits: splits.iter().map(shift).collect(),
        }
    }

    pub fn of_excerpt(
        Excerpt { files, input_ends, name_depths, splits }: Excerpt,
        options: ReadOptions,
    ) -> Plan {
        Plan { options, files, input_ends, name_depths, splits }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// How many threads could have work.
    pub fn parallelism(&self) -> usize {
        if self.splits.iter().any(Split::is_shared) { usize::MAX } else { self.splits.len().max(1) }
    }

    /// The number of a stream's last piece, which takes all that is left.
    pub fn last_piece(&self) -> u32 {
        Sequence::MAX / (self.splits.len() as u32 + 1) - 1
    }

    /// Numbers the slots in their order. `None` comes after all.
    pub fn sequence_of(&self, slot: Option<Slot>) -> Sequence {
        slot.map_or(Sequence::MAX, |slot| slot.split * (self.last_piece() + 1) + slot.piece)
    }

    pub fn input_of(&self, file: usize) -> usize {
        self.input_ends.partition_point(|&end| end <= file)
    }

    /// The file's path, and where in that its short name starts.
    pub fn path_of(&self, file: usize) -> (String, usize) {
        let path = self.files[file].location.to_string();
        let name_start = path.len() - last_components(&path, self.name_depths[file]).len();
        (path, name_start)
    }

    /// Small enough that threads finish together; a remote split must also be worth its requests.
    fn even_split_size(&self, job: &Job) -> u64 {
        if job.conf.get(keys::SPARK_MASTER).is_some() {
            return crate::cluster::split_size(self.stored_bytes());
        }
        let share = self.stored_bytes() / job.threads as u64;
        if self.files.iter().any(InputFile::is_remote) {
            return (share / 2)
                .next_multiple_of(storage::REMOTE_CHUNK)
                .clamp(storage::REMOTE_CHUNK, 64 << 20);
        }
        (share / 8).clamp(128 << 10, 4 << 20)
    }

    fn add_splits(&mut self, files: Range<usize>, split_size: u64) -> Result<()> {
        // Each look at a file's first bytes may be a request, so they are made side by side.
        let may_be_cut =
            |&index: &usize| self.options.framing == Framing::Lines && self.files[index].size > split_size;
        let plain = storage::in_parallel(&Vec::from_iter(files.clone().filter(may_be_cut)), |&index| {
            Ok(open::is_plain(&self.files[index], self.options.decoding)?.then_some(index))
        })?;
        let plain: HashSet<usize> = plain.into_iter().flatten().collect();
        let mut packed = u64::MAX;
        for index in files {
            let file = &self.files[index];
            let expansion =
                if self.options.decoding.codec(file.location.name(), &[])?.is_some() { 4 } else { 1 };
            let size = file.size * expansion;
            if self.options.framing == Framing::WholeFile || (size <= split_size && !file.is_stream()) {
                packed = packed.saturating_add(size + FILE_COST);
                match self.splits.last_mut() {
                    Some(Split::Files(pack)) if packed <= split_size => pack.end += 1,
                    _ => {
                        self.splits.push(Split::Files(index..index + 1));
                        packed = size + FILE_COST;
                    }
                }
            } else if plain.contains(&index) {
                // A reader starts one byte before its range, and so at a multiple of the size.
                let range = |start: u64| Split::Lines {
                    file: index,
                    range: start + u64::from(start > 0)..file.size.min(start + split_size + 1),
                };
                self.splits.extend((0..file.size - 1).step_by(split_size as usize).map(range));
            } else {
                self.splits.push(Split::Stream { file: index });
            }
        }
        Ok(())
    }
}

impl Excerpt {
    pub fn bytes(&self) -> u64 {
        let bytes = |split: &Split| match split {
            Split::Lines { range, .. } => range.end - range.start,
            _ => self.files[split.files()].iter().map(|file| file.size).sum(),
        };
        self.splits.iter().map(bytes).sum()
    }
}

impl Split {
    fn files(&self) -> Range<usize> {
        match *self {
            Split::Files(ref files) => files.clone(),
            Split::Lines { file, .. } | Split::Stream { file } => file..file + 1,
            Split::StandardInput { .. } => 0..0,
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Split::Stream { .. } | Split::StandardInput { .. })
    }
}

/// The fewest last components in which each path differs from every other.
fn name_depths(files: &[InputFile]) -> Vec<u16> {
    let paths: Vec<String> = files.iter().map(|file| file.location.to_string()).collect();
    let (mut depths, mut undecided) = (vec![1; paths.len()], Vec::from_iter(0..paths.len()));
    while !undecided.is_empty() {
        let mut first_owners = HashMap::with_capacity_and_hasher(undecided.len(), RandomState::default());
        let mut is_shared = vec![false; undecided.len()];
        // For each file, the first with its name. The same path may be given twice.
        let owners = Vec::from_iter(undecided.iter().enumerate().map(|(position, &file)| {
            let owner = *first_owners.entry(last_components(&paths[file], depths[file])).or_insert(position);
            is_shared[owner] |= owner != position && paths[undecided[owner]] != paths[file];
            owner
        }));
        undecided = undecided
            .iter()
            .zip(owners)
            .filter(|&(_, owner)| is_shared[owner])
            .map(|(&file, _)| file)
            .collect();
        undecided.iter().for_each(|&file| depths[file] += 1);
    }
    depths
}

fn last_components(path: &str, count: u16) -> &str {
    let mut slashes = memchr::memrchr_iter(b'/', path.as_bytes());
    slashes.nth(usize::from(count) - 1).map_or(path, |slash| &path[slash + 1..])
}

#[test]
fn slots_are_numbered_in_their_order() {
    let options = ReadOptions {
        framing: Framing::Lines,
        decoding: Decoding::default(),
        max_record: 1,
        split_size: None,
    };
    for count in [1, 3, 70_000] {
        let splits = vec![Split::StandardInput { input: 0 }; count as usize];
        let plan =
            Plan { options, files: Vec::new(), input_ends: Vec::new(), name_depths: Vec::new(), splits };
        let slots =
            (0..count).flat_map(|split| [0, plan.last_piece()].map(|piece| Some(Slot { split, piece })));
        assert!(slots.chain([None]).map(|slot| plan.sequence_of(slot)).is_sorted_by(|a, b| a < b));
    }
}
