//! Waiting for the network from ordinary threads, for no longer than until Ctrl-C.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};

use engine_base::Cancel;

const TICK: Duration = Duration::from_millis(50);

/// When bytes last moved, and how many have.
#[derive(Clone)]
pub(crate) struct Pulse(Arc<Mutex<(Instant, usize)>>);

impl Pulse {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), 0))))
    }

    pub fn beat(&self, bytes: usize) {
        let mut state = self.0.lock().unwrap();
        *state = (Instant::now(), state.1 + bytes);
    }

    pub fn silence(&self) -> Duration {
        self.0.lock().unwrap().0.elapsed()
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().unwrap().1
    }
}

/// `None` once `is_late` holds.
pub(crate) fn wait<F: Future>(
    cancel: &Cancel,
    work: F,
    is_late: impl Fn() -> bool,
) -> Result<Option<F::Output>> {
    runtime()?.block_on(async {
        let mut work = std::pin::pin!(work);
        while !is_late() {
            cancel.check()?;
            if let Ok(answer) = tokio::time::timeout(TICK, &mut work).await {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    })
}

/// It is never dropped, since that would wait for a name lookup that hangs.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let workers = std::thread::available_parallelism().map_or(1, |count| count.get().min(4));
        Builder::new_multi_thread().worker_threads(workers).thread_name("network").enable_all().build()
    });
    RUNTIME.as_ref().context("cannot start the network's threads")
}
