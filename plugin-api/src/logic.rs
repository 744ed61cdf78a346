//! The traits that hold a job's own code.

use anyhow::Result;

use crate::{Context, Key, Output, Record, Setup, Value, Values};

/// Turns input records into keys and values.
///
/// Each instance is made with `Default` and used on one thread. [`Job`](crate::Job) says how many there are.
/// An error or a panic fails the job, which then reports the file and position; `clean_up` does not run.
pub trait ProcessLogic: Default + 'static {
    /// What records are sorted and grouped by.
    type Key: Key;
    /// What goes with each key.
    type Value: Value;

    /// Runs once, before the first record.
    fn set_up(&mut self, _setup: &mut Setup) -> Result<()> {
        Ok(())
    }

    /// Runs for each record. The record's slices live until this returns.
    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()>;

    /// Runs once, after the last record.
    fn clean_up(&mut self, _context: &mut Context<Self>) -> Result<()> {
        Ok(())
    }
}

/// Turns each key's values into output rows.
///
/// It keeps nothing from one key to the next, so the engine runs it on many key ranges at once, even into
/// one file. For a reducer that does keep state, see [`StatefulReducer`].
///
/// ```
/// # use plugin_api::prelude::*;
/// #[derive(Default)]
/// struct Longest;
///
/// impl Reducer for Longest {
///     type Key = Bytes;
///     type Value = String;
///
///     fn reduce(&self, key: &Bytes, values: &mut Values<Bytes, String>, output: &mut Output) -> Result<()> {
///         output.write(key, values.max_by_key(String::len));
///         Ok(())
///     }
/// }
/// ```
pub trait Reducer: Default + 'static {
    /// The logic's key type.
    type Key: Key;
    /// The logic's value type.
    type Value: Value;

    /// Runs for each instance, and once more before any input is read, so that a wrong setting fails early.
    fn set_up(&mut self, _setup: &mut Setup) -> Result<()> {
        Ok(())
    }

    /// Runs for each key. Values that it does not read are passed over.
    fn reduce(
        &self,
        key: &Self::Key,
        values: &mut Values<Self::Key, Self::Value>,
        output: &mut Output,
    ) -> Result<()>;
}

/// A reducer with one instance per partition, which sees that partition's keys in order.
pub trait StatefulReducer: Default + 'static {
    /// The logic's key type.
    type Key: Key;
    /// The logic's value type.
    type Value: Value;

    /// As [`Reducer::set_up`].
    fn set_up(&mut self, _setup: &mut Setup) -> Result<()> {
        Ok(())
    }

    /// As [`Reducer::reduce`].
    fn reduce(
        &mut self,
        key: &Self::Key,
        values: &mut Values<Self::Key, Self::Value>,
        output: &mut Output,
    ) -> Result<()>;

    /// Runs after the partition's last key, even if it had none.
    fn clean_up(&mut self, _output: &mut Output) -> Result<()> {
        Ok(())
    }
}
