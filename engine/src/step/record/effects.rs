//! Closes a step's account: compares what it touched with what was there, and stores its files.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use engine_store::{Node, Stamp};
use nix::sys::stat::FileStat;

use super::ledger::Ledger;
use crate::step::fact::{Depth, Fact};
use crate::step::programs::Kind;
use crate::step::stored::{Blob, Facts, Made, Recorded, Step, Time, What};
use crate::step::world::{Found, modified, parent, show};
use crate::step::{Uncached, uncached};

const ABSENT: Found = Found { fact: Fact::Absent, stat: None };

pub(super) fn conclude(ledger: &mut Ledger, kind: Kind, printed: &[Vec<u8>]) -> Result<Recorded, Uncached> {
    ledger.confirm()?;
    let world = ledger.world;
    let (removed, made) = changes(ledger, kind)?;
    let blob = |bytes: &Vec<u8>| Ok(Blob { digest: world.store.put_bytes(bytes)?, size: bytes.len() as u64 });
    let printed = printed.iter().map(blob).collect::<Result<_, Uncached>>()?;
    let mut by_age = BTreeMap::<_, Vec<_>>::new();
    for path in &ledger.aged {
        let age = ledger.seen.get(path).and_then(|(_, found)| found.stat.as_ref().map(modified));
        by_age.entry(age).or_default().push(path.clone());
    }
    let by_age = by_age.into_values().collect();

    let mut facts: Facts =
        ledger.seen.drain().map(|(path, (depth, found))| (path, depth, found.fact)).collect();
    facts.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let (toolchain, rest): (Facts, Facts) =
        facts.into_iter().partition(|(path, ..)| world.is_toolchain(path));
    let (absent, inputs): (Facts, Facts) = rest.into_iter().partition(|(_, _, fact)| *fact == Fact::Absent);
    let absent = absent.into_iter().map(|(path, ..)| path).collect();
    let step = Step {
        root: world.layout.root,
        absent,
        by_age,
        needs_quiet: false,
        processor: None,
        needs_empty_streams: false,
        removed,
        made,
        printed,
    };
    Ok(Recorded { inputs, toolchain, step, wants: Default::default() })
}

fn changes(ledger: &Ledger, kind: Kind) -> Result<(Vec<Vec<u8>>, Vec<Made>), Uncached> {
    let world = ledger.world;
    let (mut removed, mut made, mut no_folders) = (Vec::new(), Vec::new(), HashSet::new());
    for (path, touch) in &ledger.touched {
        let before = ledger.seen.get(path).map_or(&ABSENT, |(_, found)| found);
        let now = if no_folders.contains(parent(path)) { ABSENT } else { world.look(path, Depth::Kind)? };
        if !matches!(now.fact, Fact::Folder { .. }) {
            no_folders.insert(path.as_slice());
        }
        let what = match &now.fact {
            Fact::Absent => None,
            Fact::Folder { .. } => Some(What::Folder),
            Fact::Link(target) => Some(What::Link(target.clone())),
            Fact::File { has_twin: false, .. } => match world.store.import_file(&world.on_host(path))? {
                Node::File { digest, size, .. } => Some(What::File(Blob { digest, size })),
                _ => None,
            },
            _ => return Err(uncached!("it leaves {}, which is a hard link or no plain file", show(path))),
        };
        let stamp = |found: &Found| found.stat.as_ref().map(Stamp::from_stat);
        let is_untouched = match (&before.fact, &what) {
            (Fact::File { content, .. }, Some(What::File(blob))) => {
                *content == Some(blob.digest) && stamp(before) == stamp(&now)
            }
            (Fact::Link(_), _) => stamp(before) == stamp(&now),
            (Fact::Folder { .. }, _) => !touch.is_dated,
            _ => false,
        };
        if is_untouched && before.fact.clone().limited(Depth::Kind) == now.fact {
            continue;
        }
        let stays = match (&before.fact, &what) {
            (Fact::File { .. }, Some(What::File(_))) => !touch.is_replaced,
            (Fact::Folder { .. }, Some(What::Folder)) | (Fact::Absent, _) => true,
            _ => false,
        };
        removed.extend((!stays).then(|| path.clone()));
        if let (Some(what), Some(stat)) = (what, now.stat) {
            let time = match (world.chosen_time(&stat).filter(|_| touch.is_dated), &what) {
                (Some(time), _) => Time::At(time),
                (None, What::File(blob)) => {
                    dated_by(ledger, path, &stat, blob).map_or(Time::Ago(0), Time::Of)
                }
                _ => Time::Ago(0),
            };
            let age = (!matches!(what, What::Folder)).then(|| modified(&stat));
            made.push((age, Made { path: path.clone(), what, mode: stat.st_mode & 0o7777, time }));
        }
    }
    removed.reverse();
    made.sort_by_key(|(age, _)| *age);
    let ages: Vec<_> = made.iter().filter_map(|(age, _)| *age).collect::<BTreeSet<_>>().into_iter().collect();
    for (age, made) in made.iter_mut().filter(|_| kind != Kind::Compiler) {
        if let (Some(age), Time::Ago(ago)) = (age, &mut made.time) {
            *ago = (ages.len() - ages.partition_point(|other| other <= age)) as u32;
        }
    }
    Ok((removed, made.into_iter().map(|(_, made)| made).collect()))
}

/// The input whose time a file has: because it is that file, perhaps moved, or because the time was copied.
fn dated_by(ledger: &Ledger, path: &[u8], now: &FileStat, blob: &Blob) -> Option<Vec<u8>> {
    let is_copied = ledger.sets_times && ledger.touched[path].is_dated;
    let sources = ledger.seen.iter().filter(|(_, (_, found))| match (&found.fact, &found.stat) {
        (Fact::File { content, .. }, Some(old)) if modified(old) == modified(now) => {
            is_copied || (old.st_ino == now.st_ino && *content == Some(blob.digest))
        }
        _ => false,
    });
    // Of several, the one with the same content is the likeliest.
    let is_like =
        |found: &Found| matches!(found.fact, Fact::File { content, .. } if content == Some(blob.digest));
    sources
        .max_by_key(|(source, (_, found))| (is_like(found), *source == path, *source))
        .map(|(source, _)| source.clone())
}
