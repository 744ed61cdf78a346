//! An inner join of two inputs on their first field: `key TAB left TAB right`.

use std::cell::RefCell;

use plugin_api::Spool;
use plugin_api::prelude::*;
use serde::ser::{Serialize, SerializeTuple, Serializer};

/// The first field, and which input the row is from. Sorting by both brings a key's left rows first.
type Tagged = (Bytes, u8);

pub fn job() -> Job<Tag> {
    Job::of::<Tag>()
        .group_by_first(1)
        .reduce::<Pair>()
        .input_format("key-value")
        .about("Joins two inputs on their first field")
}

#[derive(Default)]
pub struct Tag {
    /// Whether rows are tab-separated lines, whose second field holds all their other columns.
    is_tsv: bool,
    rest: Vec<u8>,
}

impl ProcessLogic for Tag {
    type Key = Tagged;
    type Value = Bytes;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        ensure!(setup.input_count()? == 2, "a join needs two inputs; pass --input LEFT --input RIGHT");
        let format: String = setup.require("input.format.class")?;
        let has_order = format != "jsonl" || setup.get::<String>("input.columns")?.is_some();
        ensure!(has_order, "JSON members have no order; list them, the key first, with -D input.columns=A,B");
        self.is_tsv = format == "key-value";
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let Some(key) = record.field(0) else {
            return context.reject(record, "the row has no first field to join on");
        };
        if self.is_tsv && key.len() == record.bytes().len() && key.find_byteset(",;").is_some() {
            return context.reject(record, "the row has no tab; for CSV, pass --input-format csv");
        }
        if !self.is_tsv && record.fields().skip(1).any(|field| field.contains(&b'\t')) {
            return context.reject(record, "a field holds a tab, which separates the columns of a join");
        }
        self.rest.clear();
        for (index, field) in record.fields().skip(1).enumerate() {
            self.rest.extend((index > 0).then_some(b'\t'));
            self.rest.extend_from_slice(field);
        }
        context.write((key, record.input_index() as u8), &self.rest[..]);
        Ok(())
    }
}

#[derive(Default)]
struct Pair {
    left_rows: RefCell<Spool>,
}

impl Reducer for Pair {
    type Key = Tagged;
    type Value = Bytes;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.left_rows = RefCell::new(Spool::new(setup)?);
        Ok(())
    }

    fn reduce(&self, (key, _): &Tagged, rows: &mut Values<Tagged, Bytes>, output: &mut Output) -> Result<()> {
        let mut left_rows = self.left_rows.borrow_mut();
        left_rows.clear();
        while let Some(((_, side), row)) = rows.next_with_key() {
            match side {
                0 => left_rows.push(row)?,
                _ => left_rows.for_each(|left| output.write(key, (Columns(left), Columns(row))))?,
            }
        }
        Ok(())
    }
}

/// Tab-separated text, written as one output field per column.
struct Columns<'a>(&'a [u8]);

impl Serialize for Columns<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_tuple(0)?;
        self.0
            .split(|&byte| byte == b'\t')
            .try_for_each(|column| fields.serialize_element(column.as_bstr()))?;
        fields.end()
    }
}
