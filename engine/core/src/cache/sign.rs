//! Ed25519 keys, and the text in which users keep them.

use std::fmt;
use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use bincode::{Decode, Encode};
use engine_base::{problem, text};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

const PUBLIC: &str = "engine-public-1:";
const SECRET: &str = "engine-secret-1:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct PublicKey([u8; 32]);

/// It has no `Debug`, so that it cannot reach a message.
#[derive(Clone)]
pub struct SecretKey(Arc<Ed25519KeyPair>);

fn bytes(text: &str, prefix: &str) -> Option<[u8; 32]> {
    BASE64.decode(text.strip_prefix(prefix)?).ok()?.try_into().ok()
}

fn tidy(text: &str) -> String {
    text::lossy(text.as_bytes()).trim().to_owned()
}

impl PublicKey {
    /// `place` says where the text comes from. The error leaves the text out, since it may be a secret.
    pub fn parse(text: &str, place: &str) -> Result<Self> {
        if tidy(text).starts_with(SECRET) {
            bail!(problem!("{place} is a secret key").hint(
                "give its public key, which `engine key show FILE` prints; replace it if others saw it"
            ));
        }
        Ok(Self(bytes(&tidy(text), PUBLIC).ok_or_else(|| {
            problem!("{place} is not a public key").hint(format!(
                "give the whole line that `engine key generate` printed: {PUBLIC} and 43 characters"
            ))
        })?))
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{PUBLIC}{}", BASE64.encode(self.0))
    }
}

impl SecretKey {
    /// Writes a new key into a new file that only its owner can read.
    pub fn generate(path: &Path) -> Result<Self> {
        let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let seed = random.map_err(|_| anyhow!("the system gives no random numbers"))?.expose();
        let text = format!("{SECRET}{}\n", BASE64.encode(seed));
        let about = || format!("cannot write {}", path.display());
        let mut file = match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!(
                    problem!("{} is there already, and is left as it is", path.display())
                        .hint("name a new file")
                )
            }
            outcome => outcome.with_context(about)?,
        };
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).with_context(about)?;
        Self::parse(&text, "the new key")
    }

    pub fn read(path: &Path) -> Result<Self> {
        let key = Self::parse(&text::read(path)?, &path.display().to_string())?;
        // Container secrets are often readable by a group of their own.
        if path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o007 != 0) {
            bail!(
                problem!("the secret key {} is open to all users", path.display())
                    .hint(format!("run `chmod 600 {}`", text::quote(&path.to_string_lossy())))
            );
        }
        Ok(key)
    }

    pub fn parse(text: &str, place: &str) -> Result<Self> {
        let pair =
            bytes(&tidy(text), SECRET).and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
        let fault = if tidy(text).starts_with(PUBLIC) { "a public key" } else { "no secret key" };
        Ok(Self(Arc::new(pair.ok_or_else(|| {
            problem!("{place} holds {fault}").hint(format!(
                "it must hold the line that `engine key generate FILE` wrote into FILE, which starts with {SECRET}"
            ))
        })?)))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("an Ed25519 key has 32 bytes"))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(message).as_ref().to_vec()
    }
}
