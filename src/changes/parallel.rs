//! Work on many files, on several cores.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::ScopedJoinHandle;

use crate::common::report::Progress;

const MAX_THREADS: usize = 4;
/// Neighbours stay with one thread, since they tend to share a directory and so its lock.
pub const BATCH: usize = 128;

/// The results are in the order of the items. After a failure, no further batch is begun.
pub fn map<T: Sync, R: Send, E: Send>(
    items: &[T],
    progress: &dyn Progress,
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let counted = |item: &T| work(item).inspect(|_| progress.advance(1));
    map_in_batches(items, BATCH, counted)
}

/// Does `beside` on another thread meanwhile. It is left undone if there is none to be had.
pub fn join<A, B: Send>(
    work: impl FnOnce() -> A,
    beside: impl FnOnce() -> B + Send,
) -> (A, Option<B>) {
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().spawn_scoped(scope, beside);
        (work(), helper.ok().map(result_of))
    })
}

fn result_of<T>(helper: ScopedJoinHandle<T>) -> T {
    (helper.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The same as `map`, where a thread takes `size` items at a time.
pub fn map_in_batches<T: Sync, R: Send, E: Send>(
    items: &[T],
    size: usize,
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        while let number = next.fetch_add(1, Relaxed)
            && let Some(batch) = items.chunks(size).nth(number)
        {
            let results: Result<Vec<R>, E> = batch.iter().map(&work).collect();
            if results.is_err() {
                next.store(items.len(), Relaxed);
            }
            done.push((number, results));
        }
        done
    };
    let helpers = match items.len().saturating_sub(1) / size {
        0 => 0,
        wanted => std::thread::available_parallelism()
            .map_or(0, |cores| cores.get().min(MAX_THREADS) - 1)
            .min(wanted),
    };
    let mut batches = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, worker).ok();
        let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
        let mut batches = worker();
        batches.extend(helpers.into_iter().flat_map(result_of));
        batches
    });
    batches.sort_unstable_by_key(|(number, _)| *number);
    let mut all = Vec::with_capacity(items.len());
    for (_, results) in batches {
        all.extend(results?);
    }
    Ok(all)
}
