//! The One Billion Row Challenge: the least, mean and greatest temperature of each station.

use plugin_api::prelude::*;
use serde::{Deserialize, Serialize};

/// Takes its columns from the CSV format, as the tutorial does.
#[derive(Default)]
pub struct Stations {
    station: Column,
    degrees: Column,
}

impl ProcessLogic for Stations {
    type Key = Bytes;
    type Value = Readings;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        *self = Stations { station: setup.column("1")?, degrees: setup.column("2")? };
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let station = record.get(self.station).context("the row has no station")?;
        context.write(station, Readings::of(record.parse(self.degrees)?));
        Ok(())
    }
}

/// Cuts and parses each line with the standard library.
#[derive(Default)]
pub struct StationsByHand;

impl ProcessLogic for StationsByHand {
    type Key = Bytes;
    type Value = Readings;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let (station, degrees) = record.text()?.split_once(';').context("expected STATION;DEGREES")?;
        context.write(station, Readings::of(degrees.parse()?));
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
    fn of(degrees: f64) -> Readings {
        let tenths = (degrees * 10.0).round() as i32;
        Readings { least: tenths, greatest: tenths, total: tenths.into(), count: 1 }
    }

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
    type Key = Bytes;
    type Value = Readings;

    fn reduce(&self, station: &Bytes, all: &mut Values<Bytes, Readings>, output: &mut Output) -> Result<()> {
        for readings in all {
            let mean = readings.total as f64 / readings.count as f64;
            let tenths = [readings.least.into(), mean, readings.greatest.into()];
            output.write(station, tenths.map(|tenths| format!("{:.1}", tenths / 10.0)));
        }
        Ok(())
    }
}
