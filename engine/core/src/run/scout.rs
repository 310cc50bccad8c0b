//! Finds out what a script that has failed wanted to download.
//!
//! A stage with no `downloads` has no proxy, so that it can run servers of its own. Its try shows only in counters, and
//! seldom does its log name the address. So it runs once more with a proxy that has nothing, and that run is thrown away.

use std::time::Duration;

use engine_store::Costless;

use super::{Manner, Run, script};
use crate::model::{Command, Downloads, Request};

/// Compiles are replayed, so it is as far as the first run within this time, or is not worth waiting for.
const LONGEST: Duration = Duration::from_secs(20);

pub(super) fn find_addresses(run: &Run, request: &Request) {
    if !run.report().was_refused || request.downloads.is_some() || request.builtin.is_some() {
        return;
    }
    let command = Command {
        timeout: Some(LONGEST.min(run.time() + Duration::from_secs(3))),
        ..request.command.clone()
    };
    let request = Request { command, downloads: Some(Downloads::default()), ..request.clone() };
    let scout = Run::new(run.runner, &request, &(), Manner { mode: run.manner.mode, ..Manner::default() });
    scout.hold(run.slot.lock().unwrap().take());
    script::run_afresh(&scout, &request).or_do_without();
    run.hold(scout.slot.lock().unwrap().take());
    run.unlisted.lock().unwrap().append(&mut scout.unlisted.lock().unwrap());
}
