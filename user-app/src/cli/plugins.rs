//! `user-app new` and `inspect`, which need no worker.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{Globals, wrong_call};
use crate::{scaffold, shipment};

#[derive(clap::Args)]
pub struct NewOptions {
    /// The new crate's folder, whose last part names it
    name: PathBuf,
}

#[derive(clap::Args)]
pub struct InspectOptions {
    /// A compiled library, a crate folder, `wordcount` or `examples`
    plugin: String,
}

pub fn new(globals: &Globals, NewOptions { name: folder }: &NewOptions) -> Result<ExitCode> {
    scaffold::create(folder, scaffold::crate_name(folder).map_err(wrong_call)?)?;
    let result = serde_json::json!({ "folder": folder.canonicalize()?.to_string_lossy() });
    let folder = folder.to_string_lossy();
    let word = shlex::try_quote(&folder)?;
    globals.print(&result, |_| {
        format!(
            "Created {folder}. The job is in {folder}/src/lib.rs. Run it with\n  \
             user-app run --plugin {word} --input {word}/sample.txt --output -\n"
        )
    })
}

pub fn inspect(globals: &Globals, InspectOptions { plugin }: &InspectOptions) -> Result<ExitCode> {
    let library = shipment::find_library(plugin, || Ok(None))?.map(std::path::absolute).transpose()?;
    let name = library.as_deref().map_or(Some(plugin.as_str()), |path| path.to_str());
    let description = task_processor::inspect(name.context("the library's path is not UTF-8")?)?;
    globals.print(&description, ToString::to_string)
}
