//! Turns Hadoop Streaming's options into a job conf.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use protocol::{JobConf, keys};
use storage::Storage;
use task_processor::streaming::properties::{self, VARIABLE_PREFIX, current_name, expand, variable_name};

use super::MapPath;
use super::fetcher::Fetcher;
use super::options::Options;

/// Fails on anything that the job would be refused for, short of looking at its input and output.
pub fn job_conf(options: &Options<'_>, map_path: MapPath<'_>, fetcher: &mut Fetcher<'_>) -> Result<JobConf> {
    if let Some(reader) = options.first("inputreader") {
        bail!(
            "-inputreader {reader} is not supported; cut records with -D textinputformat.record.delimiter=TEXT"
        );
    }
    let written = written_properties(options)?;
    let mut conf = JobConf::default();
    for (name, value) in written.iter() {
        if keys::CORE.contains(&name) && !EXTRA_PROPERTIES.contains(&name) {
            // To Hadoop this is a name like any other, so it is meant for the scripts and not for us.
            conf.set(format!("{VARIABLE_PREFIX}{}", variable_name(name)), value);
        } else {
            conf.set(name, value);
        }
    }
    for assignment in options.all("cmdenv") {
        let (name, value) = split_assignment("cmdenv", assignment)?;
        conf.set(format!("{VARIABLE_PREFIX}{name}"), value);
    }
    for (option, name) in COMMANDS {
        match options.first(option) {
            Some("NONE") if option == "reducer" => conf.set(properties::REDUCES, "0"),
            Some(command) => conf.set(name, command),
            None => {}
        }
    }

    let locate = |path: &str| {
        crate::paths::check_streaming_path(path)?;
        ensure!(
            !path.contains(['\n', '\r']),
            "the path {path:?} holds a line end; does the script have CRLF lines?"
        );
        map_path(&expand(path, &written)?)
    };
    let inputs: Vec<_> = options.all("input").flat_map(split_list).map(locate).collect::<Result<_>>()?;
    ensure!(!inputs.is_empty(), "-input is required; see `user-app streaming -help`");
    conf.set_list(keys::INPUT, &inputs);
    conf.set(keys::OUTPUT, locate(options.first("output").context("-output is required")?)?);
    let files = options.all("file").chain(options.first("files").into_iter().flat_map(split_list));
    let cached = options.all("cacheFile").chain(conf.get(properties::CACHE_FILES));
    conf.set_list(keys::FILES, &side_files(files, cached, &locate, fetcher)?);
    let archives = options.first("archives").into_iter().flat_map(split_list);
    let cached = options.all("cacheArchive").chain(conf.get(properties::CACHE_ARCHIVES));
    conf.set_list(keys::ARCHIVES, &side_files(archives, cached, &locate, fetcher)?);

    let name = conf.get(properties::JOB_NAME).unwrap_or("streaming").to_owned();
    conf.set(keys::NAME, name);
    conf.set(keys::STREAMING, "true");
    task_processor::streaming::check(&conf)?;
    Ok(conf)
}

/// The core keys that `-D` may set.
const EXTRA_PROPERTIES: [&str; 6] =
    [keys::SPARK_MASTER, keys::SPARK_OPTIONS, keys::THREADS, keys::MEMORY, keys::TIME_LIMIT, keys::OVERWRITE];

const COMMANDS: [(&str, &str); 3] =
    [("mapper", properties::MAPPER), ("combiner", properties::COMBINER), ("reducer", properties::REDUCER)];

const OPTIONS_THAT_SET_A_PROPERTY: [(&str, &str); 9] = [
    ("inputformat", properties::INPUT_FORMAT),
    ("jt", "yarn.resourcemanager.address"),
    ("libjars", "tmpjars"),
    ("mapdebug", "mapreduce.map.debug.script"),
    ("numReduceTasks", properties::REDUCES),
    ("outputformat", properties::OUTPUT_FORMAT),
    ("partitioner", properties::PARTITIONER),
    ("reducedebug", "mapreduce.reduce.debug.script"),
    ("tokenCacheFile", "hadoop.token.files"),
];

/// The properties under their current names, with the last setting of each, before any is expanded.
fn written_properties(options: &Options<'_>) -> Result<JobConf> {
    let mut conf = JobConf::default();
    for file in options.all("additionalconfspec").chain(options.all("conf")) {
        for (name, value) in storage::read_hadoop_conf(Path::new(file))? {
            conf.set(current_name(&name), value);
        }
    }
    for option in ["D", "jobconf"] {
        for assignment in options.all(option) {
            let (name, value) = split_assignment(option, assignment)?;
            conf.set(current_name(name), value);
        }
    }
    for (option, name) in OPTIONS_THAT_SET_A_PROPERTY {
        if let Some(value) = options.first(option) {
            conf.set(name, value);
        }
    }
    if let Some(framing) = options.first("io") {
        properties::FRAMINGS.into_iter().for_each(|name| conf.set(name, framing));
    }
    if options.has("lazyOutput") {
        conf.set(properties::LAZY_OUTPUT, "true");
    }
    Ok(conf)
}

fn split_assignment<'a>(option: &str, text: &'a str) -> Result<(&'a str, &'a str)> {
    let pair =
        text.split_once('=').map(|(name, value)| (name.trim(), value)).filter(|pair| !pair.0.is_empty());
    pair.with_context(|| format!("`-{option} {text}` is not of the form NAME=VALUE"))
}

/// Splits at the commas that are not inside a glob's braces.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}' && depth > 0);
        letter == ',' && depth == 0
    };
    list.split(is_separator).filter(|item| !item.is_empty())
}

/// A `local` entry with no scheme is on this machine, whereas a `cached` one is where the job's input is.
fn side_files<'a>(
    local: impl Iterator<Item = &'a str>,
    cached: impl Iterator<Item = &'a str>,
    locate: MapPath<'_>,
    fetcher: &mut Fetcher<'_>,
) -> Result<Vec<String>> {
    let storage = Storage::new(Path::new("."), false)?;
    let cached = cached.flat_map(split_list).map(|entry| (entry, true));
    let mut found = Vec::new();
    for (entry, is_stored) in local.map(|entry| (entry, entry.contains(":/"))).chain(cached) {
        let (path, alias) = entry.split_at(entry.rfind('#').unwrap_or(entry.len()));
        let matches = storage
            .matches(&if is_stored { fetcher.fetch(locate(path)?)? } else { path.to_owned() }, |_| true)?;
        ensure!(!matches.is_empty(), "cannot ship {path}: it does not exist");
        found.extend(matches.iter().map(|file| format!("{}{alias}", file.location)));
    }
    Ok(found)
}
