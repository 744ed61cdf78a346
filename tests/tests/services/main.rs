//! End-to-end tests that need root, a service or a browser. `cargo xtask` sets up and runs each module.

mod cluster;
mod docs;
mod install;
mod job_page;
mod mrjob;
mod scaffold;
mod worker;
