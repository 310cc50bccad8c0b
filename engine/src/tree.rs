//! Trees as a definition names them: a source, a stage's output, or a part of either.

use std::ffi::OsString;
use std::hash::{Hash, Hasher};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_store::{Digest, Node, Store};

use crate::derivation::Identity;
use crate::{Filter, Origin, Source, Stage, problem};

#[derive(Clone, Debug, Hash)]
pub enum Tree {
    Source(Arc<Source>),
    Output(Arc<Stage>),
    Pick(Arc<Pick>),
}

#[derive(Debug)]
pub struct Pick {
    pub(crate) of: Tree,
    pub(crate) path: PathBuf,
    filter: Filter,
    origin: Origin,
    identity: Identity,
}

impl Hash for Pick {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

/// What a [`Tree`] turned out to hold.
#[derive(Clone, Debug)]
pub(crate) struct Content {
    pub folder: Digest,
    /// If the tree is a single file: its name in `folder`, which holds nothing else.
    pub file: Option<OsString>,
}

impl Content {
    pub fn folder(folder: Digest) -> Self {
        Self { folder, file: None }
    }

    pub fn file(store: &Store, path: &Path, node: Node) -> Result<Self> {
        let name = path.file_name().unwrap_or_default();
        Ok(Self { folder: store.nest(name.as_ref(), node)?, file: Some(name.to_owned()) })
    }
}

impl Tree {
    pub fn pick(self, path: &str, filter: Filter, origin: Origin) -> Result<Self> {
        let path = inner_path(path)?;
        if path.as_os_str().is_empty() && filter.is_empty() {
            return Ok(self);
        }
        let identity = Identity::of((&self, &path, &filter));
        Ok(Self::Pick(Arc::new(Pick { of: self, path, filter, origin, identity })))
    }

    /// The tree that this one is a part of, or itself.
    pub(crate) fn whole(&self) -> &Self {
        match self {
            Self::Pick(pick) => pick.of.whole(),
            whole => whole,
        }
    }

    /// The stage whose output this is, or is a part of.
    pub fn stage(&self) -> Option<&Arc<Stage>> {
        match self.whole() {
            Self::Output(stage) => Some(stage),
            _ => None,
        }
    }

    /// The source that this is, or is a part of.
    pub(crate) fn source(&self) -> Option<&Arc<Source>> {
        match self.whole() {
            Self::Source(source) => Some(source),
            _ => None,
        }
    }

    /// Where this lies in the whole, and whether any file under there is filtered out.
    pub(crate) fn position(&self) -> (PathBuf, bool) {
        match self {
            Self::Pick(pick) => {
                let (mut path, filtered) = pick.of.position();
                path.extend(&pick.path);
                (path, filtered || !pick.filter.is_empty())
            }
            _ => (PathBuf::new(), false),
        }
    }

    /// For messages.
    pub fn describe(&self) -> String {
        match self {
            Self::Source(source) => format!("source({:?})", source.written),
            Self::Output(stage) => format!("stage `{}`", stage.name),
            Self::Pick(pick) => format!("{:?} of {}", pick.path, pick.of.describe()),
        }
    }
}

impl Pick {
    /// The part, given the content of the tree that it is taken from.
    pub(crate) fn apply(&self, store: &Store, whole: &Content) -> Result<Content> {
        let fail = |problem: crate::Problem| problem.at(&self.origin).misuse();
        if whole.file.is_some() {
            bail!(fail(
                problem!("{} is a file, and has no parts", self.of.describe()).hint("use it without `pick`")
            ));
        }
        let mounted_at =
            self.of.stage().map(|stage| Path::new("/engine").join(&stage.name).join(self.of.position().0));
        match store.find(whole.folder, &self.path, mounted_at.as_deref())? {
            Some(Node::Folder(folder)) if self.filter.is_empty() => Ok(Content::folder(folder)),
            Some(Node::Folder(folder)) => {
                let pass = self.filter.start();
                let part =
                    store.filter(folder, &|path, is_folder| pass.admits(path, is_folder), &|path| {
                        !pass.includes(path)
                    })?;
                pass.finish(&self.of.describe()).map_err(fail)?;
                Ok(Content::folder(part))
            }
            Some(file) if self.filter.is_empty() => Content::file(store, &self.path, file),
            Some(_) => {
                bail!(fail(problem!("{:?} is a file; `include` and `exclude` need a folder", self.path)))
            }
            None => {
                let mut problem = problem!("{} has no {:?}", self.of.describe(), self.path);
                let parent = self.path.parent().unwrap_or(Path::new(""));
                if let Some(Node::Folder(folder)) = store.find(whole.folder, parent, mounted_at.as_deref())? {
                    let names: Vec<_> = store
                        .tree(folder)?
                        .keys()
                        .map(|name| parent.join(name).display().to_string())
                        .collect();
                    problem = problem.suggest(&self.path.to_string_lossy(), &names).hint(match names.len() {
                        0 => "that folder is empty".to_owned(),
                        count => format!(
                            "it has {}{}",
                            names[..count.min(12)].join(", "),
                            if count > 12 { ", …" } else { "" }
                        ),
                    });
                }
                bail!(fail(problem))
            }
        }
    }
}

/// With each `..` taking the name before it, as if there were no links.
pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part == Component::ParentDir && plain.file_name().is_some() {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// A path inside a tree, with no `.` in it. It is empty for the tree itself.
pub fn inner_path(text: &str) -> Result<PathBuf> {
    let parts = Path::new(text).components().filter(|part| *part != Component::CurDir);
    if text.contains('\0') || parts.clone().any(|part| !matches!(part, Component::Normal(_))) {
        bail!(problem!("{text:?} leaves its tree").hint("use a relative path with no `..`"));
    }
    Ok(parts.collect())
}
