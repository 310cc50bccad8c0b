//! From trees in the store to objects in one cache, sending only what it lacks.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use engine_base::parallel::in_parallel;
use engine_store::{Digest, Store};

use super::link::{Cache, compress};
use super::listing::{Blobs, LARGE, Listing, OBJECT, Object, Pack, Parcel, pieces};
use super::{AT_ONCE, Shelf, encode};
use crate::model::{Event, Events};

/// Each edit adds a pack of a few files. Beyond this many under [`LARGE`], their files are packed anew.
const MOST_SMALL_PACKS: usize = 16;
/// A pack of this size costs less to download in vain than its wanted files would cost to send again.
const TINY: u64 = 16 << 10;

/// What a session has learnt of one cache's objects.
#[derive(Default)]
pub(super) struct Sent {
    /// Packs that listings name, by each of their blobs. They may have been evicted.
    packs: HashMap<Digest, Vec<Arc<Pack>>>,
    /// Objects that are there.
    present: HashSet<Object>,
}

impl Sent {
    pub fn learn(&mut self, packs: impl IntoIterator<Item = Pack>) {
        for pack in packs.into_iter().map(Arc::new) {
            for (blob, _) in &pack.blobs {
                let known = self.packs.entry(*blob).or_default();
                if known.iter().all(|other| other.objects != pack.objects) {
                    known.push(pack.clone());
                }
            }
        }
    }

    /// Known packs of which at least half is wanted.
    fn fitting(&self, files: &[(Digest, u64)]) -> Vec<Arc<Pack>> {
        let mut left: HashSet<_> = files.iter().map(|(digest, _)| *digest).collect();
        let (mut chosen, mut tried) = (Vec::new(), HashSet::new());
        for (digest, _) in files {
            for pack in self.packs.get(digest).into_iter().flatten() {
                if left.contains(digest) && tried.insert(Arc::as_ptr(pack)) {
                    let wanted = pack.blobs.iter().filter(|(blob, _)| left.contains(blob));
                    if pack.size() <= TINY.max(2 * wanted.map(|(_, size)| size).sum::<u64>()) {
                        pack.blobs.iter().for_each(|(blob, _)| _ = left.remove(blob));
                        chosen.push(pack.clone());
                    }
                }
            }
        }
        if chosen.iter().filter(|pack| pack.size() < LARGE).count() > MOST_SMALL_PACKS {
            chosen.retain(|pack| pack.size() >= LARGE);
        }
        chosen
    }
}

pub(super) struct Upload<'a> {
    pub store: &'a Store,
    pub cache: &'a Cache,
    pub sent: &'a Mutex<Sent>,
    pub events: &'a Events,
    pub label: &'a str,
    /// How many bytes were written.
    pub bytes: AtomicU64,
}

impl Upload<'_> {
    /// Sends the trees and the `loose` blobs.
    pub fn trees(&self, trees: &[Digest], loose: &[(Digest, u64)]) -> Result<Parcel> {
        let (folders, mut files) = pieces(self.store, trees)?;
        let own: HashSet<_> = files.iter().map(|(digest, _)| *digest).collect();
        files.extend(loose.iter().filter(|(digest, _)| !own.contains(digest)));

        let known = self.sent.lock().unwrap().fitting(&files);
        let objects: Vec<_> = known.iter().flat_map(|pack| pack.objects.iter().copied()).collect();
        self.holds_all(&objects)?;
        let is_there = |pack: &&Arc<Pack>| pack.objects.iter().all(|it| self.is_present(it));
        let mut packs: Vec<Pack> = known.iter().filter(is_there).map(|pack| (**pack).clone()).collect();
        let held: HashSet<_> = packs.iter().flat_map(|pack| &pack.blobs).map(|(digest, _)| *digest).collect();
        files.retain(|(digest, _)| !held.contains(digest));

        self.store.gather(files.iter().copied());
        let new = self.files(files)?;
        self.sent.lock().unwrap().learn(new.iter().cloned());
        packs.extend(new);
        packs.sort_by_key(|pack| pack.objects.first().map(|it| it.digest));
        self.listing(&folders, packs)
    }

    /// Sends the trees' folders, and none of their files.
    pub fn folders(&self, trees: &[Digest]) -> Result<Parcel> {
        let (folders, _) = pieces(self.store, trees)?;
        self.listing(&folders, Vec::new())
    }

    /// Whether the cache has each of them.
    pub fn holds_all(&self, objects: &[Object]) -> Result<bool> {
        Ok(in_parallel(objects, AT_ONCE, |_, object| self.holds(*object))?.into_iter().all(|it| it))
    }

    fn listing(&self, folders: &[Digest], packs: Vec<Pack>) -> Result<Parcel> {
        let folders = folders.iter().map(|folder| self.store.read(*folder)).collect::<Result<_, _>>()?;
        let bytes = encode(&Listing { folders, packs });
        let parts: Vec<_> = bytes.chunks(OBJECT).collect();
        in_parallel(&parts, AT_ONCE, |_, part| self.object(part)).map(Parcel)
    }

    fn files(&self, files: Blobs) -> Result<Vec<Pack>> {
        let (large, small): (Vec<_>, _) = files.into_iter().partition(|(_, size)| *size >= LARGE);
        let (mut groups, mut room) = (Vec::<Vec<_>>::new(), None);
        for blob in small {
            room = room.and_then(|room: u64| room.checked_sub(blob.1));
            match groups.last_mut().filter(|_| room.is_some()) {
                Some(group) => group.push(blob),
                None => {
                    groups.push(vec![blob]);
                    room = Some(OBJECT as u64 - blob.1);
                }
            }
        }
        groups.extend(large.into_iter().map(|blob| vec![blob]));
        let mut packs: Vec<_> = groups.into_iter().map(|blobs| Pack { blobs, objects: Vec::new() }).collect();

        // Its pieces are read one by one, so a long file is checked beforehand.
        let long: Vec<_> = packs.iter().filter(|pack| pack.size() > OBJECT as u64).collect();
        in_parallel(&long, AT_ONCE, |_, pack| Ok(self.store.check_blob(pack.blobs[0].0)?))?;
        let starts = |(number, pack): (usize, &Pack)| {
            (0..pack.size().max(1)).step_by(OBJECT).map(move |at| (number, at))
        };
        let jobs: Vec<_> = packs.iter().enumerate().flat_map(starts).collect();
        let (total, done) = (packs.iter().map(Pack::size).sum(), AtomicU64::new(0));
        let objects = in_parallel(&jobs, AT_ONCE, |_, &(number, start)| {
            let (pack, mut content) = (&packs[number], Vec::new());
            if pack.size() > OBJECT as u64 {
                content.resize((pack.size() - start).min(OBJECT as u64) as usize, 0);
                File::open(self.store.blob_path(pack.blobs[0].0))?.read_exact_at(&mut content, start)?;
            } else {
                content.reserve(pack.size() as usize);
                for (digest, _) in &pack.blobs {
                    content.extend(self.store.read(*digest)?);
                }
            }
            let object = self.object(&content)?;
            let size = content.len() as u64;
            let so_far = done.fetch_add(size, Ordering::Relaxed) + size;
            self.events.emit(Event::Progress(self.label, so_far, Some(total)));
            Ok(object)
        });
        self.events.emit(Event::Transferred(self.label));
        jobs.iter().zip(objects?).for_each(|((number, _), object)| packs[*number].objects.push(object));
        Ok(packs)
    }

    fn object(&self, content: &[u8]) -> Result<Object> {
        let bytes = compress(content)?;
        let object = Object { digest: Digest::of(content), stored: bytes.len() as u32 };
        if !self.holds(object)? {
            self.cache.write(&Shelf::Objects.path(object.digest), &bytes)?;
            self.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            self.sent.lock().unwrap().present.insert(object);
        }
        Ok(object)
    }

    fn is_present(&self, object: &Object) -> bool {
        self.sent.lock().unwrap().present.contains(object)
    }

    /// A file of another size was cut short.
    fn holds(&self, object: Object) -> Result<bool> {
        if !self.is_present(&object)
            && self.cache.holds(&Shelf::Objects.path(object.digest), object.stored.into())?
        {
            self.sent.lock().unwrap().present.insert(object);
        }
        Ok(self.is_present(&object))
    }
}
