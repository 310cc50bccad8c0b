//! One layer, read once into the store. Its record keeps the entries in order, since what one means depends on the
//! links that came before it.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bincode::{Decode, Encode};
use engine_base::{Cancel, problem};
use engine_store::{Digest, Node, Store, Table};
use sha2::{Digest as _, Sha256};

use super::source::{Layer, Source, digest_of};
use crate::fetch::folder::{Entry, MOST_BYTES, MOST_ENTRIES};
use crate::fetch::unpack::{decompressed, untar};
use crate::tools::pinned::Installer;

/// By the digest of the plain tar, so that it serves every image that has it, however that is packed.
const UNPACKED: Table<Unpacked> = Table::new("image-layer-1");

/// Each entry's name, as the archive has it.
pub(super) type Unpacked = Vec<(Vec<u8>, Item)>;

#[derive(Clone, Encode, Decode)]
pub(super) enum Item {
    Folder,
    File {
        digest: Digest,
        size: u64,
        executable: bool,
        modified: u64,
    },
    Link(Vec<u8>),
    HardLink(Vec<u8>),
    /// A device or a pipe, which only hides what was there.
    Special,
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

struct Hashing<R>(R, Sha256);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.update(&buffer[..*length]))
    }
}

impl<R: Read> Hashing<R> {
    fn finish(mut self) -> Result<String> {
        io::copy(&mut (&mut self).take(MOST_BYTES), &mut io::sink())?;
        Ok(digest_of(self.1))
    }
}

pub(super) fn obtain(
    Installer { store, cancel, .. }: &Installer,
    source: &Source,
    layer: &Layer,
) -> Result<Unpacked> {
    let key = Digest::of_fields("image layer", [&layer.plain]);
    let _claim = store.claim(key)?;
    let is_there = |(_, item): &(_, Item)| !matches!(item, Item::File { digest, size, .. } if !store.has(*digest, *size));
    if let Some(known) = store.get(&UNPACKED, key).filter(|it| it.iter().all(is_there)) {
        return Ok(known);
    }
    let (bytes, stated) = source.layer(layer)?;
    let mut stored = Hashing(bytes, Sha256::new());
    let unpacked = (|| {
        let mut plain =
            Hashing(decompressed(BufReader::with_capacity(128 << 10, &mut stored))?, Sha256::new());
        let entries = read(store, cancel, BufReader::with_capacity(128 << 10, &mut plain))?;
        anyhow::Ok((entries, plain.finish()?))
    })();
    cancel.check()?;
    let check = |real: String, stated: &str| {
        if real != stated {
            let problem =
                problem!("its layer {} is damaged: it has the digest {real}, and not {stated}", layer.name);
            bail!(problem.hint("copy, save or push the image again"));
        }
        Ok(())
    };
    // Damage is the likeliest cause of any other fault.
    stated.map_or(Ok(()), |stated| check(stored.finish()?, stated))?;
    let (entries, real) = unpacked.with_context(|| format!("cannot unpack its layer {}", layer.name))?;
    check(real, &layer.plain)?;
    store.set(&UNPACKED, key, &entries)?;
    Ok(entries)
}

pub(super) fn read(store: &Store, cancel: &Cancel, mut tar: impl BufRead) -> Result<Unpacked> {
    let (mut entries, mut bytes) = (Vec::new(), 0_u64);
    if tar.fill_buf()?.is_empty() {
        return Ok(entries);
    }
    untar(tar, &mut |name, entry| {
        cancel.check()?;
        ensure!(entries.len() < MOST_ENTRIES, "it passes the limit of {MOST_ENTRIES} entries");
        let item = match entry {
            Entry::Folder => Item::Folder,
            Entry::File { content, size, executable, modified } => {
                bytes = bytes.saturating_add(size);
                ensure!(bytes <= MOST_BYTES, "it passes the limit of {} GiB", MOST_BYTES >> 30);
                let Node::File { digest, size, .. } = store.put_stream(content, size, executable)? else {
                    bail!("it is no file")
                };
                Item::File { digest, size, executable, modified: modified.unwrap_or_default() }
            }
            Entry::Symlink(target) => Item::Link(BufReader::new(target).bytes().collect::<Result<_, _>>()?),
            Entry::HardLink(target) => Item::HardLink(target.to_vec()),
            Entry::Special => Item::Special,
        };
        entries.push((name.to_vec(), item));
        Ok(())
    })?;
    Ok(entries)
}
