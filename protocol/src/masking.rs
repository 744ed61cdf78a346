//! Keeps the values of secret-looking keys out of everything that is stored or shown.

use bstr::ByteSlice;

use crate::JobConf;

const MASK: &str = "********";

/// A shorter value, such as `true`, is too likely to occur in a log for another reason.
const SHORTEST_REDACTED: usize = 6;

impl JobConf {
    /// This conf with the values of secret-looking keys hidden. Show no other form.
    ///
    /// A value may hold settings of its own, as in `DB_PASSWORD=x` or `load.py --api-key=x`. Such a line is
    /// hidden from the `=` on.
    pub fn masked(&self) -> JobConf {
        let mask_line = |line: &str| match secret_start(line) {
            Some(start) => format!("{}{MASK}", &line[..start]),
            None => line.to_owned(),
        };
        let mask = |key, value: &str| match looks_secret(key) {
            true => MASK.to_owned(),
            false => value.split('\n').map(mask_line).collect::<Vec<_>>().join("\n"),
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
                if looks_secret(key) {
                    secrets.push(line);
                } else if let Some(start) = secret_start(line) {
                    // The secret may be the rest of the line or only its next word.
                    secrets.push(&line[start..]);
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
}

/// Where the value of the line's first secret-looking `NAME=VALUE` begins.
fn secret_start(line: &str) -> Option<usize> {
    let names_a_secret = |&at: &usize| line[..at].rsplit([' ', '=', '/']).next().is_some_and(looks_secret);
    line.match_indices('=').map(|(at, _)| at).find(names_a_secret).map(|at| at + 1)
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
    fn secrets_are_hidden_in_other_text() {
        let shown = Redactor::new(&conf()).text("wJalrXUtnFEMI, two words, k3y-k3y, whitespace");
        assert_eq!(shown, "********, ********, ********, whitespace");
    }
}
