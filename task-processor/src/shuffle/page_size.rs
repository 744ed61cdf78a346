//! Chooses between huge and small pages for memory that is written and read in order.
//!
//! A huge page is usually several times cheaper to fault in than as many small ones. It can be ten times dearer where a
//! hypervisor has taken back every free one, so both kinds are timed.

use std::time::{Duration, Instant};

use anyhow::Result;
use memmap2::{Advice, MmapMut};

use crate::memory::map_pages;

/// What mappings of one length have lately cost with each kind of page.
#[derive(Clone, Copy)]
pub struct PageCosts {
    huge: Duration,
    small: Duration,
}

impl Default for PageCosts {
    fn default() -> Self {
        PageCosts { huge: Duration::ZERO, small: Duration::from_micros(500) }
    }
}

impl PageCosts {
    /// Resident memory in the kind of page that has been cheaper.
    pub fn map(&mut self, bytes: usize) -> Result<MmapMut> {
        let (pages, start) = (map_pages(bytes)?, Instant::now());
        // If either advice is refused, the memory works all the same.
        if !self.prefers_huge() {
            let _ = pages.advise(Advice::NoHugePage);
        }
        let _ = pages.advise(Advice::PopulateWrite);
        self.note(start.elapsed());
        Ok(pages)
    }

    fn prefers_huge(self) -> bool {
        self.huge <= self.small
    }

    /// The other kind's cost fades, so that it is tried again: the sooner, the closer it was.
    fn note(&mut self, cost: Duration) {
        let (chosen, other) = if self.prefers_huge() {
            (&mut self.huge, &mut self.small)
        } else {
            (&mut self.small, &mut self.huge)
        };
        (*chosen, *other) = ((*chosen + cost) / 2, *other - *other / 64);
    }
}

#[test]
fn the_choice_follows_the_costs() {
    let mut costs = PageCosts::default();
    let mut huge_choices = |huge_micros| {
        let is_huge = |_: &usize| {
            let is_huge = costs.prefers_huge();
            costs.note(Duration::from_micros(if is_huge { huge_micros } else { 400 }));
            is_huge
        };
        (0..1000).filter(is_huge).count()
    };
    assert!(huge_choices(50) > 950);
    assert!(huge_choices(4000) < 50);
    assert!(huge_choices(50) > 800);
}
