//! Runs in memory. Each block follows its length, and may go on in another page.
//!
//! First touching a page costs more than sorting what it holds, so the output should reuse the pages of the keys that
//! have been merged. Runs therefore share pages in stripes: the first part of each run goes to the first stripe, and so
//! on. A page then holds keys that are close, and is freed soon after the merge has passed them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, RwLock, Weak};

use anyhow::Result;
use memmap2::MmapMut;

use super::page_size::PageCosts;
use crate::memory::{Budget, HUGE_PAGE, Reservation};

/// With no system call to pay for, blocks can be so small that a merge of many runs stays in the cache.
pub const BLOCK_BYTES: usize = 4 << 10;
const PREFIX: usize = size_of::<u32>();
/// Linux allows a process 65,530 mappings.
const MAX_PAGES: usize = 16 << 10;

pub struct PagePool {
    budget: Budget,
    page_bytes: usize,
    /// Those that no writer is using.
    idle: Mutex<Vec<Stripes>>,
}

struct Page {
    bytes: RwLock<MmapMut>,
    _reservation: Reservation,
}

#[derive(Default)]
struct Stripes {
    /// Each stripe's last page, and how much of it is used.
    ends: Vec<(Weak<Page>, usize)>,
    pages_made: usize,
    costs: PageCosts,
}

pub struct ResidentWriter<'a> {
    pool: &'a PagePool,
    stripes: Stripes,
    /// Those of `stripes`, kept alive while the run is written.
    ends: Vec<Option<(Arc<Page>, usize)>>,
    stripe_bytes: usize,
    /// Covers every page that the run may still need.
    reservation: Reservation,
    extents: VecDeque<Extent>,
    length: usize,
}

pub struct Resident {
    extents: RwLock<VecDeque<Extent>>,
    length: usize,
}

/// The part of a run from `position` on that lies in one page.
struct Extent {
    position: usize,
    page: Arc<Page>,
    range: Range<usize>,
}

impl PagePool {
    pub fn new(bytes: usize, threads: usize) -> PagePool {
        let page_bytes = (bytes / threads / 16).clamp(4096, HUGE_PAGE).max(bytes / MAX_PAGES);
        PagePool {
            budget: Budget::new(bytes),
            page_bytes: page_bytes.next_power_of_two(),
            idle: Mutex::default(),
        }
    }

    /// For a run whose blocks take at most `bytes`. `None` if the budget has no room for it.
    pub fn writer(&self, bytes: usize) -> Option<ResidentWriter<'_>> {
        let mut stripes = self.idle.lock().unwrap().pop().unwrap_or_default();
        // More stripes free pages sooner, but each ends in a page that is part empty.
        stripes.ends.resize((2 * stripes.pages_made).isqrt().max(1), Default::default());
        // Any two blocks in a row fill one, unless the first ends a key that fills four.
        let stripe_bytes = (bytes + bytes / 256 + 2 * PREFIX).div_ceil(stripes.ends.len());
        let ends = Vec::from_iter(stripes.ends.iter().map(|(page, used)| Some((page.upgrade()?, *used))));
        let needed = |end: &Option<(Arc<Page>, usize)>| {
            let room = end.as_ref().map_or(0, |(_, used)| self.page_bytes - used);
            stripe_bytes.saturating_sub(room).next_multiple_of(self.page_bytes)
        };
        let Some(reservation) = self.budget.reserve(ends.iter().map(needed).sum()) else {
            self.idle.lock().unwrap().push(stripes);
            return None;
        };
        let extents = VecDeque::new();
        Some(ResidentWriter { pool: self, stripes, ends, stripe_bytes, reservation, extents, length: 0 })
    }
}

impl ResidentWriter<'_> {
    /// Returns the position of the next block.
    pub fn write_block(&mut self, block: &[u8]) -> Result<u64> {
        self.write(&(block.len() as u32).to_le_bytes())?;
        self.write(block)?;
        Ok(self.length as u64)
    }

    pub fn finish(self) -> Resident {
        let weaken = |(page, used)| (Arc::downgrade(&page), used);
        let ends = self.ends.into_iter().map(|end| end.map_or_else(Default::default, weaken)).collect();
        self.pool.idle.lock().unwrap().push(Stripes { ends, ..self.stripes });
        Resident { extents: RwLock::new(self.extents), length: self.length }
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        let page_bytes = self.pool.page_bytes;
        while !bytes.is_empty() {
            let end = &mut self.ends[self.length / self.stripe_bytes];
            let (page, used) = match end {
                Some(end) if end.1 < page_bytes => end,
                _ => {
                    self.stripes.pages_made += 1;
                    let bytes = RwLock::new(self.stripes.costs.map(page_bytes)?);
                    end.insert((
                        Arc::new(Page { bytes, _reservation: self.reservation.split_off(page_bytes) }),
                        0,
                    ))
                }
            };
            let room = (page_bytes - *used).min(self.stripe_bytes - self.length % self.stripe_bytes);
            let (part, rest) = bytes.split_at(room.min(bytes.len()));
            let range = *used..*used + part.len();
            page.bytes.write().unwrap()[range.clone()].copy_from_slice(part);
            *used = range.end;
            match self.extents.back_mut() {
                Some(last) if Arc::ptr_eq(&last.page, page) => last.range.end = range.end,
                _ => self.extents.push_back(Extent { position: self.length, page: page.clone(), range }),
            }
            (self.length, bytes) = (self.length + part.len(), rest);
        }
        Ok(())
    }
}

impl Resident {
    pub fn length(&self) -> u64 {
        self.length as u64
    }

    /// Replaces `block` with the one at `position`. Returns the next one's position, and about its address.
    ///
    /// Copying streams from memory far faster than a merge's scattered reads would.
    pub fn read_block(&self, position: u64, block: &mut Vec<u8>) -> (u64, usize) {
        let (extents, start) = (self.extents.read().unwrap(), position as usize + PREFIX);
        copy_out(&extents, start - PREFIX..start, block);
        let end = start + u32::from_le_bytes(*block.first_chunk().expect("a block has a length")) as usize;
        (end as u64, copy_out(&extents, start..end, block))
    }

    /// Lets go of the pages that hold only bytes before `position`, which nothing may read again.
    pub fn release_below(&self, position: u64) {
        let mut extents = self.extents.write().unwrap();
        let count = count_before(&extents, position as usize);
        let released = Vec::from_iter(extents.drain(..count));
        // Unmapping is slow, and other threads are reading the run.
        drop(extents);
        drop(released);
    }
}

/// How many extents lie wholly before `position`.
fn count_before(extents: &VecDeque<Extent>, position: usize) -> usize {
    extents.partition_point(|extent| extent.position + extent.range.len() <= position)
}

/// Replaces `out` with the bytes of a run in `wanted`, and returns the address after the last.
fn copy_out(extents: &VecDeque<Extent>, wanted: Range<usize>, out: &mut Vec<u8>) -> usize {
    out.clear();
    for extent in extents.range(count_before(extents, wanted.start)..) {
        let page = extent.page.bytes.read().unwrap();
        let rest = &page[extent.range.clone()][wanted.start + out.len() - extent.position..];
        let part = &rest[..rest.len().min(wanted.len() - out.len())];
        out.extend_from_slice(part);
        if out.len() == wanted.len() {
            return part.as_ptr_range().end.addr();
        }
    }
    unreachable!("a run ends with a whole block")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(pool: &PagePool, blocks: &[Vec<u8>]) -> Option<Resident> {
        let mut writer = pool.writer(blocks.iter().map(Vec::len).sum())?;
        blocks.iter().for_each(|block| _ = writer.write_block(block).unwrap());
        Some(writer.finish())
    }

    #[test]
    fn blocks_come_back_whole_across_pages_and_stripes() {
        let pool = PagePool::new(64 << 20, 1024);
        // Each run shifts by a byte, so that some lengths are cut by a page's end too.
        let blocks = |run: usize| {
            [4085 + run, 3000, 20_000, 4096, 1].map(|length| (0..length).map(|at| (at + run) as u8).collect())
        };
        let runs = Vec::from_iter((0..300).map(|run| write(&pool, &blocks(run)).unwrap()));
        for (number, run) in runs.iter().enumerate() {
            let (mut position, mut block) = (0, Vec::new());
            for expected in blocks(number) {
                run.release_below(position);
                position = run.read_block(position, &mut block).0;
                assert!(block == expected);
            }
            assert_eq!(position, run.length());
        }
    }

    #[test]
    fn merging_half_the_keys_frees_much_of_the_budget_even_if_each_run_is_one_page() {
        const BUDGET: usize = 16 << 20;
        let pool = PagePool::new(BUDGET, 16);
        let blocks = vec![vec![7; BLOCK_BYTES]; pool.page_bytes / BLOCK_BYTES];
        let runs = Vec::from_iter(std::iter::from_fn(|| write(&pool, &blocks)));
        assert!(runs.len() * pool.page_bytes > BUDGET / 10 * 9);
        assert!(pool.budget.reserve(BUDGET / 10).is_none());
        runs.iter().for_each(|run| run.release_below(run.length() / 2));
        assert!(pool.budget.reserve(BUDGET / 3).is_some());
        drop(runs);
        assert!(pool.budget.reserve(BUDGET).is_some());
    }
}
