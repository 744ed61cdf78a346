//! Any bytes, as a stream of frames and as the body of each kind of message.

#![no_main]

use protocol::codec::{decode, read_frame, read_payload, write_frame};
use protocol::wire::{Run, Submit, Tail, Update, Upload};
use protocol::{Event, JobStatus};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut stream = bytes;
    while let Ok(Some(_)) = read_payload(&mut stream) {}

    let _ = (decode::<Upload>(bytes), decode::<Run>(bytes), decode::<Tail>(bytes));
    let _ =
        (decode::<Update>(bytes), decode::<Event>(bytes), decode::<Result<Vec<JobStatus>, String>>(bytes));
    if let Ok(request) = decode::<Submit>(bytes) {
        let mut frame = Vec::new();
        write_frame(&mut frame, &request).unwrap();
        let again: Submit = read_frame(&mut frame.as_slice()).unwrap().unwrap();
        assert_eq!((again.conf, again.side_files), (request.conf, request.side_files));
    }
});
