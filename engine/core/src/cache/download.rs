//! From objects in the caches to blobs in the store. Nothing is kept before its digest is checked.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::{Context, Result, bail};
use engine_base::parallel::in_parallel;
use engine_store::{Digest, Store};

use super::listing::{LARGEST_LISTING, Listing, OBJECT, Object, Pack, Parcel};
use super::{AT_ONCE, Caches, Shelf, decode};
use crate::model::{Complaint, Event};

/// Most of them wait for the server, and hold no more than its compressed answer.
const DOWNLOADS_AT_ONCE: usize = 40;

impl Caches {
    /// Any cache may have it, since its name is its hash. The one named `first` is asked first.
    /// `take` checks the content and uses it, or gives `None` if it is wrong.
    fn object<T>(
        &self,
        object: Object,
        first: &str,
        take: impl Fn(Vec<u8>) -> Option<Result<T>>,
    ) -> Result<T> {
        let name = Shelf::Objects.path(object.digest);
        let mut caches: Vec<_> = self.living().collect();
        caches.sort_by_key(|cache| cache.name != first);
        if let Some(taken) = caches.iter().find_map(|it| it.look(&name, &take)) {
            return taken;
        }
        if let Some(cache) = caches.first().filter(|cache| cache.name == first && cache.is_alive()) {
            cache.complain(Complaint::Lost(&name));
        }
        bail!("no cache has {name}")
    }

    /// Its objects stay in the store, so that it is downloaded once.
    pub(super) fn listing(&self, store: &Store, parcel: &Parcel, first: &str) -> Result<Listing> {
        let parts = in_parallel(&parcel.0, AT_ONCE, |_, object| match store.read_here(object.digest) {
            Ok(content) => Ok(content),
            Err(_) => self.object(*object, first, |content| {
                (Digest::of(&content) == object.digest)
                    .then(|| Ok(store.put_bytes(&content).map(|_| content)?))
            }),
        })?;
        decode::<Listing, LARGEST_LISTING>(&parts.concat()).context("a listing cannot be read")
    }

    /// Gets the listing, and puts its folders into the store.
    pub(super) fn folders(&self, store: &Store, parcel: &Parcel, first: &str) -> Result<Listing> {
        let listing = self.listing(store, parcel, first)?;
        // Inner ones first, so that a folder in the store has all of its own.
        for folder in listing.folders.iter().rev() {
            store.put_bytes(folder)?;
        }
        Ok(listing)
    }

    /// `label` names the work in the progress display.
    pub(super) fn download(&self, store: &Store, packs: &[&Pack], first: &str, label: &str) -> Result<()> {
        let scratch = store.scratch()?;
        let objects = packs.iter().enumerate();
        let jobs: Vec<_> =
            objects.flat_map(|(pack, it)| (0..it.objects.len()).map(move |at| (pack, at))).collect();
        let left: Vec<_> = packs.iter().map(|pack| AtomicUsize::new(pack.objects.len())).collect();
        let total = packs.iter().flat_map(|pack| &pack.objects).map(|it| u64::from(it.stored)).sum();
        let done = AtomicU64::new(0);
        let outcome = in_parallel(&jobs, DOWNLOADS_AT_ONCE, |_, &(number, at)| {
            let (pack, path) = (packs[number], scratch.path().join(number.to_string()));
            let object = pack.objects[at];
            self.object(object, first, |content| match pack.objects.len() {
                1 => unpack(store, pack, &content).transpose(),
                _ => (Digest::of(&content) == object.digest).then(|| {
                    let file = File::options().write(true).create(true).truncate(false).open(&path)?;
                    Ok(file.write_all_at(&content, (at * OBJECT) as u64)?)
                }),
            })?;
            if pack.objects.len() > 1 && left[number].fetch_sub(1, Ordering::SeqCst) == 1 {
                let (expected, _) = *pack.blobs.first().context("a pack is empty")?;
                if store.adopt_file(&path)? != expected {
                    bail!("a pack does not hold {expected}, which its listing names");
                }
            }
            let size = object.stored.into();
            let so_far = done.fetch_add(size, Ordering::Relaxed) + size;
            self.events.emit(Event::Progress(label, so_far, Some(total)));
            Ok(())
        });
        self.events.emit(Event::Transferred(label));
        outcome.map(drop)
    }
}

/// `None` unless the content is the pack's blobs. Each is stored under its real digest, so a wrong
/// one is never taken for the one that was meant.
fn unpack(store: &Store, pack: &Pack, mut content: &[u8]) -> Result<Option<()>> {
    for (digest, size) in &pack.blobs {
        let blob = content.split_off(..usize::try_from(*size)?);
        if blob.map(|blob| store.put_supplied(blob)).transpose()? != Some(*digest) {
            return Ok(None);
        }
    }
    Ok(content.is_empty().then_some(()))
}
