//! Sameness within one process.

use std::hash::{Hash, Hasher};

use engine_store::Digest;

/// Tells parts of a definition apart within one process: two that say the same have the same
/// identity. Unlike a key, it covers no file's content and is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(Digest);

impl Identity {
    pub fn of(value: impl Hash) -> Self {
        struct Bytes(Vec<u8>);
        impl Hasher for Bytes {
            fn write(&mut self, bytes: &[u8]) {
                self.0.extend(bytes);
            }
            fn finish(&self) -> u64 {
                unreachable!("only the bytes are used")
            }
        }
        let mut bytes = Bytes(Vec::new());
        value.hash(&mut bytes);
        Self(Digest::of(&bytes.0))
    }
}
