//! The access file: where a worker listens, and the key that both sides prove they hold.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::wire::DEFAULT_PORT;

/// The name in every worker's certificate. The key identifies a worker, so any host name may reach it.
pub(crate) const CERTIFICATE_NAME: &str = "mymr-worker";

const WARNING: &str = "# Whoever has this file can run any program as the worker's user. Keep it private.\n";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Where a client on the worker's own machine finds it.
    pub address: SocketAddr,
    pub(crate) certificate: String,
    pub(crate) private_key: String,
}

impl Access {
    /// `mymr/access.toml` in the user's config folder.
    pub fn default_path() -> Result<PathBuf> {
        let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let folder = named.or_else(|| Some(env::home_dir()?.join(".config")));
        Ok(folder
            .context("there is no home folder; name an access file with --access")?
            .join("mymr/access.toml"))
    }

    /// New credentials, for the default address.
    pub fn generate() -> Result<Access> {
        let pair = rcgen::generate_simple_self_signed([CERTIFICATE_NAME.to_owned()])?;
        Ok(Access {
            address: SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), DEFAULT_PORT),
            certificate: pair.cert.pem(),
            private_key: pair.signing_key.serialize_pem(),
        })
    }

    pub fn read(path: &Path) -> Result<Access> {
        let bytes =
            fs::read(path).with_context(|| format!("cannot read the access file {}", path.display()))?;
        // The parser's own message would quote the key.
        toml::from_slice(&bytes).map_err(|_| anyhow!("{} is not a mymr access file", path.display()))
    }

    /// Replaces the file in one step. Only its owner can read it.
    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let path = std::path::absolute(path)?;
            let folder = path.parent().context("it is not a file name")?;
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(format!("{WARNING}{}", toml::to_string(self)?).as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write the access file {}", path.display()))
    }
}
