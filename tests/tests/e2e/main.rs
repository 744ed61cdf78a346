//! End-to-end tests that need no set-up. They are one binary, to keep link time down.

mod access;
mod client;
mod examples;
mod fs;
mod inputs;
mod jobs;
mod plugin_commands;
mod plugins;
mod recovery;
mod side_files;
mod streaming;
mod ui;
mod word_count;
mod worker;
