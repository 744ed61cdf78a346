//! A Streaming job's conf, read once into a form that is known to be valid.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem::Finder;
use protocol::{JobConf, keys};

use super::field_selection::FieldSelection;
use super::framing::{Decoder, Encoder, Framing};
use super::key_fields::KeyFields;
use super::properties::{self, FRAMINGS};
use super::record::{Kind, Kinds};
use super::script::{CommandLine, Rules, Script};
use super::settings::{Settings, class_name, unsupported_class};
use super::shuffle_keys::{Partitioner, ShuffleKeys};
use crate::compression::Codec;
use crate::input::DEFAULT_MAX_RECORD;

pub struct Spec {
    /// With `${name}` expanded, for the scripts alone.
    pub conf: JobConf,
    pub input: InputSpec,
    pub mapper: Stage,
    /// `None` for a map-only job.
    pub reduce: Option<ReduceSpec>,
    pub output: OutputSpec,
    pub map_attempts: NonZeroU32,
    /// Makes even a small job spill, in runs of at most this many bytes.
    pub spill_every: Option<usize>,
    /// Settings that probably do not do what their author meant.
    pub warnings: Vec<String>,
}

pub struct InputSpec {
    pub format: InputFormat,
    /// What ends a record, in place of line ends.
    pub delimiter: Option<Vec<u8>>,
    pub max_record: usize,
    pub recursive: bool,
    pub min_split: u64,
    pub max_split: u64,
    pub wanted_maps: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InputFormat {
    Text,
    KeyValue { separator: u8 },
    NLine { lines: NonZeroU64 },
}

pub enum Stage {
    Identity,
    FieldSelection(FieldSelection),
    Script(Box<Script>),
}

pub struct ReduceSpec {
    pub keys: ShuffleKeys,
    pub combiner: Option<Script>,
    /// Follows `aggregate`, if [`ShuffleKeys::has_items`].
    pub reducer: Stage,
    pub attempts: NonZeroU32,
}

pub struct OutputSpec {
    pub kinds: Kinds,
    pub separator: Vec<u8>,
    pub codec: Option<Codec>,
    /// Whether a part with no record is left out.
    pub is_lazy: bool,
    /// NullOutputFormat.
    pub is_discarded: bool,
}

impl Spec {
    pub fn parse(conf: &JobConf) -> Result<Spec> {
        let conf = &properties::expand_all(conf)?;
        properties::refuse_unsupported(conf)?;
        FRAMINGS.iter().try_for_each(|name| framing(conf, name).map(drop))?;
        let settings = Settings(conf);
        let input = InputSpec::parse(settings)?;
        let is_escaped_tab = |(name, value): &(&str, &str)| {
            name.ends_with("separator") && *value == r"\t" && !name.contains("fieldsel")
        };
        let escaped_tab =
            |(name, _)| format!(r"as in Hadoop, {name}=\t means a backslash and a t; a tab is the default");
        let mut warnings: Vec<_> = conf.iter().filter(is_escaped_tab).map(escaped_tab).collect();

        let is_keyed = matches!(input.format, InputFormat::KeyValue { .. });
        let read = Kinds { key: if is_keyed { Kind::Text } else { Kind::Offset }, value: Kind::Text };
        let mut mapper = Stage::parse(settings, Side::Map, read)?;
        if let Stage::Script(script) = &mut mapper
            && settings.flag("stream.map.input.ignoreKey", input.format == InputFormat::Text)?
        {
            script.encoder.separator = None;
        }
        let mut kinds = mapper.writes(read, Side::Map);

        let partitions: u64 = conf.parse(properties::REDUCES)?.unwrap_or(1);
        let too_many = || format!("{partitions} reducers are more than the limit of {}", u16::MAX);
        let partitions = u16::try_from(partitions).ok().with_context(too_many)?;
        let mut reduce = None;
        if partitions > 0 {
            let spec = ReduceSpec::parse(settings, partitions, kinds, &mut warnings)?;
            kinds = spec.reducer.writes(kinds, Side::Reduce);
            reduce = Some(spec);
        }
        let output = OutputSpec::parse(settings, kinds)?;
        let spill_every = conf.size("stream.debug.spill.every")?.map(|size| size.max(128) as usize);
        Ok(Spec {
            conf: conf.clone(),
            input,
            mapper,
            reduce,
            output,
            map_attempts: attempts(conf, "map")?,
            spill_every,
            warnings,
        })
    }

    /// Panics in a map-only job.
    pub fn reducing(&self) -> &ReduceSpec {
        self.reduce.as_ref().expect("the job has reducers")
    }
}

const BLOCK_SIZE: u64 = 128 << 20;
const AGGREGATE_CLASSES: [&str; 2] = ["ValueAggregatorReducer", "ValueAggregatorCombiner"];

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Map,
    Reduce,
}

impl Side {
    fn pick<T>(self, map: T, reduce: T) -> T {
        if self == Side::Map { map } else { reduce }
    }
}

impl InputSpec {
    fn parse(settings: Settings<'_>) -> Result<Self> {
        let conf = settings.0;
        let format = match settings.class(properties::INPUT_FORMAT) {
            None | Some("TextInputFormat") => InputFormat::Text,
            Some("KeyValueTextInputFormat") => {
                let name = "mapreduce.input.keyvaluelinerecordreader.key.value.separator";
                InputFormat::KeyValue { separator: settings.separator(name)?.as_bytes()[0] }
            }
            Some("NLineInputFormat") => InputFormat::NLine {
                lines: conf.parse("mapreduce.input.lineinputformat.linespermap")?.unwrap_or(NonZeroU64::MIN),
            },
            Some(other) => {
                let known = "TextInputFormat, KeyValueTextInputFormat or NLineInputFormat";
                return Err(unsupported_class("-inputformat", other, known));
            }
        };
        let max_split = conf.size("mapreduce.input.fileinputformat.split.maxsize")?.filter(|&size| size > 0);
        Ok(InputSpec {
            format,
            delimiter: conf
                .get("textinputformat.record.delimiter")
                .filter(|text| !text.is_empty())
                .map(Vec::from),
            max_record: conf
                .size("input.max.record")?
                .map_or(DEFAULT_MAX_RECORD, |size| size.clamp(4, 1 << 30) as usize),
            recursive: settings.flag("mapreduce.input.fileinputformat.input.dir.recursive", false)?,
            min_split: conf.size("mapreduce.input.fileinputformat.split.minsize")?.unwrap_or(1).max(1),
            max_split: conf.size("dfs.blocksize")?.unwrap_or(BLOCK_SIZE).min(max_split.unwrap_or(u64::MAX)),
            wanted_maps: conf.parse("mapreduce.job.maps")?.and_then(NonZeroU64::new),
        })
    }
}

impl Stage {
    fn parse(settings: Settings<'_>, side: Side, reads: Kinds) -> Result<Self> {
        let Some(command) = settings.0.get(side.pick(properties::MAPPER, properties::REDUCER)) else {
            return Ok(Stage::Identity);
        };
        let identity = side.pick("IdentityMapper", "IdentityReducer");
        Ok(match settings.command_class(command) {
            None => Stage::Script(Box::new(script(
                settings,
                side.pick("mapper", "reducer"),
                command,
                side,
                reads,
            )?)),
            Some(class) if class == identity => Stage::Identity,
            Some("FieldSelectionMapReduce") => {
                let name =
                    format!("mapreduce.fieldsel.{}.output.key.value.fields.spec", side.pick("map", "reduce"));
                let separator = settings.separator("mapreduce.fieldsel.data.field.separator")?;
                let spec = settings.0.get(&name).unwrap_or("0-:");
                Stage::FieldSelection(FieldSelection::parse(spec, separator).context(name)?)
            }
            Some(_) => {
                let known = format!("a program, {identity} or FieldSelectionMapReduce");
                return Err(unsupported_class(side.pick("-mapper", "-reducer"), command, &known));
            }
        })
    }

    fn writes(&self, reads: Kinds, side: Side) -> Kinds {
        match self {
            Stage::Identity => reads,
            Stage::FieldSelection(selection) => side.pick(Kinds::TEXT, selection.reducer_kinds()),
            Stage::Script(script) => script.decoder.kinds(),
        }
    }
}

impl ReduceSpec {
    fn parse(
        settings: Settings<'_>,
        partitions: u16,
        reads: Kinds,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let has_items = settings.0.get(properties::REDUCER).is_some_and(|command| {
            command.eq_ignore_ascii_case("aggregate") || class_name(command) == AGGREGATE_CLASSES[0]
        });
        let reducer = if has_items { Stage::Identity } else { Stage::parse(settings, Side::Reduce, reads)? };
        let keys = ShuffleKeys {
            partitions,
            partitioner: partitioner(settings, partitions, reads.key, warnings)?,
            comparator: comparator(settings, warnings)?,
            has_items,
        };
        let needs_text = has_items
            || matches!(reducer, Stage::FieldSelection(_))
            || keys.comparator.is_some()
            || matches!(keys.partitioner, Partitioner::Fields(_) | Partitioner::Utf16);
        ensure!(
            reads.key != Kind::Offset || (matches!(reducer, Stage::Identity) && !needs_text),
            "with no -mapper the keys are byte offsets, which the rest of the job cannot use; add -mapper cat"
        );
        ensure!(
            reads.key == Kind::Text || !needs_text,
            "aggregate, field selection and key field options need text, but stream.map.output is binary"
        );
        let combiner = if has_items { None } else { combiner(settings, reads, warnings)? };
        Ok(ReduceSpec { keys, combiner, reducer, attempts: attempts(settings.0, "reduce")? })
    }
}

impl OutputSpec {
    fn parse(settings: Settings<'_>, kinds: Kinds) -> Result<Self> {
        let is_discarded = match settings.class(properties::OUTPUT_FORMAT) {
            None | Some("TextOutputFormat") => false,
            Some("NullOutputFormat") => true,
            Some(other) => {
                return Err(unsupported_class(
                    "-outputformat",
                    other,
                    "TextOutputFormat or NullOutputFormat",
                ));
            }
        };
        let name = "mapreduce.output.fileoutputformat.compress.codec";
        let codec = match settings.class(name) {
            _ if !settings.flag("mapreduce.output.fileoutputformat.compress", false)? => None,
            None | Some("DefaultCodec" | "DeflateCodec") => Some(Codec::Deflate),
            Some("GzipCodec") => Some(Codec::Gzip),
            Some("BZip2Codec") => Some(Codec::Bzip2),
            Some("ZStandardCodec") => Some(Codec::Zstd),
            Some(other) => {
                return Err(unsupported_class(
                    name,
                    other,
                    "GzipCodec, BZip2Codec, ZStandardCodec or DefaultCodec",
                ));
            }
        };
        let separator = settings.0.get("mapreduce.output.textoutputformat.separator").unwrap_or("\t");
        Ok(OutputSpec {
            kinds,
            separator: if kinds.value == Kind::Absent { Vec::new() } else { separator.into() },
            codec,
            is_lazy: settings.flag(properties::LAZY_OUTPUT, false)?,
            is_discarded,
        })
    }
}

fn attempts(conf: &JobConf, side: &str) -> Result<NonZeroU32> {
    Ok(conf.parse(&format!("mapreduce.{side}.maxattempts"))?.unwrap_or(const { NonZeroU32::new(4).unwrap() }))
}

fn script(
    settings: Settings<'_>,
    role: &'static str,
    command: &str,
    side: Side,
    reads: Kinds,
) -> Result<Script> {
    let conf = settings.0;
    let input = side.pick(FRAMINGS[0], FRAMINGS[2]);
    let separator = Some(conf.get(&format!("{input}.field.separator")).unwrap_or("\t").into());
    let timeout = conf.parse::<i64>("mapreduce.task.timeout")?.unwrap_or(600_000);
    Ok(Script {
        role,
        line: CommandLine::parse(command, &conf.list(keys::FILES)).with_context(|| format!("-{role}"))?,
        encoder: Encoder { framing: framing(conf, input)?, kinds: reads, separator },
        decoder: decoder(settings, side)?,
        rules: Rules {
            timeout: (timeout > 0).then(|| Duration::from_millis(timeout.unsigned_abs())),
            status_matters: settings.flag("stream.non.zero.exit.is.failure", true)?,
            may_stop_after: conf.parse("stream.minRecWrittenToEnableSkip_")?,
        },
    })
}

fn decoder(settings: Settings<'_>, side: Side) -> Result<Decoder> {
    let output = side.pick(FRAMINGS[1], FRAMINGS[3]);
    let count = format!("stream.num.{}.output.key.fields", side.pick("map", "reduce"));
    Ok(Decoder {
        framing: framing(settings.0, output)?,
        separator: Finder::new(settings.separator(&format!("{output}.field.separator"))?).into_owned(),
        key_fields: settings.0.parse::<NonZeroU32>(&count)?.map_or(1, |count| count.get() as usize),
    })
}

fn framing(conf: &JobConf, name: &str) -> Result<Framing> {
    Ok(match conf.get(name).unwrap_or("text").trim().to_ascii_lowercase().as_str() {
        "text" => Framing::Text,
        "keyonlytext" => Framing::KeyOnlyText,
        "rawbytes" => Framing::RawBytes,
        "typedbytes" => Framing::TypedBytes,
        other => bail!("{name}={other} is not supported: use text, keyonlytext, rawbytes or typedbytes"),
    })
}

/// A combiner is fed like the reducer, and what it prints must be cut like the mapper's output. A job may run
/// its combiner any number of times, so where the two layouts differ the safe number is zero.
fn combiner(settings: Settings<'_>, reads: Kinds, warnings: &mut Vec<String>) -> Result<Option<Script>> {
    let Some(command) = settings.0.get(properties::COMBINER) else { return Ok(None) };
    match settings.command_class(command) {
        None => {}
        Some(class) if class == "IdentityReducer" || class == AGGREGATE_CLASSES[1] => return Ok(None),
        Some(_) => return Err(unsupported_class("-combiner", command, "a program")),
    }
    let mut script = script(settings, "combiner", command, Side::Reduce, reads)?;
    let printed = std::mem::replace(&mut script.decoder, decoder(settings, Side::Map)?);
    let separator = script.decoder.separator.needle();
    let has_one_layout = script.decoder.kinds() == reads
        && [script.encoder.framing, printed.framing] == [script.decoder.framing; 2]
        && [script.encoder.separator.as_deref(), Some(printed.separator.needle())] == [Some(separator); 2];
    if !has_one_layout {
        warnings.push(
            "the combiner did not run, because the map output, reduce input and reduce output differ in \
             their separator or framing"
                .to_owned(),
        );
    }
    Ok(has_one_layout.then_some(script))
}

fn partitioner(
    settings: Settings<'_>,
    partitions: u16,
    key: Kind,
    warnings: &mut Vec<String>,
) -> Result<Partitioner> {
    const OPTIONS: &str = "mapreduce.partition.keypartitioner.options";
    let count = settings.0.parse::<u32>("num.key.fields.for.partition")?.filter(|&count| count > 0);
    let options = count.map(|count| format!("-k1,{count}"));
    let options = options.as_deref().or(settings.0.get(OPTIONS)).filter(|options| !options.trim().is_empty());
    match (settings.class(properties::PARTITIONER), options) {
        (Some("KeyFieldBasedPartitioner"), None) => Ok(Partitioner::Utf16),
        (Some("KeyFieldBasedPartitioner"), Some(options)) => {
            key_fields(settings, options).map(|fields| Partitioner::Fields(Box::new(fields))).context(OPTIONS)
        }
        (None | Some("HashPartitioner"), _) => {
            if options.is_some() && partitions > 1 {
                let class = "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner";
                warnings.push(format!("the partition fields have no effect without -partitioner {class}"));
            }
            Ok(if key == Kind::Offset { Partitioner::Offset } else { Partitioner::Bytes })
        }
        (Some(other), _) => {
            Err(unsupported_class("-partitioner", other, "KeyFieldBasedPartitioner or HashPartitioner"))
        }
    }
}

fn comparator(settings: Settings<'_>, warnings: &mut Vec<String>) -> Result<Option<KeyFields>> {
    const CLASS: &str = "mapreduce.job.output.key.comparator.class";
    const OPTIONS: &str = "mapreduce.partition.keycomparator.options";
    let options = settings.0.get(OPTIONS).filter(|options| !options.trim().is_empty());
    match settings.class(CLASS) {
        Some("KeyFieldBasedComparator") => {
            options.map(|options| key_fields(settings, options)).transpose().context(OPTIONS)
        }
        None | Some("Text$Comparator") => {
            let class = "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator";
            warnings.extend(options.map(|_| format!("{OPTIONS} has no effect without -D {CLASS}={class}")));
            Ok(None)
        }
        Some(other) => Err(unsupported_class(CLASS, other, "KeyFieldBasedComparator")),
    }
}

fn key_fields(settings: Settings<'_>, options: &str) -> Result<KeyFields> {
    KeyFields::parse(options, settings.separator("mapreduce.map.output.key.field.separator")?)
}
