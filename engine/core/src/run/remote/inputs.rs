//! An action's input root, and sending what the cluster lacks of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use engine_base::parallel::in_parallel;
use engine_store::{Digest, Node, Store, Table};
use prost::Message;

use super::AT_ONCE;
use super::job::{self, JOB, Job, PROGRAM, Piece, TREES};
use super::program::Program;
use crate::model::Event;
use crate::reapi::{Client, Function, api};
use crate::run::Run;

/// By a digest function and a tree: the hash and size of each of its blobs, in the order of their digests.
const TREE_HASHES: Table<Vec<(String, i64)>> = Table::new("reapi-tree-1");
/// The same for one large blob, which then is not hashed again for each tree that holds it.
const BLOB_HASHES: Table<(String, i64)> = Table::new("reapi-blob-1");
const LARGE: u64 = 128 << 10;

/// Keeps the message for a folder small.
const FILES_IN_A_PART: usize = 2000;

/// The trees that the cluster is known to have. Stages that share one wait for the first to send it.
#[derive(Default)]
pub(super) struct Inputs(Mutex<HashMap<Digest, Arc<Mutex<Option<api::Digest>>>>>);

enum Source {
    Stored(Digest),
    Made(Vec<u8>),
}

/// Blobs that an action needs.
struct Parcel {
    function: Function,
    blobs: BTreeMap<String, (api::Digest, Source)>,
}

impl Inputs {
    /// Gives the input root, once the cluster has all of it.
    pub fn send(
        &self,
        client: &Client,
        run: &Run,
        program: &Program,
        job: &Job,
        trees: BTreeSet<Digest>,
        recheck: bool,
    ) -> Result<api::Digest> {
        let (store, function) = (&run.runner.store, client.retrying(|| client.capabilities())?.function);
        let once = |tree: Digest, pack: fn(&mut Parcel, &Store, Digest) -> Result<api::Digest>| {
            let known = self.0.lock().unwrap().entry(tree).or_default().clone();
            let mut known = known.lock().unwrap();
            if let Some(folder) = known.clone().filter(|_| !recheck) {
                return Ok(folder);
            }
            let mut parcel = Parcel { function, blobs: BTreeMap::new() };
            let folder = pack(&mut parcel, store, tree)?;
            parcel.send(client, run)?;
            anyhow::Ok(known.insert(folder).clone())
        };
        let program = once(program.tree, Parcel::add_program)?;
        let trees = in_parallel(&Vec::from_iter(trees), AT_ONCE, |_, tree| {
            Ok((tree.to_string(), once(*tree, Parcel::add_tree)?))
        })?;
        let mut parcel = Parcel { function, blobs: BTreeMap::new() };
        let (job, trees) = (parcel.add(job::encode(job)?), parcel.add_folder(Vec::new(), trees));
        let folders = vec![(PROGRAM.to_owned(), program), (TREES.to_owned(), trees)];
        let root = parcel.add_folder(vec![file(JOB.to_owned(), job, false)], folders);
        parcel.send(client, run)?;
        Ok(root)
    }
}

impl Parcel {
    fn add(&mut self, bytes: Vec<u8>) -> api::Digest {
        self.note(self.function.of(&bytes), Source::Made(bytes))
    }

    fn note(&mut self, digest: api::Digest, source: Source) -> api::Digest {
        self.blobs.insert(digest.hash.clone(), (digest.clone(), source));
        digest
    }

    /// Both lists come in the order of their names.
    fn add_folder(&mut self, files: Vec<api::FileNode>, folders: Vec<(String, api::Digest)>) -> api::Digest {
        let node = |(name, digest)| api::DirectoryNode { name, digest: Some(digest) };
        let directories = folders.into_iter().map(node).collect();
        self.add(api::Directory { files, directories, ..Default::default() }.encode_to_vec())
    }

    fn add_program(&mut self, store: &Store, tree: Digest) -> Result<api::Digest> {
        let mut files = Vec::new();
        for (name, node) in store.tree(tree)?.iter() {
            if let Node::File { digest, size, executable } = *node {
                let (hash, size_bytes) =
                    hash(store, self.function, digest, Piece::File { size, executable })?;
                let theirs = self.note(api::Digest { hash, size_bytes }, Source::Stored(digest));
                files.push(file(name.to_string_lossy().into_owned(), theirs, true));
            }
        }
        Ok(self.add_folder(files, Vec::new()))
    }

    fn add_tree(&mut self, store: &Store, tree: Digest) -> Result<api::Digest> {
        let (function, pieces) = (self.function, Vec::from_iter(job::pieces(store, tree)?));
        let hashes = match store.get(&TREE_HASHES, key(function, tree)) {
            Some(hashes) => hashes,
            None => {
                store.gather_tree(tree)?;
                let hashes = in_parallel(&pieces, AT_ONCE, |_, (digest, piece)| {
                    hash(store, function, *digest, *piece)
                })?;
                store.set(&TREE_HASHES, key(function, tree), &hashes)?;
                hashes
            }
        };
        let mut files = Vec::new();
        for ((digest, piece), (hash, size_bytes)) in pieces.into_iter().zip(hashes) {
            let theirs = self.note(api::Digest { hash, size_bytes }, Source::Stored(digest));
            // With the right mode, the worker can link to a large file and need not copy it.
            files.push(file(
                digest.to_string(),
                theirs,
                matches!(piece, Piece::File { executable: true, .. }),
            ));
        }
        let part = |(number, files): (usize, &[api::FileNode])| {
            (format!("{number:06}"), self.add_folder(files.to_vec(), Vec::new()))
        };
        let parts = files.chunks(FILES_IN_A_PART).enumerate().map(part).collect();
        Ok(self.add_folder(Vec::new(), parts))
    }

    fn send(mut self, client: &Client, run: &Run) -> Result<()> {
        let (runner, capabilities) = (run.runner, client.retrying(|| client.capabilities())?);
        let (store, label) = (&runner.store, &run.request.name);
        let all: Vec<_> = self.blobs.values().map(|(digest, _)| digest.clone()).collect();
        let missing = client.retrying(|| client.missing(&all))?;
        let missing: Vec<_> = missing.iter().filter_map(|it| self.blobs.remove(&it.hash)).collect();
        store.gather(missing.iter().filter_map(|(theirs, source)| match source {
            Source::Stored(digest) => Some((*digest, theirs.size_bytes as u64)),
            Source::Made(_) => None,
        }));
        let size =
            |blobs: &[(api::Digest, Source)]| blobs.iter().map(|it| it.0.size_bytes as u64).sum::<u64>();
        let (total, done) = (size(&missing), AtomicU64::new(0));
        let load = |(theirs, source): &(api::Digest, Source)| match source {
            Source::Stored(digest) => anyhow::Ok((theirs.clone(), store.read(*digest)?)),
            Source::Made(bytes) => Ok((theirs.clone(), bytes.clone())),
        };
        let sent = in_parallel(&capabilities.batches(missing), AT_ONCE, |_, batch| {
            match &batch[..] {
                [(theirs, Source::Stored(digest))] if !capabilities.fits_a_batch(theirs) => {
                    store.check_blob(*digest)?;
                    client.retrying(|| client.write_stream(theirs, File::open(store.blob_path(*digest))?))?;
                }
                _ => client.retrying(|| client.write(batch.iter().map(load).collect::<Result<_>>()?))?,
            }
            let done = done.fetch_add(size(batch), Ordering::Relaxed) + size(batch);
            super::tell(run, Event::Progress(label, done, Some(total)));
            Ok(())
        });
        super::tell(run, Event::Transferred(label));
        super::tell(run, Event::Note(&format!("{label}: sent {} bytes to the executor", done.into_inner())));
        sent.map(drop)
    }
}

fn file(name: String, digest: api::Digest, is_executable: bool) -> api::FileNode {
    api::FileNode { name, digest: Some(digest), is_executable, node_properties: None }
}

fn key(function: Function, digest: Digest) -> Digest {
    Digest::of_fields("reapi", [&function.number().to_le_bytes()[..], digest.as_ref()])
}

fn hash(store: &Store, function: Function, digest: Digest, piece: Piece) -> Result<(String, i64)> {
    let api::Digest { hash, size_bytes } = match piece {
        Piece::File { size, .. } if function == Function::Blake3 => {
            return Ok((digest.to_string(), size as i64));
        }
        Piece::File { size: LARGE.., .. } => {
            if let Some(known) = store.get(&BLOB_HASHES, key(function, digest)) {
                return Ok(known);
            }
            store.check_blob(digest)?;
            let mut hasher = function.hasher();
            std::io::copy(&mut File::open(store.blob_path(digest))?, &mut hasher)?;
            let theirs = hasher.finish();
            store.set(&BLOB_HASHES, key(function, digest), &(theirs.hash.clone(), theirs.size_bytes))?;
            theirs
        }
        _ => function.of(&store.read(digest)?),
    };
    Ok((hash, size_bytes))
}
