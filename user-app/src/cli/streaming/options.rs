//! Hadoop Streaming's command line, whose options have one dash and may take several values.

use anyhow::{Result, bail, ensure};

pub const USAGE: &str = "\
Runs a Hadoop Streaming job.

Usage: user-app streaming [OPTION]... -input PATH... -output FOLDER

  -input PATH...          Files, folders and globs; also as a comma list
  -output FOLDER          Gets part-00000 and so on; must not exist
  -mapper COMMAND         No shell reads a command; use sh -c '...' for a pipeline
  -combiner COMMAND
  -reducer COMMAND        Or `aggregate`, or NONE for a map-only job
  -numReduceTasks N       [default: 1]
  -file PATH...           Ships files to the scripts' working folder
  -files LIST             The same for a comma list of PATH[#ALIAS]; also -cacheFile
  -archives LIST          Ships and unpacks .zip, .tar and .tar.gz; also -cacheArchive
  -cmdenv NAME=VALUE      Sets an environment variable of the scripts
  -D NAME=VALUE           Sets a property; also -jobconf, and -conf FILE.xml
  -partitioner CLASS      org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner
  -inputformat CLASS      TextInputFormat, KeyValueTextInputFormat or NLineInputFormat
  -outputformat CLASS     TextOutputFormat or NullOutputFormat
  -io FRAMING             text, keyonlytext, rawbytes or typedbytes
  -lazyOutput             Leaves out empty part files
  -background             Returns once the job is submitted

mymr adds the properties job.threads, job.memory, job.time.limit and output.overwrite.
docs/hadoop.md compares every option and property with Hadoop.";

/// Each option that was given, without its dash, and its value.
pub struct Options<'a>(Vec<(&'static str, &'a str)>);

impl<'a> Options<'a> {
    pub fn parse(arguments: &'a [String]) -> Result<Self> {
        let mut options = Vec::new();
        let mut words = arguments.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            if let Some(property) = word.strip_prefix("-D").filter(|property| !property.is_empty()) {
                options.push(("D", property));
                continue;
            }
            let Some((name, arity)) = lookup(word) else { return Err(unexpected(word)) };
            if arity == Arity::Zero {
                options.push((name, ""));
                continue;
            }
            let Some(value) = words.next_if(|word| lookup(word).is_none()) else {
                bail!("{word} needs a value")
            };
            ensure!(!value.is_empty(), "the value of {word} is empty; is a shell variable unset?");
            options.push((name, value));
            while let Some(value) = words.next_if(|word| arity == Arity::Many && !word.starts_with('-')) {
                options.push((name, value));
            }
        }
        Ok(Options(options))
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |option| option.0 == name).map(|option| option.1)
    }

    /// As in Hadoop, the first of a repeated option counts.
    pub fn first(&self, name: &str) -> Option<&'a str> {
        let mut values = self.all(name);
        let first = values.next()?;
        for other in values.filter(|&other| other != first) {
            log::warn!("`-{name} {other}` is ignored: as in Hadoop, only the first -{name} counts");
        }
        Some(first)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Arity {
    Zero,
    One,
    Many,
}

const KNOWN: [(Arity, &str); 3] = [
    (Arity::Zero, "background debug h help info lazyOutput verbose"),
    (
        Arity::One,
        "D additionalconfspec archives cmdenv combiner conf dfs files fs inputformat inputreader io jobconf jt \
         libjars mapdebug mapper numReduceTasks output outputformat partitioner reducedebug reducer tokenCacheFile",
    ),
    (Arity::Many, "cacheArchive cacheFile file input"),
];

fn known() -> impl Iterator<Item = (&'static str, Arity)> {
    KNOWN.into_iter().flat_map(|(arity, names)| names.split(' ').map(move |name| (name, arity)))
}

fn lookup(word: &str) -> Option<(&'static str, Arity)> {
    let name = word.strip_prefix("--").or(word.strip_prefix('-'))?;
    known().find(|option| option.0 == name)
}

fn unexpected(word: &str) -> anyhow::Error {
    let typed = word.trim_start_matches(['-', '–', '—']).to_lowercase();
    let is_near = |name: &&str| name.len() > 2 && strsim::levenshtein(&name.to_lowercase(), &typed) <= 1;
    let advice = match known().map(|option| option.0).find(is_near) {
        Some(name) => format!("did you mean -{name}?"),
        None if ["threads", "memory"].contains(&typed.as_str()) => format!("write -D job.{typed}=VALUE"),
        None if word.starts_with('-') => "see `user-app streaming -help`".to_owned(),
        None if word.trim().is_empty() => "is there a space after a line's closing backslash?".to_owned(),
        None => "a command of several words needs quotes, as in -mapper 'python3 map.py'".to_owned(),
    };
    anyhow::anyhow!("unexpected argument `{word}`; {advice}")
}
