//! The One Billion Row Challenge: the least, mean and greatest temperature of each station.

use plugin_api::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Stations;

impl ProcessLogic for Stations {
    type Key = String;
    type Value = Readings;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let (station, degrees) = record.text()?.split_once(';').context("expected STATION;DEGREES")?;
        let tenths = (degrees.parse::<f64>()? * 10.0).round() as i32;
        context.write(station, Readings { least: tenths, greatest: tenths, total: tenths.into(), count: 1 });
        Ok(())
    }
}

/// In tenths of a degree, so that the total does not depend on the order of adding.
#[derive(Serialize, Deserialize)]
pub struct Readings {
    least: i32,
    greatest: i32,
    total: i64,
    count: u64,
}

impl Readings {
    pub fn merge(&mut self, other: Readings) -> Result<()> {
        self.least = self.least.min(other.least);
        self.greatest = self.greatest.max(other.greatest);
        self.total += other.total;
        self.count += other.count;
        Ok(())
    }
}

#[derive(Default)]
pub struct Summary;

impl Reducer for Summary {
    type Key = String;
    type Value = Readings;

    fn reduce(
        &self,
        station: &String,
        all: &mut Values<String, Readings>,
        output: &mut Output,
    ) -> Result<()> {
        for readings in all {
            let mean = readings.total as f64 / readings.count as f64;
            let tenths = [readings.least.into(), mean, readings.greatest.into()];
            output.write(station, tenths.map(|tenths| format!("{:.1}", tenths / 10.0)));
        }
        Ok(())
    }
}
