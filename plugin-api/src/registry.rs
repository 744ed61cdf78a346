//! A plugin's components by name.

use anyhow::{Context, Result, ensure};

use crate::abi::{
    EntrySource, InputFormatInfo, IsPlugin, Manifest, Parser, RecordSource, Renderer, Settings, Sink, Slice,
    Task, Text,
};
use crate::input::FormatParser;
use crate::job::AnyJob;
use crate::output::FormatRenderer;
use crate::{InputFormat, Job, OutputFormat, ProcessLogic, Setup};

/// Registers a plugin's components and exports them. Use it once in a crate.
///
/// ```
/// # use plugin_api::prelude::*;
/// # use plugin_api::formats::{Csv as MyInput, Tsv as MyOutput};
/// # #[derive(Default)] struct MyLogic;
/// # impl ProcessLogic for MyLogic { type Key = Bytes; type Value = u64;
/// #     fn process(&mut self, _: Record<'_>, _: &mut Context<Self>) -> Result<()> { Ok(()) } }
/// plugin! {
///     logic "total" => Job::of::<MyLogic>().combine(sum).by_default(),
///     logic "largest" => Job::of::<MyLogic>().combine(max),
///     input "mine" => MyInput,
///     output "mine" => MyOutput,
/// }
/// # fn main() {}
/// ```
///
/// It also defines `fn plugin() -> Registry`, for [`TestJob`](crate::TestJob).
#[macro_export]
macro_rules! plugin {
    (@add $registry:expr;) => { $registry };
    (@add $registry:expr; logic $name:literal => $job:expr $(, $($rest:tt)*)?) => {
        $crate::plugin!(@add $registry.logic($name, $job); $($($rest)*)?)
    };
    (@add $registry:expr; input $name:literal => $format:ty $(, $($rest:tt)*)?) => {
        $crate::plugin!(@add $registry.input::<$format>($name); $($($rest)*)?)
    };
    (@add $registry:expr; output $name:literal => $format:ty $(, $($rest:tt)*)?) => {
        $crate::plugin!(@add $registry.output::<$format>($name); $($($rest)*)?)
    };
    (@add $registry:expr; $($other:tt)*) => {
        compile_error!("expected `logic \"name\" => job`, `input \"name\" => Type` or `output \"name\" => Type`")
    };
    ($($components:tt)*) => {
        /// This plugin's components.
        pub fn plugin() -> $crate::Registry {
            $crate::plugin!(@add $crate::Registry::default(); $($components)*)
        }

        #[doc(hidden)]
        #[unsafe(export_name = concat!("mymr_plugin_", module_path!()))]
        pub static ENTRY: $crate::abi::Entry = {
            extern "C" fn open(logger: $crate::abi::Logger) -> $crate::abi::Outcome<$crate::abi::Plugin<'static>> {
                $crate::abi::open(plugin, logger)
            }
            $crate::abi::Entry { version: $crate::abi::VERSION, open }
        };
    };
}

/// The components of a plugin. [`plugin!`] builds one.
#[derive(Default)]
pub struct Registry {
    logics: Vec<(String, Box<dyn AnyJob>)>,
    inputs: Vec<(InputFormatInfo, Make<Parser<'static>>)>,
    outputs: Vec<(String, Make<Renderer<'static>>)>,
    manifest_json: String,
}

type Make<T> = fn(&mut Setup) -> Result<T>;

impl Registry {
    /// Adds a logic, for `--logic`.
    pub fn logic<L: ProcessLogic>(mut self, name: &str, job: Job<L>) -> Self {
        self.logics.push((name.to_owned(), Box::new(job)));
        self
    }

    /// Adds an input format, for `--input-format`. It hides a built-in one of the same name.
    pub fn input<F: InputFormat>(mut self, name: &str) -> Self {
        self.inputs.push((InputFormatInfo { name: name.to_owned(), framing: F::FRAMING }, |setup| {
            let mut parser = FormatParser::<F>::default();
            parser.format.set_up(setup)?;
            Ok(Parser::new(parser))
        }));
        self
    }

    /// Adds an output format, for `--output-format`. It hides a built-in one of the same name.
    pub fn output<F: OutputFormat>(mut self, name: &str) -> Self {
        self.outputs.push((name.to_owned(), |setup| {
            let mut renderer = FormatRenderer::<F>::default();
            renderer.format.set_up(setup)?;
            Ok(Renderer::new(renderer))
        }));
        self
    }

    /// Adds the formats of `other` behind these.
    pub(crate) fn with_formats_of(mut self, other: Registry) -> Self {
        self.inputs.extend(other.inputs);
        self.outputs.extend(other.outputs);
        self
    }

    pub(crate) fn describe(&self) -> Result<Manifest> {
        let mut manifest = Manifest {
            logics: Vec::new(),
            input_formats: self.inputs.iter().map(|(info, _)| info.clone()).collect(),
            output_formats: self.outputs.iter().map(|(name, _)| name.clone()).collect(),
        };
        for (name, job) in &self.logics {
            ensure!(manifest.logics.iter().all(|logic| logic.name != *name), "two logics are named `{name}`");
            let info = job.info().with_context(|| format!("logic `{name}`"))?;
            manifest.logics.push(crate::abi::LogicInfo { name: name.clone(), ..info });
        }
        Ok(manifest)
    }
}

impl IsPlugin for Registry {
    fn manifest(&mut self) -> Result<Text<'_>> {
        self.manifest_json = serde_json::to_string(&self.describe()?)?;
        Ok(self.manifest_json.as_str().into())
    }

    fn parser(&mut self, format: usize, settings: &mut Settings) -> Result<Parser<'static>> {
        self.inputs[format].1(&mut Setup(settings))
    }

    fn renderer(&mut self, format: usize, settings: &mut Settings) -> Result<Renderer<'static>> {
        self.outputs[format].1(&mut Setup(settings))
    }

    fn map(
        &mut self,
        task: Task,
        settings: &mut Settings,
        source: &mut RecordSource,
        sink: &mut Sink,
    ) -> Result<()> {
        self.logics[task.logic].1.map(task, settings, source, sink)
    }

    fn reduce(
        &mut self,
        task: Task,
        settings: &mut Settings,
        source: &mut EntrySource,
        sink: &mut Sink,
    ) -> Result<()> {
        self.logics[task.logic].1.reduce(task, settings, source, sink)
    }

    fn boundary_length(&mut self, logic: usize, key: Slice<'_, u8>) -> Result<usize> {
        Ok(self.logics[logic].1.boundary_length(key.get()))
    }
}
