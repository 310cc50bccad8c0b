//! Trees as a definition names them: a source, a stage's output, or a part of either.

use std::ffi::OsString;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use engine_base::Origin;
use engine_base::paths::inner_path;
use engine_store::Digest;

use super::{Filter, Identity, Stage};

#[derive(Clone, Debug, Hash)]
pub enum Tree {
    Source(Arc<Source>),
    Output(Arc<Stage>),
    Pick(Arc<Pick>),
}

/// Files of the user's.
#[derive(Debug)]
pub struct Source {
    pub written: String,
    /// If the source is a file: its name as written, even where that is a link's.
    pub file_name: Option<PathBuf>,
    pub real: PathBuf,
    pub filter: Filter,
    pub origin: Origin,
}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.real, &self.file_name, &self.filter).hash(state);
    }
}

#[derive(Debug)]
pub struct Pick {
    pub of: Tree,
    pub path: PathBuf,
    pub filter: Filter,
    pub origin: Origin,
    identity: Identity,
}

impl Hash for Pick {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

/// What a [`Tree`] turned out to hold.
#[derive(Clone, Debug)]
pub struct Content {
    pub folder: Digest,
    /// If the tree is a single file: its name in `folder`, which holds nothing else.
    pub file: Option<OsString>,
}

impl Content {
    pub fn folder(folder: Digest) -> Self {
        Self { folder, file: None }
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
    pub fn whole(&self) -> &Self {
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
    pub fn source(&self) -> Option<&Arc<Source>> {
        match self.whole() {
            Self::Source(source) => Some(source),
            _ => None,
        }
    }

    /// Where this lies in the whole, and whether any file under there is filtered out.
    pub fn position(&self) -> (PathBuf, bool) {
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
