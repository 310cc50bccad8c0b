//! Says when keeping two libraries of one name changes which of them a file gets.
//!
//! Before repair the loader took the first of a name for the whole process. Afterwards it loads both, and the
//! first still wins each symbol. But the second brings libraries of its own, which may then come too early.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use engine_core::model::Job;

use super::contents::{digest_of, leaf};
use super::loader::{Loader, Namesakes, Target};
use super::needs::Member;
use crate::warning::Warning;

pub(super) fn check(loader: &Loader, members: &[Member], job: &Job) -> Result<()> {
    let mut named = HashMap::<_, HashSet<_>>::new();
    for (name, at) in members.iter().flat_map(Member::links) {
        named.entry(name).or_default().insert(at);
    }
    named.retain(|_, all| all.len() > 1);
    let digest = |member: &Member| {
        member.bundled.as_ref().map_or_else(|| digest_of(&member.file.source), |it| Ok(it.digest))
    };
    for root in (0..loader.held.files.len()).filter(|_| !named.is_empty()) {
        let after = first_of_each_name(members, root);
        if !after.keys().any(|name| named.contains_key(name)) {
            continue;
        }
        let before = loader.load(root, Namesakes::First)?;
        for link in
            before.iter().flat_map(|it| &it.links).filter(|it| it.is_exact && named.contains_key(&*it.name))
        {
            let (Target::Loaded(at), Some(now)) = (&link.target, after.get(&*link.name)) else { continue };
            if digest(&members[*now])? != loader.digest(&before[*at].object)? {
                (job.warn)(&Warning::Namesakes { file: &members[root].name, name: &link.name });
                break;
            }
        }
    }
    Ok(())
}

/// For each name that was needed before repair, the member that loading `root` now brings in first.
fn first_of_each_name(members: &[Member], root: usize) -> HashMap<&str, usize> {
    let (mut loaded, mut first, mut next) = (vec![root], HashMap::new(), 0);
    // A library that the wheel held keeps its name, so the loader still takes only one of them.
    let is_same = |one: usize, other: usize| {
        let [one_held, other_held] = [one, other].map(|at| members[at].bundled.is_none());
        one == other || (one_held && other_held && leaf(&members[one].name) == leaf(&members[other].name))
    };
    while let Some(&at) = loaded.get(next) {
        for (name, wanted) in members[at].links() {
            let known = loaded.iter().copied().find(|it| is_same(*it, wanted));
            loaded.extend(known.is_none().then_some(wanted));
            first.entry(name).or_insert(known.unwrap_or(wanted));
        }
        next += 1;
    }
    first
}
