//! An inner join of two inputs on their first field: `key TAB left TAB right`.

use std::cell::RefCell;

use plugin_api::Spool;
use plugin_api::prelude::*;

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
    rest: Vec<u8>,
}

impl ProcessLogic for Tag {
    type Key = Tagged;
    type Value = Bytes;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        ensure!(setup.input_count()? == 2, "a join needs two inputs; pass --input LEFT --input RIGHT");
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let Some(key) = record.field(0) else {
            return context.reject(record, "the row has no first field to join on");
        };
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
                _ => left_rows.for_each(|left| output.write(key, (left.as_bstr(), row.as_bstr())))?,
            }
        }
        Ok(())
    }
}
