//! Measures one row: the engines take turns, and a time counts only if the output is the agreed one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::harness::Harness;
use super::results::{RowResult, Timing};
use super::suite::{MYMR, Row};

/// A peer whose best of several runs is this many times another's median is not run again. One run is no evidence,
/// since a busy machine can double it.
const OUT_OF_REACH: f64 = 1.3;

#[derive(Clone, Copy, clap::Args)]
pub struct Limits {
    /// The most runs of each engine on a row
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// No further round starts once a row has taken this long
    #[arg(long, default_value_t = 5)]
    seconds: u64,
}

/// `engines` has the peers before mymr. If it has none, mymr is held to the `stored` result.
pub fn measure(
    harness: &mut Harness<'_>,
    row: &Row,
    engines: &[&str],
    stored: Option<&RowResult>,
    limits: Limits,
) -> Result<RowResult> {
    harness.serve(row.service)?;
    if let Some(script) = &row.prepare {
        harness.run_script(row, script).context("cannot prepare the row")?;
    }
    let input_bytes = harness.warm(row)?;
    let mut agreed = None;
    if engines == [MYMR] {
        let stored = stored.context("no checksum is stored yet; run the row once with a peer")?;
        agreed = Some(("an earlier peer", stored.checksum.clone()));
    }

    let start = Instant::now();
    let mut runs: BTreeMap<&str, Vec<Timing>> = BTreeMap::new();
    let mut bound_runs = Vec::new();
    let mut contenders = engines.to_vec();
    for _ in 0..limits.rounds {
        for &engine in &contenders {
            let (timing, checksum) =
                harness.run_engine(row, engine).with_context(|| format!("{engine} failed"))?;
            let (first, expected) = agreed.get_or_insert_with(|| (engine, checksum.clone()));
            ensure!(
                checksum == *expected,
                "CRC and size differ: {engine} wrote {checksum}, {first} {expected}"
            );
            runs.entry(engine).or_default().push(timing);
        }
        if let Some(bound) = row.bound.as_ref().filter(|_| engines.contains(&MYMR)) {
            bound_runs.push(harness.run_script(row, &bound.script).context("the bound failed")?);
        }
        if start.elapsed() > Duration::from_secs(limits.seconds) {
            break;
        }
        let seconds = |engine: &str| Timing::median(&runs[engine]).seconds;
        let peers = contenders.iter().filter(|&&engine| engine != MYMR);
        let fastest = peers.map(|peer| seconds(peer)).fold(f64::INFINITY, f64::min);
        let is_in_reach =
            |runs: &[Timing]| runs.len() < 2 || runs.iter().any(|run| run.seconds <= fastest * OUT_OF_REACH);
        contenders.retain(|&engine| engine == MYMR || is_in_reach(&runs[engine]));
    }

    let (_, checksum) = agreed.context("no engine ran")?;
    // Engines that sat this run out keep their figures, as long as they did the same work.
    let mut result = stored.filter(|stored| stored.checksum == checksum).cloned().unwrap_or_default();
    result.engines.extend(runs.iter().map(|(&engine, runs)| (engine.to_owned(), Timing::median(runs))));
    if !bound_runs.is_empty() {
        result.bound_seconds = Some(Timing::median(&bound_runs).seconds);
    }
    Ok(RowResult { input_bytes, checksum, ..result })
}
