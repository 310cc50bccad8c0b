//! Lets a compile wait for the same one in another stage, and then replay that. It serves speed alone.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::Duration;

use engine_base::Cancel;
use engine_store::Digest;

use super::fact::{Depth, Fact};
use super::kernel::Process;
use super::world::World;

/// How often one that waits looks at what the other has read.
const TICK: Duration = Duration::from_millis(10);

static FLIGHTS: LazyLock<Mutex<HashMap<Digest, Arc<Flight>>>> = LazyLock::new(Mutex::default);

/// A path, and what was there.
type Read = (Vec<u8>, Fact);

struct Flight {
    stage: Process,
    /// The files that it has read so far, until it ends.
    read: Mutex<Option<Vec<Read>>>,
    ended: Condvar,
}

/// Held by the first of the steps that have one command.
pub(super) struct Lead(Digest, Arc<Flight>);

/// If another stage runs this command, this waits until that has ended, or has read a file that differs here.
pub(super) fn lead_or_wait(world: &World, cancel: &Cancel, key: Digest) -> Option<Lead> {
    let own = Arc::new(Flight { stage: world.init, read: Some(Vec::new()).into(), ended: Condvar::new() });
    let first = FLIGHTS.lock().unwrap().entry(key).or_insert(own.clone()).clone();
    if Arc::ptr_eq(&first, &own) {
        return Some(Lead(key, own));
    }
    let is_alike = |(path, fact): &Read| world.holds(path, Depth::Content, fact);
    let mut compared = 0;
    // Within one stage, the first may be waiting for this one's parent.
    while first.stage != world.init && !cancel.is_set() && world.is_standing() {
        let read =
            first.ended.wait_timeout_while(first.read.lock().unwrap(), TICK, |it| it.is_some()).unwrap().0;
        let news = read.as_ref()?[compared..].to_vec();
        drop(read);
        compared += news.len();
        if !news.iter().all(is_alike) {
            break;
        }
    }
    None
}

impl Lead {
    pub fn note_read(&self, path: &[u8], fact: Fact) {
        self.1.read.lock().unwrap().get_or_insert_default().push((path.to_vec(), fact));
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        FLIGHTS.lock().unwrap().remove(&self.0);
        *self.1.read.lock().unwrap() = None;
        self.1.ended.notify_all();
    }
}
