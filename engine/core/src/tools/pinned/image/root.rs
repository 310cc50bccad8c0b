//! Applies an image's layers to each other, in memory. Every path is resolved as under `chroot`, so none leads out.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_sandbox::layout::{BUILD, HOME, IMAGE_MARK, INPUTS, STAGES};
use engine_store::{Digest, FIXED_TIME, Node, Store, follow_links};

use super::layer::{Item, Unpacked, path_of};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const MOST_LEVELS: usize = 200;
/// The sandbox has its own.
const TAKEN: [&str; 8] = [BUILD, STAGES, INPUTS, HOME, "/dev", "/proc", "/sys", "/tmp"];

#[derive(Default)]
struct Folder(BTreeMap<OsString, Entry>);

enum Entry {
    Folder(Folder),
    /// A file or a link.
    Leaf(Item),
}

pub(super) fn compose(store: &Store, layers: &[Unpacked]) -> Result<Digest> {
    let mut root = Folder::default();
    for layer in layers {
        // A whiteout hides only what lower layers have, wherever it stands in its own.
        let is_whiteout =
            |name: &[u8]| path_of(name).file_name().is_some_and(|it| it.as_bytes().starts_with(WHITEOUT));
        let (whiteouts, rest): (Vec<_>, Vec<_>) = layer.iter().partition(|(name, _)| is_whiteout(name));
        let folders = rest
            .iter()
            .filter(|(_, item)| matches!(item, Item::Folder))
            .map(|(name, _)| names(&path_of(name)));
        let folders = folders.collect();
        whiteouts.iter().try_for_each(|(name, _)| root.hide(&path_of(name), &folders))?;
        for (name, item) in rest {
            root.add(&path_of(name), item).with_context(|| format!("the entry {:?}", path_of(name)))?;
        }
    }
    for path in TAKEN.map(Path::new) {
        let folder = root.existing(path.parent().and_then(|it| it.strip_prefix("/").ok()).unwrap_or(path));
        folder.map(|it| it.0.remove(path.file_name().unwrap_or_default()));
    }
    let mark = store.nest(IMAGE_MARK.as_ref(), store.put_file(b"", false)?)?;
    Ok(store.overlay(&[mark, root.store(store, None)?])?)
}

/// Without `/` and `.`.
fn names(path: &Path) -> PathBuf {
    path.iter().filter(|it| *it != "/" && *it != ".").collect()
}

impl Folder {
    fn get(&self, path: &Path) -> Option<&Entry> {
        let folder = path.parent()?.iter().try_fold(self, |folder, name| match folder.0.get(name)? {
            Entry::Folder(inner) => Some(inner),
            Entry::Leaf(_) => None,
        });
        folder?.0.get(path.file_name()?)
    }

    fn existing(&mut self, path: &Path) -> Option<&mut Self> {
        path.iter().try_fold(self, |folder, name| match folder.0.get_mut(name)? {
            Entry::Folder(inner) => Some(inner),
            Entry::Leaf(_) => None,
        })
    }

    /// The real path of the folder that holds `path`.
    fn folder_of(&self, path: &Path) -> Result<PathBuf> {
        let link_at = |path: &Path| match self.get(path) {
            Some(Entry::Leaf(Item::Link(target))) => Ok(Some(path_of(target))),
            _ => Ok(None),
        };
        Ok(follow_links(path.parent().unwrap_or(path), link_at)?)
    }

    /// `folders` are those that the whiteout's own layer has.
    fn hide(&mut self, whiteout: &Path, folders: &std::collections::HashSet<PathBuf>) -> Result<()> {
        // If that layer puts a folder in the place of a link, what the link led to stays.
        let own = names(whiteout);
        if own.ancestors().any(|it| folders.contains(it) && matches!(self.get(it), Some(Entry::Leaf(_)))) {
            return Ok(());
        }
        let (at, name) = (self.folder_of(whiteout)?, whiteout.file_name().unwrap_or_default().as_bytes());
        match self.existing(&at) {
            Some(folder) if name == OPAQUE => folder.0.clear(),
            Some(folder) => drop(folder.0.remove(OsStr::from_bytes(&name[WHITEOUT.len()..]))),
            None => {}
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, item: &Item) -> Result<()> {
        let Some(name) = path.file_name() else { return Ok(()) };
        let item = match item {
            Item::HardLink(target) => {
                let target = path_of(target);
                match self.get(&self.folder_of(&target)?.join(target.file_name().unwrap_or_default())) {
                    Some(Entry::Leaf(item)) => item.clone(),
                    _ => anyhow::bail!("it is a hard link to {target:?}, which the image lacks"),
                }
            }
            item => item.clone(),
        };
        let (at, mut folder) = (self.folder_of(path)?, self);
        ensure!(at.iter().count() < MOST_LEVELS, "it lies more than {MOST_LEVELS} folders deep");
        for name in &at {
            folder = folder.make(name);
        }
        match item {
            Item::Folder => drop(folder.make(name)),
            leaf => drop(folder.0.insert(name.to_owned(), Entry::Leaf(leaf))),
        }
        Ok(())
    }

    /// The folder of this name, in the place of anything else.
    fn make(&mut self, name: &OsStr) -> &mut Self {
        if !matches!(self.0.get(name), Some(Entry::Folder(_))) {
            self.0.insert(name.to_owned(), Entry::Folder(Self::default()));
        }
        self.existing(name.as_ref()).expect("it has just been made")
    }

    /// `sources` is the folder above, if this one holds Python's bytecode.
    fn store(&self, store: &Store, sources: Option<&Self>) -> Result<Digest> {
        let mut tree = engine_store::Tree::new();
        for (name, entry) in &self.0 {
            let node = match entry {
                Entry::Folder(inner) => {
                    Node::Folder(inner.store(store, (name == "__pycache__").then_some(self))?)
                }
                &Entry::Leaf(Item::File { digest, size, executable, .. }) => {
                    match sources.and_then(|it| it.source_time(name)) {
                        Some(time) => store.put_file(&redated(store.read(digest)?, time), executable)?,
                        None => Node::File { digest, size, executable },
                    }
                }
                Entry::Leaf(Item::Link(target)) if !target.is_empty() => Node::Link(path_of(target)),
                Entry::Leaf(_) => continue,
            };
            tree.insert(name.clone(), node);
        }
        Ok(store.put_tree(tree)?)
    }

    fn source_time(&self, bytecode: &OsStr) -> Option<u32> {
        let module = bytecode.to_str()?.strip_suffix(".pyc")?.split('.').next()?;
        let Entry::Leaf(Item::File { modified, .. }) = self.0.get(OsStr::new(&format!("{module}.py")))?
        else {
            return None;
        };
        Some(*modified as u32)
    }
}

/// A stage sees one time on all files. Bytecode that was good for its source's own time gets that one, or Python
/// would compile each module at each start. From 3.7 on it has a magic number, flags that are zero, and the time.
fn redated(mut bytecode: Vec<u8>, source_time: u32) -> Vec<u8> {
    if bytecode.get(2..12) == Some(&[&b"\r\n\0\0\0\0"[..], &source_time.to_le_bytes()].concat()) {
        bytecode[8..12].copy_from_slice(&(FIXED_TIME as u32).to_le_bytes());
    }
    bytecode
}
