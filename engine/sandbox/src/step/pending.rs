//! Holds back the steps that saw an SDK. Their facts come from its fingerprint, and are true only if
//! the host has not written to it meanwhile, which is known when the stage has ended.

use std::path::PathBuf;
use std::sync::Mutex;

use engine_store::{Digest, Result, Store};

use super::path::below;
use super::stored::{self, Recorded, StepName};

pub struct Pending {
    /// Where the SDKs are mounted.
    parts: Vec<PathBuf>,
    steps: Mutex<Vec<(Digest, Recorded)>>,
}

impl Pending {
    pub fn new(parts: Vec<PathBuf>) -> Self {
        Self { parts, steps: Mutex::default() }
    }

    /// Keeps the step now, or on [`Pending::release`].
    pub(super) fn keep(&self, store: &Store, key: Digest, recorded: Recorded) -> Result<Option<StepName>> {
        let facts = recorded.inputs.iter().chain(&recorded.toolchain).map(|(path, ..)| path);
        let in_sdk = |path: &Vec<u8>| self.parts.iter().any(|part| below(path, part).is_some());
        if !facts.chain(&recorded.step.absent).any(in_sdk) {
            return stored::keep(store, key, recorded).map(Some);
        }
        self.steps.lock().unwrap().push((key, recorded));
        Ok(None)
    }

    /// Call this once the SDKs are known to be unchanged.
    pub fn release(&self, store: &Store) -> Result<Vec<StepName>> {
        let steps = std::mem::take(&mut *self.steps.lock().unwrap());
        steps.into_iter().map(|(key, recorded)| stored::keep(store, key, recorded)).collect()
    }
}
