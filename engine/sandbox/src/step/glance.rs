//! The sandbox's files as they are at one moment, for many look-ups of steps that could all start then.

use std::collections::HashMap;
use std::sync::RwLock;

use engine_store::Costless;

use super::fact::{Depth, Fact};
use super::world::World;

#[derive(Default)]
pub(super) struct Glance([RwLock<HashMap<Vec<u8>, Fact>>; Depth::Content as usize + 1]);

impl Glance {
    pub fn look(&self, world: &World, path: &[u8], depth: Depth) -> Option<Fact> {
        let known = &self.0[depth as usize];
        if let Some(fact) = known.read().unwrap().get(path) {
            return Some(fact.clone());
        }
        let fact = world.look(path, depth).or_miss()?.fact;
        known.write().unwrap().insert(path.to_vec(), fact.clone());
        Some(fact)
    }
}
