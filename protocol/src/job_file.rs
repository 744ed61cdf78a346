//! A job conf as a TOML file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

use crate::JobConf;

impl JobConf {
    pub fn read(path: &Path) -> Result<JobConf> {
        let read = || JobConf::from_toml(&fs::read(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Dotted keys, quoted keys and tables all spell the same flat keys. An array is a list.
    pub fn from_toml(bytes: &[u8]) -> Result<JobConf> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!malformed, "it is not UTF-8 text; save it as UTF-8");
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let table: Table = text.parse().map_err(|error| syntax_error(&text, &error))?;
        let mut conf = JobConf::default();
        flatten("", table, &mut conf)?;
        Ok(conf)
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a map of strings is valid TOML")
    }
}

/// Gives the line's number and not its text, which may hold a secret.
fn syntax_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let offset = error.span().map_or(0, |span| span.start);
    let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
    let hint = match error.message() {
        message if message.contains("extend") || message.contains("duplicate") => {
            "set each key once, and quote a key that begins with another, as in \"a.b.c\" = 1"
        }
        message if message.contains("escape") => "put text with backslashes in single quotes",
        _ => "a setting looks like input.path = \"a.txt\", with straight quotes around text",
    };
    anyhow!("line {line}: {}; {hint}", error.message().trim_end())
}

fn flatten(prefix: &str, table: Table, conf: &mut JobConf) -> Result<()> {
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        let text = match value {
            Value::Table(table) => {
                flatten(&format!("{key}."), table, conf)?;
                continue;
            }
            Value::Array(items) => {
                items.into_iter().map(|item| scalar(&key, item)).collect::<Result<Vec<_>>>()?.join("\n")
            }
            value => scalar(&key, value)?,
        };
        ensure!(conf.get(&key).is_none(), "{key} is set twice");
        conf.set(key, text);
    }
    Ok(())
}

fn scalar(key: &str, value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Datetime(moment) => Ok(moment.to_string()),
        Value::Array(_) | Value::Table(_) => bail!("{key} may list only text and numbers"),
        value => Ok(value.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "input.path = [\"a b.txt\", \"词.txt\"]\njob.threads = 2\noutput.overwrite = true\n";

    #[test]
    fn every_spelling_gives_the_same_conf() {
        let expected = JobConf::from_iter([
            ("input.path", "a b.txt\n词.txt"),
            ("job.threads", "2"),
            ("output.overwrite", "true"),
        ]);
        let spellings: [Vec<u8>; 7] = [
            CLEAN.into(),
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
            CLEAN.replace('\n', "\r").into(),
            format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "'input.path'='''\r\na b.txt\r\n词.txt'''\r\n\"job.threads\"='2'\r\noutput.overwrite='true'".into(),
            "# Mine\n[input]\npath = ['a b.txt', '词.txt',]\n\n[job]\n threads = 2 \n[output]\noverwrite = true".into(),
            expected.to_toml().into(),
        ];
        for spelling in spellings {
            assert_eq!(JobConf::from_toml(&spelling).unwrap(), expected, "{}", spelling.escape_ascii());
        }
    }

    #[test]
    fn mistakes_are_named() {
        let check = |text: &[u8], expected: &str| {
            let message = JobConf::from_toml(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        };
        check(b"a = 1\ninput.path = a.txt", "line 2");
        check(b"a.b = 1\n\"a.b\" = 2", "a.b is set twice");
        check(b"a.b = 1\na.b.c = 2", "quote a key");
        check(b"a = \"data\\logs\"", "single quotes");
        check(b"a = [[1]]", "only text and numbers");
        check(b"a = 'caf\xe9'", "save it as UTF-8");
    }
}
