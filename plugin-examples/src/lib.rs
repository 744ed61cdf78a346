//! The classic MapReduce jobs.
