//! File contents by digest.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::checkout::{fix_time, mode};
use crate::error::During;
use crate::hashing::{hash, hash_whole, holds, pour};
use crate::{Costless, Digest, Error, Node, Result, Stamp, Store, Tree, tree};

/// Smaller files are handled in memory, and are never shared by hard links.
pub(crate) const LARGE: u64 = 32 << 10;

/// What becomes of a file's content once it is hashed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intake {
    Copy,
    /// The file is the caller's to give away, and nothing writes to it any more.
    Move,
    HashOnly,
}

/// A large blob gets a checked-out file's mode and time, so that views can link to it.
fn make_linkable(file: &File, executable: bool) -> io::Result<()> {
    fix_time(file).and(file.set_permissions(Permissions::from_mode(mode(executable))))
}

impl Store {
    /// What is read there is not checked.
    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        let (hex, mut path) = (digest.hex(), PathBuf::with_capacity(self.root.as_os_str().len() + 80));
        path.extend([
            self.root.as_path(),
            "blobs".as_ref(),
            hex.as_ref()[..2].as_ref(),
            hex.as_ref()[2..].as_ref(),
        ]);
        path
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> Result<Digest> {
        let digest = Digest::of(bytes);
        self.keep_bytes(digest, bytes)?;
        Ok(digest)
    }

    /// Stores `bytes` as a file's content.
    pub fn put_file(&self, bytes: &[u8], executable: bool) -> Result<Node> {
        let (digest, size) = (Digest::of(bytes), bytes.len() as u64);
        if size < LARGE {
            self.keep_bytes(digest, bytes)?;
        } else if !self.has(digest, size) {
            let (path, mut file) = self.temporary_file()?;
            file.write_all(bytes).and_then(|()| make_linkable(&file, executable)).during("store", &path)?;
            crate::wait_until_runnable(file, &path).during("store", &path)?;
            self.grow(size);
            self.publish(&path, &self.blob_path(digest))?;
        }
        Ok(Node::File { digest, size, executable })
    }

    /// Stores what `content` gives, which is about `size` bytes.
    pub fn put_stream(&self, content: &mut dyn Read, size: u64, executable: bool) -> Result<Node> {
        if size < 1 << 20 {
            let mut bytes = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes).during("unpack into", &self.root)?;
            return self.put_file(&bytes, executable);
        }
        let (path, mut file) = self.temporary_file()?;
        let mut writer = io::BufWriter::with_capacity(1 << 20, &mut file);
        io::copy(content, &mut writer).and_then(|_| writer.flush()).during("unpack into", &self.root)?;
        drop(writer);
        make_linkable(&file, executable)
            .and(crate::wait_until_runnable(file, &path))
            .during("store", &path)?;
        let node = self.take_file(&path, Intake::Move)?.0;
        fs::remove_file(&path).or_do_without();
        Ok(node)
    }

    /// Stores a copy of the regular file at `path`.
    pub fn import_file(&self, path: &Path) -> Result<Node> {
        Ok(self.take_file(path, Intake::Copy)?.0)
    }

    /// The node that the regular file at `path` would have, and the state in which it was read.
    pub fn hash_file(&self, path: &Path) -> Result<(Node, Stamp)> {
        self.take_file(path, Intake::HashOnly)
    }

    /// Stores a file of the caller's own that is about to be removed.
    pub fn adopt_file(&self, path: &Path) -> Result<Digest> {
        match self.take_file(path, Intake::Move)?.0 {
            Node::File { digest, .. } => Ok(digest),
            _ => unreachable!("a file is taken as a file"),
        }
    }

    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        self.read_all(digest, self.open_blob(digest)?)
    }

    /// As [`Store::read`], without asking the supplier.
    pub fn read_here(&self, digest: Digest) -> Result<Vec<u8>> {
        self.read_all(digest, self.open_here(digest)?)
    }

    /// Reads the whole blob, to see that it is right.
    pub fn check_blob(&self, digest: Digest) -> Result<()> {
        self.check_file(digest, &self.open_blob(digest)?)
    }

    /// `file` is the blob, under any of its names.
    pub(crate) fn check_file(&self, digest: Digest, file: &File) -> Result<()> {
        self.confirm(digest, hash_whole(file).during("read", &self.blob_path(digest))?)
    }

    /// Whether this process has only just stored the large blob, so that there is no need to hash it again.
    pub(crate) fn vouches_for(&self, digest: Digest) -> bool {
        !self.is_wary() && self.vouched.lock().unwrap().contains(&digest)
    }

    fn read_all(&self, digest: Digest, mut file: File) -> Result<Vec<u8>> {
        let mut read = || {
            let mut bytes = vec![0; file.metadata()?.len() as usize];
            file.read_exact(&mut bytes).map(|()| bytes)
        };
        let bytes = read().or_else(|error| Err(error).during("read", &self.blob_path(digest)))?;
        self.confirm(digest, Digest::of(&bytes))?;
        Ok(bytes)
    }

    /// Stores one folder, whose entries are stored already.
    pub fn put_tree(&self, entries: Tree) -> Result<Digest> {
        if let Some(name) = entries.keys().find(|name| !tree::is_valid_name(name.as_bytes())) {
            return Err(Error::BadName(name.into()));
        }
        let bytes = tree::encode(entries.iter().map(|(name, node)| (name.as_bytes(), node)));
        let digest = Digest::of(&bytes);
        if !self.trees.read().unwrap().contains_key(&digest) {
            self.keep_bytes(digest, &bytes)?;
            self.trees.write().unwrap().insert(digest, Arc::new(entries));
        }
        Ok(digest)
    }

    pub fn tree(&self, digest: Digest) -> Result<Arc<Tree>> {
        if let Some(known) = self.trees.read().unwrap().get(&digest) {
            return Ok(known.clone());
        }
        let entries = Arc::new(tree::decode(&self.read(digest)?).ok_or(Error::Damaged(digest))?);
        self.trees.write().unwrap().insert(digest, entries.clone());
        Ok(entries)
    }

    /// Whether the blob is there and has the right bytes.
    pub fn holds_blob(&self, digest: Digest) -> bool {
        holds(&self.blob_path(digest), digest)
    }

    /// Whether every piece of the tree is there and has the right bytes. This reads them all.
    pub fn holds_tree(&self, root: Digest) -> bool {
        self.tree(root).or_miss().is_some_and(|entries| {
            entries.values().all(|node| match node {
                Node::File { digest, .. } => self.holds_blob(*digest),
                Node::Link(_) => true,
                Node::Folder(digest) => self.holds_tree(*digest),
            })
        })
    }

    /// Whether a tree that a record names may be used. Only a wary store reads it to find out.
    pub fn trusts_tree(&self, root: Digest) -> bool {
        !self.is_wary() || self.holds_tree(root)
    }

    /// Writes a blob to `destination`, whose path is `name`. After an error, what was written must be thrown away.
    pub fn write_blob(&self, digest: Digest, mut destination: &File, name: &Path) -> Result<()> {
        let mut blob = self.open_blob(digest)?;
        if self.vouches_for(digest) {
            return io::copy(&mut blob, &mut destination).map(drop).during("write", name);
        }
        let real = pour(blob, destination).during("write", name)?;
        self.confirm(digest, real)
    }

    pub(crate) fn keep_bytes(&self, digest: Digest, bytes: &[u8]) -> Result<()> {
        if self.has(digest, bytes.len() as u64) {
            return Ok(());
        }
        self.write_whole(&self.blob_path(digest), bytes)
    }

    pub(crate) fn take_file(&self, path: &Path, intake: Intake) -> Result<(Node, Stamp)> {
        for _attempt in 0..5 {
            // What was a file a moment ago may now be a link or a pipe: follow nothing, wait for nothing.
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let mut file =
                OpenOptions::new().read(true).custom_flags(flags).open(path).during("read", path)?;
            let before = file.metadata().during("read", path)?;
            let (size, stamp, executable) = (before.len(), Stamp::of(&before), before.mode() & 0o100 != 0);
            let unchanged =
                |file: &File| file.metadata().or_miss().is_some_and(|now| Stamp::of(&now) == stamp);
            let done = |digest| Ok((Node::File { digest, size, executable }, stamp));

            if size < LARGE {
                let mut bytes = vec![0; size as usize];
                match file.read_exact(&mut bytes) {
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => continue,
                    outcome => outcome.during("read", path)?,
                }
                if unchanged(&file) {
                    let digest = Digest::of(&bytes);
                    if intake != Intake::HashOnly {
                        self.keep_bytes(digest, &bytes)?;
                    }
                    return done(digest);
                }
                continue;
            }

            // Only then does an unchanged stamp show that the copy has the bytes that were hashed.
            let is_certain = intake == Intake::Move || stamp.is_settled_at(SystemTime::now());
            let digest = hash(&file, size);
            if !unchanged(&file) {
                continue;
            }
            let digest = digest.during("read", path)?;
            let stored = || {
                self.vouched.lock().unwrap().extend(is_certain.then_some(digest));
                done(digest)
            };
            if intake == Intake::HashOnly || self.has(digest, size) {
                return done(digest);
            }
            self.grow(size);
            if intake == Intake::Move && before.nlink() == 1 {
                make_linkable(&file, executable).during("store", path)?;
                if self.publish(path, &self.blob_path(digest)).is_ok() {
                    return stored();
                }
                // It lies on another file system; its stamp has changed, so start again.
                return self.take_file(path, Intake::Copy);
            }
            let (copy_path, mut copy) = self.temporary_file()?;
            // The kernel shares the blocks where the file system can.
            io::copy(&mut file, &mut copy).during("store", path)?;
            if unchanged(&file) {
                make_linkable(&copy, executable).during("store", path)?;
                crate::wait_until_runnable(copy, &copy_path).during("store", path)?;
                self.publish(&copy_path, &self.blob_path(digest))?;
                return stored();
            }
        }
        Err(Error::Unsteady(path.to_owned()))
    }

    /// Makes the file at `place` all at once.
    pub(crate) fn write_whole(&self, place: &Path, bytes: &[u8]) -> Result<()> {
        let (path, mut file) = self.temporary_file()?;
        file.write_all(bytes).during("write", place)?;
        self.grow(bytes.len() as u64);
        crate::checkout::close(file).during("write", place)?;
        self.publish(&path, place)
    }

    /// Whether the blob is there. Only a wary store reads it to find out.
    pub fn has(&self, digest: Digest, size: u64) -> bool {
        let path = self.blob_path(digest);
        let Ok(found) = fs::metadata(&path) else { return false };
        // The caller will rely on it. This changes nothing but the `ctime`, which keeps it from a collection.
        if self.presence.is_after(found.ctime(), found.ctime_nsec()) {
            std::os::unix::fs::chown(&path, None, None).or_do_without();
        }
        if self.is_wary() { self.holds_blob(digest) } else { found.len() == size }
    }

    fn open_blob(&self, digest: Digest) -> Result<File> {
        match (self.open_here(digest), self.supplier.get()) {
            (Err(Error::Damaged(_)), Some(supplier)) => {
                supplier.supply(self, &[digest]);
                self.open_here(digest)
            }
            (outcome, _) => outcome,
        }
    }

    fn open_here(&self, digest: Digest) -> Result<File> {
        let path = self.blob_path(digest);
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Damaged(digest)),
            outcome => outcome.during("read", &path),
        }
    }

    /// Drops a blob that was found to have other bytes than its name says.
    fn confirm(&self, expected: Digest, real: Digest) -> Result<()> {
        if expected == real {
            return Ok(());
        }
        fs::remove_file(self.blob_path(expected)).or_do_without();
        Err(Error::Damaged(expected))
    }
}
