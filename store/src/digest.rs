//! The BLAKE3 hash that names a blob or a tree.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Digest(pub(crate) [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// Hashes a list of fields, each after its length as 8 little-endian bytes, so that no two
    /// lists share an encoding. `purpose` comes first, and keeps different kinds of list apart.
    pub fn of_fields<F: AsRef<[u8]>>(purpose: &str, fields: impl IntoIterator<Item = F>) -> Self {
        // Short fields are gathered first, since each update has a cost of its own.
        const ROOM: usize = 16 << 10;
        let (mut hasher, mut gathered) = (blake3::Hasher::new(), Vec::with_capacity(1000));
        let mut add = |field: &[u8]| {
            gathered.extend((field.len() as u64).to_le_bytes());
            if gathered.len() + field.len() <= ROOM {
                return gathered.extend(field);
            }
            hasher.update(&gathered).update(field);
            gathered.clear();
        };
        add(purpose.as_bytes());
        fields.into_iter().for_each(|field| add(field.as_ref()));
        hasher.update(&gathered).finalize().into()
    }

    /// That of the file's first `size` bytes.
    pub fn of_file(file: &std::fs::File, size: u64) -> std::io::Result<Self> {
        crate::hashing::hash(file, size)
    }

    pub(crate) fn hex(self) -> impl AsRef<str> {
        blake3::Hash::from_bytes(self.0).to_hex()
    }

    /// The first 63 bits, for places that take a number.
    pub(crate) fn prefix(self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|at| self.0[at])) >> 1
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(*hash.as_bytes())
    }
}

impl FromStr for Digest {
    type Err = blake3::HexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(hex).map(Self::from)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.hex().as_ref())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}
