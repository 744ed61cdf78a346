//! Jobs that show the end-to-end tests what a plugin sees, and jobs that fail.

use plugin_api::prelude::*;
use serde::{Deserialize, Serialize};

plugin! {
    logic "where" => Job::of::<Where>(),
    logic "fields" => Job::of::<Fields>().map_only(),
    logic "obey" => Job::of::<Obey>().combine(sum),
    logic "in-order" => Job::of::<Pairs>().sorted().input_format("key-value"),
    logic "latest-first" => Job::of::<Visits>().group_by_first(1).reduce::<ListVisits>(),
    logic "rank" => Job::of::<Pairs>()
        .partition(|key, _| key.len() - 1)
        .reduce_stateful::<Rank>()
        .input_format("key-value"),
    logic "rank-all" => Job::of::<Pairs>().reduce_stateful::<Rank>().input_format("key-value"),
}

/// Writes where each record came from.
#[derive(Default)]
struct Where;

impl ProcessLogic for Where {
    type Key = String;
    type Value = (usize, Option<u64>, Option<u64>, Bytes);

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let place = (record.input_index(), record.line_number(), record.offset(), record.bytes().into());
        context.write(record.file_name(), place);
        Ok(())
    }

    fn clean_up(&mut self, context: &mut Context<Self>) -> Result<()> {
        log::info!("the probe cleans up");
        println!("the probe prints");
        context.count("probe.instances", 1);
        Ok(())
    }
}

/// Writes a record's first two fields.
#[derive(Default)]
struct Fields;

impl ProcessLogic for Fields {
    type Key = Bytes;
    type Value = Bytes;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        context.write(record.field(0).unwrap_or(record.bytes()), record.field(1).unwrap_or_default());
        Ok(())
    }
}

/// Fails in the way that a line asks.
#[derive(Default)]
struct Obey;

impl ProcessLogic for Obey {
    type Key = Bytes;
    type Value = u8;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        match record.bytes() {
            b"error" => bail!("the probe gives up"),
            b"panic" => panic!("the probe panics"),
            b"segfault" => recurse(&mut [0; 1024]),
            line => context.write(line, 100),
        }
        Ok(())
    }
}

fn recurse(above: &mut [u8; 1024]) {
    if std::hint::black_box(above[0]) == 0 {
        recurse(std::hint::black_box(&mut [0; 1024]));
        above[1] = 1;
    }
}

#[derive(Default)]
struct Pairs;

impl ProcessLogic for Pairs {
    type Key = Bytes;
    type Value = Bytes;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        context.write(record.field(0).unwrap_or_default(), record.field(1).unwrap_or_default());
        Ok(())
    }
}

#[derive(Default)]
struct Rank {
    keys: u64,
}

impl StatefulReducer for Rank {
    type Key = Bytes;
    type Value = Bytes;

    fn reduce(&mut self, key: &Bytes, _: &mut Values<Bytes, Bytes>, output: &mut Output) -> Result<()> {
        self.keys += 1;
        output.write(key, self.keys);
        Ok(())
    }

    fn clean_up(&mut self, output: &mut Output) -> Result<()> {
        output.write("keys", self.keys);
        Ok(())
    }
}

/// Reads `user time page`.
#[derive(Default)]
struct Visits;

type UserAndTime = (String, Reverse<i64>);

#[derive(Serialize, Deserialize)]
struct Visit {
    page: String,
}

impl ProcessLogic for Visits {
    type Key = UserAndTime;
    type Value = Visit;

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let [user, time, page] = record.text()?.split(' ').collect::<Vec<_>>()[..] else {
            bail!("not a visit")
        };
        context.write((user, Reverse(time.parse::<i64>()?)), Visit { page: page.to_owned() });
        Ok(())
    }
}

#[derive(Default)]
struct ListVisits;

impl Reducer for ListVisits {
    type Key = UserAndTime;
    type Value = Visit;

    fn reduce(
        &self,
        (user, _): &UserAndTime,
        visits: &mut Values<UserAndTime, Visit>,
        output: &mut Output,
    ) -> Result<()> {
        let mut position = 0;
        while let Some(visit) = visits.next() {
            position += 1;
            output.write(user, (position, visits.key().1, visit));
        }
        Ok(())
    }
}
