//! Any bytes as a block of a spill file, with and without a matching checksum.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| task_processor::fuzz_spill_reader(bytes));
