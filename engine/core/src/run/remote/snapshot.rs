//! What a running script has made of its writable folders, as changes that a worker can repeat.
//!
//! The script goes on meanwhile, and a file that looks unchanged is taken to be. A step that so sees something else on
//! the worker is not replayed, so no result depends on what is here.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_sandbox::layout::BUILD;
use engine_sandbox::setup::{Mount, Sandbox};
use engine_store::{Costless, Digest, FIXED_TIME, Node, Stamp, Store, Tree, remove_all};

/// A compile has no use for such files, and they would make each snapshot larger than the last.
const COMPILED: [&str; 4] = ["o", "obj", "a", "so"];

#[derive(Clone, Encode, Decode)]
pub(super) struct Snapshot {
    /// By the path in the sandbox. Folders come before their files.
    changes: Vec<(PathBuf, Change)>,
    /// Each file, under its digest.
    pub files: Digest,
}

#[derive(Clone, Encode, Decode)]
enum Change {
    Gone,
    Folder {
        mode: u32,
    },
    Link(PathBuf),
    /// If it `is_fresh`, the script has written it and has not chosen its time.
    File {
        digest: Digest,
        mode: u32,
        time: SystemTime,
        is_fresh: bool,
    },
}

/// The writable folders of one sandbox.
pub(super) struct Folders<'a> {
    store: &'a Store,
    /// Where each is in the sandbox, and where on this machine.
    tops: Vec<(PathBuf, PathBuf)>,
    /// Mount points, which the worker makes for itself.
    covered: Vec<PathBuf>,
    source: Option<Digest>,
    began: SystemTime,
    stored: Mutex<HashMap<PathBuf, (Stamp, Node)>>,
}

/// A snapshot that is being taken.
struct Walk {
    is_for_compile: bool,
    changes: Vec<(PathBuf, Change)>,
    files: Tree,
}

impl<'a> Folders<'a> {
    pub fn new(store: &'a Store, mounts: &[Mount], source: Option<Digest>, began: SystemTime) -> Self {
        let (own, covered): (Vec<_>, Vec<_>) = mounts.iter().partition(|it| it.writable);
        let tops = own.iter().map(|it| (it.at.clone(), it.from.clone())).collect();
        let covered = covered.iter().map(|it| it.at.clone()).collect();
        Self { store, tops, covered, source, began, stored: Mutex::default() }
    }

    pub fn snapshot(&self, is_for_compile: bool) -> Result<Snapshot> {
        let mut walk = Walk { is_for_compile, changes: Vec::new(), files: Tree::new() };
        for (at, from) in &self.tops {
            self.compare(&mut walk, at, from, self.source.filter(|_| at == Path::new(BUILD)))?;
        }
        Ok(Snapshot { changes: walk.changes, files: self.store.put_tree(walk.files)? })
    }

    /// `base` is what the folder had at first.
    fn compare(&self, walk: &mut Walk, at: &Path, folder: &Path, base: Option<Digest>) -> Result<()> {
        let mut base =
            base.map(|it| self.store.tree(it)).transpose()?.map(|it| (*it).clone()).unwrap_or_default();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (at, path, before) =
                (at.join(entry.file_name()), entry.path(), base.remove(&entry.file_name()));
            let Some(found) = entry.metadata().or_miss().filter(|_| !self.covered.contains(&at)) else {
                continue;
            };
            let mode = found.mode() & 0o7777;
            let change = match before {
                Some(Node::File { size, executable, .. })
                    if found.is_file()
                        && (found.mtime(), found.len(), mode)
                            == (FIXED_TIME, size, if executable { 0o755 } else { 0o644 }) =>
                {
                    None
                }
                Some(Node::Folder(_)) if found.is_dir() && mode == 0o755 => None,
                _ if found.is_dir() => Some(Change::Folder { mode }),
                _ if found.is_symlink() => path.read_link().or_miss().map(Change::Link),
                _ if walk.is_for_compile && COMPILED.iter().any(|it| at.extension() == Some(it.as_ref())) => {
                    None
                }
                _ if found.is_file() => self.file(walk, &path, &found),
                _ => None,
            };
            walk.changes.extend(change.map(|it| (at.clone(), it)));
            if found.is_dir() {
                let inner = if let Some(Node::Folder(inner)) = before { Some(inner) } else { None };
                self.compare(walk, &at, &path, inner)?;
            }
        }
        walk.changes.extend(base.into_keys().map(|name| (at.join(name), Change::Gone)));
        Ok(())
    }

    fn file(&self, walk: &mut Walk, path: &Path, found: &Metadata) -> Option<Change> {
        let (stamp, now, time) = (Stamp::of(found), SystemTime::now(), found.modified().or_miss()?);
        let known = self.stored.lock().unwrap().get(path).filter(|it| it.0 == stamp).map(|it| it.1.clone());
        let node = known.or_else(|| self.store.import_file(path).or_miss())?;
        if stamp.is_settled_at(now) {
            self.stored.lock().unwrap().insert(path.to_owned(), (stamp, node.clone()));
        }
        let Node::File { digest, .. } = node else { return None };
        walk.files.insert(digest.to_string().into(), node);
        let is_fresh = (self.began - Duration::from_secs(1)..now + Duration::from_secs(1)).contains(&time);
        Some(Change::File { digest, mode: found.mode() & 0o7777, time, is_fresh })
    }
}

impl Snapshot {
    /// For a sandbox that has not started. Fresh files are fresh here too, and keep their order of age.
    pub fn restore(&self, store: &Store, sandbox: &Sandbox) -> Result<()> {
        let fresh = |(_, change): &(_, Change)| match change {
            Change::File { time, is_fresh: true, .. } => Some(*time),
            _ => None,
        };
        let mut ages: Vec<_> = self.changes.iter().filter_map(fresh).collect();
        ages.sort_unstable();
        let start = SystemTime::now() - Duration::from_secs(1);
        for (at, change) in &self.changes {
            let mut tops = sandbox.mounts.iter().filter(|it| it.writable);
            let Some(path) = tops.find_map(|it| Some(it.from.join(at.strip_prefix(&it.at).or_miss()?)))
            else {
                continue;
            };
            let is_folder = matches!(path.symlink_metadata(), Ok(found) if found.is_dir());
            if !(is_folder && matches!(change, Change::Folder { .. })) {
                remove_all(&path)?;
            }
            match *change {
                Change::Gone => {}
                Change::Folder { mode } => {
                    fs::create_dir_all(&path)?;
                    fs::set_permissions(&path, Permissions::from_mode(mode))?;
                }
                Change::Link(ref target) => symlink(target, &path)?,
                Change::File { digest, mode, time, is_fresh } => {
                    let (file, rank) = (File::create_new(&path)?, ages.partition_point(|it| *it < time));
                    store.write_blob(digest, &file, &path)?;
                    file.set_permissions(Permissions::from_mode(mode))?;
                    file.set_modified(if is_fresh {
                        start + Duration::from_nanos(rank as u64)
                    } else {
                        time
                    })?;
                }
            }
        }
        Ok(())
    }
}
