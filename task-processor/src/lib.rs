//! Runs one mymr job.
