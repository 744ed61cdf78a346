//! Writes results into `docs/`: as JSON, as the tables of the performance page and as the README's chart.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::results::Results;
use super::suite::Suite;
use super::{chart, table};
use crate::shell;

const START: &str = "<!-- `cargo xtask bench --publish` writes from here -->\n";
const END: &str = "<!-- to here -->\n";

pub fn publish(suite: &Suite, results: &Results) -> Result<()> {
    results.save(&docs("performance.json"))?;
    for (path, text) in render(suite, results)? {
        fs::write(&path, text)?;
        println!("Wrote {}", path.display());
    }
    Ok(())
}

fn render(suite: &Suite, results: &Results) -> Result<[(PathBuf, String); 2]> {
    let path = docs("performance.md");
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let around = page.split_once(START).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        around.with_context(|| format!("{} needs the lines\n{START}{END}", path.display()))?;
    let page = format!("{before}{START}\n{}\n{END}{after}", table::markdown(suite, results)?);
    Ok([(path, page), (docs("performance.svg"), chart::svg(suite, results)?)])
}

fn docs(name: &str) -> PathBuf {
    shell::workspace().join("docs").join(name)
}
