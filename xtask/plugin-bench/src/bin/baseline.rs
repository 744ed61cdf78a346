//! What a job costs with no engine around the library or system call that it depends on.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use anyhow::{Result, bail};
use flate2::bufread::MultiGzDecoder;
use jieba_rs::Jieba;
use walkdir::WalkDir;

const BLOCK: usize = 512 << 10;

fn main() -> Result<()> {
    match &env::args().collect::<Vec<_>>()[1..] {
        [task, path] if task == "read" => read(path),
        [task, path] if task == "gunzip" => gunzip(path),
        [task, path] if task == "jieba" => count_chinese_words(path),
        _ => bail!("usage: baseline read|gunzip|jieba PATH"),
    }
}

/// Reads a file, or each file of a folder, on all cores.
fn read(path: &str) -> Result<()> {
    let mut blocks = Vec::new();
    for entry in WalkDir::new(path) {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_file() {
            blocks.extend((0..metadata.len()).step_by(BLOCK).map(|offset| (entry.path().to_owned(), offset)));
        }
    }
    let read_block = |buffer: &mut Vec<u8>, (path, offset): &(_, u64)| {
        buffer.resize(BLOCK, 0);
        File::open(path)?.read_at(buffer, *offset)?;
        Ok(())
    };
    fold_on_all_cores(&blocks, read_block).map(drop)
}

fn gunzip(path: &str) -> Result<()> {
    let decoder = MultiGzDecoder::new(BufReader::with_capacity(BLOCK, File::open(path)?));
    io::copy(&mut BufReader::with_capacity(BLOCK, decoder), &mut io::sink())?;
    Ok(())
}

fn count_chinese_words(path: &str) -> Result<()> {
    let (jieba, text) = (Jieba::new(), fs::read_to_string(path)?);
    let lines: Vec<&str> = text.lines().collect();
    let batches: Vec<&[&str]> = lines.chunks(4096).collect();
    let tables = fold_on_all_cores(&batches, |counts: &mut HashMap<&str, u64>, batch| {
        for token in batch.iter().flat_map(|line| jieba.cut(line, true)) {
            if token.word.chars().any(char::is_alphanumeric) {
                *counts.entry(token.word).or_default() += 1;
            }
        }
        Ok(())
    })?;
    let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
    for (word, count) in tables.into_iter().flatten() {
        *totals.entry(word).or_default() += count;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for (word, total) in totals {
        writeln!(out, "{word}\t{total}")?;
    }
    Ok(out.flush()?)
}

/// Returns each thread's state.
fn fold_on_all_cores<T: Sync, S: Default + Send>(
    items: &[T],
    step: impl Fn(&mut S, &T) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = S::default();
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            step(&mut state, item)?;
        }
        Ok(state)
    };
    let cores = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    })
}
