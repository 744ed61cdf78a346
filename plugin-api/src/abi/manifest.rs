//! What a plugin says about itself. It crosses the boundary as JSON, so it can gain fields.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::Framing;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub logics: Vec<LogicInfo>,
    pub input_formats: Vec<InputFormatInfo>,
    pub output_formats: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogicInfo {
    pub name: String,
    pub about: String,
    pub is_default: bool,
    pub shape: Shape,
    /// Conf keys with their descriptions.
    pub options: Vec<(String, String)>,
    /// Conf values that hold unless the job sets others.
    pub presets: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    #[default]
    Single,
    MapOnly,
    Shuffle {
        combines: bool,
        /// Whether the order of a key's values can be observed.
        ordered: bool,
        /// Whether one reducer must see a whole partition.
        stateful: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputFormatInfo {
    pub name: String,
    pub framing: Framing,
}

impl Manifest {
    /// The index of the named logic, or else of the default or only one.
    pub fn find_logic(&self, name: Option<&str>) -> Result<usize> {
        let is_wanted =
            |logic: &LogicInfo| name.map_or(logic.is_default || self.logics.len() == 1, |n| n == logic.name);
        if let Some(index) = self.logics.iter().position(is_wanted) {
            return Ok(index);
        }
        let known = self.logics.iter().map(|logic| logic.name.as_str()).collect::<Vec<_>>().join(", ");
        match name {
            Some(name) => bail!("the plugin has no logic `{name}`; pass --logic with one of: {known}"),
            None => bail!("the plugin has no default logic; pass --logic with one of: {known}"),
        }
    }
}
