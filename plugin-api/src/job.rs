//! How a logic is run: its combine, reducer and partitioning.

use std::rc::Rc;

use anyhow::{Context as _, Result};

use crate::abi::{EntrySource, LogicInfo, RecordSource, Settings, Shape, Sink, Task};
use crate::context::Route;
use crate::runtime::partition::{EntryBuffer, Partitioner};
use crate::runtime::table::{Combine, Table};
use crate::runtime::tasks::{self, Identity, Stateless};
use crate::values::CombineFn;
use crate::{Context, Key, ProcessLogic, Reducer, StatefulReducer, Values, key};

/// A [`ProcessLogic`] and what happens to the keys and values that it writes.
///
/// | Job | Instances of the logic | Output |
/// | --- | --- | --- |
/// | [`Job::of`] alone | One, which sees every record in order | Each write, in the order written |
/// | [`map_only`](Self::map_only) | Many | Each write, in input order |
/// | [`sorted`](Self::sorted) | Many | Each write, in key order |
/// | [`combine`](Self::combine) | Many | One row per key, in key order |
/// | [`reduce`](Self::reduce), [`reduce_stateful`](Self::reduce_stateful) | Many | What the reducer writes, in key order |
///
/// With many instances, each sees some of the records, so state that it carries from one record to the next
/// makes the output depend on the machine.
pub struct Job<L: ProcessLogic = Unset> {
    info: LogicInfo,
    shuffles: bool,
    stateful: bool,
    combine: Option<Combiner<L::Value>>,
    reduce: ReduceLoop<L::Key, L::Value>,
    partitioner: Option<Partitioner<L::Key>>,
    group_fields: Option<usize>,
}

/// The function, and a maker of tables that have it inlined.
type Combiner<V> = (CombineFn<V>, Box<dyn Fn(usize) -> Result<Box<dyn Combine<V>>>>);
type ReduceLoop<K, V> = fn(&mut Settings, Values<K, V>, &mut Sink) -> Result<()>;

impl Job {
    /// Starts from one instance of `L`, whose writes are the output.
    pub fn of<L: ProcessLogic>() -> Job<L> {
        Job {
            info: LogicInfo::default(),
            shuffles: false,
            stateful: false,
            combine: None,
            reduce: tasks::reduce::<Identity<L::Key, L::Value>>,
            partitioner: None,
            group_fields: None,
        }
    }
}

impl<L: ProcessLogic> Job<L> {
    /// Runs the logic on all cores, with no shuffle. The output keeps the input's order.
    pub fn map_only(mut self) -> Self {
        self.info.shape = Shape::MapOnly;
        self
    }

    /// Sorts what the logic writes by key. Every method below that deals with keys implies this.
    pub fn sorted(mut self) -> Self {
        self.shuffles = true;
        self
    }

    /// Folds each key's values into one, as early as it can. `combine` adds its second argument to its first,
    /// and must give the same total in any order and grouping; [`sum`], [`min`] and [`max`] do.
    pub fn combine(
        mut self,
        combine: impl Fn(&mut L::Value, L::Value) -> Result<()> + Clone + 'static,
    ) -> Self {
        let shared = Rc::new(combine.clone());
        self.combine =
            Some((shared, Box::new(move |bytes| Ok(Box::new(Table::new(bytes, combine.clone())?)))));
        self.sorted()
    }

    /// Passes each key and its values to an `R`, on all cores.
    pub fn reduce<R: Reducer<Key = L::Key, Value = L::Value>>(self) -> Self {
        Job { reduce: tasks::reduce::<Stateless<R>>, stateful: false, ..self }.sorted()
    }

    /// Passes each partition's keys, in order, to one `R`.
    pub fn reduce_stateful<R: StatefulReducer<Key = L::Key, Value = L::Value>>(self) -> Self {
        Job { reduce: tasks::reduce::<R>, stateful: true, ..self }.sorted()
    }

    /// Secondary sort: keys whose first `fields` tuple fields are equal form one group, in one partition.
    /// The reducer gets the group's first key, and values in the order of their whole keys.
    ///
    /// # Panics
    /// If the key has fewer fields, or `fields` is 0.
    pub fn group_by_first(self, fields: usize) -> Self {
        Job { group_fields: Self::proper_prefix(fields), ..self }.sorted()
    }

    /// Chooses each key's part file by a fixed hash of its first `fields` tuple fields, not of all of it.
    ///
    /// # Panics
    /// If the key has fewer fields, or `fields` is 0.
    pub fn partition_by_first(self, fields: usize) -> Self {
        Job { partitioner: Some(Partitioner::Hash(Self::proper_prefix(fields))), ..self }.sorted()
    }

    /// Chooses each key's part file. `choose` gets the key and the number of parts, and returns a smaller
    /// number. It must send all keys of a group to one part.
    pub fn partition(self, choose: impl Fn(&L::Key, usize) -> usize + 'static) -> Self {
        Job { partitioner: Some(Partitioner::Custom(Rc::new(choose))), ..self }.sorted()
    }

    /// Makes this the logic that runs when `--logic` is left out. A plugin's only logic always is.
    pub fn by_default(mut self) -> Self {
        self.info.is_default = true;
        self
    }

    /// Describes the job for `user-app inspect`.
    pub fn about(mut self, description: &str) -> Self {
        self.info.about = description.to_owned();
        self
    }

    /// Describes a conf key that the job reads, for `user-app inspect`.
    pub fn option(mut self, key: &str, description: &str) -> Self {
        self.info.options.push((key.to_owned(), description.to_owned()));
        self
    }

    /// Gives a conf key a value that holds unless the user sets another.
    pub fn preset(mut self, key: &str, value: &str) -> Self {
        self.info.presets.insert(key.to_owned(), value.to_owned());
        self
    }

    /// The input format to use unless the user names another.
    pub fn input_format(self, name: &str) -> Self {
        self.preset(crate::formats::INPUT_KEY, name)
    }

    /// The output format to use unless the user names another.
    pub fn output_format(self, name: &str) -> Self {
        self.preset(crate::formats::OUTPUT_KEY, name)
    }

    fn proper_prefix(fields: usize) -> Option<usize> {
        let all = <L::Key as Key>::FIELDS;
        assert!((1..=all).contains(&fields), "cannot take the first {fields} fields of a key that has {all}");
        (fields < all).then_some(fields)
    }
}

/// A job without its types.
pub(crate) trait AnyJob {
    fn info(&self) -> Result<LogicInfo>;
    fn map(
        &self,
        task: Task,
        settings: &mut Settings,
        source: &mut RecordSource,
        sink: &mut Sink,
    ) -> Result<()>;
    fn reduce(
        &self,
        task: Task,
        settings: &mut Settings,
        source: &mut EntrySource,
        sink: &mut Sink,
    ) -> Result<()>;
    fn boundary_length(&self, key: &[u8]) -> usize;
}

impl<L: ProcessLogic> AnyJob for Job<L> {
    fn info(&self) -> Result<LogicInfo> {
        let mut info = self.info.clone();
        if self.shuffles {
            anyhow::ensure!(info.shape != Shape::MapOnly, "a `map_only` job cannot sort, combine or reduce");
            let combines = self.combine.is_some();
            let ordered = !combines && size_of::<L::Value>() > 0;
            info.shape = Shape::Shuffle { combines, ordered, stateful: self.stateful };
        }
        if let (Some(group), Some(Partitioner::Hash(fields))) = (self.group_fields, &self.partitioner) {
            let keeps_groups = fields.is_some_and(|fields| fields <= group);
            anyhow::ensure!(
                keeps_groups,
                "partitioning by more fields than `group_by_first` would cut groups"
            );
        }
        Ok(info)
    }

    fn map(
        &self,
        task: Task,
        settings: &mut Settings,
        source: &mut RecordSource,
        sink: &mut Sink,
    ) -> Result<()> {
        let table = self.combine.as_ref().map(|(_, make)| make(task.table_bytes)).transpose()?;
        let route = match (&table, self.shuffles) {
            (Some(_), _) => Route::Table,
            (None, true) => Route::Shuffle,
            (None, false) => Route::Output,
        };
        let partitioner = self.partitioner.clone().unwrap_or(Partitioner::Hash(self.group_fields));
        let entries = EntryBuffer::new(task.partitions, partitioner);
        tasks::map::<L>(settings, source, Context::new(route, entries, table, sink))
    }

    fn reduce(
        &self,
        task: Task,
        settings: &mut Settings,
        source: &mut EntrySource,
        sink: &mut Sink,
    ) -> Result<()> {
        let combine = self.combine.as_ref().map(|(combine, _)| combine.clone());
        (self.reduce)(settings, Values::new(source, combine, self.group_fields, task.partitions), sink)
    }

    fn boundary_length(&self, key: &[u8]) -> usize {
        // Bytes that end before the group's fields do already lie between two groups.
        key::prefix_length(&mut L::Key::default(), key, self.group_fields).unwrap_or(key.len())
    }
}

/// Stands in for the logic in `Job::of`, so that callers need not name it twice.
#[doc(hidden)]
#[derive(Default)]
pub struct Unset;

impl ProcessLogic for Unset {
    type Key = ();
    type Value = ();

    fn process(&mut self, _: crate::Record<'_>, _: &mut Context<Self>) -> Result<()> {
        Ok(())
    }
}

/// A combine that adds integers, or tuples of them, and fails on overflow.
#[inline(always)]
pub fn sum<V: Summable>(total: &mut V, value: V) -> Result<()> {
    *total = total.checked_sum(value).context("the sum overflows; use a wider value type, such as u128")?;
    Ok(())
}

/// A combine that keeps the least value.
#[inline]
pub fn min<V: Ord>(least: &mut V, value: V) -> Result<()> {
    if value < *least {
        *least = value;
    }
    Ok(())
}

/// A combine that keeps the greatest value.
#[inline]
pub fn max<V: Ord>(greatest: &mut V, value: V) -> Result<()> {
    if value > *greatest {
        *greatest = value;
    }
    Ok(())
}

/// What [`sum`] can add.
#[diagnostic::on_unimplemented(
    message = "`sum` cannot add `{Self}`",
    note = "it adds integers and tuples of them. A float sum depends on its order: count in a small unit, such as cents"
)]
pub trait Summable: Copy {
    /// `None` on overflow.
    fn checked_sum(self, other: Self) -> Option<Self>;
}

macro_rules! summable {
    ($($integer:ty),*) => {$(
        impl Summable for $integer {
            #[inline(always)]
            fn checked_sum(self, other: Self) -> Option<Self> {
                self.checked_add(other)
            }
        }
    )*};
}

summable!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl<A: Summable, B: Summable> Summable for (A, B) {
    #[inline(always)]
    fn checked_sum(self, other: Self) -> Option<Self> {
        Some((self.0.checked_sum(other.0)?, self.1.checked_sum(other.1)?))
    }
}

impl<A: Summable, B: Summable, C: Summable> Summable for (A, B, C) {
    #[inline(always)]
    fn checked_sum(self, other: Self) -> Option<Self> {
        Some((self.0.checked_sum(other.0)?, self.1.checked_sum(other.1)?, self.2.checked_sum(other.2)?))
    }
}
