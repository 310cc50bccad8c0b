//! `image`: a container image as a toolchain. `engine.lock` pins its digest, a `source` gives its documents and its
//! layers, each `layer` goes into the store once, and together they make the `root`.

mod archive;
mod layer;
mod login;
mod registry;
mod root;
mod source;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use engine_base::parallel::in_parallel;
use engine_base::problem;
use engine_store::{Digest, Node, Store};

pub use self::source::check_reference;
use self::source::{Image, Source};
use super::lock_lines::PinnedImage;
use super::{INSTALLED, LockFile, Pinner, forbidden};
use crate::model::{Event, ImageTools, Toolchain, is_variable_name};

const LAYERS_AT_ONCE: usize = 3;
/// Docker's, for an image that sets none.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The key of its record, given what pins it.
pub(super) fn key(image: &ImageTools, pin: &[u8]) -> Digest {
    let python = image.python.as_deref().unwrap_or_default();
    Digest::of_fields("image 1", [pin, image.platform.arch().as_bytes(), python.as_bytes()])
}

fn wanted(image: &ImageTools) -> String {
    format!("{:.16}", Digest::of(image.reference.as_bytes()).to_string())
}

impl Pinner<'_> {
    pub fn image(&self, image: &ImageTools) -> Result<Toolchain> {
        let bytes = LockFile::new(&self.installer, &image.lock).bytes()?;
        let names = [image.name.as_bytes(), image.reference.as_bytes(), &bytes];
        let by_file = key(image, Digest::of_fields("lock file", names).as_ref());
        if let Some(toolchain) = self.installed(by_file) {
            return Ok(toolchain);
        }
        let was_pinned = self.image_digest(image)?.is_some();
        let digest = self.pin_image(image, false)?;
        let install = || {
            self.install_image(image, &digest)
                .with_context(|| format!("cannot install the image `{}`", image.name))
        };
        let toolchain = self.installed_or(&image.name, key(image, digest.as_bytes()), install)?;
        if was_pinned {
            self.installer.store.set(&INSTALLED, by_file, &toolchain)?;
        }
        Ok(toolchain)
    }

    /// What the lock file has for this reference.
    pub(crate) fn image_digest(&self, image: &ImageTools) -> Result<Option<String>> {
        let mut lock = LockFile::new(&self.installer, &image.lock).read()?;
        let pin = lock.images.remove(&image.name).and_then(|mut all| all.remove(image.platform.subdir()));
        Ok(pin.filter(|it| it.wanted == wanted(image)).map(|it| it.digest))
    }

    /// Gives the digest. It asks where the tag leads if there is none yet, or if it is to be pinned afresh.
    pub(crate) fn pin_image(&self, image: &ImageTools, is_afresh: bool) -> Result<String> {
        let ImageTools { name, lock, platform, .. } = image;
        match self.image_digest(image)? {
            Some(digest) if !is_afresh || self.locked => return Ok(digest),
            _ if self.locked => {
                bail!(forbidden(&format!("{} does not pin this reference of `{name}`", lock.display())))
            }
            _ => {}
        }
        let found = Source::open(&self.installer, image).and_then(|source| source.image(None));
        let digest = found.with_context(|| format!("cannot pin the image `{name}`"))?.digest;
        let pin = PinnedImage { wanted: wanted(image), digest: digest.clone() };
        LockFile::new(&self.installer, lock).update(|lock| {
            Ok(lock.images.entry(name.clone()).or_default().insert(platform.subdir().to_owned(), pin))
        })?;
        let detail = format!("{digest:.19} in {}", lock.display());
        self.installer.events.emit(Event::Tools { verb: "pinned", name, detail: &detail });
        Ok(digest)
    }

    fn install_image(&self, image: &ImageTools, digest: &str) -> Result<Toolchain> {
        let store = self.installer.store;
        let mut toolchain = match &image.python {
            Some(_) => self.image(&ImageTools { python: None, ..image.clone() })?,
            None => {
                let source = Source::open(&self.installer, image)?;
                let Image { layers, variables, .. } = source.image(Some(digest))?;
                let unpacked = in_parallel(&layers, LAYERS_AT_ONCE, |_, it| {
                    layer::obtain(&self.installer, &source, it)
                })?;
                let toolchain = toolchain(store, root::compose(store, &unpacked)?, &variables)?;
                let detail = format!("{} layers", layers.len());
                self.installer.events.emit(Event::Tools {
                    verb: "installed",
                    name: &image.name,
                    detail: &detail,
                });
                toolchain
            }
        };
        image.python.iter().try_for_each(|abi| choose_python(store, &mut toolchain, abi))?;
        Ok(toolchain)
    }
}

fn toolchain(store: &Store, root: Digest, variables: &[String]) -> Result<Toolchain> {
    if !is_program(store, root, "/bin/bash")? {
        bail!(
            problem!("it has no /bin/bash, which runs every script").hint("take an image with bash").misuse()
        );
    }
    let pairs =
        variables.iter().filter_map(|it| it.split_once('=')).filter(|(name, _)| is_variable_name(name));
    let mut variables: BTreeMap<_, _> =
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let path = variables.entry("PATH".to_owned()).or_insert(USUAL_PATH.to_owned()).clone();
    let mut toolchain = Toolchain::of(root);
    // Other tools add their folders to such lists.
    for (name, value) in variables.iter().filter(|(name, _)| name.ends_with("PATH") && *name != "PATH") {
        toolchain.search_paths.insert(name.clone(), value.split(':').map(str::to_owned).collect());
    }
    let mut programs = BTreeMap::new();
    for folder in path.split(':').filter(|it| it.starts_with('/')).rev() {
        programs.extend(programs_in(store, root, folder)?);
    }
    Ok(Toolchain { programs: programs.into_iter().collect(), variables, ..toolchain })
}

fn is_program(store: &Store, root: Digest, path: &str) -> Result<bool> {
    Ok(matches!(
        store.find(root, path.as_ref(), Some("/".as_ref()))?,
        Some(Node::File { executable: true, .. })
    ))
}

fn programs_in(store: &Store, root: Digest, folder: &str) -> Result<Vec<(String, String)>> {
    let Some(Node::Folder(tree)) = store.find(root, folder.as_ref(), Some("/".as_ref()))? else {
        return Ok(Vec::new());
    };
    let mut all = Vec::new();
    for name in store.tree(tree)?.keys().filter_map(|name| name.to_str()) {
        let path = Path::new(folder).join(name).display().to_string();
        all.extend(is_program(store, root, &path)?.then(|| (name.to_owned(), path)));
    }
    Ok(all)
}

/// It lies where PyPA's images have it, or else is on `PATH` with its version.
fn choose_python(store: &Store, toolchain: &mut Toolchain, abi: &str) -> Result<()> {
    let folder = format!("/opt/python/{}-{abi}/bin", abi.trim_end_matches('t'));
    let (name, own) = (abi.replacen("cp3", "python3.", 1), programs_in(store, toolchain.root, &folder)?);
    let is_it = |(other, _): &&(String, String)| *other == name;
    let found = own.iter().find(|(name, _)| name == "python3").or(toolchain.programs.iter().find(is_it));
    let Some((_, path)) = found.cloned() else {
        bail!(
            problem!("it has neither {folder}/python3 nor `{name}` on its PATH")
                .hint("leave that Python out of `builds`, or take an image that has it")
                .misuse()
        );
    };
    if !own.is_empty() {
        toolchain.variables.entry("PATH".to_owned()).or_default().insert_str(0, &format!("{folder}:"));
    }
    toolchain
        .programs
        .splice(..0, ["python3", "python"].map(|it| (it.to_owned(), path.clone())).into_iter().chain(own));
    Ok(())
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    header.set_mode(0o755);
    for name in ["a/b", "a/.wh..wh..opq", ".wh.c"] {
        tar.append_data(&mut header.clone(), name, std::io::empty()).unwrap();
    }
    for (kind, name, target) in
        [(tar::EntryType::Symlink, "up", "../a"), (tar::EntryType::Link, "up/c", "a/b")]
    {
        header.set_entry_type(kind);
        tar.append_link(&mut header, name, target).unwrap();
    }
    let (top, cancel) = (tempfile::tempdir().unwrap(), engine_base::Cancel::new().unwrap());
    let store = Store::open(&top.path().join("store")).unwrap();
    engine_base::fuzz::Target::bytes(&[tar.into_inner().unwrap()], move |input| {
        let outcome =
            layer::read(&store, &cancel, input).and_then(|it| root::compose(&store, &[it.clone(), it]));
        assert_eq!(top.path().read_dir().unwrap().count(), 1, "{outcome:?}");
    })
}
