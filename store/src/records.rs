//! Small values by key: the store's index.
//!
//! Each record is a file, replaced by a rename, so readers need no lock and NFS is no special case.
//! It holds a checksum (32 bytes) and then the value in bincode. The checksum covers the table's
//! name, the key and the value: a record that is cut, flipped or misplaced is a miss.

use std::fs;
use std::io::Write;
use std::marker::PhantomData;
use std::path::PathBuf;

use bincode::config::{Configuration, Fixint, LittleEndian};
use bincode::{Decode, Encode};

use crate::error::During;
use crate::{Digest, Result, Store};

const ENCODING: Configuration<LittleEndian, Fixint> = bincode::config::standard().with_fixed_int_encoding();

/// A set of records of one type. Its name ends in a version, which changes whenever the type does.
pub struct Table<T>(&'static str, PhantomData<fn(T) -> T>);

impl<T> Table<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    fn checksum(&self, key: Digest, value: &[u8]) -> Digest {
        Digest::of_fields(self.0, [key.as_ref(), value])
    }
}

impl Store {
    pub fn get<T: Decode<()>>(&self, table: &Table<T>, key: Digest) -> Option<T> {
        let bytes = fs::read(self.record_path(table, key)).ok()?;
        let (checksum, value) = bytes.split_first_chunk()?;
        if table.checksum(key, value) != Digest(*checksum) {
            return None;
        }
        Some(bincode::decode_from_slice(value, ENCODING).ok()?.0)
    }

    pub fn set<T: Encode>(&self, table: &Table<T>, key: Digest, value: &T) -> Result<()> {
        let path = self.record_path(table, key);
        let mut bytes = vec![0; 32];
        bincode::encode_into_std_write(value, &mut bytes, ENCODING)
            .map_err(std::io::Error::other)
            .during("write", &path)?;
        let checksum = table.checksum(key, &bytes[32..]);
        bytes[..32].copy_from_slice(checksum.as_ref());
        // ext4 flushes a file that is renamed over another, at 100 times the cost. A reader who
        // comes between the two calls only has a miss.
        let _ = fs::remove_file(&path);
        self.write_whole(&path, |file| file.write_all(&bytes))
    }

    fn record_path<T>(&self, table: &Table<T>, key: Digest) -> PathBuf {
        self.root.join(format!("records/{}/{key}", table.0))
    }
}
