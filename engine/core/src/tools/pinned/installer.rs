//! What the fetching and unpacking of packages needs of this machine.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use engine_base::{Cancel, Host};
use engine_store::Store;

use crate::model::Events;

#[derive(Clone, Copy)]
pub struct Installer<'a> {
    pub store: &'a Store,
    pub host: &'a Host,
    pub cancel: &'a Cancel,
    pub events: &'a Events,
    pub offline: bool,
    pub jobs: usize,
}

/// What a program said, and whether it succeeded.
pub struct Said {
    pub is_success: bool,
    pub text: String,
}

impl Installer<'_> {
    /// Runs a command to its end, or until the run is cancelled.
    pub fn run(&self, command: &mut Command) -> Result<Said> {
        let scratch = self.store.scratch()?;
        let path = scratch.path().join("said");
        let output = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let program = Path::new(command.get_program()).display().to_string();
        let started = command.stdout(output.try_clone()?).stderr(output).spawn();
        let mut child = started.with_context(|| format!("cannot run `{program}`"))?;
        loop {
            let status = child.try_wait()?;
            // Ctrl-C reaches the child too, and that is no failure of its own.
            let pause = Duration::from_millis(if status.is_some() { 0 } else { 5 });
            if let Err(cancelled) = self.cancel.sleep(pause) {
                let _ = child.kill();
                let _ = child.wait();
                return Err(cancelled.into());
            }
            if let Some(status) = status {
                let text = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
                return Ok(Said { is_success: status.success(), text });
            }
        }
    }
}
