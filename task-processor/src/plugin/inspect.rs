//! Lists what a plugin offers.

use std::fmt;

use anyhow::{Context, Result};
use plugin_api::abi::{Manifest, Shape};
use serde::Serialize;

use super::components::manifest_of;
use super::load;

#[derive(Serialize)]
pub struct Description {
    #[serde(flatten)]
    plugin: Manifest,
    built_in: Manifest,
}

/// `plugin` is a shipped plugin's name or a library's path. The library is loaded into this process.
pub fn inspect(plugin: &str) -> Result<Description> {
    let entry = load::shipped(plugin).map_or_else(|| load::library(&std::path::absolute(plugin)?), Ok);
    let entry = entry.with_context(|| format!("cannot load {plugin}"))?;
    Ok(Description { plugin: manifest_of(entry)?, built_in: manifest_of(&super::components::BUILT_IN)? })
}

pub fn describe_shape(shape: Shape) -> &'static str {
    match shape {
        Shape::Single => "one instance",
        Shape::MapOnly => "parallel, map only",
        Shape::Shuffle { stateful: true, .. } => "parallel, with one reducer per partition",
        Shape::Shuffle { combines: true, .. } => "parallel, with a combine",
        Shape::Shuffle { .. } => "parallel, sorted by key",
    }
}

impl fmt::Display for Description {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let default = self.plugin.find_logic(None).ok();
        writeln!(out, "Logics (--logic):")?;
        for (index, logic) in self.plugin.logics.iter().enumerate() {
            let mark = if default == Some(index) { "default; " } else { "" };
            writeln!(out, "  {} ({mark}{})", logic.name, describe_shape(logic.shape))?;
            if !logic.about.is_empty() {
                writeln!(out, "      {}", logic.about)?;
            }
            logic.options.iter().try_for_each(|(key, about)| writeln!(out, "      -D {key}: {about}"))?;
            logic
                .presets
                .iter()
                .try_for_each(|(key, value)| writeln!(out, "      {key} is {value} unless set"))?;
        }
        let inputs =
            |manifest: &Manifest| manifest.input_formats.iter().map(|format| format.name.clone()).collect();
        let kinds: [(&str, [Vec<String>; 2]); 2] = [
            ("Input formats (--input-format)", [inputs(&self.plugin), inputs(&self.built_in)]),
            (
                "Output formats (--output-format)",
                [self.plugin.output_formats.clone(), self.built_in.output_formats.clone()],
            ),
        ];
        for (heading, [own, built_in]) in kinds {
            writeln!(out, "{heading}:")?;
            own.iter().try_for_each(|name| writeln!(out, "  {name}"))?;
            writeln!(out, "  built in: {}", built_in.join(", "))?;
        }
        Ok(())
    }
}
