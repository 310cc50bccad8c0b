//! Taking a result or a toolchain from the first cache in which a trusted key has signed it.

use anyhow::Result;
use bincode::Decode;
use engine_sandbox::processor;
use engine_store::{Digest, Store};

use super::entry::{self, DownloadEntry, Signed, StageEntry, ToolsEntry};
use super::link::Cache;
use super::promise::Promise;
use super::{Caches, Shelf};
use crate::model::{Complaint, Key, Request, Toolchain};
use crate::results::Made;
use crate::results::downloads::SharedDownloads;
use crate::tools::pinned::Shared;

impl Caches {
    /// The first entry that a trusted key has signed, among those that `fits` accepts.
    pub(super) fn trusted_in<T: Decode<()>>(
        &self,
        cache: &Cache,
        name: &str,
        fits: impl Fn(&Signed) -> bool,
    ) -> Result<(Signed, T), Option<Signed>> {
        let all = cache.look(name, |content| entry::parse(name, &content)).unwrap_or_default();
        let (trusted, others): (Vec<_>, _) =
            all.into_iter().filter(fits).partition(|entry| self.trusted.contains(&entry.signer));
        let found = trusted.into_iter().find_map(|entry| entry.body().map(|body| (entry, body)));
        found.ok_or(others.into_iter().next())
    }

    fn find<T: Decode<()>>(&self, name: &str, what: &str) -> Option<(&Cache, Signed, T)> {
        let fits = |entry: &Signed| entry.processor.is_none_or(|it| it == *processor::IDENTITY);
        self.living().find_map(|cache| match self.trusted_in(cache, name, fits) {
            Ok((entry, body)) => Some((cache, entry, body)),
            Err(stranger) => {
                cache.complain(Complaint::Stranger { what, signer: stranger?.signer.to_string() });
                None
            }
        })
    }

    /// The stage's result. Its files are only promised.
    pub fn result(&self, store: &Store, request: &Request, key: Key) -> Result<Option<Made>> {
        if self.is_broken(key.0) {
            return Ok(None);
        }
        let found = self.find(&Shelf::Results.path(key.0), &format!("stage `{}`", request.name));
        let Some((cache, signed, StageEntry { output, log, parcel, wants, .. })) = found else {
            return Ok(None);
        };
        // The definition's own word counts for more than a signature.
        if !request.command.accepts(output) {
            return Ok(None);
        }
        let (label, cache) = (request.name.clone(), cache.name.clone());
        let promise = Promise { label, trees: vec![output, log], parcel, cache, signer: signed.signer };
        self.promise(store, key.0, promise)?;
        Ok(Some(Made { output, log, is_native: signed.processor.is_some(), wants }))
    }
}

impl SharedDownloads for Caches {
    fn download(&self, store: &Store, answers: Digest, address: &str) -> Option<Digest> {
        let (cache, signed, DownloadEntry { tree, parcel }) =
            self.find(&Shelf::Downloads.path(answers), address)?;
        let (label, cache) = (address.to_owned(), cache.name.clone());
        let promise = Promise { label, trees: vec![tree], parcel, cache, signer: signed.signer };
        // After a fault, the server is asked instead.
        self.promise(store, answers, promise).ok()?;
        (store.gather_tree(tree).is_ok() && store.holds_tree(tree)).then_some(tree)
    }
}

impl Shared for Caches {
    fn may_rely_on(&self, tree: Digest) -> bool {
        Caches::may_rely_on(self, tree)
    }

    fn note_made(&self, tree: Digest) {
        Caches::note_made(self, tree);
    }

    /// As far as keys need it. A stage that runs with it installs it after all.
    fn toolchain(&self, store: &Store, name: &str, key: Digest) -> Result<Option<Toolchain>> {
        let found = self.find(&Shelf::Tools.path(key), &format!("the toolchain `{name}`"));
        let Some((cache, signed, ToolsEntry { toolchain, parcel })) = found else { return Ok(None) };
        let Some(id) = Some(toolchain.main_tree()).filter(|id| !self.is_broken(*id)) else {
            return Ok(None);
        };
        let (label, trees, cache) = (name.to_owned(), toolchain.trees(), cache.name.clone());
        self.promise(store, id, Promise { label, trees, parcel, cache, signer: signed.signer })?;
        Ok(Some(toolchain))
    }
}
