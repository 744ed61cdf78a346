//! Any bytes as a job file. What is accepted must survive being stored as `job.conf`.

#![no_main]

use protocol::{JobConf, Redactor, parse_size};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(conf) = JobConf::from_toml(bytes) else { return };
    assert_eq!(JobConf::from_toml(conf.to_toml().as_bytes()).unwrap(), conf);
    let _ = (conf.masked(), conf.resources(), Redactor::new(&conf).bytes(bytes.to_vec()));
    conf.iter().for_each(|(_, value)| drop(parse_size(value)));
});
