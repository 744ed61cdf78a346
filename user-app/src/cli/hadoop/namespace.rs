//! Where a path with no scheme lives under `hadoop` and `hdfs`.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

pub struct Namespace {
    /// What `/` stands for, without a slash at its end. `None` is the real local file system.
    root: Option<String>,
    /// Whether `root` stands in for HDFS, so that `hdfs:///` means it too.
    is_stand_in: bool,
    pub user: String,
}

impl Namespace {
    /// `default_fs` is the command's own setting, which wins over the conf folder's. With neither, the top is
    /// a private folder of the user's or, `on_worker`, the worker's data folder.
    pub fn new(default_fs: Option<String>, on_worker: bool) -> Result<Namespace> {
        let user = user_name();
        let default_fs = match default_fs {
            None if !on_worker => storage::default_fs()?,
            own => own,
        };
        let root = match default_fs.as_deref() {
            None if on_worker => Some(".".to_owned()),
            None => Some(private_folder(&user)?),
            Some(url) if url == "local" || url.starts_with("file:") => None,
            Some(url) => {
                // Hadoop takes a bare HOST:PORT for HDFS, and ignores any path.
                let (scheme, rest) = url.split_once("://").unwrap_or(("hdfs", url));
                let authority = rest.split('/').next().unwrap_or_default();
                ensure!(
                    !authority.is_empty(),
                    "fs.defaultFS is `{url}`, which names no host; write hdfs://HOST:PORT or file:///"
                );
                Some(format!("{scheme}://{authority}"))
            }
        };
        let is_stand_in =
            default_fs.is_none() || root.as_deref().is_some_and(|root| root.starts_with("hdfs:"));
        Ok(Namespace { root, is_stand_in, user })
    }

    /// The path or URL that storage knows `path` by. A slash at its end is kept.
    pub fn locate(&self, path: &str) -> Result<String> {
        ensure!(!path.is_empty(), "a path is empty; is a shell variable unset?");
        let hostless = path.strip_prefix("hdfs://").or(path.strip_prefix("hdfs:"));
        let inner = hostless.filter(|path| self.is_stand_in && path.starts_with('/')).unwrap_or(path);
        let has_scheme = inner.split_once(":/").is_some_and(|(scheme, _)| {
            !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
        });
        let Some(root) = self.root.as_ref().filter(|_| !has_scheme) else { return Ok(path.to_owned()) };

        let mut names = if inner.starts_with('/') { Vec::new() } else { vec!["user", &self.user] };
        for name in inner.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name == ".." {
                names.pop().with_context(|| format!("`{path}' goes above /"))?;
            } else {
                names.push(name);
            }
        }
        let goes_up = |alternative: &String| alternative.split('/').any(|name| name == "..");
        ensure!(
            !storage::expand_braces(&names.join("/"))?.iter().any(goes_up),
            "the braces in `{path}' spell .."
        );
        let end = if inner.ends_with('/') && !names.is_empty() { "/" } else { "" };
        Ok(format!("{root}/{}{end}", names.join("/")))
    }

    pub fn is_top(&self, path: &str) -> bool {
        self.locate(path).ok() == self.locate("/").ok()
    }
}

fn user_name() -> String {
    let name = ["HADOOP_USER_NAME", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(|name| !name.is_empty()));
    // The last part of the home folder is the login name nearly everywhere.
    name.or_else(|| Some(env::home_dir()?.file_name()?.to_str()?.to_owned()))
        .unwrap_or_else(|| "hadoop".to_owned())
}

fn private_folder(user: &str) -> Result<String> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share"))).context("HOME is not set")?;
    let folder = data.join("mymr/hdfs");
    let home = folder.join("user").join(user);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&home)
        .with_context(|| format!("cannot make {}", home.display()))?;
    let text = folder.to_str().filter(|text| !text.contains(['*', '?', '[', '{', '\\']));
    let cause =
        || format!("{} would be read as a pattern; set XDG_DATA_HOME to a plainer folder", folder.display());
    Ok(text.with_context(cause)?.to_owned())
}

#[test]
fn paths_stay_under_the_root() {
    let namespace = Namespace { root: Some("/private".into()), is_stand_in: true, user: "ann".into() };
    for (typed, real) in [
        ("/output", "/private/output"),
        ("in/*.txt", "/private/user/ann/in/*.txt"),
        ("../bob//x/", "/private/user/bob/x/"),
        ("hdfs:///a", "/private/a"),
        ("hdfs:/a", "/private/a"),
        ("12:30/a", "/private/user/ann/12:30/a"),
        ("hdfs://host:9000/a", "hdfs://host:9000/a"),
        ("file:///etc", "file:///etc"),
    ] {
        assert_eq!(namespace.locate(typed).unwrap(), real);
    }
    for typed in ["", "/../etc", "/a/../..", "/{..,a}/etc", "/.{.,x}/etc", "/{.}{.}", "/{a,.{.,x}/b}"] {
        assert!(namespace.locate(typed).is_err(), "{typed}");
    }
}
