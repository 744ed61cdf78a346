//! Benchmarks, packaging and service tests.

fn main() {}
