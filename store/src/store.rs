//! Opening a store, and its layout.
//!
//! ```text
//! format             the layout's version
//! limit              its size limit in bytes, unless a setting gives another; a store may lack it
//! blobs/ab/cd…       file contents and encoded folders, by digest
//! records/TABLE/…    small checked values by key: results, stat caches, seals
//! mounts/DIGEST/     trees laid out for sandboxes
//! outputs/DIGEST/    trees laid out for users
//! lent-N/DIGEST/     trees laid out for sandboxes that cannot mount
//! failed/NAME/       a failed stage's folders, as it left them
//! spares/NAME/       the last copy of a source, from which the next is made
//! tmp/ID/            one running process's unfinished work
//! locks              one byte for each claim, each running process and each view in use
//! ```

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use crate::error::During;
use crate::loan::LENT;
use crate::presence::Presence;
use crate::scratch::Workspace;
use crate::{Costless, Digest, Error, Result, Supplier, Tree};

const FORMAT: &str = "engine store 1";
const FORMAT_FAMILY: &str = "engine store ";
const NEW_LIMIT: u64 = 50 << 30;
const LAYOUT: [&str; 10] =
    ["format", "limit", "blobs", "records", "mounts", "outputs", "failed", "spares", "tmp", "locks"];

pub struct Store {
    pub(crate) root: PathBuf,
    pub(crate) trees: RwLock<HashMap<Digest, Arc<Tree>>>,
    pub(crate) workspace: OnceLock<Workspace>,
    /// Views that this process has checked or made.
    pub(crate) views: Mutex<HashSet<Digest>>,
    pub(crate) supplier: OnceLock<Arc<dyn Supplier>>,
    /// See [`Store::put_supplied`].
    pub(crate) replaceable: Mutex<HashSet<Digest>>,
    pub(crate) vouched: Mutex<HashSet<Digest>>,
    /// The first read that failed for another reason than that its file is gone.
    pub(crate) misread: Mutex<Option<Error>>,
    pub(crate) presence: Presence,
    /// The keys of the records that this process has asked for or written.
    pub(crate) used: Mutex<HashSet<Digest>>,
    /// About how many bytes it has added.
    pub(crate) grown: AtomicU64,
    wary: AtomicBool,
}

impl Store {
    /// Opens the store at `path`, or makes one. Many processes may do so at once.
    pub fn open(path: &Path) -> Result<Self> {
        let marker = path.join("format");
        let found = match fs::read(&marker) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).trim().to_owned(),
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) => return Err(error).during("open the store at", path),
        };
        let is_new = found != FORMAT && !path.join("blobs").exists();
        if found != FORMAT {
            if matches!(found.strip_prefix(FORMAT_FAMILY).map(str::parse::<u32>), Some(Ok(2..))) {
                return Err(Error::Format { path: path.to_owned(), found });
            }
            fs::create_dir_all(path).during("create the store at", path)?;
            let foreign = |name: std::ffi::OsString| {
                name != "lost+found"
                    && !name.to_string_lossy().starts_with(LENT)
                    && !LAYOUT.iter().any(|known| name == *known)
            };
            if fs::read_dir(path)
                .during("list", path)?
                .any(|it| !matches!(it, Ok(entry) if !foreign(entry.file_name())))
            {
                return Err(Error::NotAStore(path.to_owned()));
            }
            if is_new {
                fs::write(path.join("limit"), format!("{NEW_LIMIT}\n")).during("write in", path)?;
            }
            // Racing writers write the same bytes, and a reader who sees none of them writes them too.
            fs::write(&marker, format!("{FORMAT}\n")).during("write", &marker)?;
        }
        let store = Self {
            root: path.canonicalize().during("open the store at", path)?,
            trees: RwLock::default(),
            workspace: OnceLock::new(),
            views: Mutex::default(),
            supplier: OnceLock::new(),
            replaceable: Mutex::default(),
            vouched: Mutex::default(),
            presence: Presence::enter(path),
            used: Mutex::default(),
            misread: Mutex::default(),
            grown: AtomicU64::new(0),
            wary: AtomicBool::new(false),
        };
        if is_new {
            store.note_size(0, None);
        }
        // A store that cannot be written to may still be read.
        store.sweep().or_do_without();
        Ok(store)
    }

    /// To a build, a failed read is a miss. A collection must not take it to mean that nothing is needed.
    pub(crate) fn seen<T>(&self, path: &Path, read: std::io::Result<T>) -> Option<T> {
        use std::io::ErrorKind::{IsADirectory, NotADirectory, NotFound, UnexpectedEof};
        match read {
            Err(error) if ![NotFound, NotADirectory, IsADirectory, UnexpectedEof].contains(&error.kind()) => {
                let error = Error::Io { action: "read", path: path.into(), source: error };
                self.misread.lock().unwrap().get_or_insert(error);
                None
            }
            read => read.or_miss(),
        }
    }

    pub(crate) fn names_in(&self, folder: &Path) -> Vec<String> {
        let names = fs::read_dir(folder)
            .and_then(|all| all.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect());
        self.seen(folder, names).unwrap_or_default()
    }

    /// The store's folder: absolute, with no symbolic link.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The size limit that it was made with.
    pub fn own_limit(&self) -> Option<u64> {
        fs::read_to_string(self.root.join("limit")).or_miss()?.strip_suffix('\n')?.parse().or_miss()
    }

    /// Stops assuming that a blob is whole because it was stored once. Call this after
    /// [`Error::Damaged`] and repeat the work: imports then put back what is lost.
    pub fn grow_wary(&self) {
        self.wary.store(true, Ordering::Relaxed);
        self.trees.write().unwrap().clear();
    }

    pub fn is_wary(&self) -> bool {
        self.wary.load(Ordering::Relaxed)
    }

    /// Notes that a file of this size was added.
    pub fn grow(&self, bytes: u64) {
        self.grown.fetch_add(bytes.next_multiple_of(4096), Ordering::Relaxed);
    }

    /// Renames finished work to its place, which readers therefore see whole or not at all.
    pub(crate) fn publish(&self, finished: &Path, place: &Path) -> Result<()> {
        match (fs::rename(finished, place), place.parent()) {
            (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(parent).during("create", parent)?;
                fs::rename(finished, place)
            }
            (outcome, _) => outcome,
        }
        .during("write", place)
    }
}
