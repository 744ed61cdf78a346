//! A running `user-app ui`.

use crate::{Running, Sandbox, words};

pub struct PageServer {
    /// The link that it printed.
    pub url: String,
    _process: Running,
}

impl PageServer {
    /// `line` is the command line after `user-app`.
    #[track_caller]
    pub fn start(sandbox: &Sandbox, line: &str) -> PageServer {
        let mut process = sandbox.start(words(line));
        process.wait_for_line("Ctrl-C stops");
        PageServer { url: process.stdout().trim_end().to_owned(), _process: process }
    }
}
