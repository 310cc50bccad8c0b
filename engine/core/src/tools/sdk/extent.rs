//! All that belongs to an SDK: its folder, its set-up script, and what it links to among its siblings.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_sandbox::layout::{BUILD, HOME, INPUTS, STAGES};
use engine_store::{Digest, Import, MAX_LINKS, Selection, Store};

use super::snapshot::Snapshot;
use crate::model::{Cover, HostFolder, SdkPlace};

#[derive(Default)]
pub(super) struct Extent {
    /// The folders and files to mount, by their real paths. None lies in another.
    pub parts: BTreeMap<PathBuf, Snapshot>,
    /// The links, each with its target, and the folders that lie on the way to the parts.
    pub ways: Ways,
    /// Links to files elsewhere on the host, which are brought as a host tool's are.
    pub far_links: BTreeSet<PathBuf>,
}

type Ways = BTreeMap<PathBuf, Option<PathBuf>>;

impl Extent {
    pub fn of(place: &SdkPlace, store: &Path) -> Result<Self> {
        let (mut extent, mut tracer) = (Self::default(), Tracer::default());
        let mut named = Vec::new();
        for path in [&place.path].into_iter().chain(&place.setup) {
            let (real, ways) = tracer.trace(path.as_ref()).with_context(|| format!("{path} is gone"))?;
            if let Some(taken) = clash(&real, store) {
                let (real, taken) = (real.display(), taken.display());
                let problem = problem!("{real} overlaps {taken}, which a sandbox cannot take from the host");
                bail!(problem.hint("name the SDK's own folder, or move it"));
            }
            extent.ways.extend(ways);
            named.push(real);
        }
        let home = named[0].clone();
        let parents: Vec<_> = [&home, Path::new(&place.path)]
            .into_iter()
            .filter_map(|path| path.parent()?.canonicalize().ok())
            .filter(|parent| parent.parent().is_some())
            .collect();

        // In order, so that a folder comes before what it holds.
        let mut pending = BTreeSet::from_iter(named);
        while let Some(part) = pending.pop_first() {
            if extent.holds(&part) {
                continue;
            }
            let snapshot = Snapshot::take(&part)?;
            if part == home && !matches!(snapshot, Snapshot::Folder { .. }) {
                bail!(problem!("{} cannot be read", home.display()).hint("check its permissions"));
            }
            for (link, found) in snapshot.select(&part, &|_, it| matches!(it, Snapshot::Link { .. })) {
                if !matches!(found, Snapshot::Link { target, .. } if leaves(&part, &link, target)) {
                    continue;
                }
                let Some((real, ways)) = tracer.trace(&link) else { continue };
                // A link such as `up -> ..` is no request for all of that.
                if (home.starts_with(&real) && home != real) || clash(&real, store).is_some() {
                    continue;
                }
                if parents.iter().any(|parent| real.starts_with(parent)) {
                    extent.ways.extend(ways);
                    pending.insert(real);
                } else if real.is_file() {
                    extent.far_links.insert(link);
                }
            }
            extent.parts.retain(|inner, _| !inner.starts_with(&part));
            extent.parts.insert(part, snapshot);
        }
        let ways = std::mem::take(&mut extent.ways);
        extent.ways = ways.into_iter().filter(|(path, _)| !extent.holds(path)).collect();
        Ok(extent)
    }

    /// Whether a real path lies in one of the parts.
    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|outer| self.parts.contains_key(outer))
    }

    pub fn select(&self, wanted: impl Fn(&[u8], &Snapshot) -> bool) -> Vec<(PathBuf, &Snapshot)> {
        self.parts.iter().flat_map(|(path, snapshot)| snapshot.select(path, &wanted)).collect()
    }

    /// A hash of every stamp and every way.
    pub fn seal(&self) -> Result<Digest> {
        let bytes = |path: &PathBuf| path.as_os_str().as_bytes().to_vec();
        let parts: Vec<_> = self.parts.iter().map(|(path, snapshot)| (bytes(path), snapshot)).collect();
        let ways: Vec<_> = self.ways.iter().map(|(path, to)| (bytes(path), to.as_ref().map(bytes))).collect();
        let encoding = bincode::config::standard().with_fixed_int_encoding();
        Ok(Digest::of(&bincode::encode_to_vec((parts, ways), encoding)?))
    }
}

impl Extent {
    /// All that a stage can open, as a tree from `/`.
    pub fn import(&self, store: &Store, stat_cache: Digest, hash_only: bool) -> Result<Digest> {
        let mut selection = Selection::NOTHING;
        self.parts.keys().for_each(|part| selection.add_whole(part));
        let opaque = self.select(|_, it| matches!(it, Snapshot::Opaque { .. }));
        let hidden: HashSet<_> = opaque.iter().filter_map(|(path, _)| path.strip_prefix("/").ok()).collect();
        let admit = |path: &Path, _| !hidden.contains(path);
        let how = Import {
            selection: &selection,
            admit: Some(&admit),
            stat_cache: Some(stat_cache),
            hash_only,
            ..Import::default()
        };
        Ok(store.import(Path::new("/"), how)?)
    }
}

impl HostFolder for Extent {
    fn copy(&self, store: &Store) -> Result<Digest> {
        let name =
            Digest::of_fields("sdk copy", self.parts.keys().map(|it| it.as_os_str().as_encoded_bytes()));
        self.import(store, name, false)
    }

    fn parts(&self) -> Vec<PathBuf> {
        self.parts.keys().cloned().collect()
    }

    fn covers(&self) -> BTreeMap<PathBuf, Cover> {
        let cover = |found: &Snapshot| match found {
            Snapshot::Opaque { is_folder: true } => Some(Cover::ClosedFolder),
            Snapshot::Opaque { is_folder: false } => Some(Cover::ClosedFile),
            // A mount inside a read-only one stays writable unless it is made again.
            Snapshot::Folder { is_mount: true, .. } => Some(Cover::Host),
            _ => None,
        };
        let mut covers: BTreeMap<_, _> = self.parts().into_iter().map(|path| (path, Cover::Host)).collect();
        let special = self.select(|_, found| cover(found).is_some());
        covers.extend(special.into_iter().filter_map(|(path, found)| Some((path, cover(found)?))));
        covers
    }

    /// A path that was written to since the snapshots were taken, even if it has its old content again.
    fn change(&self) -> Option<PathBuf> {
        self.parts.iter().find_map(|(path, before)| match Snapshot::take(path) {
            Ok(now) => before.difference(&now, path),
            Err(_) => Some(path.clone()),
        })
    }
}

/// The folder that forbids mounting `real`, if there is one.
fn clash<'a>(real: &Path, store: &'a Path) -> Option<&'a Path> {
    let own = [BUILD, STAGES, INPUTS, HOME, "/proc", "/sys"].map(Path::new);
    let overlaps = |taken: &&Path| taken.starts_with(real) || real.starts_with(taken);
    let covered = || ["/tmp", "/dev/shm", "/etc"].map(Path::new).into_iter().find(|it| it.starts_with(real));
    let device = || (real.starts_with("/dev") && !real.starts_with("/dev/shm")).then_some(Path::new("/dev"));
    own.into_iter().chain([store]).find(overlaps).or_else(covered).or_else(device)
}

/// Whether a link's target, read as text, goes out of `part`.
fn leaves(part: &Path, link: &Path, target: &[u8]) -> bool {
    let mut depth = link.components().count().saturating_sub(part.components().count() + 1);
    for component in Path::new(OsStr::from_bytes(target)).components() {
        match component {
            Component::Normal(_) => depth += 1,
            Component::CurDir => {}
            Component::ParentDir if depth > 0 => depth -= 1,
            _ => return true,
        }
    }
    false
}

/// Follows links, and asks the disk once for each path.
#[derive(Default)]
struct Tracer(HashMap<PathBuf, Option<Option<PathBuf>>>);

impl Tracer {
    /// The real path, and what lies on the way to it. `None` if it leads nowhere.
    fn trace(&mut self, path: &Path) -> Option<(PathBuf, Ways)> {
        let names = |path: &Path| -> Vec<OsString> {
            let parts = path.components().rev().filter(|part| *part != Component::CurDir);
            parts.map(|part| part.as_os_str().to_owned()).collect()
        };
        let (mut pending, mut real, mut ways, mut links) = (names(path), PathBuf::from("/"), Ways::new(), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                ways.insert(real.clone(), None);
                real.pop();
                continue;
            }
            real.push(name);
            let known = self.0.entry(real.clone()).or_insert_with(|| match std::fs::read_link(&real) {
                Ok(target) => Some(Some(target)),
                Err(error) => (error.raw_os_error() == Some(libc::EINVAL)).then_some(None),
            });
            if let Some(target) = known.clone()? {
                links = Some(links + 1).filter(|links| *links <= MAX_LINKS)?;
                pending.extend(names(&target));
                ways.insert(real.clone(), Some(target));
                real.pop();
            }
        }
        Some((real, ways))
    }
}
