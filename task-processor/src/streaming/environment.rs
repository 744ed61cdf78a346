//! The variables that a script gets on top of the job's environment.

use std::sync::LazyLock;

use protocol::{JobConf, keys};
use regex::{Captures, Regex};

use super::attempt::{Attempt, Task};
use super::properties::{self, VARIABLE_PREFIX, variable_name};

/// In rising order of precedence: defaults, the job's properties, the task's, and `-cmdenv`.
pub fn variables(attempt: &Attempt<'_>) -> Vec<(String, String)> {
    let streaming = attempt.streaming;
    let conf = &streaming.spec.conf;
    let is_map = matches!(attempt.task, Task::Map { .. });
    let mut variables =
        child_variables(conf, if is_map { "mapreduce.map.env" } else { "mapreduce.reduce.env" });
    let mut set = |names: &[&str], value: &dyn ToString| {
        let value = value.to_string();
        if value.len() < MAX_VALUE {
            variables.extend(names.iter().map(|name| (variable_name(name), value.clone())));
        }
    };

    set(&[properties::REDUCES], &1);
    set(&[properties::JOB_NAME], &conf.get(keys::NAME).unwrap_or_default());
    set(&["mapreduce.input.fileinputformat.inputdir"], &conf.list(keys::INPUT).join(","));
    set(&["mapreduce.output.fileoutputformat.outputdir"], &conf.get(keys::OUTPUT).unwrap_or_default());
    for (name, value) in conf.iter() {
        if !keys::CORE.contains(&name) && !name.starts_with(VARIABLE_PREFIX) {
            set(&[name], &value);
        }
    }

    let plan = &streaming.plan;
    let task = format!("{}_{}_{:06}", plan.id, if is_map { 'm' } else { 'r' }, attempt.task.index());
    set(&["mapreduce.job.maps"], &plan.map_count);
    set(&["mapreduce.job.id", "mapred.job.id"], &format!("job_{}", plan.id));
    set(&["mapreduce.task.id", "mapred.tip.id"], &format!("task_{task}"));
    set(&["mapreduce.task.attempt.id", "mapred.task.id"], &format!("attempt_{task}_{}", attempt.number));
    set(&["mapreduce.task.partition", "mapred.task.partition"], &attempt.task.index());
    set(&["mapreduce.task.ismap", "mapred.task.is.map"], &is_map);
    if let Task::Map { split, .. } = attempt.task {
        set(&["mapreduce.map.input.file", "map.input.file"], &split.file.location.uri());
        set(&["mapreduce.map.input.start", "map.input.start"], &split.range.start);
        set(&["mapreduce.map.input.length", "map.input.length"], &split.length());
    }
    variables.extend(with_prefix(conf, VARIABLE_PREFIX));
    variables
}

/// Linux starts no program with a longer variable.
const MAX_VALUE: usize = 127 << 10;

/// What `mapreduce.map.env` and its kin set. A value may refer to the job's environment as `$NAME`.
fn child_variables(conf: &JobConf, property: &str) -> Vec<(String, String)> {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$([[:word:]]+)").expect("a valid pattern"));
    let list = conf.get(property).or(conf.get("mapred.child.env")).unwrap_or_default();
    let listed = list.split(',').filter_map(|assignment| assignment.split_once('='));
    let listed = listed.map(|(name, value)| (name.trim().to_owned(), value.to_owned()));
    let inherited = |reference: &Captures<'_>| std::env::var(&reference[1]).unwrap_or_default();
    let expand =
        |(name, value): (String, String)| (name, REFERENCE.replace_all(&value, inherited).into_owned());
    listed.chain(with_prefix(conf, &format!("{property}."))).map(expand).collect()
}

fn with_prefix(conf: &JobConf, prefix: &str) -> impl Iterator<Item = (String, String)> {
    conf.iter()
        .filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value.to_owned())))
}
