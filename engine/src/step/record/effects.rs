//! Closes a step's account: compares what it touched with what was there, and stores its files.

use std::collections::HashSet;

use engine_store::{Node, Stamp};

use super::ledger::Ledger;
use crate::step::stored::{Blob, Facts, Made, Recorded, Step, Time, What};
use crate::step::world::{Depth, Fact, Found, modified, parent, show};
use crate::step::{Uncached, uncached};

const ABSENT: Found = Found { fact: Fact::Absent, stat: None };

pub(super) fn conclude(ledger: &mut Ledger, printed: &[Vec<u8>]) -> Result<Recorded, Uncached> {
    ledger.confirm()?;
    let world = ledger.world;
    let (removed, made) = changes(ledger)?;
    let blob = |bytes: &Vec<u8>| Ok(Blob { digest: world.store.put_bytes(bytes)?, size: bytes.len() as u64 });
    let printed = printed.iter().map(blob).collect::<Result<_, Uncached>>()?;
    let mut by_age: Vec<_> = ledger.aged.iter().cloned().collect();
    by_age.sort_by_key(|path| ledger.seen.get(path).and_then(|(_, found)| found.stat.as_ref().map(modified)));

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
        needs_empty_streams: false,
        removed,
        made,
        printed,
    };
    Ok(Recorded { inputs, toolchain, step })
}

fn changes(ledger: &Ledger) -> Result<(Vec<Vec<u8>>, Vec<Made>), Uncached> {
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
            let is_as_old = before.stat.is_some_and(|old| modified(&old) == modified(&stat));
            let time = match (world.chosen_time(&stat).filter(|_| touch.is_dated), &before.fact, &what) {
                (Some(time), ..) => Time::At(time),
                (None, Fact::File { content, .. }, What::File(blob))
                    if stays && is_as_old && *content == Some(blob.digest) =>
                {
                    Time::Kept
                }
                _ => Time::Now,
            };
            let age = (!matches!(what, What::Folder)).then(|| modified(&stat));
            made.push((age, Made { path: path.clone(), what, mode: stat.st_mode & 0o7777, time }));
        }
    }
    removed.reverse();
    made.sort_by_key(|(age, _)| *age);
    Ok((removed, made.into_iter().map(|(_, made)| made).collect()))
}
