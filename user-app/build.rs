//! Embeds the sources of `plugin-api`, so that `user-app new` works however mymr was installed.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new("../plugin-api").canonicalize()?;
    println!("cargo::rerun-if-changed=../plugin-api/src");
    let mut entries = Vec::new();
    let mut pending = vec![root.join("src")];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            entries.push(format!("({:?}, include_str!({path:?})),\n", path.strip_prefix(&root).unwrap()));
        }
    }
    entries.sort();
    let list = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("plugin_api_sources.rs");
    fs::write(list, format!("&[\n{}]", entries.concat()))
}
