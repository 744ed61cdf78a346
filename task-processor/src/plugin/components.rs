//! Picks the logic and the two formats that the conf names.

use anyhow::{Context, Result, bail};
use plugin_api::abi::{self, Entry, Logger, LogicInfo, Manifest, Outcome, Parser, Plugin, Renderer};
use plugin_api::{Framing, formats};
use protocol::keys;

use super::inspect::describe_shape;
use super::load;
use super::settings::{Conf, TaskSettings};
use crate::job::Job;

/// The built-in formats, behind the same boundary as a plugin's.
pub static BUILT_IN: Entry = {
    extern "C" fn open(logger: Logger) -> Outcome<Plugin<'static>> {
        abi::open(formats::built_in, logger)
    }
    Entry { version: abi::VERSION, open }
};

pub struct Components {
    plugin: &'static Entry,
    pub logic_index: usize,
    pub logic: LogicInfo,
    pub framing: Framing,
    input: Format,
    output: Format,
}

struct Format {
    name: String,
    owner: &'static Entry,
    index: usize,
}

impl Components {
    pub fn load(job: &Job) -> Result<Components> {
        let name = job.conf.get(keys::PLUGIN).context("the job has no plugin; pass --plugin")?;
        let plugin = load::shipped(name).map_or_else(|| load::library(&job.folder.plugin()), Ok);
        let plugin = plugin.with_context(|| format!("cannot load {name}"))?;
        let owners = [(plugin, manifest_of(plugin)?), (&BUILT_IN, manifest_of(&BUILT_IN)?)];

        let logic_index = owners[0].1.find_logic(job.conf.get(keys::LOGIC))?;
        let logic = owners[0].1.logics[logic_index].clone();
        log::info!("loaded logic `{}` ({}) from {name}", logic.name, describe_shape(logic.shape));
        let choose = |kind: &str, key: &str, default: &str, names: fn(&Manifest) -> Vec<&str>| {
            let wanted = job.conf.get(key).or(logic.presets.get(key).map(String::as_str)).unwrap_or(default);
            for ((owner, manifest), source) in owners.iter().zip([name, "the built-in formats"]) {
                if let Some(index) = names(manifest).iter().position(|&name| name == wanted) {
                    log::info!("loaded {kind} format `{wanted}` from {source}");
                    return Ok((Format { name: wanted.to_owned(), owner, index }, manifest));
                }
            }
            let known =
                owners.iter().flat_map(|(_, manifest)| names(manifest)).collect::<Vec<_>>().join(", ");
            bail!("there is no {kind} format `{wanted}`; pass --{kind}-format with one of: {known}")
        };
        let (input, manifest) = choose("input", keys::INPUT_FORMAT, formats::DEFAULT_INPUT, |manifest| {
            manifest.input_formats.iter().map(|format| format.name.as_str()).collect()
        })?;
        let framing = manifest.input_formats[input.index].framing;
        let (output, _) = choose("output", keys::OUTPUT_FORMAT, formats::DEFAULT_OUTPUT, |manifest| {
            manifest.output_formats.iter().map(String::as_str).collect()
        })?;
        Ok(Components { plugin, logic_index, logic, framing, input, output })
    }

    pub fn open(&self) -> Result<Plugin<'static>> {
        load::open(self.plugin)
    }

    /// Call this once the logic has asked for its columns.
    pub fn parser(&self, settings: &TaskSettings) -> Result<Parser<'static>> {
        let Format { name, owner, index } = &self.input;
        let parser = load::open(owner)?.parser(*index, &mut settings.lend())?;
        if let Some(column) = settings.ignored_column() {
            bail!(
                "the job reads the column `{column}`, but the input format `{name}` has no columns; pass --input-format csv or jsonl"
            );
        }
        Ok(parser)
    }

    pub fn renderer(&self, conf: &Conf) -> Result<Renderer<'static>> {
        load::open(self.output.owner)?.renderer(self.output.index, &mut TaskSettings::new(conf).lend())
    }
}

pub fn manifest_of(entry: &Entry) -> Result<Manifest> {
    Ok(serde_json::from_str(load::open(entry)?.manifest()?.get())?)
}
