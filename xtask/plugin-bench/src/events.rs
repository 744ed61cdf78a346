//! Jobs on tab-separated rows of user, time, page and amount.

use plugin_api::prelude::*;
use serde::{Deserialize, Serialize};

const SECONDS_PER_DAY: u64 = 86_400;
/// A longer pause between two events starts a new session.
const SESSION_GAP_SECONDS: u64 = 1800;

#[derive(Default)]
pub struct Amounts {
    user: Column,
    amount: Column,
}

impl ProcessLogic for Amounts {
    type Key = u64;
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        *self = Amounts { user: setup.column("1")?, amount: setup.column("4")? };
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        context.write(record.parse::<u64>(self.user)?, record.parse::<u64>(self.amount)?);
        Ok(())
    }
}

#[derive(Default)]
pub struct Median;

impl Reducer for Median {
    type Key = u64;
    type Value = u64;

    fn reduce(&self, user: &u64, amounts: &mut Values<u64, u64>, output: &mut Output) -> Result<()> {
        let mut amounts: Vec<u64> = amounts.collect();
        let middle = (amounts.len() - 1) / 2;
        output.write(user, amounts.select_nth_unstable(middle).1);
        Ok(())
    }
}

#[derive(Default)]
pub struct RunningTotal(u64);

impl StatefulReducer for RunningTotal {
    type Key = u64;
    type Value = u64;

    fn reduce(&mut self, user: &u64, amounts: &mut Values<u64, u64>, output: &mut Output) -> Result<()> {
        self.0 += amounts.sum::<u64>();
        output.write(user, self.0);
        Ok(())
    }
}

#[derive(Default)]
pub struct DailyViews {
    time: Column,
    page: Column,
}

impl ProcessLogic for DailyViews {
    type Key = (Bytes, u64);
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        *self = DailyViews { time: setup.column("2")?, page: setup.column("3")? };
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let page = record.get(self.page).context("the row has no page")?;
        context.write((page, record.parse::<u64>(self.time)? / SECONDS_PER_DAY), 1);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Profile {
    events: u64,
    first: u64,
    last: u64,
    spent: u64,
}

impl Profile {
    pub fn merge(&mut self, other: Profile) -> Result<()> {
        self.events += other.events;
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
        sum(&mut self.spent, other.spent)
    }
}

#[derive(Default)]
pub struct Profiles {
    user: Column,
    time: Column,
    amount: Column,
}

impl ProcessLogic for Profiles {
    type Key = u64;
    type Value = Profile;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        *self = Profiles { user: setup.column("1")?, time: setup.column("2")?, amount: setup.column("4")? };
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let time = record.parse(self.time)?;
        let profile = Profile { events: 1, first: time, last: time, spent: record.parse(self.amount)? };
        context.write(record.parse::<u64>(self.user)?, profile);
        Ok(())
    }
}

#[derive(Default)]
pub struct Visits {
    user: Column,
    time: Column,
}

impl ProcessLogic for Visits {
    type Key = (u64, u64);
    type Value = u64;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        *self = Visits { user: setup.column("1")?, time: setup.column("2")? };
        Ok(())
    }

    fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
        let time: u64 = record.parse(self.time)?;
        context.write((record.parse::<u64>(self.user)?, time), time);
        Ok(())
    }
}

#[derive(Default)]
pub struct Sessions;

impl Reducer for Sessions {
    type Key = (u64, u64);
    type Value = u64;

    fn reduce(
        &self,
        key: &(u64, u64),
        times: &mut Values<(u64, u64), u64>,
        output: &mut Output,
    ) -> Result<()> {
        let (user, mut previous) = *key;
        let mut sessions = 1_u64;
        for time in times {
            sessions += u64::from(time - previous > SESSION_GAP_SECONDS);
            previous = time;
        }
        output.write(user, sessions);
        Ok(())
    }
}
