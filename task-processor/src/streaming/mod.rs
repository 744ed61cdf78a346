//! Hadoop Streaming jobs.

pub mod properties;

use anyhow::Result;
use protocol::JobConf;

/// Fails if the conf asks for something that is malformed or not supported.
pub fn check(conf: &JobConf) -> Result<()> {
    properties::refuse_unsupported(conf)
}
