//! The user's files: which of them belong to a `source`, and their import.

use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_store::{Digest, Import, Selection, Store};

use crate::derivation::Identity;
use crate::packaging::record;
use crate::tree::Content;
use crate::{Filter, Origin, Session, Tree, problem};

#[derive(Debug)]
pub struct Source {
    pub(crate) written: String,
    /// If the source is a file: its name as written, even where that is a link's.
    file_name: Option<PathBuf>,
    pub(crate) real: PathBuf,
    pub(crate) filter: Filter,
    pub(crate) origin: Origin,
}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.real, &self.file_name, &self.filter).hash(state);
    }
}

impl Source {
    /// `written` is relative to `base`. Nothing is read until a stage needs it.
    pub fn tree(base: &Path, written: &str, filter: Filter, origin: Origin) -> Result<Tree> {
        let path = base.join(written);
        let real = path.canonicalize().map_err(|error| {
            let parent = Path::new(written).parent().unwrap_or(Path::new(""));
            let beside = base.join(parent).read_dir().into_iter().flatten().flatten();
            problem!("cannot open the source {written:?}: {error}")
                .suggest(written, beside.map(|entry| parent.join(entry.file_name()).display().to_string()))
                .hint(format!("paths are relative to the calling file's folder, {}", base.display()))
        })?;
        if !real.is_dir() && !real.is_file() {
            bail!(problem!("the source {written:?} is neither a folder nor a regular file"));
        }
        if !real.is_dir() && !filter.is_empty() {
            bail!(problem!("the source {written:?} is a file; `include` and `exclude` need a folder"));
        }
        let file_name = path.file_name().filter(|_| real.is_file()).map(PathBuf::from);
        Ok(Tree::Source(Arc::new(Self { written: written.to_owned(), file_name, real, filter, origin })))
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.real
    }

    /// All of a folder, whose path holds no link.
    pub(crate) fn whole(real: &Path) -> Self {
        let (file_name, filter, origin) = Default::default();
        Self { written: ".".to_owned(), file_name, real: real.to_owned(), filter, origin }
    }

    pub(crate) fn import(&self, session: &Session) -> Result<Content> {
        self.import_where(session, &|_, _| true)
    }

    /// `is_wanted` takes a path in the folder, and whether that is a folder too.
    pub(crate) fn import_where(
        &self,
        session: &Session,
        is_wanted: &(dyn Fn(&Path, bool) -> bool + Sync),
    ) -> Result<Content> {
        let store = &session.store;
        if let Some(name) = &self.file_name {
            return self.import_file(store, name);
        }
        let added_by_sdist = record::added_under(&self.real)?;
        let listed = if added_by_sdist.is_some() { None } else { session.tracked(&self.real)? };
        let tracked = listed.as_deref().map(|all| self.filter.narrow(all));
        let pass = self.filter.start();
        let store_inside = store.root().strip_prefix(&self.real).ok();
        let admit = |path: &Path, is_folder| {
            Some(path) != store_inside
                && !added_by_sdist.as_ref().is_some_and(|added| added.contains(path))
                && is_wanted(path, is_folder)
                && !self.is_engines_own(path, is_folder)
                && pass.admits(path, is_folder)
        };
        // The folders on the way to the store would otherwise appear with its first use.
        let drop_if_empty = |path: &Path| {
            tracked.is_some()
                || !pass.includes(path)
                || store_inside.is_some_and(|store| store.starts_with(path))
        };
        let how = Import {
            selection: tracked.as_deref().unwrap_or(&Selection::Everything),
            admit: Some(&admit),
            drop_if_empty: Some(&drop_if_empty),
            stat_cache: Some(self.cache_name()),
            hash_only: false,
        };
        let folder = store.import(&self.real, how)?;
        pass.finish(&format!("source({:?})", self.written))?;
        Ok(Content::folder(folder))
    }

    fn import_file(&self, store: &Store, shown: &Path) -> Result<Content> {
        let (parent, name) =
            (self.real.parent().unwrap_or(&self.real), self.real.file_name().unwrap_or_default());
        let mut selection = Selection::NOTHING;
        selection.add(name.as_ref());
        let folder = store.import(
            parent,
            Import { selection: &selection, stat_cache: Some(self.cache_name()), ..Import::default() },
        )?;
        match store.tree(folder)?.get(name) {
            Some(node) => Content::file(store, shown, node.clone()),
            None => bail!(problem!("the source {:?} has disappeared", self.written)),
        }
    }

    /// Only speed depends on this name: a wrong cache has no stamp that fits.
    fn cache_name(&self) -> Digest {
        Digest::of_fields(
            "source",
            [self.real.as_os_str().as_bytes(), format!("{:?}", Identity::of(&self.filter)).as_bytes()],
        )
    }

    fn is_engines_own(&self, path: &Path, is_folder: bool) -> bool {
        let name = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        match name {
            b".git" => true,
            b"engine.star" | b"engine.lock" => !is_folder,
            _ => (name == b"result" || name.starts_with(b"result-")) && is_result_link(&self.real.join(path)),
        }
    }
}

/// Whether `path` is a link to an output, in any store.
pub fn is_result_link(path: &Path) -> bool {
    path.read_link().is_ok_and(|target| {
        let is_digest = target.file_name().and_then(|name| name.to_str()?.parse::<Digest>().ok()).is_some();
        is_digest && target.parent().is_some_and(|parent| parent.ends_with("outputs"))
    })
}
