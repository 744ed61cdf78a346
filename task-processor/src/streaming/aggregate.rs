//! `-reducer aggregate`: sums, extremes, distinct counts and histograms of keys named `Type:name`.
//!
//! The items of the last two types travel in the shuffle's key. They arrive sorted, so that counting them takes
//! no memory however many there are.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::record::{Sink, java_float};

/// Splits a mapper's value into the item to sort by and what remains of the value.
pub fn split_item<'a>(key: &[u8], value: &'a [u8]) -> Result<(&'a [u8], &'a [u8])> {
    Ok(match Total::for_key(key)?.0 {
        Total::Distinct(_) => (value, b""),
        Total::Histogram(_) => value.rsplit_once_str("\t").unwrap_or((value, b"1")),
        _ => (b"", value),
    })
}

/// Folds sorted records into one for each key.
#[derive(Default)]
pub struct Aggregator {
    key: Vec<u8>,
    /// `None` until the key's first record.
    item: Option<Vec<u8>>,
    total: Option<Total>,
}

impl Aggregator {
    pub fn add(&mut self, key: &[u8], item: &[u8], value: &[u8], sink: &mut impl Sink) -> Result<()> {
        if self.key != key {
            self.flush(sink)?;
            key.clone_into(&mut self.key);
        }
        let total = match &mut self.total {
            Some(total) => total,
            empty => empty.insert(Total::for_key(key)?.0),
        };
        let is_new_item = self.item.as_deref() != Some(item);
        if is_new_item {
            item.clone_into(self.item.get_or_insert_default());
        }
        total.add(value, is_new_item).with_context(|| format!("cannot aggregate {:?}", key.as_bstr()))
    }

    /// Writes the total of the latest key.
    pub fn flush(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.item = None;
        let Some(total) = self.total.take() else { return Ok(()) };
        sink.put(Total::for_key(&self.key)?.1, &total.report())
    }
}

enum Total {
    /// Wide enough that it never wraps around, as Hadoop's does.
    LongSum(i128),
    LongMax(i64),
    LongMin(i64),
    DoubleSum(f64),
    StringMax(Vec<u8>),
    StringMin(Option<Vec<u8>>),
    Distinct(u64),
    Histogram(Histogram),
}

#[derive(Default)]
struct Histogram {
    /// How many finished items have each count.
    items_by_count: BTreeMap<i128, usize>,
    current: Option<i128>,
}

impl Total {
    /// The empty total that a key asks for, and the key's name.
    fn for_key(key: &[u8]) -> Result<(Total, &[u8])> {
        let (kind, name) = key.split_once_str(":").unwrap_or_default();
        let total = match kind {
            b"LongValueSum" => Total::LongSum(0),
            b"LongValueMax" => Total::LongMax(i64::MIN),
            b"LongValueMin" => Total::LongMin(i64::MAX),
            b"DoubleValueSum" => Total::DoubleSum(0.0),
            b"StringValueMax" => Total::StringMax(Vec::new()),
            b"StringValueMin" => Total::StringMin(None),
            b"UniqValueCount" => Total::Distinct(0),
            b"ValueHistogram" => Total::Histogram(Histogram::default()),
            _ => bail!(
                "-reducer aggregate cannot use the key {:?}: it must be TYPE:NAME, where TYPE is LongValueSum, \
                 LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, StringValueMin, UniqValueCount or \
                 ValueHistogram",
                key[..key.len().min(200)].as_bstr()
            ),
        };
        Ok((total, name))
    }

    fn add(&mut self, value: &[u8], is_new_item: bool) -> Result<()> {
        let long = || parse::<i64>(value, "a 64-bit integer");
        match self {
            Total::LongSum(sum) => *sum += i128::from(long()?),
            Total::LongMax(max) => *max = long()?.max(*max),
            Total::LongMin(min) => *min = long()?.min(*min),
            Total::DoubleSum(sum) => *sum += parse::<f64>(value, "a number")?,
            Total::StringMax(max) if value > max.as_slice() => value.clone_into(max),
            Total::StringMin(min) if min.as_deref().is_none_or(|min| value < min) => {
                *min = Some(value.to_vec())
            }
            Total::StringMax(_) | Total::StringMin(_) => {}
            Total::Distinct(count) => *count += u64::from(is_new_item),
            Total::Histogram(histogram) => {
                if is_new_item {
                    histogram.end_item();
                }
                *histogram.current.get_or_insert(0) += i128::from(long()?);
            }
        }
        Ok(())
    }

    fn report(self) -> Vec<u8> {
        match self {
            Total::LongSum(sum) => sum.to_string().into(),
            Total::LongMax(extreme) | Total::LongMin(extreme) => extreme.to_string().into(),
            Total::DoubleSum(sum) => java_float(sum).into(),
            Total::StringMax(text) => text,
            Total::StringMin(text) => text.unwrap_or_default(),
            Total::Distinct(count) => count.to_string().into(),
            Total::Histogram(histogram) => histogram.report().into(),
        }
    }
}

impl Histogram {
    fn end_item(&mut self) {
        if let Some(count) = self.current.take() {
            *self.items_by_count.entry(count).or_default() += 1;
        }
    }

    /// The number of items, then the minimum, median, maximum, mean and deviation of their counts.
    fn report(mut self) -> String {
        self.end_item();
        let counts =
            || self.items_by_count.iter().flat_map(|(&count, &items)| std::iter::repeat_n(count, items));
        let items = counts().count();
        let [min, median, max] = [0, items / 2, items - 1].map(|rank| counts().nth(rank).unwrap_or_default());
        let mean = counts().sum::<i128>() as f64 / items as f64;
        let variance = counts().map(|count| (count as f64 - mean).powi(2)).sum::<f64>() / items as f64;
        format!("{items}\t{min}\t{median}\t{max}\t{}\t{}", java_float(mean), java_float(variance.sqrt()))
    }
}

fn parse<T: FromStr>(value: &[u8], expected: &str) -> Result<T> {
    let number = value.to_str().ok().and_then(|text| text.trim().parse().ok());
    number.with_context(|| format!("its value {:?} is not {expected}", value.as_bstr()))
}
