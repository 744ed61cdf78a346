//! Checks a plugin library and loads it.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use elf::ElfBytes;
use elf::endian::AnyEndian;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use plugin_api::abi::{self, Entry, Logger, Plugin, Text};

const NOT_A_PLUGIN: &str = "it is not a mymr plugin; pass a crate folder, or the lib*.so of a crate that is a `cdylib` and calls `plugin!`";

pub fn shipped(name: &str) -> Option<&'static Entry> {
    match name {
        "wordcount" => Some(&plugin_wordcount::ENTRY),
        "examples" => Some(&plugin_examples::ENTRY),
        _ => None,
    }
}

/// The library is never unloaded. None of its code runs unless it looks like a plugin for this machine.
pub fn library(path: &Path) -> Result<&'static Entry> {
    // SAFETY: A job's library is never changed in place.
    let contents = unsafe { memmap2::Mmap::map(&File::open(path)?) }.context(NOT_A_PLUGIN)?;
    let symbol = entry_symbol(&contents)?;
    // SAFETY: A plugin is trusted code, and its initialisers are part of it.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }?;
    // SAFETY: In every ABI version the symbol is a structure that starts with that version.
    let (entry, version) = unsafe {
        let entry = *library.get::<*const Entry>(symbol.as_str())?;
        (entry, *entry.cast::<u32>())
    };
    let ours = abi::VERSION;
    ensure!(
        version == ours,
        "it has ABI version {version}, and this mymr has {ours}; rebuild it with this mymr's plugin-api"
    );
    std::mem::forget(library);
    // SAFETY: The version matches, so this is an `Entry`, and its library stays loaded.
    Ok(unsafe { &*entry })
}

/// A plugin object for the calling thread.
pub fn open(entry: &Entry) -> Result<Plugin<'static>> {
    extern "C" fn write(level: usize, line: Text<'_>) {
        let level = log::Level::iter().nth(level.saturating_sub(1)).unwrap_or(log::Level::Trace);
        log::log!(level, "{}", line.get());
    }
    (entry.open)(Logger { max_level: log::max_level() as usize, write }).get()
}

fn entry_symbol(contents: &[u8]) -> Result<String> {
    let Ok(file) = ElfBytes::<AnyEndian>::minimal_parse(contents) else {
        let is_mach_o = contents.starts_with(&[0xCF, 0xFA, 0xED, 0xFE]);
        ensure!(
            !is_mach_o && !contents.starts_with(b"MZ"),
            "it was built for another system; build it for Linux"
        );
        bail!(NOT_A_PLUGIN);
    };
    let (theirs, ours) = (architecture(file.ehdr.e_machine), std::env::consts::ARCH);
    ensure!(theirs == ours, "it was built for {theirs}, and this machine is {ours}; build it for {ours}");

    let (symbols, names) = file.dynamic_symbol_table().ok().flatten().context(NOT_A_PLUGIN)?;
    let versions = file.symbol_version_table().ok().flatten();
    let (mut entry, mut needed) = (None, Vec::new());
    for (index, symbol) in symbols.iter().enumerate() {
        let name = names.get(symbol.st_name as usize).unwrap_or_default();
        if name.starts_with(abi::SYMBOL_PREFIX) && !symbol.is_undefined() {
            ensure!(
                entry.replace(name).is_none(),
                "it holds several plugins; call `plugin!` in one crate only"
            );
        }
        let requirement =
            versions.as_ref().and_then(|versions| versions.get_requirement(index).ok().flatten());
        if let Some(version) = requirement.filter(|needs| needs.flags & elf::abi::VER_FLG_WEAK == 0) {
            needed = needed.max(version.name.strip_prefix("GLIBC_").map(numbers).unwrap_or_default());
        }
    }
    let entry = entry.context(NOT_A_PLUGIN)?;
    // SAFETY: The call returns a static C string.
    let present = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_str()?;
    if needed > numbers(present) {
        let needed = needed.iter().map(u32::to_string).collect::<Vec<_>>().join(".");
        bail!(
            "it needs glibc {needed}, and this machine has {present}; pass its crate folder as --plugin, or build \
             it with `cargo zigbuild --release --target {ours}-unknown-linux-gnu.{present}`"
        );
    }
    Ok(entry.to_owned())
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|number| number.parse().ok()).collect()
}

fn architecture(machine: u16) -> &'static str {
    match machine {
        elf::abi::EM_X86_64 => "x86_64",
        elf::abi::EM_AARCH64 => "aarch64",
        elf::abi::EM_386 => "x86",
        elf::abi::EM_ARM => "arm",
        elf::abi::EM_RISCV => "riscv64",
        elf::abi::EM_PPC64 => "powerpc64",
        elf::abi::EM_S390 => "s390x",
        _ => "another architecture",
    }
}
