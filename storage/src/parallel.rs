//! Many small requests at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;

/// Maps `items` on enough threads to hide a store's round trips or a disk's seeks.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    const MAX_THREADS: usize = 64;
    let next = AtomicUsize::new(0);
    let work = || {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
        // After a failure, no thread takes another item.
        std::iter::from_fn(claim)
            .map(|index| Ok((index, request(&items[index])?)))
            .collect::<Result<Vec<_>>>()
            .inspect_err(|_| next.store(items.len(), Ordering::Relaxed))
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (0..(items.len() / 2).min(MAX_THREADS - 1))
            .map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut results = work()?;
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        results.sort_unstable_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    })
}
