//! Downloading packages, and unpacking each into the store once, whichever toolchains use it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bincode::{Decode, Encode};
use engine_base::parallel::in_parallel;
use engine_base::problem;
use engine_store::{Digest, FIXED_TIME, Store, Table};
use rattler_conda_types::package::{
    FileMode, IndexJson, LinkJson, NoArchLinks, PackageFile, PathsEntry, PathsJson,
};
use sha2::{Digest as _, Sha256};

use super::channel::{Channel, Mirror};
use crate::fetch::unpack::extract;
use crate::model::{Event, Package, Warning};
use crate::net::retry::Fault;
use crate::tools::pinned::Installer;

/// By the archive's sha256.
const UNPACKED: Table<Unpacked> = Table::new("conda-package-2");

/// By the same key. A store of an earlier release has none.
const LICENCES: Table<Option<String>> = Table::new("conda-licence-1");

const DOWNLOADS_AT_ONCE: usize = 8;
/// A file with a placeholder serves only to be relocated. From this size on, it is kept compressed.
const WORTH_PACKING: u64 = 1 << 20;
/// A sysroot's 200 MB from which a system's installer makes its locales. No program of a build reads it.
const UNUSED: &str = "locale-archive.tmpl";

/// A package's files as its archive has them, and what it says of installing them.
#[derive(Clone, Encode, Decode)]
pub(super) struct Unpacked {
    pub name: String,
    pub version: String,
    pub files: Digest,
    pub placeholders: Vec<Placeholder>,
    /// Whether it serves any Python, and so does not know the folder for modules.
    pub is_noarch_python: bool,
    /// Python itself may name that folder.
    pub site_packages: Option<String>,
    /// Each command, with its module and function.
    pub entry_points: Vec<[String; 3]>,
}

/// Text in a file that stands for the folder in which the package is installed.
#[derive(Clone, Encode, Decode)]
pub(super) struct Placeholder {
    pub file: PathBuf,
    pub text: String,
    pub is_binary: bool,
    /// Whether the file's bytes are compressed with zstd.
    pub is_packed: bool,
}

/// The packages, in their order. `label` is the toolchain's name.
pub(super) fn obtain(installer: &Installer, label: &str, packages: &[&Package]) -> Result<Vec<Unpacked>> {
    let store = installer.store;
    let mut seen = HashSet::new();
    let missing: Vec<_> =
        packages.iter().filter(|it| seen.insert(&it.sha256) && known(store, it).is_none()).collect();
    if !missing.is_empty() {
        let detail = format!("{} conda packages", missing.len());
        let channel = Channel::open(installer)?;
        if !installer.offline {
            installer.events.emit(Event::Tools { verb: "fetching", name: label, detail: &detail });
        }
        let fetcher = Fetcher { installer, label, channel, bytes: Mutex::new(0) };
        in_parallel(&missing, DOWNLOADS_AT_ONCE, |_, package| fetcher.fetch(package))?;
        installer.events.emit(Event::Tools { verb: "fetched", name: label, detail: &detail });
    }
    let get =
        |it: &&Package| store.get(&UNPACKED, key(it)).with_context(|| format!("the store lost {}", it.file));
    packages.iter().map(get).collect()
}

/// What a package says of its licence. It is downloaded if its toolchain came from a shared cache.
pub fn licence(installer: &Installer, package: &Package) -> Result<Option<String>> {
    if installer.store.get(&LICENCES, key(package)).is_none() {
        let channel = Channel::open(installer)?;
        let fetcher = Fetcher { installer, label: &package.name, channel, bytes: Mutex::new(0) };
        let about = || format!("cannot learn the licence of {} for the SBOM", package.name);
        fetcher.take(package).with_context(about)?;
    }
    installer.store.get(&LICENCES, key(package)).with_context(|| format!("the store lost {}", package.file))
}

fn key(package: &Package) -> Digest {
    Digest::of_fields("conda package", [&package.sha256])
}

fn known(store: &Store, package: &Package) -> Option<Unpacked> {
    store.get(&UNPACKED, key(package)).filter(|known| store.trusts_tree(known.files))
}

struct Fetcher<'a> {
    installer: &'a Installer<'a>,
    label: &'a str,
    channel: Channel<'a>,
    /// Downloaded so far, of all packages.
    bytes: Mutex<u64>,
}

impl Fetcher<'_> {
    fn fetch(&self, package: &Package) -> Result<()> {
        let Installer { store, cancel, .. } = self.installer;
        let _claim = loop {
            match store.try_claim(key(package))? {
                Some(claim) => break claim,
                None => cancel.sleep(Duration::from_millis(50))?,
            }
        };
        if known(store, package).is_some() {
            return Ok(());
        }
        self.take(package)
    }

    fn take(&self, package: &Package) -> Result<()> {
        let store = self.installer.store;
        let work = store.scratch()?;
        let archive = work.path().join("archive");
        self.channel.fetch(&package.file, |mirror| self.download(mirror, package, &archive))?;
        let unpacked = unpack(self.installer, package, &archive, work.path())
            .with_context(|| format!("cannot unpack {}", package.file))?;
        Ok(store.set(&UNPACKED, key(package), &unpacked)?)
    }

    fn download(&self, mirror: &Mirror, package: &Package, to: &Path) -> Result<(), Fault> {
        let mut file = File::create(to).with_context(|| format!("cannot write {}", to.display()))?;
        let mut hasher = Sha256::new();
        mirror.package(&package.file, |chunk| {
            file.write_all(chunk).with_context(|| format!("cannot keep {}", package.file))?;
            hasher.update(chunk);
            let mut bytes = self.bytes.lock().unwrap();
            *bytes += chunk.len() as u64;
            self.installer.events.emit(Event::Progress(self.label, *bytes, None));
            Ok(())
        })?;
        match hex::encode(hasher.finalize()) {
            real if real == package.sha256 => Ok(()),
            real => Err(Fault::Lasting(
                problem!("its sha256 is {real}, but engine.lock says {}", package.sha256)
                    .hint("the server has another file than the one that was pinned; try another mirror"),
            )),
        }
    }
}

fn unpack(installer: &Installer, package: &Package, archive: &Path, work: &Path) -> Result<Unpacked> {
    let into = |archive: &Path, name: &str| -> Result<PathBuf> {
        let folder = work.join(name);
        fs::create_dir(&folder)?;
        extract(archive, &folder, 0, installer.cancel)?;
        Ok(folder)
    };
    let outer = into(archive, "outer")?;
    let files = if package.file.ends_with(".conda") {
        let metadata = fs::read(outer.join("metadata.json")).unwrap_or_default();
        let metadata: serde_json::Value = serde_json::from_slice(&metadata).unwrap_or_default();
        if let Some(version @ 3..) = metadata["conda_pkg_format_version"].as_u64() {
            bail!(problem!("it has version {version} of conda's format").hint("use a newer engine"));
        }
        let part = |kind: &str| {
            let mut parts =
                fs::read_dir(&outer)?.flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_file()));
            let part = parts.find(|it| it.file_name().to_string_lossy().starts_with(&format!("{kind}-")));
            into(&part.with_context(|| format!("it has no `{kind}` part"))?.path(), kind)
        };
        let (files, about) = (part("pkg")?, part("info")?);
        // The first part's `info` holds only licences.
        engine_store::remove_all(&files.join("info"))?;
        fs::rename(about.join("info"), files.join("info")).context("it has no `info` folder")?;
        files
    } else {
        outer
    };

    let index = IndexJson::from_package_directory(&files).context("cannot read info/index.json")?;
    let mut placeholders = placeholders(&files).context("cannot read its list of files")?;
    let mut entry_points = Vec::new();
    if index.noarch.is_python()
        && files.join(LinkJson::package_path()).exists()
        && let NoArchLinks::Python(links) =
            LinkJson::from_package_directory(&files).context("cannot read info/link.json")?.noarch
    {
        entry_points.extend(links.entry_points.into_iter().map(|it| [it.command, it.module, it.function]));
    }
    for moment in ["pre-link", "post-link"] {
        if files.join(format!("bin/.{}-{moment}.sh", package.name)).exists() {
            installer.events.warn(Warning::PackageScript { package: &package.name, moment });
        }
    }
    engine_store::remove_all(&files.join("info"))?;
    tidy(&files)?;
    placeholders.iter_mut().try_for_each(|it| it.pack(&files))?;
    installer.store.set(&LICENCES, key(package), &index.license)?;
    Ok(Unpacked {
        name: index.name.as_normalized().to_owned(),
        version: index.version.to_string(),
        files: installer.store.adopt(&files)?,
        placeholders,
        is_noarch_python: index.noarch.is_python(),
        site_packages: index.python_site_packages_path,
        entry_points,
    })
}

fn placeholders(files: &Path) -> Result<Vec<Placeholder>> {
    let paths = match fs::read(files.join(PathsJson::package_path())) {
        Ok(json) => {
            // CEP 34 gives these defaults. Without `file_mode`, rattler drops the placeholder in silence.
            let mut json: serde_json::Value = serde_json::from_slice(&json)?;
            let entries = json.get_mut("paths").and_then(|it| it.as_array_mut()).into_iter().flatten();
            for entry in entries.filter_map(|it| it.as_object_mut()) {
                entry.entry("file_mode").or_insert("text".into());
                entry.entry("path_type").or_insert("hardlink".into());
            }
            serde_json::from_value(json)?
        }
        Err(_) => PathsJson::from_package_directory_with_deprecated_fallback(files)?,
    };
    let placeholder = |entry: PathsEntry| {
        let found = entry.prefix_placeholder?;
        let is_binary = found.file_mode == FileMode::Binary;
        Some(Placeholder { file: entry.relative_path, text: found.placeholder, is_binary, is_packed: false })
    };
    Ok(paths.paths.into_iter().filter_map(placeholder).collect())
}

impl Placeholder {
    fn pack(&mut self, files: &Path) -> Result<()> {
        let path = files.canonicalize()?.join(&self.file);
        let is_inside = path.canonicalize().is_ok_and(|real| real == path);
        let is_large = |it: &fs::Metadata| is_inside && !self.text.is_empty() && it.len() >= WORTH_PACKING;
        if let Some(found) = path.metadata().ok().filter(is_large) {
            let packed = zstd::encode_all(File::open(&path)?, 1)?;
            // It may be a hard link.
            fs::remove_file(&path)?;
            fs::write(&path, packed).and_then(|()| fs::set_permissions(&path, found.permissions()))?;
            self.is_packed = true;
        }
        Ok(())
    }
}

/// Drops what is [`UNUSED`], and gives bytecode the time that a stage sees on all files. Python ignores bytecode
/// that names another time than its source has, and would compile the standard library again at each start.
fn tidy(folder: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() && entry.file_name() == UNUSED {
            fs::remove_file(entry.path())?;
        } else if entry.file_type().is_file() && entry.path().extension().is_some_and(|end| end == "pyc") {
            let file = File::options().read(true).write(true).open(entry.path())?;
            let mut head = [0; 12];
            // From Python 3.7 on: a magic number, flags that are zero if a time follows, and the time.
            if file.read_exact_at(&mut head, 0).is_ok()
                && (3392..20_000).contains(&u16::from_le_bytes([head[0], head[1]]))
                && head[2..8] == *b"\r\n\0\0\0\0"
            {
                file.write_all_at(&(FIXED_TIME as u32).to_le_bytes(), 8)?;
            }
        }
    }
    Ok(())
}
