//! Jobs written the obvious way, as a user would, so that the benchmark measures the engine and not the job.

mod events;
mod stations;

use plugin_api::prelude::*;

use crate::events::{Amounts, DailyViews, Median, Profile, Profiles, RunningTotal, Sessions, Visits};
use crate::stations::{Readings, Stations, StationsByHand, Summary};

plugin! {
    logic "totals" => on_events::<Amounts>().combine(sum),
    logic "daily-views" => on_events::<DailyViews>().combine(sum),
    logic "profiles" => on_events::<Profiles>().combine(Profile::merge),
    logic "medians" => on_events::<Amounts>().reduce::<Median>(),
    logic "running-total" => on_events::<Amounts>().combine(sum).reduce_stateful::<RunningTotal>(),
    logic "sessions" => on_events::<Visits>().group_by_first(1).reduce::<Sessions>(),
    logic "stations" => on_columns::<Stations>(";").combine(Readings::merge).reduce::<Summary>(),
    logic "stations-by-hand" => Job::of::<StationsByHand>().combine(Readings::merge).reduce::<Summary>(),
    logic "copy" => Job::of::<CopyTwoFields>().map_only(),
}

fn on_events<L: ProcessLogic>() -> Job<L> {
    on_columns("\t")
}

fn on_columns<L: ProcessLogic>(delimiter: &str) -> Job<L> {
    Job::of::<L>().input_format("csv").preset("csv.delimiter", delimiter).preset("csv.header", "false")
}

#[derive(Default)]
struct CopyTwoFields;

impl ProcessLogic for CopyTwoFields {
    type Key = Bytes;
    type Value = Bytes;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let (first, second) = record.field(0).zip(record.field(1)).context("the row has under two fields")?;
        context.write(first, second);
        Ok(())
    }
}
