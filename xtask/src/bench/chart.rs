//! The README's chart: each headline row as a pair of bars, scaled to its fastest peer.

use std::fmt::Write;

use anyhow::Result;

use super::results::Results;
use super::suite::Suite;
use super::table::{seconds, size};

const WIDTH: usize = 850;
const TOP: usize = 52;
const ROW_HEIGHT: usize = 54;
const BAR_LEFT: f64 = 270.0;
const BAR_WIDTH: f64 = 400.0;
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2328}.note{fill:#59636e}.strong{font-weight:600}\
    .page{fill:#fff}.mymr{fill:#d9480f}.peer{fill:#b6bec7}@media(prefers-color-scheme:dark){text{fill:#f0f6fc}\
    .note{fill:#9198a1}.page{fill:#0d1117}.peer{fill:#4a525c}}";

pub fn svg(suite: &Suite, results: &Results) -> Result<String> {
    let headlines = suite.rows().filter(|row| row.headline).filter_map(|row| {
        let result = results.rows.get(&row.name)?;
        Some((row, result.input_bytes, result.verdict(row)?))
    });
    let headlines: Vec<_> = headlines.collect();
    let height = TOP + headlines.len() * ROW_HEIGHT;

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img">"#
    )?;
    writeln!(svg, r#"<style>{STYLE}</style><rect class="page" width="100%" height="100%"/>"#)?;
    let caption =
        format!("Time beside the fastest other engine, on {} cores. Shorter is better.", results.cores);
    writeln!(svg, r#"<title>{caption}</title><text class="note" x="16" y="28">{caption}</text>"#)?;
    for (index, (row, input_bytes, verdict)) in headlines.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate(0 {})">"#, TOP + index * ROW_HEIGHT)?;
        writeln!(svg, r#"<text class="strong" x="16" y="13">{}</text>"#, row.title)?;
        writeln!(svg, r#"<text class="note" x="16" y="33">{}</text>"#, size(*input_bytes))?;
        let (ours, theirs) = (verdict.mymr.seconds, verdict.peer_timing.seconds);
        let peer = &suite.engines[verdict.peer].title;
        let bars = [
            ("mymr", "strong", 0, ours, format!("mymr {} s, {:.1}x", seconds(ours), verdict.ratio)),
            ("peer", "note", 20, theirs, format!("{peer} {} s", seconds(theirs))),
        ];
        for (bar, text, y, time, label) in bars {
            let width = BAR_WIDTH * time / ours.max(theirs);
            writeln!(
                svg,
                r#"<rect class="{bar}" x="{BAR_LEFT}" y="{y}" width="{width:.0}" height="17" rx="2"/>"#
            )?;
            writeln!(
                svg,
                r#"<text class="{text}" x="{:.0}" y="{}">{label}</text>"#,
                BAR_LEFT + width + 8.0,
                y + 13
            )?;
        }
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}
