//! The loops that drive a logic and a reducer.

use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;

use anyhow::Result;

use crate::abi::{RecordSource, Settings, Sink};
use crate::record::Block;
use crate::{Context, Key, Output, ProcessLogic, Reducer, Setup, StatefulReducer, Value, Values};

pub(crate) fn map<L: ProcessLogic>(
    settings: &mut Settings,
    source: &mut RecordSource,
    mut context: Context<L>,
) -> Result<()> {
    let mut logic = L::default();
    logic.set_up(&mut Setup(settings))?;
    let wants_text = AtomicBool::new(false);
    while let Some(batch) = source.next_batch()?.get() {
        for record in Block::new(batch, &wants_text).records() {
            logic.process(record, &mut context)?;
            context.output.check()?;
        }
        context.end_batch()?;
    }
    logic.clean_up(&mut context)?;
    context.finish()
}

/// A stateful reducer is given a whole partition as its only range.
pub(crate) fn reduce<R: StatefulReducer>(
    settings: &mut Settings,
    mut values: Values<R::Key, R::Value>,
    sink: &mut Sink,
) -> Result<()> {
    let mut reducer = R::default();
    reducer.set_up(&mut Setup(settings))?;
    let (mut output, mut key, mut groups) = (Output::new(sink), R::Key::default(), 0);
    while values.next_range()? {
        while values.start_group(&mut key)? {
            groups += 1;
            let reduced = reducer.reduce(&key, &mut values, &mut output);
            // A failure that cut the values short comes before whatever the reducer made of that.
            values.end_group()?;
            reduced.map_err(|error| name_key(error, &key))?;
            output.check()?;
        }
        reducer.clean_up(&mut output)?;
        output.flush()?;
    }
    output.sink.count("reduce.input.groups".into(), groups)?;
    output.finish()
}

#[cold]
fn name_key(error: anyhow::Error, key: &impl Key) -> anyhow::Error {
    let mut rows = super::row_buffer::RowBuffer::default();
    let _ = rows.push(key);
    rows.end_row();
    let fields: Vec<&[u8]> =
        rows.rows().iter().flat_map(|row| row.fields().map(|field| field.bytes)).collect();
    error.context(format!("reducing key `{:.200}`", String::from_utf8_lossy(&fields.join(&b", "[..]))))
}

/// Lets one loop drive both kinds of reducer.
#[derive(Default)]
pub(crate) struct Stateless<R>(R);

impl<R: Reducer> StatefulReducer for Stateless<R> {
    type Key = R::Key;
    type Value = R::Value;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.0.set_up(setup)
    }

    #[inline(always)]
    fn reduce(
        &mut self,
        key: &R::Key,
        values: &mut Values<R::Key, R::Value>,
        output: &mut Output,
    ) -> Result<()> {
        self.0.reduce(key, values, output)
    }
}

/// The reducer of a job that names none: one row per value.
pub(crate) struct Identity<K, V>(PhantomData<(K, V)>);

impl<K, V> Default for Identity<K, V> {
    fn default() -> Self {
        Identity(PhantomData)
    }
}

impl<K: Key, V: Value> StatefulReducer for Identity<K, V> {
    type Key = K;
    type Value = V;

    #[inline(always)]
    fn reduce(&mut self, key: &K, values: &mut Values<K, V>, output: &mut Output) -> Result<()> {
        while let Some(value) = values.next() {
            output.write(if values.has_many_keys() { values.key() } else { key }, value);
        }
        Ok(())
    }
}
