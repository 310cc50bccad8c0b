//! A vendor's folder as a toolchain: fingerprinted by content, and mounted where it lies.
//!
//! A run takes one snapshot of its stamps. If the store knows that snapshot it knows the fingerprint,
//! and else the files that changed are hashed. The host can write to the folder while a stage reads
//! it, so whatever a stage makes is kept only if a second snapshot, taken after it, equals the first.

mod extent;
mod find;
mod snapshot;

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use bincode::{Decode, Encode};
use engine_base::{Host, problem};
use engine_store::{Digest, Node, Store, Table, Tree};

use self::extent::Extent;
pub use self::find::SdkSearch;
use self::snapshot::Snapshot;
use super::host;
use crate::model::{HostFolder, Sdk, SdkPlace};

/// By the SDK's path. It holds the latest fingerprint only.
const FINGERPRINTS: Table<Fingerprint> = Table::new("sdk-1");

/// How often reading starts over because files changed under it.
const ATTEMPTS: usize = 3;
/// Longer than the tick of any file system's clock.
const LONGEST_TICK: Duration = Duration::from_millis(2100);

#[derive(Clone, Copy, Encode, Decode)]
struct Fingerprint {
    /// Of the snapshot that the rest is true of.
    seal: Digest,
    content: Digest,
    /// The mount points, and the links that lead to them.
    points: Digest,
}

pub(crate) fn resolve(store: &Store, host: &Host, place: &SdkPlace) -> Result<Sdk> {
    let (extent, Fingerprint { content, points, .. }) = fingerprint(store, place)?;
    let code = || {
        let is_code = |name: &[u8], it: &Snapshot| match it {
            Snapshot::File { executable, .. } => *executable || memchr::memmem::find(name, b".so").is_some(),
            _ => false,
        };
        extent.select(is_code).into_iter().map(|(path, _)| path).collect()
    };
    let mounted = host::Mounted {
        content,
        links: &extent.far_links,
        code: &code,
        holds: &|path| extent.holds(path),
        is_unchanged: &|| extent.change().is_none(),
    };
    let mut toolchain = host::needs_of(store, host, &mounted)?;
    toolchain.root = store.overlay(&[points, toolchain.root])?;
    toolchain.variables.extend(place.variable.clone().map(|name| (name, place.path.clone())));
    toolchain.programs = programs(store, content, toolchain.root, &place.path)?;
    let SdkPlace { name, setup, .. } = place.clone();
    Ok(Sdk { name, toolchain, content, setup, folder: Box::new(extent) })
}

fn fingerprint(store: &Store, place: &SdkPlace) -> Result<(Extent, Fingerprint)> {
    let name = Digest::of_fields("sdk", [&place.path].into_iter().chain(&place.setup));
    let mut changed = PathBuf::new();
    for _ in 0..ATTEMPTS {
        let extent = Extent::of(place, store.root())?;
        let seal = extent.seal()?;
        if let Some(known) = store.get(&FINGERPRINTS, name).filter(|it| it.seal == seal && !store.is_wary()) {
            return Ok((extent, known));
        }
        let_settle(&extent);
        let content = hash(store, &extent, name);
        if let Some(path) = extent.change() {
            changed = path;
            continue;
        }
        let fresh = Fingerprint { seal, content: content?, points: points(store, &extent)? };
        store.set(&FINGERPRINTS, name, &fresh)?;
        return Ok((extent, fresh));
    }
    bail!(
        problem!("the SDK `{}` kept changing while it was read: {}", place.name, changed.display())
            .hint("wait until its installation has ended, or stop what writes to it")
    )
}

/// Waits until any further write must give a new stamp. What is read after that is true of the snapshot.
fn let_settle(extent: &Extent) {
    let (started, now) = (Instant::now(), SystemTime::now());
    let fresh = extent.select(|_, it| it.stamp().is_some_and(|stamp| !stamp.is_settled_at(now)));
    for stamp in fresh.iter().filter_map(|(_, it)| it.stamp()) {
        // A file server's clock may be ahead of ours.
        while !stamp.is_settled_at(SystemTime::now()) && started.elapsed() < LONGEST_TICK {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn hash(store: &Store, extent: &Extent, stat_cache: Digest) -> Result<Digest> {
    let opaque = extent.select(|_, it| matches!(it, Snapshot::Opaque { .. }));
    let mut layers = vec![extent.import(store, stat_cache, true)?];
    for (path, found) in &opaque {
        let kind = if **found == (Snapshot::Opaque { is_folder: true }) { "folder" } else { "file" };
        let digest = Digest::of_fields("closed", [kind]);
        layers.push(store.nest(path, Node::File { digest, size: 0, executable: false })?);
    }
    Ok(store.overlay(&layers)?)
}

fn points(store: &Store, extent: &Extent) -> Result<Digest> {
    let (folder, file) = (Node::Folder(store.put_tree(Tree::new())?), store.put_file(b"", false)?);
    let parts = extent.parts.iter().map(|(path, found)| match found {
        Snapshot::Folder { .. } | Snapshot::Opaque { is_folder: true } => (path, folder.clone()),
        _ => (path, file.clone()),
    });
    let ways = extent.ways.iter().map(|(path, to)| (path, to.clone().map_or(folder.clone(), Node::Link)));
    let layers = parts.chain(ways).map(|(path, node)| store.nest(path, node));
    Ok(store.overlay(&layers.collect::<Result<Vec<_>, _>>()?)?)
}

/// What the SDK's `bin` folder offers.
fn programs(store: &Store, content: Digest, root: Digest, path: &str) -> Result<Vec<(String, String)>> {
    let (whole, bin) = (store.overlay(&[content, root])?, format!("{path}/bin"));
    let find = |path: &str| store.find(whole, path.as_ref(), Some("/".as_ref()));
    let Some(Node::Folder(folder)) = find(&bin)? else { return Ok(Vec::new()) };
    let mut programs = Vec::new();
    for name in store.tree(folder)?.keys().filter_map(|name| name.to_str()) {
        let path = format!("{bin}/{name}");
        if let Some(Node::File { executable: true, .. }) = find(&path)? {
            programs.push((name.to_owned(), path));
        }
    }
    Ok(programs)
}
