//! Keeps the values of secret-looking keys out of everything that is stored or shown.

use std::mem;
use std::ops::Range;

use bstr::ByteSlice;

use crate::{JobConf, Report};

const MASK: &str = "********";

/// A shorter value, such as `true`, is too likely to occur in a log for another reason.
const SHORTEST_REDACTED: usize = 6;

impl JobConf {
    /// This conf with the values of secret-looking keys hidden. Show no other form.
    ///
    /// A value may hold settings of its own, as in `DB_PASSWORD=x` or `load.py --api-key x`. Such a line is
    /// hidden from the secret on. So are a URL's password, and a secret that is repeated in another value.
    pub fn masked(&self) -> JobConf {
        let redactor = Redactor::new(self);
        let mask_line = |line: &str| match secret_start(line) {
            Some(start) => format!("{}{MASK}", mask_urls(&line[..start])),
            None => mask_urls(line),
        };
        let mask = |key, value: &str| match looks_secret(key) {
            true => MASK.to_owned(),
            false => redactor.text(&value.split('\n').map(mask_line).collect::<Vec<_>>().join("\n")),
        };
        self.iter().map(|(key, value)| (key, mask(key, value))).collect()
    }
}

/// Hides a conf's secrets in text that a job wrote.
pub struct Redactor {
    /// Longest first, so that a secret which holds another is hidden whole.
    secrets: Vec<String>,
}

impl Redactor {
    pub fn new(conf: &JobConf) -> Redactor {
        let mut secrets = Vec::new();
        for (key, value) in conf.iter() {
            for line in value.lines() {
                secrets.extend(line.split("://").skip(1).filter_map(|url| Some(&url[url_password(url)?])));
                if looks_secret(key) {
                    secrets.push(line);
                } else if let Some(start) = secret_start(line) {
                    // The secret may be the rest of the line, a quoted string or only the next word.
                    secrets.push(&line[start..]);
                    secrets.extend(
                        ['"', '\'']
                            .map(|quote| line[start..].strip_prefix(quote)?.split(quote).next())
                            .into_iter()
                            .flatten(),
                    );
                    secrets.extend(line[start..].split([' ', '"', '\'']).find(|word| !word.is_empty()));
                }
            }
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_REDACTED);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Redactor { secrets: secrets.into_iter().map(str::to_owned).collect() }
    }

    pub fn bytes(&self, text: Vec<u8>) -> Vec<u8> {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, MASK))
    }

    pub fn text(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    /// Hides them in every part of a report that a job or its conf can word.
    pub fn report(&self, report: &mut Report) {
        let labels = report.timeline.iter_mut().map(|span| &mut span.label);
        let keys = report.heavy_keys.iter_mut().map(|(key, _)| key);
        let messages = report.failure.iter_mut().chain(&mut report.warnings);
        for text in messages.chain(labels).chain(keys).chain([&mut report.output]) {
            *text = self.text(text);
        }
        for (name, count) in mem::take(&mut report.counters) {
            let own = name.strip_prefix("user.").map(|own| format!("user.{}", self.text(own)));
            let total = report.counters.entry(own.unwrap_or(name)).or_default();
            *total = total.saturating_add(count);
        }
    }
}

/// Where the value of the line's first secret-looking `NAME=VALUE` or `--NAME VALUE` begins.
fn secret_start(line: &str) -> Option<usize> {
    line.match_indices(['=', ' ', '\t']).find_map(|(at, separator)| {
        let name = line[..at].rsplit([' ', '\t', '=', '/']).next().filter(|name| looks_secret(name))?;
        if separator == "=" {
            return Some(at + 1);
        }
        let value = line[at..].trim_start();
        let is_flag = name.trim_start_matches(['"', '\'']).starts_with('-');
        (is_flag && !value.is_empty() && !value.starts_with("--")).then(|| line.len() - value.len())
    })
}

fn mask_urls(line: &str) -> String {
    let mut pieces: Vec<_> = line.split("://").map(str::to_owned).collect();
    for url in &mut pieces[1..] {
        if let Some(password) = url_password(url) {
            url.replace_range(password, MASK);
        }
    }
    pieces.join("://")
}

/// The password in `user:password@host/path`, which follows a `://`. It may hold a bare `@` or `/`.
fn url_password(text: &str) -> Option<Range<usize>> {
    let url = text.split(char::is_whitespace).next()?;
    let (user, rest) = url.split_once(':')?;
    let (first_part, _) = rest.split_once('@')?;
    let is_port = first_part.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    if is_port || user.contains(['/', '[']) {
        return None;
    }
    let host_end = rest[first_part.len()..].find(['/', '?']).map_or(rest.len(), |at| first_part.len() + at);
    let start = user.len() + 1;
    Some(start..start + rest[..host_end].rfind('@')?)
}

fn looks_secret(key: &str) -> bool {
    const MARKS: &[&str] =
        &["secret", "password", "passwd", "passphrase", "credential", "accesskey", "apikey", "privatekey"];
    let squeezed = key.to_ascii_lowercase().replace(['.', '_', '-'], "");
    MARKS.iter().any(|mark| squeezed.contains(mark)) || squeezed.ends_with("token")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conf() -> JobConf {
        JobConf::from_iter([
            ("fs.s3a.secret.key", "wJalrXUtnFEMI"),
            ("environment", "LANG=C\nDB_PASSWORD=two words\nMODE=fast"),
            ("mapper", "load.py --api-key=k3y-k3y --fast"),
            ("input.path", "secrets/day=1"),
            ("tokenizer", "whitespace"),
        ])
    }

    #[test]
    fn only_secrets_are_masked() {
        let mut expected = conf();
        expected.set("fs.s3a.secret.key", "********");
        expected.set("environment", "LANG=C\nDB_PASSWORD=********\nMODE=fast");
        expected.set("mapper", "load.py --api-key=********");
        assert_eq!(conf().masked(), expected);
    }

    #[test]
    fn passwords_are_found_in_urls_and_after_flags() {
        let shown = |value| JobConf::from_iter([("a", value)]).masked().get("a").unwrap().to_owned();
        for (value, expected) in [
            ("pg://u:pw@db/x redis://:p@s@cache", "pg://u:********@db/x redis://:********@cache"),
            ("s3://KEY:se/cret@bucket/a@b", "s3://KEY:********@bucket/a@b"),
            ("m.sh -password  'a b' c", "m.sh -password  ********"),
        ] {
            assert_eq!(shown(value), expected);
        }
        for value in
            ["hdfs://host:9000/a@b", "s3://b/a:b@c", "grep password log", "m.sh --no-password --fast"]
        {
            assert_eq!(shown(value), value);
        }
    }

    #[test]
    fn secrets_are_hidden_in_other_text() {
        let shown = Redactor::new(&conf()).text("wJalrXUtnFEMI, two words, k3y-k3y, whitespace");
        assert_eq!(shown, "********, ********, ********, whitespace");
    }
}
