//! The account of a running step: each path as it was before the step, and which ones it has touched.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use engine_store::{FIXED_TIME, Stamp};

use super::paths::End;
use crate::step::exceptions::Kind;
use crate::step::fact::{Depth, Fact, SECOND, digest_of};
use crate::step::kernel::Process;
use crate::step::path::{parent, show};
use crate::step::world::{Found, World};
use crate::step::{Uncached, uncached};

/// The files that running steps write, each with a flag that tells its step of a second writer.
#[derive(Default)]
pub(in crate::step) struct Writers(Mutex<HashMap<Vec<u8>, Weak<AtomicBool>>>);

pub(super) struct Ledger<'a> {
    pub world: &'a World<'a>,
    pub seen: HashMap<Vec<u8>, (Depth, Found)>,
    /// A call may fail, so what became of these is found out at the end.
    pub touched: BTreeMap<Vec<u8>, Touch>,
    /// Files of the stage's whose times the step could know, and whether it asked for them by name.
    pub aged: BTreeMap<Vec<u8>, bool>,
    /// Where paths lead that stay within read-only trees, without and with a last link followed.
    pub settled: [HashMap<Vec<u8>, End>; 2],
    pub has_left_trees: bool,
    /// The programs of machine code in read-only trees that are noted, with their loaders.
    pub programs: HashSet<Vec<u8>>,
    /// Folders that the step has made and has never asked to remove. `None` once it has renamed any folder.
    own_folders: Option<HashMap<Vec<u8>, Fact>>,
    pub sets_times: bool,
    /// The processes of the step's own program that have sent a signal.
    pub signallers: HashSet<Process>,
    /// It becomes `Other` when a compiler starts a program of the user's.
    pub kind: Kind,
    /// The device and inode of each file to which it prints.
    pub outlets: Vec<(u64, u64)>,
    /// Inherited descriptors, which are in no key.
    pub spare: Vec<i32>,
    /// The step around a part is no rival of it, and watches for others.
    pub is_of_part: bool,
    /// How many files of the stage's own making it has seen.
    pub products: usize,
    /// Whether the call at hand is noted after it was made.
    pub is_late: bool,
    /// If such a call has succeeded: a time of the disk's from before it.
    pub made_after: Option<i64>,
    /// Whether such a call may have found something else than is there now.
    pub is_too_late: bool,
    has_rival: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Write,
    Append,
    /// Its times are set.
    Date,
    /// Its name is removed, or is given to another file.
    Replace,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Touch {
    /// Nothing was there before the step.
    is_new: bool,
    /// Whatever is under it, the step made.
    holds_only_own: bool,
    /// Other processes may write to it as well.
    is_shared: bool,
    pub is_dated: bool,
    pub is_replaced: bool,
}

impl<'a> Ledger<'a> {
    pub fn new(world: &'a World<'a>, kind: Kind) -> Self {
        Self {
            world,
            seen: Default::default(),
            touched: Default::default(),
            aged: Default::default(),
            settled: Default::default(),
            has_left_trees: false,
            programs: HashSet::new(),
            own_folders: Some(HashMap::new()),
            sets_times: false,
            signallers: HashSet::new(),
            kind,
            outlets: Vec::new(),
            spare: Vec::new(),
            is_of_part: false,
            products: 0,
            is_late: false,
            made_after: None,
            is_too_late: false,
            has_rival: Default::default(),
        }
    }

    /// Gives what is at `path` now. Unless the step put it there, it becomes an input.
    pub fn see(&mut self, path: &[u8], depth: Depth) -> Result<Fact, Uncached> {
        let before = self.seen.get(path);
        let is_fixed = self.world.is_fixed(path);
        // The folders that hold the mounts lie in no tree, and cannot change either.
        self.has_left_trees |= !is_fixed && self.world.is_writable(path);
        if let Some((_, found)) = before.filter(|(known, _)| is_fixed && *known >= depth) {
            return Ok(found.fact.clone());
        }
        if let Some(touch) = self.touched.get(path) {
            if let Some(fact) = self.own_folders.as_ref().and_then(|it| it.get(path)) {
                return Ok(fact.clone());
            }
            let fact = self.world.look(path, Depth::Kind)?.fact;
            if let (Some(own), Fact::Folder { .. }, true) =
                (&mut self.own_folders, &fact, touch.is_new && !touch.is_replaced)
            {
                own.insert(path.to_vec(), fact.clone());
            }
            return Ok(fact);
        }
        if self.is_in_own_folder(path) {
            let fact = self.world.look(path, Depth::Kind)?.fact;
            return if fact == Fact::Absent { Ok(fact) } else { Err(changed(path)) };
        }
        let Some((known, before)) = before else {
            let found = self.world.look(path, depth)?;
            self.confirm_standing(path, &found)?;
            let is_product = |stat| self.world.chosen_time(&stat).is_none();
            self.products += usize::from(found.fact.kind() == b'f' && found.stat.is_some_and(is_product));
            self.seen.insert(path.to_vec(), (depth, found.clone()));
            return Ok(found.fact);
        };
        // Most look-ups pass through the same few folders, which are checked again at the end.
        if depth == Depth::Kind && matches!(before.fact, Fact::Folder { .. }) {
            return Ok(before.fact.clone());
        }
        // Reading it again would show no more than its stamp does, until the step ends.
        let is_deeper = depth > *known;
        let now = self.look_again(path, if is_deeper { depth } else { Depth::Size })?;
        if !agree(*known, before, &now) {
            return Err(changed(path));
        } else if now.fact.kind() != b'd' {
            self.confirm_standing(path, &now)?;
        }
        let fact = now.fact.clone();
        if is_deeper {
            self.seen.insert(path.to_vec(), (depth, now));
        }
        Ok(fact)
    }

    /// Notes the names in a folder, as they were before the step.
    pub fn list(&mut self, path: &[u8]) -> Result<(), Uncached> {
        self.see(path, Depth::Size)?;
        let mut listing = self.world.list(path)?;
        for child in self.touched_under(path) {
            let name = &child[path.len() + 1..];
            match self.seen.get(child).map_or(b'-', |(_, found)| found.fact.kind()) {
                _ if name.contains(&b'/') => None,
                b'-' => listing.remove(name),
                kind => listing.insert(name.to_vec(), kind),
            };
        }
        match self.seen.get_mut(path) {
            Some((depth, Found { fact: Fact::Folder { listing: known, .. }, .. })) => {
                *depth = Depth::Content;
                let now = digest_of(&listing);
                if *known.get_or_insert(now) == now { Ok(()) } else { Err(changed(path)) }
            }
            _ if listing.is_empty() => Ok(()),
            _ => Err(changed(path)),
        }
    }

    /// Notes that the step is about to change `path`. All that is there now becomes an input.
    pub fn touch(&mut self, path: &[u8], change: Change) -> Result<(), Uncached> {
        let fact = self.see(path, Depth::Kind)?;
        match fact {
            Fact::File { .. } => drop(self.see(path, Depth::Content)?),
            // Only an empty folder can be removed or replaced.
            Fact::Folder { .. } if change == Change::Replace => self.list(path)?,
            _ => {}
        }
        if !self.world.is_writable(path) {
            return Ok(());
        }
        if !self.touched.contains_key(path) {
            if matches!(fact, Fact::File { has_twin: true, .. } | Fact::Special) {
                return Err(uncached!("it changes {}, which is a hard link or no plain file", show(path)));
            }
            let (is_new, is_private) = (fact == Fact::Absent, self.is_in_own_folder(path));
            let is_shared = !is_private && (!is_new || change == Change::Append);
            let holds_only_own = !matches!(fact, Fact::Folder { .. });
            self.touched
                .insert(path.to_vec(), Touch { is_new, holds_only_own, is_shared, ..Touch::default() });
            if !is_new && holds_only_own && !self.is_of_part {
                self.announce(path);
            }
        }
        self.sets_times |= change == Change::Date;
        self.own_folders.iter_mut().for_each(|it| drop(it.remove(path)));
        if let Some(touch) = self.touched.get_mut(path) {
            touch.is_dated |= matches!(change, Change::Date | Change::Replace);
            touch.is_replaced |= change == Change::Replace;
        }
        Ok(())
    }

    pub fn rename(&mut self, from: &[u8], to: &[u8]) -> Result<(), Uncached> {
        let is_folder = matches!(self.see(from, Depth::Kind)?, Fact::Folder { .. });
        self.own_folders.take_if(|_| is_folder);
        if is_folder && !self.is_own(from) {
            return Err(uncached!("it renames {}, a folder that it did not make", show(from)));
        }
        let mut moved: Vec<_> =
            self.touched_under(from).map(|path| [to, &path[from.len()..]].concat()).collect();
        // A folder cannot replace anything else.
        if !matches!(self.see(to, Depth::Kind)?, Fact::Absent | Fact::Folder { .. }) {
            moved.clear();
        }
        [from, to]
            .into_iter()
            .chain(moved.iter().map(Vec::as_slice))
            .try_for_each(|path| self.touch(path, Change::Replace))
    }

    pub fn note_age(&mut self, path: &[u8], is_asked_for: bool) {
        if self.seen.get(path).is_some_and(|(_, found)| matches!(found.fact, Fact::File { time: None, .. })) {
            *self.aged.entry(path.to_vec()).or_default() |= is_asked_for;
        }
    }

    /// Counts each file whose time was seen as one whose size was.
    pub fn add_sizes(&mut self) -> Result<(), Uncached> {
        let timed: Vec<_> = self
            .seen
            .iter()
            .filter(|(_, (depth, _))| *depth == Depth::Time)
            .map(|(path, _)| path.clone())
            .collect();
        timed.iter().try_for_each(|path| self.see(path, Depth::Size).map(drop))
    }

    /// Fails if any input is no longer what the step saw.
    pub fn confirm(&mut self) -> Result<(), Uncached> {
        if self.has_rival.load(Ordering::SeqCst) {
            return Err(uncached!("another step changed one of its files at the same time"));
        }
        let mut listed = Vec::new();
        for (path, (depth, before)) in self.seen.iter().filter(|(path, _)| !self.world.is_fixed(path)) {
            if matches!(before.fact, Fact::Folder { listing: Some(_), .. }) {
                listed.push(path.clone());
            } else if !self.touched.contains_key(path) {
                let now = self.look_again(path, *depth)?;
                if now.fact != before.fact || !agree(*depth, before, &now) {
                    return Err(changed(path));
                }
            }
        }
        listed.retain(|path| !self.touched.get(path).is_some_and(|touch| touch.is_replaced));
        listed.iter().try_for_each(|path| self.list(path))
    }

    pub fn is_own(&self, path: &[u8]) -> bool {
        self.touched.get(path).is_some_and(|touch| touch.is_new)
    }

    pub fn is_dated_by_hand(&self, path: &[u8]) -> bool {
        let stat = self.seen.get(path).and_then(|(_, found)| found.stat);
        stat.is_some_and(|stat| stat.st_mtime != FIXED_TIME && self.world.chosen_time(&stat).is_some())
    }

    pub fn is_shared(&self, path: &[u8]) -> bool {
        self.touched.get(path).is_some_and(|touch| touch.is_shared)
    }

    /// The device and inode of a file of which the step has seen more than its name.
    pub fn identity(&self, path: &[u8]) -> Option<(u64, u64)> {
        let (_, found) = self.seen.get(path).filter(|(depth, _)| *depth > Depth::Kind)?;
        found.stat.map(|stat| (stat.st_dev, stat.st_ino))
    }

    /// Fails unless a call that was made earlier must have found the same. A file that is written, made, linked or
    /// renamed gets a new `ctime`. A folder gets one with each new entry too, so that of its parent may vouch for it.
    fn confirm_standing(&mut self, path: &[u8], found: &Found) -> Result<(), Uncached> {
        let Some(since) = self.made_after.filter(|_| self.world.is_writable(path)) else { return Ok(()) };
        let is_old = |it: &Found| it.stat.is_some_and(|it| it.st_ctime * SECOND + it.st_ctime_nsec < since);
        let is_in_place = is_old(found)
            || (found.fact.kind() == b'd'
                && (!self.world.is_writable(parent(path))
                    || is_old(&self.world.look(parent(path), Depth::Kind)?)));
        self.is_too_late |= !is_in_place;
        if is_in_place { Ok(()) } else { Err(changed(path)) }
    }

    /// A folder that was dated by hand loses that date when the step changes its entries, and in a replay too.
    fn look_again(&self, path: &[u8], depth: Depth) -> Result<Found, Uncached> {
        let mut now = self.world.look(path, depth)?;
        if let (
            Fact::Folder { time: time @ None, .. },
            Some((_, Found { fact: Fact::Folder { time: Some(before), .. }, .. })),
        ) = (&mut now.fact, self.seen.get(path))
            && self.touched_under(path).any(|it| parent(it) == path)
        {
            *time = Some(*before);
        }
        Ok(now)
    }

    fn touched_under(&self, folder: &[u8]) -> impl Iterator<Item = &Vec<u8>> {
        // `0` comes right after the slash.
        self.touched.range([folder, b"/"].concat()..[folder, b"0"].concat()).map(|(path, _)| path)
    }

    fn is_in_own_folder(&self, path: &[u8]) -> bool {
        self.touched.get(parent(path)).is_some_and(|touch| touch.holds_only_own)
    }

    fn announce(&self, path: &[u8]) {
        let before =
            self.world.writers.0.lock().unwrap().insert(path.to_vec(), Arc::downgrade(&self.has_rival));
        if let Some(rival) = before.and_then(|flag| flag.upgrade()) {
            [&rival, &self.has_rival].iter().for_each(|flag| flag.store(true, Ordering::SeqCst));
        }
    }
}

/// Whether `now` is the thing that was seen `before`, to that depth.
fn agree(depth: Depth, before: &Found, now: &Found) -> bool {
    let shallow = |found: &Found| found.fact.clone().limited(depth.min(Depth::Size));
    let is_file = matches!(before.fact, Fact::File { .. });
    shallow(before) == shallow(now) && (!is_file || depth == Depth::Kind || stamp(before) == stamp(now))
}

pub(super) fn stamp(found: &Found) -> Option<Stamp> {
    found.stat.as_ref().map(Stamp::from_stat)
}

pub(in crate::step) fn changed(path: &[u8]) -> Uncached {
    uncached!("{} changed while it ran", show(path))
}
