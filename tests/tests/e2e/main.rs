//! End-to-end tests that need no set-up. They are one binary, to keep link time down.

mod client;
mod fs;
mod streaming;
mod ui;
