//! `pinned_tools`: packages that `engine.lock` names by hash, installed once into the store.
//!
//! A run that finds nothing new reads the lock file's bytes and one record, and parses neither.

mod conda;
pub(crate) mod inventory;
pub(crate) mod lock;
mod prefix;
pub(crate) mod pypi;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use bincode::{Decode, Encode};
use engine_store::{Digest, Table};

pub(crate) use self::conda::{FOR_HOST_COMPILERS, licence};
pub(crate) use self::lock::Package;
use self::lock::{Entry, LockFile};
use self::pypi::{Neighbour, Python};
use super::{Toolchain, ToolchainSpec};
use crate::derivation::{Identity, check_name};
use crate::sandbox::layout::STAGES;
use crate::session::remember;
use crate::{Event, Origin, Problem, Session, Stage, Tool, problem};

/// The version changes with the type. That in a key changes whenever the same packages would give other files.
const INSTALLED: Table<Toolchain> = Table::new("pinned-tools-2");

/// How old a channel's list of packages may be, except for `engine lock`.
const LISTING_AGE: Duration = Duration::from_secs(30 * 60);

/// What `pinned_tools` asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PinnedTools {
    pub name: String,
    /// Sorted, as is `pypi`: their order means nothing.
    pub(crate) conda: Vec<String>,
    pub(crate) pypi: Vec<String>,
    /// The lock file, from the current folder.
    lock: PathBuf,
    /// The tools in `python` that may bring a Python or packages for one.
    neighbours: Vec<Neighbour>,
    /// What `pypi` is for if there is no conda package. It is looked for when the toolchain is needed.
    python: Option<Arc<Python>>,
}

/// The installed packages of a toolchain.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct Prefix {
    /// Where the tree is mounted.
    pub at: String,
    pub tree: Digest,
    /// Comes with conda packages.
    pub base: Option<Base>,
}

/// What takes the place of the host's base toolchain. Both trees are laid over `/`.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct Base {
    pub utilities: Digest,
    /// The loader and the libraries that every program expects of a system.
    pub libraries: Digest,
    /// The version of glibc among them.
    pub glibc: Vec<u32>,
}

impl PinnedTools {
    /// `python` lists tools, and `pypi` is then for the first Python among them.
    pub fn new(
        name: &str,
        conda: Vec<String>,
        pypi: Vec<String>,
        python: Option<&[Tool]>,
        origin: &Origin,
    ) -> Result<Self> {
        check_name(name)?;
        let tidy = |list: Vec<String>| -> Vec<String> {
            let words = |text: &String| text.split_whitespace().collect::<Vec<_>>().join(" ");
            list.iter().map(words).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
        };
        let (mut conda, pypi) = (tidy(conda), tidy(pypi));
        if python.is_some() && !conda.is_empty() {
            bail!(
                problem!("the toolchain `{name}` has both `conda` and `python`")
                    .hint("give the conda packages a toolchain of their own, and pass that as `python`")
            );
        }
        if conda.is_empty() && pypi.is_empty() && python.is_none() {
            bail!(problem!("the toolchain `{name}` has no package").hint("list some in `conda` or `pypi`"));
        }
        if conda.iter().any(|text| text.contains("://")) {
            bail!(
                problem!("the toolchain `{name}` names a package by its address")
                    .hint("give its name and version; mirrors belong in your conda settings")
            );
        }
        pypi.iter().try_for_each(|text| pypi::check(text, "`pypi`"))?;
        let specs = conda.iter().map(|text| conda::parse(text)).collect::<Result<Vec<_>>>()?;
        let mut names = specs.iter().filter_map(|spec| spec.name.as_exact());
        if !pypi.is_empty() && !conda.is_empty() && !names.any(|name| name.as_normalized() == "python") {
            conda = tidy([conda, vec!["python".to_owned()]].concat());
        }
        let neighbours = python.unwrap_or_default().iter().filter_map(Neighbour::of).collect();
        let lock = lock_beside(&origin.root);
        Ok(Self { name: name.to_owned(), conda, pypi, lock, neighbours, python: None })
    }

    fn on_this_machine(&self, session: &Session) -> Result<Self> {
        let python = self.conda.is_empty().then(|| Python::among(session, &self.neighbours)).transpose()?;
        Ok(Self { python: python.map(Arc::new), ..self.clone() })
    }

    /// With no package, there is nothing to pin.
    fn is_bare(&self) -> bool {
        self.conda.is_empty() && self.pypi.is_empty()
    }

    /// The Python packages that its neighbours have, as `name==version`.
    fn provided(&self) -> Vec<String> {
        let all = self.python.iter().flat_map(|python| &python.provided);
        all.map(|(name, version)| format!("{name}=={version}")).collect()
    }

    /// Which of the toolchain's entries in the lock file serves this machine.
    fn target(&self) -> Result<String> {
        let python = self.python.as_ref().map(|python| format!("-{}", python.name()));
        Ok(format!("{}{}", conda::platform()?, python.unwrap_or_default()))
    }

    fn prefix(&self) -> String {
        format!("{STAGES}/{}", self.name)
    }

    /// The key of this toolchain's record, given what pins it.
    fn key(&self, pins: Digest) -> Result<Digest> {
        let names = Digest::of_fields("names", [&self.name, conda::platform()?]);
        let lists = [&self.conda, &self.pypi].map(|list| Digest::of_fields("list", list));
        let python = self.python.as_ref().map(|python| python.identity());
        let place = self.python.as_ref().and_then(|python| python.conda_folder());
        let neighbours = self.provided().into_iter().chain(place.map(str::to_owned));
        let rest = python.into_iter().chain(neighbours.map(|text| Digest::of(text.as_bytes())));
        Ok(Digest::of_fields(
            if self.conda.is_empty() { "pinned tools" } else { "pinned tools 3" },
            [names, lists[0], lists[1], pins].into_iter().chain(rest),
        ))
    }
}

fn lock_beside(definition: &str) -> PathBuf {
    Path::new(definition).with_file_name("engine.lock")
}

/// This waits for threads that use rayon's pool, so it must not run on that pool.
pub(crate) fn resolve(session: &Session, tools: &PinnedTools) -> Result<Toolchain> {
    let (store, tools) = (&session.store, &tools.on_this_machine(session)?);
    let file = LockFile::new(session, &tools.lock);
    let bytes = file.bytes()?;
    let by_file = tools.key(Digest::of(&bytes))?;
    if let Some(toolchain) = installed(session, by_file) {
        return Ok(toolchain);
    }
    let found = file.parse(&bytes)?.get(tools)?.filter(|entry| entry.fits(tools)).cloned();
    let entry = match &found {
        Some(entry) => entry.clone(),
        None if tools.is_bare() => Entry::new(tools),
        None => complete(session, &file, tools)?,
    };
    let by_entry = tools.key(entry.digest())?;
    let toolchain = match installed(session, by_entry) {
        Some(toolchain) => toolchain,
        None => {
            let toolchain = match session.caches.toolchain(store, &tools.name, by_entry)? {
                Some(toolchain) => toolchain,
                None => install(session, tools, &entry)?,
            };
            toolchain.prefix.iter().for_each(|prefix| session.caches.note_made(prefix.tree));
            store.set(&INSTALLED, by_entry, &toolchain)?;
            toolchain
        }
    };
    if found.is_some() {
        store.set(&INSTALLED, by_file, &toolchain)?;
    }
    Ok(toolchain)
}

fn installed(session: &Session, key: Digest) -> Option<Toolchain> {
    let toolchain = session.store.get(&INSTALLED, key)?;
    let is_whole = session.caches.may_rely_on(toolchain.prefix.as_ref()?.tree)
        && toolchain.trees().into_iter().all(|tree| session.store.trusts_tree(tree));
    is_whole.then_some(toolchain)
}

/// The toolchain's name in a shared cache, and what the store has under that name.
pub(crate) fn shared(session: &Session, tools: &PinnedTools) -> Result<(Digest, Option<Toolchain>)> {
    let tools = &tools.on_this_machine(session)?;
    let lock = LockFile::new(session, &tools.lock).read()?;
    let entry =
        lock.get(tools)?.filter(|entry| entry.fits(tools)).cloned().unwrap_or_else(|| Entry::new(tools));
    let key = tools.key(entry.digest())?;
    Ok((key, session.store.get(&INSTALLED, key)))
}

fn install(session: &Session, tools: &PinnedTools, entry: &Entry) -> Result<Toolchain> {
    let (prefix, python) = install_conda(session, tools, entry)?;
    match python {
        Some(python) => pypi::install(session, &tools.name, &python, &entry.pypi, prefix),
        None => prefix::toolchain(&session.store, prefix),
    }
}

/// The conda packages, and the Python that the others are for.
fn install_conda(
    session: &Session,
    tools: &PinnedTools,
    entry: &Entry,
) -> Result<(Prefix, Option<Arc<Python>>)> {
    let store = &session.store;
    let at = tools.prefix();
    let (tree, base) = match entry.conda.is_empty() {
        true => (store.put_tree(Default::default())?, None),
        false => conda::install(session, tools, entry).map(|(tree, base)| (tree, Some(base)))?,
    };
    let python = match &base {
        Some(base) if !tools.pypi.is_empty() => Some(Arc::new(Python::of_conda(session, tree, base)?)),
        _ => tools.python.clone(),
    };
    Ok((Prefix { at, tree, base }, python))
}

/// Makes the lock file fit the toolchain, and changes as few pins as that allows.
fn complete(session: &Session, file: &LockFile, tools: &PinnedTools) -> Result<Entry> {
    let _guard = file.guard()?;
    let mut lock = file.read()?;
    let before = lock.get(tools)?;
    match before {
        // Another process was first.
        Some(entry) if entry.fits(tools) => return Ok(entry.clone()),
        _ if session.settings.locked => bail!(file.misfit(tools, before)),
        _ => {}
    }
    let since = SystemTime::now() - LISTING_AGE;
    let entry = pin(session, tools, before.or(lock.for_another_python(tools)), &lock.base()?, since)?;
    announce(session, tools, before, &entry);
    lock.set(tools, entry.clone())?;
    file.write(&lock)?;
    Ok(entry)
}

/// Chooses packages. It prefers those in `keep`, and in `base` for the utilities.
fn pin(
    session: &Session,
    tools: &PinnedTools,
    keep: Option<&Entry>,
    base: &[lock::Package],
    since: SystemTime,
) -> Result<Entry> {
    let mut entry = Entry::new(tools);
    if !tools.conda.is_empty() {
        let base = keep.map(|entry| &entry.base[..]).filter(|own| !own.is_empty()).unwrap_or(base);
        let kept = conda::Solution {
            packages: keep.map(|entry| entry.conda.clone()).unwrap_or_default(),
            base: base.to_vec(),
        };
        let solution = conda::solve(session, tools, &kept, since)?;
        (entry.conda, entry.base) = (solution.packages, solution.base);
    }
    entry = entry.sealed();
    if !tools.pypi.is_empty()
        && let (_, Some(python)) = install_conda(session, tools, &entry)?
    {
        entry.pypi = pypi::resolve(session, &python, &tools.pypi, keep.map_or(&[], |entry| &entry.pypi))?;
    }
    Ok(entry.sealed())
}

fn announce(session: &Session, tools: &PinnedTools, before: Option<&Entry>, now: &Entry) {
    let detail = match before.map(|before| now.changes(before)) {
        None => format!("{} packages in {}", now.packages().count(), tools.lock.display()),
        Some(changes) if changes.is_empty() => "no package changed".to_owned(),
        Some(changes) => changes.join(", "),
    };
    session.emit(Event::Tools { verb: "pinned", name: &tools.name, detail: &detail });
}

impl Session {
    /// The version of the first Python among these tools, or else of the host's.
    pub(crate) fn python_among(&self, tools: &[Tool]) -> Result<[u64; 3]> {
        Ok(Python::among(self, &Vec::from_iter(tools.iter().filter_map(Neighbour::of)))?.version())
    }

    /// The packages of the stage's pinned toolchains.
    pub(crate) fn packages_of(&self, stage: &Stage) -> Result<Vec<Package>> {
        let mut all = Vec::new();
        for tools in stage.toolchains().filter_map(|spec| spec.pinned()) {
            let packages = remember(&self.packages, Identity::of(tools), || {
                let lock = LockFile::new(self, &tools.lock).read()?;
                let entry = lock.get(&tools.on_this_machine(self)?)?;
                Ok(Arc::new(entry.into_iter().flat_map(Entry::packages).cloned().collect()))
            })?;
            all.extend(packages.iter().cloned());
        }
        Ok(all)
    }

    /// Pins these toolchains afresh, to the newest packages that fit. With `--locked`, only checks
    /// that the lock file fits them.
    pub fn lock(&self, toolchains: &[&ToolchainSpec]) -> Result<()> {
        let (since, mut base) = (SystemTime::now(), Vec::new());
        for spec in toolchains {
            let Some(tools) = spec.pinned().filter(|tools| !tools.is_bare()) else { continue };
            let file = LockFile::new(self, &tools.lock);
            let mut renew = || {
                let tools = &tools.on_this_machine(self)?;
                if self.settings.locked {
                    return complete(self, &file, tools).map(drop);
                }
                let _guard = file.guard()?;
                let mut lock = file.read()?;
                let entry = self.healing(|| pin(self, tools, None, &base, since))?;
                announce(self, tools, lock.get(tools).ok().flatten(), &entry);
                base.clone_from(&entry.base);
                lock.set(tools, entry)?;
                file.write(&lock)
            };
            renew().map_err(|error| Problem::of(&error).at(&spec.origin))?;
        }
        Ok(())
    }

    /// Pins what the lock file lacks for these toolchains, as their first use would.
    pub fn complete_lock(&self, toolchains: &[&ToolchainSpec]) -> Result<()> {
        for spec in toolchains {
            let Some(tools) = spec.pinned().filter(|tools| !tools.is_bare()) else { continue };
            let file = LockFile::new(self, &tools.lock);
            let entry = tools.on_this_machine(self).and_then(|tools| complete(self, &file, &tools));
            entry.map_err(|error| Problem::of(&error).at(&spec.origin))?;
        }
        Ok(())
    }

    /// The toolchains that the lock file beside `definition` holds for this platform, other than those
    /// in `used`. With `remove`, they are taken out of it.
    pub fn unused_pins(&self, definition: &str, used: &[&str], remove: bool) -> Result<Vec<String>> {
        let file = LockFile::new(self, &lock_beside(definition));
        let _guard = file.guard()?;
        let mut lock = file.read()?;
        let unused = lock.retain(used)?;
        if remove && !unused.is_empty() {
            file.write(&lock)?;
        }
        Ok(unused)
    }
}
