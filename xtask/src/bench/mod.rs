//! `cargo xtask bench`: times mymr beside other engines. `docs/performance.md` gives the method.

mod chart;
mod harness;
pub mod on_spark;
mod publish;
mod results;
mod rounds;
mod suite;
mod table;

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Result, ensure};
use globset::{Glob, GlobSetBuilder};

use self::harness::Harness;
use self::results::Results;
use self::suite::{MYMR, Row, Service, Suite};
use crate::shell::{self, Run};
use crate::tools::Tools;

const PACKAGES: [&str; 6] =
    ["user-app", "worker-server", "task-processor", "plugin-wordcount", "plugin-examples", "plugin-bench"];

#[derive(clap::Args)]
pub struct Args {
    /// The rows to run, by name or pattern, such as 'sort*' [default: all]
    rows: Vec<Glob>,
    /// Run only these engines. mymr alone is checked against the stored checksum, and its time is not stored
    #[arg(long, value_delimiter = ',')]
    engines: Vec<String>,
    /// Also run Hadoop and Spark
    #[arg(long)]
    slow: bool,
    #[command(flatten)]
    limits: rounds::Limits,
    /// Where inputs and results.json are kept, about 10 GB [default: target/bench]
    #[arg(long, env = "MYMR_BENCH_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Use the programs and plugins in this folder instead of building them
    #[arg(long, value_name = "DIR")]
    built: Option<PathBuf>,
    /// Run nothing: show the stored results of the rows
    #[arg(long)]
    list: bool,
    /// Run nothing: write the stored results into docs/
    #[arg(long, conflicts_with_all = ["rows", "list"])]
    publish: bool,
}

/// A row, and the engines to run it on.
type Match<'a> = (&'a Row, Vec<&'a str>);

pub fn run(args: &Args, tools: &Tools) -> Result<()> {
    let suite = Suite::load()?;
    let data = path::absolute(args.data.clone().unwrap_or_else(|| shell::target_dir().join("bench")))?;
    let results_path = data.join("results.json");
    let mut results = Results::load(&results_path)?;
    if args.publish {
        ensure!(
            !results.rows.is_empty(),
            "{} holds no results; run the benchmark first",
            results_path.display()
        );
        return publish::publish(&suite, &results);
    }
    let matches = select(&suite, args)?;
    if args.list {
        for (row, _) in matches {
            let result = results.rows.remove(&row.name).unwrap_or_default();
            println!("{}", table::terminal_line(row, &result, results.cores));
        }
        return Ok(());
    }

    let engines: BTreeSet<&str> = matches.iter().flat_map(|(_, engines)| engines.iter().copied()).collect();
    let python = install(&suite, &engines, tools)?;
    make_inputs(matches.iter().flat_map(|(row, _)| row.inputs()).map(String::as_str), &data, &python)?;
    let built = match &args.built {
        Some(folder) => path::absolute(folder)?,
        None => build(matches.iter().any(|(row, _)| row.service == Some(Service::S3)))?,
    };
    let mut harness = Harness::new(&suite, tools, &data, &built, &python)?;
    describe_machine(&harness, &engines, &mut results)?;

    let mut failed = Vec::new();
    for (row, engines) in &matches {
        match rounds::measure(&mut harness, row, engines, results.rows.get(&row.name), args.limits) {
            Ok(result) => {
                println!("{}", table::terminal_line(row, &result, results.cores));
                results.rows.insert(row.name.clone(), result);
            }
            Err(error) => {
                println!("{:<22} | FAILED: {error:#}", row.name);
                failed.push(row.name.as_str());
                results.rows.entry(row.name.clone()).and_modify(|stale| _ = stale.engines.remove(MYMR));
            }
        }
        if args.engines != [MYMR] {
            results.save(&results_path)?;
        }
    }
    results.rows.retain(|name, _| matches.iter().any(|(row, _)| row.name == *name));
    for sentence in table::scaling(&suite, &results) {
        println!("{sentence}");
    }
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(" "));
    Ok(())
}

fn select<'a>(suite: &'a Suite, args: &Args) -> Result<Vec<Match<'a>>> {
    for engine in &args.engines {
        ensure!(suite.engines.contains_key(engine), "{engine} is none of {:?}", suite.engines.keys());
    }
    let mut patterns = GlobSetBuilder::new();
    for pattern in &args.rows {
        let matcher = pattern.compile_matcher();
        ensure!(suite.rows().any(|row| matcher.is_match(&row.name)), "no row is named {pattern}; see --list");
        patterns.add(pattern.clone());
    }
    let patterns = patterns.build()?;
    let wanted = |engine: &&str| match args.engines.is_empty() {
        true => args.slow || !suite.engines[*engine].slow,
        false => args.engines.iter().any(|name| name == engine),
    };
    let rows = suite.rows().filter(|row| patterns.is_empty() || patterns.is_match(&row.name));
    let matches = rows.map(|row| (row, row.engines().filter(wanted).collect::<Vec<_>>()));
    Ok(matches.filter(|(_, engines)| !engines.is_empty()).collect())
}

/// Returns the folder that holds `python`.
fn install(suite: &Suite, engines: &BTreeSet<&str>, tools: &Tools) -> Result<PathBuf> {
    for (program, package) in [("time", "time"), ("zstd", "zstd"), ("bzip2", "bzip2"), ("rg", "ripgrep")] {
        tools.program(program, package)?;
    }
    let mut requirements = vec!["numpy", "polars"];
    requirements.extend(engines.iter().filter_map(|&engine| suite.engines[engine].python.as_deref()));
    if engines.iter().any(|&engine| suite.engines[engine].slow) {
        tools.program("javac", "default-jdk-headless")?;
        // It also holds Hadoop's jars.
        requirements.push("pyspark");
    }
    tools.python(&requirements)
}

fn make_inputs<'a>(inputs: impl Iterator<Item = &'a str>, data: &Path, python: &Path) -> Result<()> {
    fs::create_dir_all(data)?;
    let missing: Vec<_> = inputs.filter(|input| !data.join(input).exists()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Command::new(python.join("python"))
        .arg(suite::scripts_folder().join("make_data.py"))
        .arg(data)
        .args(missing)
        .run()
}

fn build(needs_s3: bool) -> Result<PathBuf> {
    shell::cargo()
        .args(["build", "--release"])
        .args(needs_s3.then_some("--features=s3"))
        .args(PACKAGES.map(|name| format!("--package={name}")))
        .run()?;
    Ok(shell::target_dir().join("release"))
}

fn describe_machine(harness: &Harness<'_>, engines: &BTreeSet<&str>, results: &mut Results) -> Result<()> {
    results.cores = thread::available_parallelism()?.get();
    results.processor = harness.bash("lscpu | sed -n 's/^Model name: *//p'").read()?;
    for &engine in engines {
        if let Some(script) = &harness.suite.engines[engine].version {
            results.versions.insert(engine.to_owned(), harness.bash(script).read()?);
        }
    }
    Ok(())
}
