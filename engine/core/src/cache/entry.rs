//! Signed entries: what a key's holder says of one stage's key, or of one toolchain.
//!
//! A file holds a few, so that writers with different keys do not displace each other. Each signature
//! covers the file's name, and so the key, and a body that names all else by digest.

use anyhow::Result;
use bincode::{Decode, Encode};
use engine_sandbox::sought::Wants;
use engine_store::Digest;

use super::link::{Cache, LARGEST_CONTENT, compress};
use super::listing::Parcel;
use super::{PublicKey, SecretKey, decode, encode};
use crate::model::{Ingredients, Key, Toolchain};

const MAGIC: &[u8] = b"engine entries 1\n";
const MOST_ENTRIES: usize = 8;

/// The body of an entry under `results`.
#[derive(Encode, Decode)]
pub(super) struct StageEntry {
    pub output: Digest,
    pub log: Digest,
    /// It holds both.
    pub parcel: Parcel,
    /// A tree of the steps that the run took.
    pub steps: Option<(Digest, Parcel)>,
    pub wants: Wants,
    pub ingredients: Ingredients,
    /// The folders, without files, of its sources and host tools. They serve to explain a miss.
    pub seen: Vec<(Digest, Parcel)>,
}

/// The body of an entry under `tools`. The parcel has folders alone, which is all that keys need.
#[derive(Encode, Decode)]
pub(super) struct ToolsEntry {
    pub toolchain: Toolchain,
    pub parcel: Parcel,
}

/// The body of an entry under `pinned`.
#[derive(Encode, Decode)]
pub(super) struct DownloadEntry {
    pub tree: Digest,
    pub parcel: Parcel,
}

/// The body of an entry under `steps`.
#[derive(Encode, Decode)]
pub(super) struct StepsEntry {
    /// The hash of the run's toolchains.
    pub tools: Key,
    /// Trees of steps, newest first.
    pub batches: Vec<(Digest, Parcel)>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct Signed {
    pub signer: PublicKey,
    /// The only processor for which it holds, if the output is tuned to one.
    pub processor: Option<Digest>,
    body: Vec<u8>,
    signature: Vec<u8>,
}

fn message(name: &str, processor: Option<Digest>, body: &[u8]) -> Digest {
    let processor = processor.as_ref().map_or(&[][..], AsRef::as_ref);
    Digest::of_fields("engine entry 1", [name.as_bytes(), processor, body])
}

impl Signed {
    pub fn new(key: &SecretKey, name: &str, processor: Option<Digest>, body: &impl Encode) -> Self {
        let body = encode(body);
        let signature = key.sign(message(name, processor, &body).as_ref());
        Self { signer: key.public(), processor, body, signature }
    }

    fn is_genuine(&self, name: &str) -> bool {
        self.signer.has_signed(message(name, self.processor, &self.body).as_ref(), &self.signature)
    }

    pub fn body<T: Decode<()>>(&self) -> Option<T> {
        decode::<T, { 4 * LARGEST_CONTENT }>(&self.body)
    }
}

/// The entries of the file `name`, newest first, if each one's signer did sign it.
pub(super) fn parse(name: &str, content: &[u8]) -> Option<Vec<Signed>> {
    let all = decode::<Vec<Signed>, LARGEST_CONTENT>(content.strip_prefix(MAGIC)?)?;
    (all.len() <= MOST_ENTRIES && all.iter().all(|entry| entry.is_genuine(name))).then_some(all)
}

/// Of two writers at one moment, one may lose its entry, which costs only a miss.
pub(super) fn publish(cache: &Cache, name: &str, new: Signed, mut all: Vec<Signed>) -> Result<()> {
    if all.contains(&new) {
        return Ok(());
    }
    all.retain(|other| (other.signer, other.processor) != (new.signer, new.processor));
    all.insert(0, new);
    all.truncate(MOST_ENTRIES);
    cache.write(name, &compress(&[MAGIC, &encode(&all)].concat())?)
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    use super::history::History;
    use super::listing::{LARGEST_LISTING, Listing, Object, Pack};
    let key = SecretKey::parse(&format!("engine-secret-1:{}", "A".repeat(43)), "it").unwrap();
    let (digest, toolchain) = (Digest::of(b""), Toolchain::of(Digest::of(b"a")));
    let objects = vec![Object { digest, stored: 300 }];
    let (parcel, pack) =
        (Parcel(objects.clone()), Pack { blobs: vec![(digest, 1), (digest, u64::MAX)], objects });
    let (steps, wants, ingredients, seen) = Default::default();
    let stage =
        StageEntry { output: digest, log: digest, parcel: parcel.clone(), steps, wants, ingredients, seen };
    let file = [MAGIC, &encode(&vec![Signed::new(&key, "a", None, &stage)])].concat();
    let history = [&b"engine history 1\n"[..], &encode(&vec![(digest, vec![1_u32, 2])])].concat();
    let listing = encode(&Listing { folders: vec![b"tree1\n".to_vec()], packs: vec![pack] });
    engine_base::fuzz::Target::bytes(
        &[file, encode(&stage), encode(&ToolsEntry { toolchain, parcel }), history, listing],
        move |input| {
            assert!(parse("a", input).into_iter().flatten().all(|entry| entry.body == encode(&stage)));
            let signed =
                Signed { signer: key.public(), processor: None, body: input.to_vec(), signature: Vec::new() };
            let _ = (
                signed.body::<StageEntry>(),
                signed.body::<StepsEntry>(),
                signed.body::<ToolsEntry>(),
                History::parse(input.to_vec()),
            );
            for pack in decode::<Listing, LARGEST_LISTING>(input).into_iter().flat_map(|it| it.packs) {
                pack.size();
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    #[test]
    fn the_encoding_is_pinned_and_every_byte_is_covered() {
        let key = SecretKey::parse(&format!("engine-secret-1:{}", "A".repeat(43)), "it").unwrap();
        let (digest, mut ingredients) = (Digest::of(b""), Ingredients::default());
        ingredients.add(Kind::Variable, "A", "b");
        let parcel = Parcel(vec![super::super::listing::Object { digest, stored: 300 }]);
        let body = StageEntry {
            output: digest,
            log: digest,
            parcel: parcel.clone(),
            steps: Some((digest, parcel.clone())),
            wants: [engine_sandbox::sought::Sought::Header("a.h".into())].into(),
            ingredients,
            seen: vec![(digest, parcel)],
        };
        let content = [MAGIC, &encode(&vec![Signed::new(&key, "a", None, &body)])].concat();
        assert_eq!(
            Digest::of(&content).to_string(),
            "fecf96cfa2292e86d093610e441fccad04b07f4c88c6a3a20562d2ad3a44eb36"
        );
        assert!(parse("a", &content).is_some() && parse("b", &content).is_none());
        for at in 0..content.len() {
            let mut changed = content.clone();
            changed[at] ^= 1;
            assert!(parse("a", &changed).is_none() && parse("a", &content[..at]).is_none(), "{at}");
        }
    }
}
