//! Builds the packages that a pinned toolchain has only as sources. Each is a stage of the same session.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use engine_store::Digest;

use super::{Reader, Session};
use crate::model::{Identity, Package, PinnedTools, Stage, Tree};
use crate::tools::pinned::Builder;

/// Defines the stage that builds a source for a toolchain with these conda packages.
pub type DefineBuild = fn(Reader, &PinnedTools, &[Package], &Package) -> Result<Arc<Stage>>;

pub(super) struct Sources {
    pub session: Weak<Session>,
    pub define: DefineBuild,
    pub defined: Mutex<HashMap<Identity, Arc<Stage>>>,
}

impl Builder for Sources {
    fn build(&self, tools: &PinnedTools, conda: &[Package], source: &Package) -> Result<Digest> {
        let session = self.session.upgrade().expect("only a session's own inputs call this");
        let (reader, identity) = (Reader::new(&session), Identity::of((tools, conda, source)));
        let build = || {
            let known = self.defined.lock().unwrap().get(&identity).cloned();
            let stage = known.map_or_else(|| (self.define)(reader, tools, conda, source), Ok)?;
            self.defined.lock().unwrap().insert(identity, stage.clone());
            reader.folder(&Tree::Output(stage))
        };
        build().with_context(|| {
            format!("`{}` has no wheel to install, and {} cannot be built", source.name, source.file)
        })
    }
}
