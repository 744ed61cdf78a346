//! Reads flags, separators and class names from a conf in the way that Hadoop writes them.

use std::path::Path;

use anyhow::{Error, Result, anyhow, bail, ensure};
use protocol::{JobConf, keys};

#[derive(Clone, Copy)]
pub struct Settings<'a>(pub &'a JobConf);

impl<'a> Settings<'a> {
    pub fn flag(self, name: &str, default: bool) -> Result<bool> {
        match self.0.get(name).map(|text| text.trim().to_ascii_lowercase()).as_deref() {
            None | Some("") => Ok(default),
            Some("true") => Ok(true),
            Some("false") => Ok(false),
            Some(other) => bail!("{name}={other}: write true or false"),
        }
    }

    /// A separator that is searched for. The default is a tab.
    pub fn separator(self, name: &str) -> Result<&'a str> {
        let separator = self.0.get(name).unwrap_or("\t");
        ensure!(!separator.is_empty(), "{name} is empty, so nothing can be cut at it");
        Ok(separator)
    }

    pub fn class(self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(class_name)
    }

    /// The class that a `-mapper`, `-combiner` or `-reducer` names, or `None` if it names a program.
    pub fn command_class(self, command: &str) -> Option<&str> {
        let (package, name) = command.trim().rsplit_once('.')?;
        let is_class = package.contains('.')
            && name.starts_with(char::is_uppercase)
            && name.contains(char::is_lowercase)
            && command.trim().chars().all(|letter| letter.is_alphanumeric() || "._$".contains(letter));
        let is_shipped = |file: &&str| Path::new(file.rsplit('#').next().unwrap_or(file)).ends_with(command);
        (is_class && !self.0.list(keys::FILES).iter().any(is_shipped)).then(|| class_name(command))
    }
}

/// Hadoop's own classes lose their package. Any other keeps it, and so matches none of them.
pub fn class_name(class: &str) -> &str {
    let class = class.trim();
    class.strip_prefix("org.apache.hadoop.").and_then(|rest| rest.rsplit('.').next()).unwrap_or(class)
}

pub fn unsupported_class(option: &str, class: &str, known: &str) -> Error {
    anyhow!("{option}: the class {class} is not supported, because mymr runs no Java; use {known}")
}
