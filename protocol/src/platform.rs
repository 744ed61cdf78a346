//! What a plugin must be built for.

use std::process::Command;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    /// As in a Rust target name: `x86_64` or `aarch64`.
    pub architecture: String,
    pub glibc: Option<(u32, u32)>,
}

impl Platform {
    pub fn current() -> Platform {
        Platform { architecture: std::env::consts::ARCH.to_owned(), glibc: glibc_version() }
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&answer).ok()?.strip_prefix("glibc ")?.trim().split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
