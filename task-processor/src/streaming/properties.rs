//! Hadoop's property names: the old ones, those that are refused and those that have no effect.

use anyhow::{Context, Result, bail};
use protocol::{JobConf, keys};

pub const MAPPER: &str = "stream.map.streamprocessor";
pub const COMBINER: &str = "stream.combine.streamprocessor";
pub const REDUCER: &str = "stream.reduce.streamprocessor";
pub const INPUT_FORMAT: &str = "mapred.input.format.class";
pub const OUTPUT_FORMAT: &str = "mapred.output.format.class";
pub const PARTITIONER: &str = "mapred.partitioner.class";
pub const LAZY_OUTPUT: &str = "stream.output.lazy";
pub const JOB_NAME: &str = "mapreduce.job.name";
pub const REDUCES: &str = "mapreduce.job.reduces";
pub const CACHE_FILES: &str = "mapreduce.job.cache.files";
pub const CACHE_ARCHIVES: &str = "mapreduce.job.cache.archives";
pub const DEFAULT_FS: &str = "fs.defaultFS";
/// The four properties that `-io` sets.
pub const FRAMINGS: [&str; 4] =
    ["stream.map.input", "stream.map.output", "stream.reduce.input", "stream.reduce.output"];
/// Followed by the name of a `-cmdenv` variable.
pub const VARIABLE_PREFIX: &str = "stream.env.";

/// The current name of a property.
pub fn current_name(name: &str) -> &str {
    RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new)
}

/// The name of the environment variable that carries a property to the scripts.
pub fn variable_name(property: &str) -> String {
    property.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// Replaces `${property}`, `${env.NAME}` and `${user.name}`. A name with no value stays as it is.
pub fn expand(text: &str, conf: &JobConf) -> Result<String> {
    const MAX_REPLACEMENTS: usize = 100;
    let lookup = |name: &str| match name.strip_prefix("env.") {
        Some(variable) => std::env::var(variable).ok(),
        None if name == "user.name" && conf.get(name).is_none() => std::env::var("USER").ok(),
        None => conf.get(current_name(name)).map(str::to_owned),
    };
    let mut text = text.to_owned();
    for _ in 0..MAX_REPLACEMENTS {
        let reference = text.match_indices("${").find_map(|(start, _)| {
            let end = start + text[start..].find('}')?;
            Some((start..=end, lookup(&text[start + 2..end])?))
        });
        let Some((range, value)) = reference else { return Ok(text) };
        text.replace_range(range, &value);
    }
    bail!("more than {MAX_REPLACEMENTS} ${{...}} replacements; does a property refer to itself?")
}

/// `conf` with its references replaced, except in commands and paths. The result may hold secrets under any
/// name, so it is never stored or shown.
pub(super) fn expand_all(conf: &JobConf) -> Result<JobConf> {
    let expanded =
        |(name, value)| match [MAPPER, COMBINER, REDUCER].contains(&name) || keys::CORE.contains(&name) {
            true => Ok((name, str::to_owned(value))),
            false => Ok((name, expand(value, conf).with_context(|| name.to_owned())?)),
        };
    conf.iter().map(expanded).collect()
}

/// Fails on a property that would change the result and is not supported.
pub(super) fn refuse_unsupported(conf: &JobConf) -> Result<()> {
    for (name, advice) in UNSUPPORTED {
        if let Some(value) = conf.get(name).filter(|value| !matches!(value.trim(), "" | "0")) {
            bail!("{name}={value} is not supported: {advice}");
        }
    }
    Ok(())
}

/// The properties of `conf` that only tune a JVM or a cluster.
pub(super) fn without_effect(conf: &JobConf) -> Vec<&str> {
    let is_tuning = |name: &&str| {
        TUNING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || TUNING_MARKS.iter().any(|mark| name.starts_with("mapred") && name.contains(mark))
    };
    conf.iter().map(|(name, _)| name).filter(is_tuning).collect()
}

const RENAMED: &[(&str, &str)] = &[
    ("dfs.block.size", "dfs.blocksize"),
    ("fs.default.name", DEFAULT_FS),
    ("key.value.separator.in.input.line", "mapreduce.input.keyvaluelinerecordreader.key.value.separator"),
    ("map.output.key.field.separator", "mapreduce.map.output.key.field.separator"),
    ("map.output.key.value.fields.spec", "mapreduce.fieldsel.map.output.key.value.fields.spec"),
    ("mapred.cache.archives", CACHE_ARCHIVES),
    ("mapred.cache.files", CACHE_FILES),
    ("mapred.compress.map.output", "mapreduce.map.output.compress"),
    ("mapred.data.field.separator", "mapreduce.fieldsel.data.field.separator"),
    ("mapred.input.dir.recursive", "mapreduce.input.fileinputformat.input.dir.recursive"),
    ("mapred.input.pathFilter.class", "mapreduce.input.pathFilter.class"),
    ("mapred.job.name", JOB_NAME),
    ("mapred.job.priority", "mapreduce.job.priority"),
    ("mapred.job.queue.name", "mapreduce.job.queuename"),
    ("mapred.line.input.format.linespermap", "mapreduce.input.lineinputformat.linespermap"),
    ("mapred.linerecordreader.maxlength", "mapreduce.input.linerecordreader.line.maxlength"),
    ("mapred.map.child.env", "mapreduce.map.env"),
    ("mapred.map.max.attempts", "mapreduce.map.maxattempts"),
    ("mapred.map.output.compression.codec", "mapreduce.map.output.compress.codec"),
    ("mapred.map.tasks", "mapreduce.job.maps"),
    ("mapred.max.map.failures.percent", "mapreduce.map.failures.maxpercent"),
    ("mapred.max.reduce.failures.percent", "mapreduce.reduce.failures.maxpercent"),
    ("mapred.max.split.size", "mapreduce.input.fileinputformat.split.maxsize"),
    ("mapred.min.split.size", "mapreduce.input.fileinputformat.split.minsize"),
    ("mapred.output.compress", "mapreduce.output.fileoutputformat.compress"),
    ("mapred.output.compression.codec", "mapreduce.output.fileoutputformat.compress.codec"),
    ("mapred.output.compression.type", "mapreduce.output.fileoutputformat.compress.type"),
    ("mapred.output.key.comparator.class", "mapreduce.job.output.key.comparator.class"),
    ("mapred.output.value.groupfn.class", "mapreduce.job.output.group.comparator.class"),
    ("mapred.reduce.child.env", "mapreduce.reduce.env"),
    ("mapred.reduce.max.attempts", "mapreduce.reduce.maxattempts"),
    ("mapred.reduce.tasks", REDUCES),
    ("mapred.skip.map.max.skip.records", "mapreduce.map.skip.maxrecords"),
    ("mapred.skip.reduce.max.skip.groups", "mapreduce.reduce.skip.maxgroups"),
    ("mapred.task.timeout", "mapreduce.task.timeout"),
    ("mapred.text.key.comparator.options", "mapreduce.partition.keycomparator.options"),
    ("mapred.text.key.partitioner.options", "mapreduce.partition.keypartitioner.options"),
    ("mapred.textoutputformat.separator", "mapreduce.output.textoutputformat.separator"),
    ("reduce.output.key.value.fields.spec", "mapreduce.fieldsel.reduce.output.key.value.fields.spec"),
];

const NO_LOST_TASKS: &str = "a job commits only when every task succeeded; handle bad records in the script";
const NO_CUSTOM_FRAMING: &str = "use text, keyonlytext, rawbytes or typedbytes";

const UNSUPPORTED: &[(&str, &str)] = &[
    ("aggregate.max.num.unique.values", "UniqValueCount is always exact; remove the property"),
    ("mapred.combiner.class", "use -combiner"),
    ("mapred.map.runner.class", "use -mapper"),
    ("mapred.mapper.class", "use -mapper"),
    ("mapred.reducer.class", "use -reducer"),
    ("mapreduce.input.pathFilter.class", "choose the files with a glob in -input"),
    ("mapreduce.job.combine.class", "use -combiner"),
    ("mapreduce.job.combiner.group.comparator.class", "group the keys in the combiner"),
    ("mapreduce.job.inputformat.class", "use -inputformat"),
    ("mapreduce.job.map.class", "use -mapper"),
    ("mapreduce.job.output.group.comparator.class", "group the keys in the reducer"),
    ("mapreduce.job.outputformat.class", "use -outputformat"),
    ("mapreduce.job.partitioner.class", "use -partitioner"),
    ("mapreduce.job.reduce.class", "use -reducer"),
    ("mapreduce.map.failures.maxpercent", NO_LOST_TASKS),
    ("mapreduce.map.skip.maxrecords", NO_LOST_TASKS),
    ("mapreduce.reduce.failures.maxpercent", NO_LOST_TASKS),
    ("mapreduce.reduce.skip.maxgroups", NO_LOST_TASKS),
    ("stream.io.identifier.resolver.class", NO_CUSTOM_FRAMING),
    ("stream.recordreader.class", "cut records with textinputformat.record.delimiter"),
];

const TUNING_PREFIXES: &[&str] = &[
    "dfs.client.",
    "dfs.replication",
    "hadoop.",
    "io.",
    "ipc.",
    "mapreduce.fileoutputcommitter.",
    "mapreduce.framework.",
    "mapreduce.job.running.",
    "mapreduce.map.output.compress",
    "tmpjars",
    "yarn.",
];

const TUNING_MARKS: &[&str] = &[
    ".acl",
    ".capacity",
    ".classpath",
    ".compress.type",
    ".counters.",
    ".cpu.",
    ".debug.script",
    ".io.sort.",
    ".java.opts",
    ".jvm.",
    ".line.maxlength",
    ".log.level",
    ".memory.",
    ".merge.",
    ".priority",
    ".queuename",
    ".shuffle.",
    ".slowstart.",
    ".sort.spill.",
    ".speculative",
    ".ubertask.",
    ".ulimit",
    "tracker",
];
