//! Writes a new plugin crate, with its own copy of `plugin-api`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use protocol::keys::SHIPPED_PLUGINS;
use toml::{Table, Value};

const TEMPLATE: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../template/manifest.toml")),
    ("src/lib.rs", include_str!("../template/lib.rs")),
    ("job.toml", include_str!("../template/job.toml")),
    ("sample.txt", include_str!("../template/sample.txt")),
    (".gitignore", "/out.txt\n/target\n/task\n"),
];

const PLUGIN_API_SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/plugin_api_sources.rs"));

/// The last part of `folder`, if it can name a crate.
pub fn crate_name(folder: &Path) -> Result<&str> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character)),
        "`{}` cannot name a crate; begin with a letter and use only a-z, 0-9, - and _",
        folder.display()
    );
    ensure!(
        !SHIPPED_PLUGINS.contains(&name) && name.replace('_', "-") != "plugin-api",
        "`{name}` is the name of a part of mymr; choose another, such as my-{name}"
    );
    Ok(name)
}

/// `folder` must be absent or empty.
pub fn create(folder: &Path, name: &str) -> Result<()> {
    let is_empty = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_empty || !folder.exists(), "{} already exists; choose another name", folder.display());
    for (path, text) in TEMPLATE {
        write(&folder.join(path), &text.replace("{name}", name))?;
    }
    let vendor = folder.join("vendor/plugin-api");
    write(&vendor.join("Cargo.toml"), &plugin_api_manifest()?)?;
    write(&vendor.join("LICENSE"), include_str!("../../LICENSE"))?;
    PLUGIN_API_SOURCES.iter().try_for_each(|(path, text)| write(&vendor.join(path), text))
}

fn write(path: &Path, text: &str) -> Result<()> {
    let made_parent = path.parent().map_or(Ok(()), fs::create_dir_all);
    made_parent
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The crate's manifest, with what it inherits from mymr's workspace filled in.
fn plugin_api_manifest() -> Result<String> {
    let root: Table = include_str!("../../Cargo.toml").parse()?;
    let mut manifest: Table = include_str!("../../plugin-api/Cargo.toml").parse()?;
    manifest.retain(|section, _| !matches!(section, "lints" | "dev-dependencies"));
    for section in ["package", "dependencies"] {
        for (key, value) in manifest[section].as_table_mut().into_iter().flatten() {
            if value.get("workspace").is_some() {
                *value = inherit(&root["workspace"][section][key], value.get("features"));
            }
        }
    }
    Ok(manifest.to_string())
}

fn inherit(shared: &Value, more_features: Option<&Value>) -> Value {
    let Some(Value::Array(more_features)) = more_features else { return shared.clone() };
    let only_version = || Table::from_iter([("version".to_owned(), shared.clone())]);
    let mut dependency = shared.as_table().cloned().unwrap_or_else(only_version);
    let mut features = dependency.get("features").and_then(Value::as_array).cloned().unwrap_or_default();
    features.extend_from_slice(more_features);
    dependency.insert("features".to_owned(), features.into());
    dependency.into()
}
