//! Small values by key: the store's index.
//!
//! Each record is a file, replaced by a rename, so readers need no lock and NFS is no special case.
//! It holds a checksum (32 bytes) and then the value in bincode. The checksum covers the table's
//! name, the key and the value: a record that is cut, flipped or misplaced is a miss.
//! The file's time is that of its last use.

use std::fs::{self, File};
use std::io::Read;
use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bincode::config::{Configuration, Fixint, LittleEndian};
use bincode::{Decode, Encode};
use nix::sys::stat::futimens;
use nix::sys::time::TimeSpec;

use crate::error::During;
use crate::{Costless, Digest, Result, Store};

const ENCODING: Configuration<LittleEndian, Fixint> = bincode::config::standard().with_fixed_int_encoding();

/// A set of records of one type. Its name ends in a version, which changes whenever the type does.
pub struct Table<T>(&'static str, PhantomData<fn(T) -> T>);

impl<T> Table<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub const fn name(&self) -> &'static str {
        self.0
    }
}

fn checksum(table: &str, key: Digest, value: &[u8]) -> Digest {
    Digest::of_fields(table, [key.as_ref(), value])
}

/// The value in a record's file, if that is whole.
pub(crate) fn value_in<'a>(bytes: &'a [u8], table: &str, key: Digest) -> Option<&'a [u8]> {
    let (sum, value) = bytes.split_first_chunk()?;
    (checksum(table, key, value) == Digest(*sum)).then_some(value)
}

impl Store {
    pub fn get<T: Decode<()>>(&self, table: &Table<T>, key: Digest) -> Option<T> {
        self.used.lock().unwrap().insert(key);
        self.load(table, key, true)
    }

    /// As [`Store::get`], but it does not count as a use.
    pub fn peek<T: Decode<()>>(&self, table: &Table<T>, key: Digest) -> Option<T> {
        self.load(table, key, false)
    }

    pub(crate) fn load<T: Decode<()>>(&self, table: &Table<T>, key: Digest, is_use: bool) -> Option<T> {
        let path = self.record_path(table.0, key);
        let file = self.seen(&path, File::open(&path))?;
        let found = self.seen(&path, file.metadata())?;
        if is_use && self.presence.is_after(found.mtime(), found.mtime_nsec()) {
            futimens(&file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW).or_do_without();
        }
        let mut bytes = vec![0; found.len() as usize];
        self.seen(&path, (&file).read_exact(&mut bytes))?;
        Some(bincode::decode_from_slice(value_in(&bytes, table.0, key)?, ENCODING).or_miss()?.0)
    }

    pub fn set<T: Encode>(&self, table: &Table<T>, key: Digest, value: &T) -> Result<()> {
        self.used.lock().unwrap().insert(key);
        self.put(table, key, value)
    }

    /// As [`Store::set`], but the key is not among [`Store::used_keys`].
    pub fn put<T: Encode>(&self, table: &Table<T>, key: Digest, value: &T) -> Result<()> {
        let path = self.record_path(table.0, key);
        let mut bytes = vec![0; 32];
        bincode::encode_into_std_write(value, &mut bytes, ENCODING)
            .map_err(std::io::Error::other)
            .during("write", &path)?;
        let checksum = checksum(table.0, key, &bytes[32..]);
        bytes[..32].copy_from_slice(checksum.as_ref());
        // ext4 flushes a file that is renamed over another, at 100 times the cost. A reader who
        // comes between the two calls only has a miss.
        fs::remove_file(&path).or_do_without();
        self.write_whole(&path, &bytes)
    }

    pub fn remove<T>(&self, table: &Table<T>, key: Digest) -> Result<()> {
        let path = self.record_path(table.0, key);
        crate::remove_all(&path).during("remove", &path)
    }

    pub fn keys<T>(&self, table: &Table<T>) -> Vec<Digest> {
        self.names_in(&self.root.join("records").join(table.0)).iter().flat_map(|name| name.parse()).collect()
    }

    /// The keys of the records that this process has asked for or written, in order.
    pub fn used_keys(&self) -> Vec<Digest> {
        let mut keys = Vec::from_iter(self.used.lock().unwrap().iter().copied());
        keys.sort_unstable();
        keys
    }

    pub(crate) fn record_path(&self, table: &str, key: Digest) -> PathBuf {
        self.root.join(format!("records/{table}/{key}"))
    }
}
