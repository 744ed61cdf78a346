//! Charts as inline SVG. Widths are percentages, so they fit any window while their text keeps its size.

use indicatif::HumanBytes;
use maud::{Markup, html};
use protocol::{Phase, Report};

use crate::cli::render::phase_name;

const LANE_HEIGHT: usize = 22;
const PARTITIONS_HEIGHT: f64 = 150.0;
/// Beyond this many, a bar stands for the largest of several neighbouring partitions.
const MOST_BARS: usize = 200;

/// The phases, and under them one lane of tasks for each thread or process.
pub fn timeline(report: &Report) -> Markup {
    let phases: Vec<(Phase, f64, f64)> = report
        .phases
        .iter()
        .scan(0.0, |clock, &(phase, seconds)| {
            Some((phase, std::mem::replace(clock, *clock + seconds), seconds))
        })
        .collect();
    let ends = phases.iter().map(|(_, start, seconds)| start + seconds);
    let total = ends.chain(report.timeline.iter().map(|span| span.end)).fold(1e-6, f64::max);
    let mut lanes: Vec<u32> = report.timeline.iter().map(|span| span.lane).collect();
    lanes.sort_unstable();
    lanes.dedup();

    let bar = |phase: Phase, start: f64, seconds: f64, label: &str| {
        html! {
            rect class=(phase_name(phase)) x=(percent(start, total)) width=(percent(seconds, total)) height="100%" {
                title { (label) ": " (duration(seconds)) ", from " (duration(start)) }
            }
        }
    };
    html! {
        ul.legend {
            @for &(phase, _, seconds) in &phases {
                li { i class=(phase_name(phase)) {} (phase_name(phase)) " " span.muted { (duration(seconds)) } }
            }
        }
        div #timeline .timeline {
            span { "Phases" }
            svg.phases height=(LANE_HEIGHT / 2) role="img" aria-label="Phases" {
                @for &(phase, start, seconds) in &phases { (bar(phase, start, seconds, &phase_name(phase))) }
            }
            @for &lane in &lanes {
                span { "Lane " (lane) }
                svg.lane height=(LANE_HEIGHT) role="img" aria-label={ "Tasks of lane " (lane) } {
                    @for span in report.timeline.iter().filter(|span| span.lane == lane) {
                        (bar(span.phase, span.start, span.end - span.start, &span.label))
                    }
                }
            }
            span {}
            svg.axis height="18" {
                @for tick in ticks(total) {
                    line x1=(percent(tick, total)) x2=(percent(tick, total)) y2="16" {}
                    text x=(percent(tick, total)) dx="4" y="14" { (duration(tick)) }
                }
            }
        }
    }
}

pub fn partitions(sizes: &[u64]) -> Markup {
    let per_bar = sizes.len().div_ceil(MOST_BARS).max(1);
    let bars = sizes.len().div_ceil(per_bar) as f64;
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let mean = sizes.iter().sum::<u64>() / sizes.len().max(1) as u64;
    let height = |bytes: u64| PARTITIONS_HEIGHT * bytes as f64 / largest.max(1) as f64;
    let mean_line = PARTITIONS_HEIGHT - height(mean);
    html! {
        p.muted { "Largest " (HumanBytes(largest)) ", mean " (HumanBytes(mean)) " (dashed)" }
        svg #partitions .partitions height=(PARTITIONS_HEIGHT + 20.0) role="img" aria-label="Bytes in each partition" {
            @for (index, group) in sizes.chunks(per_bar).enumerate() {
                @let (number, bytes) = (index * per_bar..).zip(group.iter().copied()).max_by_key(|part| part.1).unwrap_or_default();
                rect x=(percent(index as f64 + 0.1, bars)) width=(percent(0.8, bars))
                    y=(PARTITIONS_HEIGHT - height(bytes)) height=(height(bytes)) {
                    title { "Partition " (number) ": " (HumanBytes(bytes)) }
                }
                @if index % (bars as usize).div_ceil(16) == 0 {
                    text x=(percent(index as f64 + 0.5, bars)) y=(PARTITIONS_HEIGHT + 16.0) { (index * per_bar) }
                }
            }
            line x2="100%" y1=(mean_line) y2=(mean_line) {}
        }
    }
}

pub fn heavy_keys(keys: &[(String, u64)]) -> Markup {
    let heaviest = keys.iter().map(|(_, bytes)| *bytes).max().unwrap_or(0).max(1);
    html! {
        div #heavy-keys .keys {
            @for (key, bytes) in keys {
                code title=(key) { (key) }
                svg height="12" aria-hidden="true" { rect width=(percent(*bytes as f64, heaviest as f64)) height="100%" rx="2" {} }
                span.muted { (HumanBytes(*bytes)) }
            }
        }
    }
}

/// Three digits at most, and no trailing zeros.
fn duration(seconds: f64) -> String {
    let (amount, unit) = if 0.0 < seconds && seconds < 1.0 { (seconds * 1e3, "ms") } else { (seconds, "s") };
    let scale = [100.0, 10.0].into_iter().find(|scale| amount * scale < 1000.0).unwrap_or(1.0);
    format!("{} {unit}", (amount * scale).round() / scale)
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.3}%", 100.0 * part.max(0.0) / whole)
}

/// Round times from zero, with room for a label after the last.
fn ticks(total: f64) -> impl Iterator<Item = f64> {
    let magnitude = 10_f64.powf((total / 8.0).log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * magnitude);
    let step = steps.into_iter().find(|step| total / step <= 8.0).unwrap_or(10.0 * magnitude);
    (0..8).map(move |index| f64::from(index) * step).take_while(move |&tick| tick < 0.94 * total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round() {
        assert_eq!(ticks(12.0).collect::<Vec<_>>(), [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]);
        assert_eq!(ticks(300.0).collect::<Vec<_>>(), [0.0, 50.0, 100.0, 150.0, 200.0, 250.0]);
    }

    #[test]
    fn one_large_partition_among_thousands_stays_visible() {
        let mut sizes = vec![1; 10_000];
        sizes[7777] = 5_000_000;
        let chart = partitions(&sizes).into_string();
        assert_eq!(chart.matches("<rect").count(), MOST_BARS);
        assert!(chart.contains("Partition 7777: 4.77 MiB"));
    }
}
