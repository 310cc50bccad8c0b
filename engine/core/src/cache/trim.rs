//! Cuts a cache that is a folder to a size. An entry stays or goes with all the objects that it leads to.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_store::{Digest, Policy};

use super::entry::{self, DownloadEntry, Signed, StageEntry, StepsEntry, ToolsEntry};
use super::link::decompress;
use super::listing::{LARGEST_LISTING, Listing, Parcel};
use super::{Shelf, decode};

/// An object that no entry leads to, and that is newer than this, may belong to a push that is under way.
const LONGEST_PUSH: Duration = Duration::from_secs(3600);

/// In bytes on the disk.
#[derive(Default)]
pub struct Trimmed {
    pub freed: u64,
    pub left: u64,
    /// How many results have gone.
    pub results: usize,
}

struct File {
    shelf: Shelf,
    name: Digest,
    bytes: u64,
    age: Duration,
}

pub fn trim(folder: &Path, policy: Policy) -> Result<Trimmed> {
    if !folder.join("v1").is_dir() && folder.read_dir().map_or(true, |mut it| it.next().is_some()) {
        bail!(
            problem!("{} is no folder with a shared cache", folder.display())
                .hint("name the folder that `--cache` gets")
                .misuse()
        );
    }
    let mut files = list(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    files.sort_by_key(|it| (it.age, Reverse(it.name)));
    let objects = files.iter().enumerate().filter(|(_, it)| it.shelf == Shelf::Objects);
    let objects: HashMap<_, _> = objects.map(|(at, it)| (it.name, at)).collect();
    let (mut kept, mut opened, mut trimmed) = (HashSet::new(), HashSet::new(), Trimmed::default());
    let (loose, entries): (Vec<_>, Vec<_>) =
        (0..files.len()).partition(|at| files[*at].shelf == Shelf::Objects);
    let is_recent = |at: &usize| policy.older_than.is_none_or(|limit| files[*at].age <= limit);
    for at in entries
        .into_iter()
        .chain(loose.into_iter().filter(|at| files[*at].age < LONGEST_PUSH))
        .filter(is_recent)
    {
        let mut needed = HashSet::from([at]);
        for parcel in parcels(folder, &files[at])?.into_iter().filter(|it| opened.insert(it.0.clone())) {
            needed.extend(contents(folder, &parcel)?.iter().filter_map(|it| objects.get(it)));
        }
        needed.retain(|it| !kept.contains(it));
        let size = trimmed.left + needed.iter().map(|it| files[*it].bytes).sum::<u64>();
        if policy.max_size.is_some_and(|limit| size > limit) {
            break;
        }
        trimmed.left = size;
        kept.extend(needed);
    }
    let mut doomed =
        Vec::from_iter(files.iter().enumerate().filter(|(at, _)| !kept.contains(at)).map(|it| it.1));
    // So that no entry is left without its objects, if this is killed.
    doomed.sort_by_key(|it| it.shelf == Shelf::Objects);
    for file in doomed {
        let path = folder.join(file.shelf.path(file.name));
        if !policy.is_dry {
            unless_gone(fs::remove_file(&path))
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
        trimmed.freed += file.bytes;
        trimmed.results += usize::from(file.shelf == Shelf::Results);
    }
    Ok(trimmed)
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Only those whose names are a cache's.
fn list(folder: &Path) -> io::Result<Vec<File>> {
    let (mut files, now) = (Vec::new(), SystemTime::now());
    for shelf in Shelf::ALL {
        for inner in unless_gone(fs::read_dir(folder.join("v1").join(shelf.folder())))?.into_iter().flatten()
        {
            for entry in fs::read_dir(inner?.path()).into_iter().flatten() {
                let entry = entry?;
                let name = entry.file_name().to_str().and_then(|it| it.parse().ok());
                if let (Some(name), Some(found)) = (name, unless_gone(entry.metadata())?) {
                    let age = now.duration_since(found.modified()?).unwrap_or_default();
                    files.push(File { shelf, name, bytes: found.len().max(found.blocks() * 512), age });
                }
            }
        }
    }
    Ok(files)
}

/// `None` if it is gone or damaged.
fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let path = folder.join(name);
    let bytes = unless_gone(fs::read(&path)).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.as_deref().and_then(decompress))
}

/// Those that the file's entries name, whoever signed them.
fn parcels(folder: &Path, &File { shelf, name, .. }: &File) -> Result<Vec<Parcel>> {
    let of = |entry: Signed| match shelf {
        Shelf::Results => entry.body().map(|StageEntry { parcel, steps, seen, .. }| {
            steps.into_iter().chain(seen).map(|it| it.1).chain([parcel]).collect()
        }),
        Shelf::Steps => entry.body().map(|it: StepsEntry| it.batches.into_iter().map(|it| it.1).collect()),
        Shelf::Tools => entry.body().map(|it: ToolsEntry| vec![it.parcel]),
        _ => entry.body().map(|it: DownloadEntry| vec![it.parcel]),
    };
    let (name, has_entries) = (shelf.path(name), !matches!(shelf, Shelf::Objects | Shelf::Stages));
    let content = has_entries.then(|| read(folder, &name)).transpose()?.flatten();
    Ok(content
        .and_then(|it| entry::parse(&name, &it))
        .into_iter()
        .flatten()
        .filter_map(of)
        .flatten()
        .collect())
}

/// The objects of a listing, and those that it names.
fn contents(folder: &Path, Parcel(own): &Parcel) -> Result<Vec<Digest>> {
    let parts = own
        .iter()
        .map(|it| read(folder, &Shelf::Objects.path(it.digest)))
        .collect::<Result<Option<Vec<_>>>>()?;
    let listing = parts.and_then(|it| decode::<Listing, LARGEST_LISTING>(&it.concat()));
    let named = listing.into_iter().flat_map(|it| it.packs).flat_map(|it| it.objects);
    Ok(named.chain(own.iter().copied()).map(|it| it.digest).collect())
}
