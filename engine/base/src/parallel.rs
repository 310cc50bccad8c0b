//! Working through a list, a few at a time.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex};

use anyhow::Result;

/// Maps on threads of its own, since the work waits on servers and programs. A failure starts no more.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(usize, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..threads.max(1).min(items.len()) {
            scope.spawn(|| {
                loop {
                    let number = next.fetch_add(1, Ordering::SeqCst);
                    let Some(item) = items.get(number) else { break };
                    let result = work(number, item);
                    if result.is_err() {
                        next.store(items.len(), Ordering::SeqCst);
                    }
                    results.lock().unwrap().push((number, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Maps small pieces of work, on threads only if there are enough to pay for them.
pub fn few_or_many<T: Sync, R: Send>(
    items: &[T],
    jobs: usize,
    work: impl Fn(usize, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    // Not on rayon's pool, whose threads take up other work while they hold a claim.
    match items.len() > 16 {
        true => in_parallel(items, jobs.min(8), work),
        false => items.iter().enumerate().map(|(at, item)| work(at, item)).collect(),
    }
}

/// Does work that needs a CPU and memory, on no more threads at once than there are CPUs.
pub fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    static FREE: LazyLock<Mutex<usize>> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(8).into());
    static FREED: Condvar = Condvar::new();
    struct Turn;
    impl Drop for Turn {
        fn drop(&mut self) {
            *FREE.lock().unwrap() += 1;
            FREED.notify_one();
        }
    }
    *FREED.wait_while(FREE.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
    let _turn = Turn;
    work()
}
