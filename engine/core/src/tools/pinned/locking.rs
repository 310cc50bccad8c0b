//! Chooses a toolchain's packages, and writes them into the lock file.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use engine_base::{Problem, problem};

use super::lock::{Entry, Lock};
use super::lock_file::{LockFile, lock_beside};
use super::pinning::Pinning;
use super::{Built, Choice, Pinner, conda, is_bare, lock_lines};
use crate::model::{Event, Package, PinnedTools, Platform};

/// How old a channel's list of packages may be, except for `engine lock`.
const LISTING_AGE: Duration = Duration::from_secs(30 * 60);

/// An entry, or else the conda packages so far and a package that must be built first.
type Pinned = Result<Entry, (Vec<Package>, Package)>;

impl Pinner<'_> {
    /// Pins a toolchain afresh, to the newest packages in a listing that was fetched after `since`. It prefers the
    /// utilities in `base`, and leaves its own there. With `--locked`, it only checks that the lock file fits.
    pub(crate) fn renew(
        &self,
        tools: &PinnedTools,
        base: &mut Vec<Package>,
        since: SystemTime,
    ) -> Result<()> {
        if self.locked || is_bare(tools) {
            return self.fill_in(tools);
        }
        let tools = &self.pinning(tools)?;
        let mut keep = Entry::new(tools);
        keep.base.clone_from(base);
        tools.file.update(|lock| {
            lock.forget_builders(tools);
            Ok(())
        })?;
        *base = self.building(tools, |lock, built| self.pin(tools, lock, &keep, built, since))?.base;
        Ok(())
    }

    /// Pins what the lock file lacks for a toolchain, as its first use would.
    pub(crate) fn fill_in(&self, tools: &PinnedTools) -> Result<()> {
        if !is_bare(tools) {
            self.complete(&self.pinning(tools)?)?;
        }
        Ok(())
    }

    /// The toolchains that the lock file beside `definition` holds for this machine's platform, other than those
    /// in `used`. With `remove`, they are taken out of it.
    pub fn unused(&self, definition: &str, used: &[&str], remove: bool) -> Result<Vec<String>> {
        let path = lock_beside(definition);
        let file = LockFile::new(&self.installer, &path);
        let _guard = file.guard()?;
        let mut lock = file.read()?;
        let unused = lock.retain(Platform::HOST, used);
        if remove && !unused.is_empty() {
            file.write(&lock)?;
        }
        Ok(unused)
    }

    /// Whether the lock file beside `definition` has a toolchain of this name, for any platform.
    pub fn is_pinned(&self, definition: &str, name: &str) -> Result<bool> {
        let (path, head) = (lock_beside(definition), format!("[tools.{}.", lock_lines::key(name)));
        Ok(memchr::memmem::find(&LockFile::new(&self.installer, &path).bytes()?, head.as_bytes()).is_some())
    }

    /// Makes the lock file fit the toolchain, and changes as few pins as that allows.
    pub(super) fn complete(&self, tools: &Pinning) -> Result<Entry> {
        self.building(tools, |lock, built| {
            // Another process may have been first.
            if let Some(entry) = lock.fitting(tools)? {
                return Ok(Ok(entry));
            }
            if self.locked {
                bail!(misfit(tools, lock.get(tools)?));
            }
            let keep = lock.preferred(tools)?;
            self.pin(tools, lock, &keep, built, SystemTime::now() - LISTING_AGE)
        })
    }

    /// Calls `pin` under the file's guard, until it needs no more packages built. A build pins tools of its own.
    fn building(&self, tools: &Pinning, pin: impl Fn(Lock, &Built) -> Result<Pinned>) -> Result<Entry> {
        let mut built = Built::new();
        loop {
            let guard = tools.file.guard()?;
            let (conda, source) = match pin(tools.file.read()?, &built)? {
                Ok(entry) => return Ok(entry),
                Err(needed) => needed,
            };
            drop(guard);
            built.insert(source.clone(), self.builder.build(tools, &conda, &source)?);
        }
    }

    /// Chooses packages, prefers those in `keep`, and writes them into `lock`. The caller holds the guard.
    fn pin(
        &self,
        tools: &Pinning,
        mut lock: Lock,
        keep: &Entry,
        built: &Built,
        since: SystemTime,
    ) -> Result<Pinned> {
        let mut entry = Entry::new(tools);
        if !tools.conda.is_empty() {
            conda::solve(&self.installer, tools, keep, since, &mut entry)?;
        }
        entry = entry.sealed();
        if !tools.pypi.is_empty()
            && let (_, Some(interpreter)) = self.install_conda(tools, &entry)?
        {
            match interpreter.choose(&self.installer, &tools.pypi, &keep.pypi, built)? {
                Choice::Packages(packages) => entry.pypi = packages,
                Choice::AfterBuilding(source) => return Ok(Err((entry.conda, source))),
            }
        }
        entry = entry.sealed();
        self.announce(tools, lock.get(tools).ok().flatten(), &entry);
        lock.set(tools, entry.clone());
        tools.file.write(&lock)?;
        Ok(Ok(entry))
    }

    fn announce(&self, tools: &Pinning, before: Option<&Entry>, now: &Entry) {
        let detail = match before.map(|before| now.changes(before)) {
            None => format!("{} packages in {}", now.packages().count(), tools.lock.display()),
            Some(changes) if changes.is_empty() => "no package changed".to_owned(),
            Some(changes) => changes.join(", "),
        };
        self.installer.events.emit(Event::Tools { verb: "pinned", name: &tools.name, detail: &detail });
    }
}

/// Why `--locked` refuses.
fn misfit(tools: &Pinning, found: Option<&Entry>) -> Problem {
    let (shown, name) = (tools.lock.display(), &tools.name);
    let fault = match found {
        Some(entry) if entry.provided != tools.provided() => {
            format!("{shown} pins `{name}` beside other Python packages than its `python` has now")
        }
        Some(entry) if entry.wanted_conda == tools.conda && entry.wanted_pypi == tools.pypi => {
            format!("{shown} pins wheels for `{name}` that need a newer glibc than this machine's")
        }
        Some(entry) => format!(
            "{shown} pins `{name}` for {:?}, but the definition asks for {:?}",
            [&entry.wanted_conda[..], &entry.wanted_pypi].concat(),
            [&tools.conda[..], &tools.pypi].concat()
        ),
        None if !tools.file.exists() => format!("there is no {shown} to pin `{name}`"),
        None => format!("{shown} does not pin `{name}` for {}", tools.target()),
    };
    forbidden(&fault)
}

/// The end of each refusal of `--locked`.
pub(crate) fn forbidden(fault: &str) -> Problem {
    problem!("{fault}, and --locked forbids changing that")
        .hint("run once without --locked, and commit engine.lock")
        .misuse()
}
