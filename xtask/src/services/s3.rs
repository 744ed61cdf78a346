//! SeaweedFS, as an S3 server with one bucket.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::daemon::{Daemon, free_ports};
use crate::shell::Run;
use crate::tools::Tools;

pub struct S3 {
    pub endpoint: String,
    _server: Daemon,
    _folder: TempDir,
}

pub const BUCKET: &str = "mymr";
pub const KEY: &str = "test-key";
pub const SECRET: &str = "test-secret-4c1f";

impl S3 {
    pub fn start(tools: &Tools) -> Result<S3> {
        tools.program("curl", "curl")?;
        let installed = tools.folder("seaweedfs-4.18", |folder| {
            let mut install = Command::new("micromamba");
            install.args([
                "create",
                "--yes",
                "--quiet",
                "--channel",
                "conda-forge",
                "seaweedfs=4.18",
                "--prefix",
            ]);
            install.arg(folder.join("env")).run().context("SeaweedFS is installed with micromamba")
        })?;
        let folder = TempDir::new()?;
        let ports = free_ports::<8>()?;
        let mut command = Command::new(installed.join("env/bin/weed"));
        command.current_dir(&folder).args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"]);
        command.args(["-volume.max=100", "-volume.minFreeSpace=100MiB", "-s3", "-s3.port.iceberg=0"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        for (role, ports) in ["s3", "master", "volume", "filer"].into_iter().zip(ports.chunks(2)) {
            command.args([format!("-{role}.port={}", ports[0]), format!("-{role}.port.grpc={}", ports[1])]);
        }
        command.env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET);

        let endpoint = format!("http://127.0.0.1:{}", ports[0]);
        let make_bucket = || {
            let mut curl = Command::new("curl");
            curl.args([
                "--fail",
                "--max-time",
                "10",
                "--noproxy",
                "*",
                "--request",
                "PUT",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
            ]);
            curl.args(["--user", &format!("{KEY}:{SECRET}"), &format!("{endpoint}/{BUCKET}")]);
            curl.output().is_ok_and(|output| output.status.success())
        };
        let server = Daemon::start(&mut command, &folder.path().join("log"), make_bucket)?;
        Ok(S3 { endpoint, _server: server, _folder: folder })
    }

    /// Points a client at this server, and at nothing else that the caller's own AWS variables name.
    pub fn configure(&self, command: &mut Command) {
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
            command.env_remove(name);
        }
        command.env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET);
        // Should a test take the keys away, a request for others still stays on loopback.
        command.env("AWS_ENDPOINT_URL", &self.endpoint).env("AWS_METADATA_ENDPOINT", &self.endpoint);
        command.env("MYMR_TEST_S3", format!("s3://{BUCKET}"));
    }
}
