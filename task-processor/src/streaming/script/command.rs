//! A script's command line: its words, where its program is, and the usual reasons why it cannot run.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

/// Environment variables, of which the last with a name counts.
pub type Variables = [(String, String)];

pub struct CommandLine {
    pub text: String,
    program: String,
    arguments: Vec<String>,
}

impl CommandLine {
    /// `shipped` are the job's `PATH[#ALIAS]` side files. A program named by such a path runs as its copy.
    pub fn parse(text: &str, shipped: &[&str]) -> Result<Self> {
        let mut words = split_words(text).into_iter().map(str::to_owned);
        let mut program = words.next().context("the command is empty")?;
        let path = Path::new(program.rsplit_once("./").map_or(&*program, |(_, below)| below));
        if shipped.iter().any(|file| Path::new(file).ends_with(path))
            && let Some(name) = path.file_name()
        {
            program = name.to_string_lossy().into_owned();
        }
        Ok(CommandLine { text: text.to_owned(), program, arguments: words.collect() })
    }

    /// Looks for the program in `folder`, then on `PATH`.
    pub fn command(&self, folder: &Path, variables: &Variables) -> Result<Command> {
        let mut program = folder.join(&self.program);
        if !program.is_file() {
            let Some(installed) = find_installed(&self.program, variables) else {
                bail!(
                    "`{}` is neither a shipped file nor a program on PATH; if it is a script, ship it with -file",
                    self.program
                );
            };
            program = installed;
        }
        let mut command = Command::new(&program);
        // Java, like a shell, takes a text file with no `#!` for a shell script.
        if head(&program).is_some_and(|head| !head.starts_with(b"#!") && !head.contains(&0)) {
            command = Command::new("/bin/sh");
            command.arg(program);
        }
        command.args(&self.arguments).envs(variables.iter().cloned()).current_dir(folder).env("PWD", folder);
        Ok(command)
    }

    /// The likely cause of a failure, if it is a well-known one. `base` is where the job was submitted.
    pub fn diagnose(
        &self,
        folder: &Path,
        variables: &Variables,
        base: &Path,
        stderr: &[u8],
    ) -> Option<String> {
        if let Some(cause) = diagnose_first_line(&folder.join(&self.program), &self.program, variables) {
            return Some(cause);
        }
        let words = self.arguments.iter().flat_map(|argument| argument.split_whitespace());
        if matches!(self.program.rsplit('/').next(), Some("sh" | "bash" | "dash"))
            && let Some(script) =
                words.clone().find(|word| head(&folder.join(word)).is_some_and(ends_with_crlf))
        {
            return Some(windows_line_ends(script));
        }
        if let Some(operator) =
            self.arguments.iter().find(|word| ["|", "<", ">", "&&"].contains(&word.as_str()))
        {
            return Some(format!(
                "no shell reads the command, so `{operator}` is a plain argument; use sh -c '...'"
            ));
        }
        let is_missing = |word: &&str| {
            let is_script =
                [".py", ".sh", ".pl", ".rb", ".awk", ".js", ".R"].iter().any(|end| word.ends_with(end));
            (is_script || base.join(word).is_file())
                && !folder.join(word).exists()
                && stderr.contains_str(word)
        };
        // A side file that a script opens is named only in its last words.
        let last_line = stderr.lines().next_back().unwrap_or_default().to_str_lossy();
        let quoted = last_line.split(['\'', '"', ' ', ':']).filter(|_| last_line.contains("No such file"));
        let missing = words.chain(quoted).find(is_missing)?;
        let name = Path::new(missing).file_name()?.display();
        Some(if folder.join(name.to_string()).exists() {
            format!("a shipped file loses its folder, so write `{name}` for `{missing}`")
        } else {
            format!("`{missing}` was not shipped; add -file {missing} and open it as `{name}`")
        })
    }
}

/// Hadoop's rules: a space outside quotes ends a word, and so does a quote that opens or closes.
fn split_words(text: &str) -> Vec<&str> {
    let mut quote = None;
    let ends_word = |letter| match (quote, letter) {
        (None, '\'' | '"') => quote.replace(letter).is_none(),
        (None, _) => letter == ' ',
        (Some(_), _) => quote.take_if(|open| *open == letter).is_some(),
    };
    text.split(ends_word).filter(|word| !word.is_empty()).collect()
}

/// Searches the script's own `PATH`, then the job's.
fn find_installed(program: &str, variables: &Variables) -> Option<PathBuf> {
    let own = variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| OsString::from(value));
    let is_program = |path: &PathBuf| {
        path.is_absolute()
            && path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let search = |folders: OsString| {
        std::env::split_paths(&folders).map(|folder| folder.join(program)).find(is_program)
    };
    own.into_iter().chain(std::env::var_os("PATH")).find_map(search)
}

fn diagnose_first_line(script: &Path, name: &str, variables: &Variables) -> Option<String> {
    let head = head(script)?;
    if head.starts_with(b"\xEF\xBB\xBF#!") {
        return Some(format!(
            "`{name}` has a byte order mark before its #! line; save it as UTF-8 without one"
        ));
    }
    let Some(line) = head.lines().next()?.strip_prefix(b"#!") else {
        return (!head.contains(&0)).then(|| format!("`{name}` has no #! line, so it ran as a shell script"));
    };
    let line = line.to_str_lossy();
    let interpreter =
        line.split_whitespace().find(|word| !word.starts_with('-') && *word != "/usr/bin/env")?;
    if ends_with_crlf(&head) {
        return Some(windows_line_ends(name));
    }
    let is_missing =
        !script.with_file_name(interpreter).exists() && find_installed(interpreter, variables).is_none();
    is_missing.then(|| {
        format!("the interpreter `{interpreter}` in the #! line of `{name}` is missing; install it or change the line")
    })
}

fn ends_with_crlf(head: impl AsRef<[u8]>) -> bool {
    head.as_ref().lines_with_terminator().next().is_some_and(|line| line.ends_with(b"\r\n"))
}

fn windows_line_ends(name: &str) -> String {
    format!("`{name}` has Windows line ends (CRLF), which break its #! line; convert it with dos2unix")
}

/// As much of a file as the kernel reads to run it.
fn head(file: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    file.is_file().then(|| File::open(file)?.take(256).read_to_end(&mut head))?.ok()?;
    Some(head)
}
