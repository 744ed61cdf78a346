//! End-to-end tests that need no set-up. They are one binary, to keep link time down.

mod access;
mod client;
mod fs;
mod jobs;
mod plugin_commands;
mod recovery;
mod side_files;
mod streaming;
mod ui;
mod worker;
mod examples;
mod inputs;
mod plugins;
mod word_count;
