//! The digest functions that a server may name blobs with.

use std::io::{self, Write};

use sha2::Digest as _;
use sha2::digest::DynDigest;

use super::api;
use super::api::digest_function::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Sha256 = Value::Sha256 as isize,
    Blake3 = Value::Blake3 as isize,
    Sha384 = Value::Sha384 as isize,
    Sha512 = Value::Sha512 as isize,
}

impl Function {
    /// The first that a server offers is taken. The order is fixed: a cache's entries are named by it.
    pub(super) const ALL: [Self; 4] = [Self::Sha256, Self::Blake3, Self::Sha384, Self::Sha512];

    pub fn number(self) -> i32 {
        self as i32
    }

    pub fn of(self, bytes: &[u8]) -> api::Digest {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn hasher(self) -> Hasher {
        let state = match self {
            Self::Sha256 => State::Sha2(Box::new(sha2::Sha256::new())),
            Self::Sha384 => State::Sha2(Box::new(sha2::Sha384::new())),
            Self::Sha512 => State::Sha2(Box::new(sha2::Sha512::new())),
            Self::Blake3 => State::Blake3(Box::default()),
        };
        Hasher { state, size: 0 }
    }

    /// The end of a ByteStream resource's name. The older functions are told by their length alone.
    pub(super) fn resource(self, digest: &api::Digest) -> String {
        let function = if self == Self::Blake3 { "blake3/" } else { "" };
        format!("blobs/{function}{}/{}", digest.hash, digest.size_bytes)
    }
}

pub(crate) struct Hasher {
    state: State,
    size: i64,
}

enum State {
    Sha2(Box<dyn DynDigest>),
    Blake3(Box<blake3::Hasher>),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as i64;
        match &mut self.state {
            State::Sha2(state) => state.update(bytes),
            State::Blake3(state) => _ = blake3::Hasher::update(state, bytes),
        }
    }

    pub fn finish(self) -> api::Digest {
        let hash = match self.state {
            State::Sha2(state) => hex::encode(state.finalize()),
            State::Blake3(state) => blake3::Hasher::finalize(&state).to_string(),
        };
        api::Digest { hash, size_bytes: self.size }
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Function::{Blake3, Sha256};

    #[test]
    fn only_blake3_is_named_in_a_resource() {
        assert_eq!(
            Sha256.resource(&Sha256.of(b"abc")),
            "blobs/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad/3"
        );
        assert_eq!(Blake3.resource(&Blake3.of(b"abc")), format!("blobs/blake3/{}/3", blake3::hash(b"abc")));
    }
}
