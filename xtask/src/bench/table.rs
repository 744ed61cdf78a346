//! Results as text: a line for the terminal and the tables of `docs/performance.md`.

use std::fmt::Write;

use anyhow::Result;

use super::results::{Results, RowResult, Timing};
use super::suite::{MYMR, Row, Service, Suite};

/// How many times longer ten times the input may take.
const TENFOLD_GOAL: f64 = 12.0;

pub fn terminal_line(row: &Row, result: &RowResult, cores: usize) -> String {
    let figures = |timing: &Timing| format!("{} s {}", seconds(timing.seconds), size(timing.peak_bytes));
    let mut parts = vec![format!("{:<22}", row.name)];
    if let Some(verdict) = result.verdict(row) {
        let outcome = if verdict.met { "met" } else { "MISSED" };
        parts.push(format!("{:5.2}x goal {:<4} {outcome:<6}", verdict.ratio, row.goal));
    }
    if let Some(timing) = result.engines.get(MYMR) {
        let [memory, serial] = usage(row, timing, cores);
        parts.push(format!("{MYMR} {} s {memory} serial {serial}", seconds(timing.seconds)));
    }
    parts.extend(result.peers(row).iter().map(|(peer, timing)| format!("{peer} {}", figures(timing))));
    parts.extend(result.bound_seconds.map(|bound| format!("bound {} s", seconds(bound))));
    parts.join(" | ")
}

/// One sentence for each pair of rows whose inputs differ tenfold.
pub fn scaling(suite: &Suite, results: &Results) -> Vec<String> {
    let sentence = |row: &Row| {
        let (small, large) = (results.rows.get(&row.name)?, results.rows.get(row.tenth_of.as_ref()?)?);
        let factor = large.engines.get(MYMR)?.seconds / small.engines.get(MYMR)?.seconds;
        let outcome = if factor <= TENFOLD_GOAL { "met" } else { "missed" };
        let (title, from, to) = (&row.title, size(small.input_bytes), size(large.input_bytes));
        Some(format!(
            "{title}: {to} takes {factor:.1} times as long as {from} (goal {TENFOLD_GOAL}, {outcome})."
        ))
    };
    suite.rows().filter_map(sentence).collect()
}

pub fn markdown(suite: &Suite, results: &Results) -> Result<String> {
    let title = |engine: &str| &suite.engines[engine].title;
    let versions: Vec<_> =
        results.versions.iter().map(|(engine, number)| format!("{} {number}", title(engine))).collect();
    let verdicts: Vec<_> = suite.rows().filter_map(|row| results.rows.get(&row.name)?.verdict(row)).collect();
    let met = verdicts.iter().filter(|verdict| verdict.met).count();

    let mut page = String::new();
    writeln!(
        page,
        "Measured on {} cores of an {} with {}.",
        results.cores,
        results.processor,
        versions.join(", ")
    )?;
    writeln!(page, "{met} of {} rows meet their goal. Times are in seconds.", verdicts.len())?;
    for section in &suite.sections {
        writeln!(page, "\n### {}\n", section.title)?;
        writeln!(
            page,
            "| Job | Input | mymr | Fastest peer | Ratio | Goal | Peak memory, mymr / peer | Serial | Others |"
        )?;
        writeln!(page, "| --- | ---: | ---: | --- | ---: | --- | --- | ---: | --- |")?;
        for row in &section.rows {
            let measured =
                results.rows.get(&row.name).and_then(|result| Some((result, result.verdict(row)?)));
            let Some((result, verdict)) = measured else {
                writeln!(page, "| {} | | not measured | | | | | | |", row.title)?;
                continue;
            };
            let timed = |name: &str, time: f64| format!("{name} {}", seconds(time));
            let slower = result
                .peers(row)
                .into_iter()
                .skip(1)
                .map(|(peer, timing)| timed(title(peer), timing.seconds));
            let bound =
                row.bound.as_ref().zip(result.bound_seconds).map(|(bound, time)| timed(&bound.title, time));
            let outcome = match verdict.met {
                true if verdict.ratio >= row.goal => "met",
                true => "at its bound",
                false => "**missed**",
            };
            let [memory, serial] = usage(row, &verdict.mymr, results.cores);
            let cells = [
                row.title.clone(),
                size(result.input_bytes),
                seconds(verdict.mymr.seconds),
                timed(title(verdict.peer), verdict.peer_timing.seconds),
                format!("{:.2}x", verdict.ratio),
                format!("{}x, {outcome}", row.goal),
                format!("{memory} / {}", size(verdict.peer_timing.peak_bytes)),
                serial,
                slower.chain(bound).collect::<Vec<_>>().join(", "),
            ];
            writeln!(page, "| {} |", cells.join(" | "))?;
        }
    }
    writeln!(page, "\n### Ten times the input\n")?;
    for sentence in scaling(suite, results) {
        writeln!(page, "- {sentence}")?;
    }
    Ok(page)
}

pub fn seconds(seconds: f64) -> String {
    let decimals = match seconds {
        ..0.1 => 3,
        0.1..10.0 => 2,
        _ => 1,
    };
    format!("{seconds:.decimals$}")
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..500_000 => format!("{bytes} B"),
        500_000..995_000_000 => format!("{:.0} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// mymr's peak memory and serial share. Those of a client say nothing about the worker that did the job.
fn usage(row: &Row, timing: &Timing, cores: usize) -> [String; 2] {
    // A service's memory and processor time are not counted.
    let peak = (row.service != Some(Service::Worker)).then(|| size(timing.peak_bytes));
    let serial = timing.serial_share(cores).filter(|_| row.service.is_none());
    [peak, serial.map(|share| format!("{:.0}%", share * 100.0))]
        .map(|text| text.unwrap_or_else(|| "-".to_owned()))
}
