//! The formats that every job can name.
//!
//! | Input | Records | Output | Rows |
//! | --- | --- | --- | --- |
//! | `lines` (default) | [`Lines`] | `tsv` (default) | [`Tsv`] |
//! | `key-value` | [`KeyValue`] | `lines` | [`PlainLines`] |
//! | `csv` | [`Csv`] | `csv` | [`CsvOutput`] |
//! | `jsonl` | [`JsonLines`] | `jsonl` | [`JsonLinesOutput`] |
//! | `whole-file` | [`WholeFile`] | | |

mod columns;
mod csv_input;
mod csv_output;
mod json_alike;
mod json_input;
mod json_output;
mod lines;

pub use csv_input::Csv;
pub use csv_output::CsvOutput;
pub use json_input::JsonLines;
pub use json_output::JsonLinesOutput;
pub use lines::{KeyValue, Lines, PlainLines, Tsv, WholeFile};

use crate::Registry;

pub(crate) const INPUT_KEY: &str = "input.format.class";
pub(crate) const OUTPUT_KEY: &str = "output.format.class";

/// The input format of a job that names none.
pub const DEFAULT_INPUT: &str = "lines";
/// The output format of a job that names none.
pub const DEFAULT_OUTPUT: &str = "tsv";

/// The built-in formats under their names.
pub fn built_in() -> Registry {
    Registry::default()
        .input::<Lines>(DEFAULT_INPUT)
        .input::<KeyValue>("key-value")
        .input::<Csv>("csv")
        .input::<JsonLines>("jsonl")
        .input::<WholeFile>("whole-file")
        .output::<Tsv>(DEFAULT_OUTPUT)
        .output::<PlainLines>("lines")
        .output::<CsvOutput>("csv")
        .output::<JsonLinesOutput>("jsonl")
}
