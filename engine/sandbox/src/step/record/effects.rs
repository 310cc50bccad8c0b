//! Closes a step's account: compares what it touched with what was there, and stores its files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use engine_store::{Digest, Node};
use nix::sys::stat::FileStat;

use super::ledger::{Ledger, changed, stamp};
use super::times;
use crate::step::exceptions::Exception;
use crate::step::fact::{Depth, Fact};
use crate::step::path::{parent, show};
use crate::step::stored::{Blob, Facts, Made, Recorded, Step, Time, What};
use crate::step::world::{Found, modified};
use crate::step::{Uncached, uncached};

const ABSENT: Found = Found { fact: Fact::Absent, stat: None };

pub(super) fn conclude(ledger: &mut Ledger, printed: &[Vec<u8>]) -> Result<Recorded, Uncached> {
    ledger.confirm()?;
    let world = ledger.world;
    let (removed, made) = changes(ledger)?;
    times::refuse_copies(ledger, &made, printed)?;
    times::refuse_comparisons(ledger)?;
    let blob = |bytes: &Vec<u8>| Ok(Blob { digest: world.store.put_bytes(bytes)?, size: bytes.len() as u64 });
    let printed = printed.iter().map(blob).collect::<Result<_, Uncached>>()?;
    let in_order = |is_loose: bool| {
        let mut by_age = BTreeMap::<_, Vec<_>>::new();
        for (path, _) in ledger.aged.iter().filter(|(_, is_asked_for)| is_loose || **is_asked_for) {
            let age = ledger.seen.get(path).and_then(|(_, found)| found.stat.as_ref().map(modified));
            by_age.entry(age).or_default().push(path.clone());
        }
        by_age.into_values().filter(|_| !ledger.kind.has(Exception::Ages)).collect()
    };
    let (by_age, by_loose_age) = (in_order(false), in_order(true));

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
        by_loose_age,
        needs_quiet: false,
        processor: None,
        needs_empty_streams: false,
        removed,
        made,
        printed,
    };
    Ok(Recorded {
        inputs,
        toolchain,
        step,
        wants: Default::default(),
        has_failed: false,
        is_plain: false,
        unread: None,
        holes: None,
        parts: Vec::new(),
    })
}

fn changes(ledger: &Ledger) -> Result<(Vec<Vec<u8>>, Vec<Made>), Uncached> {
    let world = ledger.world;
    let (mut removed, mut made, mut no_folders) = (Vec::new(), Vec::new(), HashSet::new());
    let origins = Origins::of(ledger);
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
                _ => return Err(changed(path)),
            },
            _ => return Err(uncached!("it leaves {}, which is a hard link or no plain file", show(path))),
        };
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
                (None, What::File(blob)) => origins
                    .dating(path, &stat, blob.digest, ledger.sets_times && touch.is_dated)
                    .map_or(Time::Ago(0), Time::Of),
                _ => Time::Ago(0),
            };
            let age = (!matches!(what, What::Folder)).then(|| modified(&stat));
            made.push((age, Made { path: path.clone(), what, mode: stat.st_mode & 0o7777, time }));
        }
    }
    removed.reverse();
    made.sort_by_key(|(age, _)| *age);
    let ages: Vec<_> = made.iter().filter_map(|(age, _)| *age).collect::<BTreeSet<_>>().into_iter().collect();
    for (age, made) in &mut made {
        if let (Some(age), Time::Ago(ago)) = (age, &mut made.time) {
            *ago = (ages.len() - ages.partition_point(|other| other <= age)) as u32;
        }
    }
    Ok((removed, made.into_iter().map(|(_, made)| made).collect()))
}

/// The input files, by their times and by what else may tell which of them an output has its time from.
struct Origins<'a>(HashMap<(i64, Clue<'a>), &'a [u8]>);

#[derive(PartialEq, Eq, Hash)]
enum Clue<'a> {
    /// The inode and the content.
    Moved(u64, Digest),
    Content(Digest),
    Path(&'a [u8]),
    None,
}

impl<'a> Origins<'a> {
    fn of(ledger: &'a Ledger) -> Self {
        let mut origins = HashMap::new();
        for (path, (_, found)) in &ledger.seen {
            let (Fact::File { content, .. }, Some(stat)) = (&found.fact, &found.stat) else { continue };
            let by_content =
                content.iter().flat_map(|it| [Clue::Moved(stat.st_ino, *it), Clue::Content(*it)]);
            for clue in by_content.chain([Clue::Path(path), Clue::None]) {
                let known = origins.entry((modified(stat), clue)).or_insert(&path[..]);
                *known = (*known).max(path);
            }
        }
        Self(origins)
    }

    /// The input whose time a file has: because it is that file, perhaps moved, or because the time was copied.
    fn dating(
        &self,
        path: &'a [u8],
        now: &FileStat,
        content: Digest,
        may_be_copied: bool,
    ) -> Option<Vec<u8>> {
        let clues = [Clue::Moved(now.st_ino, content), Clue::Content(content), Clue::Path(path), Clue::None];
        let mut clues = clues.into_iter().take(if may_be_copied { 4 } else { 1 });
        clues.find_map(|clue| self.0.get(&(modified(now), clue))).map(|source| source.to_vec())
    }
}
