//! The compiles of a stage's last head start, in one record, so that the next need not look each one up.
//!
//! It holds only what follows from a command's key and from stored steps, which never change. Whatever can change is
//! checked anew: each fact, once for all the compiles that share it, and that the step has not been replaced.

use std::collections::HashMap;
use std::hash::Hash;

use bincode::{Decode, Encode};
use engine_store::{Costless, Digest, Store, Table};

use crate::sought::Wants;
use crate::step::fact::{Depth, Fact};
use crate::step::stored::{Step, StepName};

/// By a stage's place and ninja's folder.
const ROLLS: Table<Roll> = Table::new("step-roll-1");

/// A fact that a compile rests on.
pub type Ground = (Vec<u8>, Depth, Fact);

#[derive(Default, Encode, Decode)]
pub struct Roll {
    /// All that the compiles' keys have in common, and the toolchain.
    setting: Option<Digest>,
    pub grounds: Vec<Ground>,
    pub headers: Vec<String>,
    /// By the hash of an edge's command and of the files that it is to make.
    pub compiles: HashMap<Digest, Entry<u32, u32>>,
}

/// In a roll, its grounds and its headers are places in the roll's lists.
#[derive(Encode, Decode)]
pub struct Entry<G, H> {
    pub compile: Compile,
    /// Folders come before their files.
    pub grounds: Vec<G>,
    pub headers: Vec<H>,
}

#[derive(Encode, Decode)]
pub struct Compile {
    pub name: StepName,
    pub parts: Vec<StepName>,
    pub compiler: Vec<u8>,
    /// It makes nothing but the object, and lists nothing as absent but that and the list of its headers.
    pub step: Step,
    pub wants: Wants,
}

impl Roll {
    /// It is empty if the last one was for another setting.
    pub fn load(store: &Store, key: Digest, setting: Digest) -> Self {
        let setting = Some(setting);
        store
            .get(&ROLLS, key)
            .filter(|it| it.setting == setting)
            .unwrap_or(Self { setting, ..Self::default() })
    }

    /// Enters compiles that were looked up.
    pub fn add(&mut self, compiles: Vec<(Digest, Entry<Ground, String>)>) {
        let (mut grounds, mut headers) = (numbering(&mut self.grounds), numbering(&mut self.headers));
        for (key, it) in compiles {
            let grounds = it.grounds.into_iter().map(&mut grounds).collect();
            let headers = it.headers.into_iter().map(&mut headers).collect();
            self.compiles.insert(key, Entry { compile: it.compile, grounds, headers });
        }
    }

    /// Gives the grounds of its compiles. Edits leave others behind, and once those are the most, it starts afresh.
    pub fn save(self, store: &Store, key: Digest, has_grown: bool) -> Vec<Ground> {
        let mut is_used = vec![false; self.grounds.len()];
        self.compiles.values().flat_map(|it| &it.grounds).for_each(|at| is_used[*at as usize] = true);
        if 2 * is_used.iter().filter(|it| **it).count() < is_used.len() {
            store.remove(&ROLLS, key).or_do_without();
        } else if has_grown {
            store.set(&ROLLS, key, &self).or_do_without();
        }
        self.grounds.into_iter().zip(is_used).filter_map(|(it, is_used)| is_used.then_some(it)).collect()
    }
}

/// Gives each item's place in the list, to which it adds those that are new.
fn numbering<T: Clone + Eq + Hash>(list: &mut Vec<T>) -> impl FnMut(T) -> u32 {
    let mut places: HashMap<_, _> = list.iter().cloned().zip(0..).collect();
    move |item| {
        *places.entry(item).or_insert_with_key(|item| {
            list.push(item.clone());
            list.len() as u32 - 1
        })
    }
}
