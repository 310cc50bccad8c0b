//! Where an image lies, and what its index, its manifest and its configuration say.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use engine_base::{problem, text};
use oci_spec::distribution::Reference;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

use super::archive::Archive;
use super::registry::Registry;
use crate::fetch::folder::MOST_BYTES;
use crate::fetch::is_hex;
use crate::model::{ImageTools, Platform};
use crate::tools::pinned::Installer;

/// Registries take no larger manifest.
pub(super) const LARGEST_DOCUMENT: usize = 4 << 20;
const MOST_LAYERS: usize = 500;
const MOST_INDEXES: usize = 4;
const TAG: &str = "org.opencontainers.image.ref.name";

pub(super) struct Source<'a> {
    place: Place<'a>,
    platform: Platform,
}

enum Place<'a> {
    Registry(Box<Registry<'a>>),
    /// With the tag.
    Folder(PathBuf, String),
    Archive(Archive),
}

pub(super) struct Image {
    /// What the lock file pins.
    pub digest: String,
    pub layers: Vec<Layer>,
    /// As `NAME=value`.
    pub variables: Vec<String>,
}

pub(super) struct Layer {
    /// The digest of its bytes as they are stored; in an archive, its name there.
    pub name: String,
    /// The digest of its plain tar.
    pub plain: String,
}

/// An index has `manifests`, and a manifest the rest. Docker's formats agree with OCI's in these fields.
#[derive(Deserialize)]
struct Listing {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    size: u64,
    platform: Option<Machine>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Machine {
    architecture: String,
    os: String,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    machine: Machine,
    config: Option<Settings>,
    rootfs: Layers,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Vec<String>,
}

enum Address<'a> {
    Registry(Reference),
    Folder(&'a str, &'a str),
    Archive(&'a str),
}

fn parse(text: &str) -> Result<Address<'_>> {
    let address = match text.split_once(':') {
        Some(("oci", rest)) => rest.split_once(':').map(|(folder, tag)| Address::Folder(folder, tag)),
        Some(("docker-archive", file)) => Some(Address::Archive(file)),
        _ => text.trim_start_matches("docker://").parse().ok().map(Address::Registry),
    };
    let hint = "write REGISTRY/REPOSITORY:TAG, oci:FOLDER:TAG or docker-archive:FILE";
    Ok(address.ok_or_else(|| problem!("{text:?} is no image's reference").hint(hint).misuse())?)
}

pub fn check_reference(text: &str) -> Result<()> {
    parse(text).map(drop)
}

pub(super) fn digest_of(hasher: Sha256) -> String {
    format!("sha256:{}", hex::encode(hasher.finalize()))
}

/// A digest becomes a part of a path.
fn hex_of(digest: &str) -> Result<&str> {
    digest
        .strip_prefix("sha256:")
        .filter(|it| is_hex(it, 64))
        .with_context(|| format!("{digest:?} is no sha256 digest"))
}

pub(super) fn json<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_str(&text::lossy(bytes)).with_context(|| format!("cannot read its {what}"))
}

pub(super) fn whole(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(LARGEST_DOCUMENT as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= LARGEST_DOCUMENT, "a document passes the limit of {} MiB", LARGEST_DOCUMENT >> 20);
    Ok(bytes)
}

impl<'a> Source<'a> {
    pub fn open(installer: &Installer<'a>, image: &ImageTools) -> Result<Self> {
        let path = |text| installer.host.path(&image.folder, text);
        let place = match parse(&image.reference)? {
            Address::Registry(reference) => {
                Place::Registry(Registry::new(*installer, &image.name, reference).into())
            }
            Address::Folder(folder, tag) => Place::Folder(path(folder), tag.to_owned()),
            Address::Archive(file) => Place::Archive(Archive::open(installer, &path(file))?),
        };
        Ok(Self { place, platform: image.platform })
    }

    /// The one that has this digest, or else the one that the tag leads to.
    pub fn image(&self, pinned: Option<&str>) -> Result<Image> {
        let mut bytes = match (&self.place, pinned) {
            (Place::Archive(archive), _) => {
                let (settings, layers) = archive.image(pinned)?;
                return self.described(digest_of(Sha256::new_with_prefix(&settings)), &settings, layers);
            }
            (_, Some(digest)) => self.document(digest, true).map_err(|error| {
                let problem = engine_base::Problem::of(&error);
                problem.hint("if the image that engine.lock pins is gone, `engine lock` pins the present one")
            })?,
            (Place::Registry(registry), None) => match registry.reference.digest() {
                Some(digest) => self.document(digest, true)?,
                None => registry.manifest(registry.reference.tag().unwrap_or("latest"))?,
            },
            (Place::Folder(folder, tag), None) => {
                let index = json::<Listing>(&whole(open(folder.join("index.json"))?)?, "index.json")?;
                let all = index.manifests.unwrap_or_default();
                let tag_of = |it: &Descriptor| it.annotations.as_ref()?.get(TAG).cloned();
                let tagged: Vec<_> = all.iter().filter(|it| tag_of(it).as_ref() == Some(tag)).collect();
                if tagged.is_empty() {
                    let known = Vec::from_iter(all.iter().filter_map(tag_of));
                    let problem = problem!("{} has no tag `{tag}`", folder.display());
                    bail!(problem.hint(format!("it has: {}", text::some_of(&known))).misuse());
                }
                self.document(&self.choose(tagged)?.digest, true)?
            }
        };
        for _ in 0..MOST_INDEXES {
            match json(&bytes, "manifest")? {
                Listing { manifests: Some(all), .. } => {
                    bytes = self.document(&self.choose(all.iter().collect())?.digest, true)?
                }
                Listing { config: Some(config), layers: Some(layers), .. } => {
                    let size = layers.iter().fold(0_u64, |sum, it| sum.saturating_add(it.size));
                    ensure!(size <= MOST_BYTES, "its layers pass the limit of {} GiB", MOST_BYTES >> 30);
                    let layers = layers.into_iter().map(|it| hex_of(&it.digest).map(|_| it.digest.clone()));
                    let (layers, settings) =
                        (layers.collect::<Result<_>>()?, self.document(&config.digest, false)?);
                    return self.described(digest_of(Sha256::new_with_prefix(&bytes)), &settings, layers);
                }
                _ => bail!(
                    problem!("its manifest lists no layers")
                        .hint("push it again with a Docker from 2016 or later")
                ),
            }
        }
        bail!("its indexes are nested more than {MOST_INDEXES} deep")
    }

    /// A layer's bytes, and the digest that they must have, if that is known.
    pub fn layer<'l>(&self, layer: &'l Layer) -> Result<(Box<dyn Read + '_>, Option<&'l str>)> {
        match &self.place {
            Place::Archive(archive) => Ok((Box::new(archive.member(&layer.name)?), None)),
            _ => Ok((self.blob(&layer.name)?, Some(&layer.name))),
        }
    }

    fn choose<'d>(&self, all: Vec<&'d Descriptor>) -> Result<&'d Descriptor> {
        let exact = all.iter().find(|it| it.platform.as_ref().is_some_and(|it| self.suits(it)));
        let found = exact.or(all.iter().find(|it| it.platform.is_none()));
        found.copied().ok_or_else(|| self.misfit(all.iter().filter_map(|it| it.platform.as_ref())))
    }

    fn suits(&self, machine: &Machine) -> bool {
        machine.os == "linux" && machine.architecture == self.platform.in_images()
    }

    fn misfit<'m>(&self, found: impl Iterator<Item = &'m Machine>) -> anyhow::Error {
        let found = Vec::from_iter(
            found.filter(|it| it.os != "unknown").map(|it| format!("{}/{}", it.os, it.architecture)),
        );
        let problem =
            problem!("it is for {}, and not for linux/{}", text::some_of(&found), self.platform.in_images());
        problem.hint("choose the processor with `arch`, which is \"x86_64\" or \"aarch64\"").misuse().into()
    }

    fn described(&self, digest: String, settings: &[u8], layers: Vec<String>) -> Result<Image> {
        let Configuration { machine, config, rootfs } = json(settings, "configuration")?;
        if !self.suits(&machine) {
            return Err(self.misfit([&machine].into_iter()));
        }
        ensure!(layers.len() <= MOST_LAYERS, "it passes the limit of {MOST_LAYERS} layers");
        ensure!(
            layers.len() == rootfs.diff_ids.len(),
            "its manifest and its configuration list other layers"
        );
        let layers =
            layers.into_iter().zip(rootfs.diff_ids).map(|(name, plain)| Layer { name, plain }).collect();
        Ok(Image { digest, layers, variables: config.and_then(|it| it.env).unwrap_or_default() })
    }

    fn document(&self, digest: &str, is_manifest: bool) -> Result<Vec<u8>> {
        hex_of(digest)?;
        let bytes = match &self.place {
            Place::Registry(registry) if is_manifest => registry.manifest(digest)?,
            _ => whole(self.blob(digest)?)?,
        };
        let real = digest_of(Sha256::new_with_prefix(&bytes));
        ensure!(real == digest, "its document {digest} is damaged: its bytes have the digest {real}");
        Ok(bytes)
    }

    fn blob(&self, digest: &str) -> Result<Box<dyn Read + '_>> {
        Ok(match &self.place {
            Place::Registry(registry) => Box::new(registry.blob(digest)?),
            Place::Folder(folder, _) => Box::new(open(folder.join("blobs/sha256").join(hex_of(digest)?))?),
            Place::Archive(_) => bail!("an archive names its files by their paths"),
        })
    }
}

pub(super) fn open(path: PathBuf) -> Result<File> {
    Ok(File::open(&path).map_err(|error| problem!("cannot read {}: {error}", path.display()).misuse())?)
}
