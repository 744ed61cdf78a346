//! A plugin that was built earlier must keep loading, so the ABI cannot change without its version.

use std::mem::offset_of;

use plugin_api::abi::{self, *};
use plugin_api::{FieldKind, Rows};

macro_rules! layouts {
    ($($type:ty: $($field:ident)*;)*) => {
        [$(format!(
            "{} {}{}\n",
            stringify!($type),
            size_of::<$type>(),
            <[String]>::concat(&[$(format!(" {}@{}", stringify!($field), offset_of!($type, $field))),*])
        )),*].concat()
    };
}

#[test]
fn the_layout_is_that_of_its_version() {
    let types = layouts! {
        Entry: version open;
        Logger: max_level write;
        Task: logic partitions table_bytes;
        Span: start length;
        Reject: row reason;
        Parsed: records fields field_ends copied rejects blank_rows;
        FileInfo: path name input;
        Batch: block parsed file offset first_record position;
        FieldEnd: end name kind is_key;
        Rows: ;
        Slice<u8>: ;
        Maybe<u64>: ;
        Outcome<()>: ;
    };
    let tables = [
        Plugin::SIGNATURES,
        Parser::SIGNATURES,
        Renderer::SIGNATURES,
        Settings::SIGNATURES,
        RecordSource::SIGNATURES,
        EntrySource::SIGNATURES,
        Sink::SIGNATURES,
    ];
    let tables: String =
        tables.concat().iter().map(|signature| signature.replace([' ', '\n'], "") + "\n").collect();
    let kinds =
        [FieldKind::Text, FieldKind::Literal, FieldKind::Null, FieldKind::Json].map(|kind| kind as u8);
    let headers = [254, 255].map(|payload_length| {
        let mut entry = Vec::new();
        entries::push(&mut entry, b"k", &vec![0; payload_length]);
        entry[..entry.len() - 1 - payload_length].to_vec()
    });
    let layout = format!("{types}{tables}kinds {kinds:?}\nentry headers {headers:?}\n");

    let path = format!("{}/tests/abi-{}.txt", env!("CARGO_MANIFEST_DIR"), abi::VERSION);
    let pinned = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(layout == pinned, "raise abi::VERSION, and save this layout under the new number:\n{layout}");
}
