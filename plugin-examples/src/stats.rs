//! The count, minimum, mean and maximum of a column for each key.

use plugin_api::prelude::*;
use serde::{Deserialize, Serialize};

pub fn job() -> Job<Measure> {
    Job::of::<Measure>()
        .combine(Summary::add)
        .reduce::<Report>()
        .input_format("csv")
        .about("Writes key, count, min, mean and max of a CSV or JSON column")
        .option("stats.key", "the column to group by: a name, or a position from 1")
        .option("stats.value", "the column of numbers")
        .option("stats.decimals", "decimal places of the mean, 3 unless set")
}

/// A float sum depends on its order. This one is kept in two integers, which drop only what lies below
/// 2^-62, so it does not.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    count: u64,
    min: f64,
    max: f64,
    whole_sum: i128,
    fraction_sum: i128,
}

const FRACTION_UNITS: f64 = (1u64 << 62) as f64;
const LARGEST: f64 = 1e30;

impl Summary {
    fn of(number: f64) -> Summary {
        let number = number + 0.0; // -0 becomes 0, or the minimum would depend on which came first.
        // Converting to `i64` is one instruction, and larger numbers have no fraction.
        let (whole_sum, fraction) = match number as i64 {
            i64::MIN | i64::MAX => (number as i128, 0.0),
            whole => (whole.into(), number - whole as f64),
        };
        Summary {
            count: 1,
            min: number,
            max: number,
            whole_sum,
            fraction_sum: ((fraction * FRACTION_UNITS) as i64).into(),
        }
    }

    fn add(&mut self, other: Summary) -> Result<()> {
        self.count += other.count;
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        self.fraction_sum += other.fraction_sum;
        sum(&mut self.whole_sum, other.whole_sum)
    }
}

#[derive(Default)]
pub struct Measure {
    key: Column,
    value: Column,
    names: [String; 2],
}

impl ProcessLogic for Measure {
    type Key = Bytes;
    type Value = Summary;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.names = [setup.require("stats.key")?, setup.require("stats.value")?];
        (self.key, self.value) = (setup.column(&self.names[0])?, setup.column(&self.names[1])?);
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let [key, value] = &self.names;
        match (record.get(self.key), record.parse::<f64>(self.value)) {
            (Some(key), Ok(number)) if number.abs() <= LARGEST => {
                context.write(key.trim_ascii(), Summary::of(number))
            }
            (None, _) => {
                context.reject(record, format_args!("`{key}` is missing or null; check stats.key"))?
            }
            (_, Ok(_)) => context.reject(record, format_args!("`{value}` is not between -1e30 and 1e30"))?,
            (_, Err(error)) => {
                context.reject(record, format_args!("`{value}` is not a number like -1234.5 ({error})"))?
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Report {
    decimals: u8,
}

#[derive(Serialize)]
struct Line {
    count: u64,
    min: f64,
    mean: plugin_api::Fixed,
    max: f64,
}

impl Reducer for Report {
    type Key = Bytes;
    type Value = Summary;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.decimals = setup.get("stats.decimals")?.unwrap_or(3);
        Ok(())
    }

    fn reduce(&self, key: &Bytes, summaries: &mut Values<Bytes, Summary>, output: &mut Output) -> Result<()> {
        for Summary { count, min, max, whole_sum, fraction_sum } in summaries {
            let mean = (whole_sum as f64 + fraction_sum as f64 / FRACTION_UNITS) / count as f64;
            output.write(key, Line { count, min, mean: plugin_api::Fixed(mean, self.decimals), max });
        }
        Ok(())
    }
}
