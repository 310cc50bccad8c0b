//! Chooses a toolchain's packages, and writes them into the lock file.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};

use super::lock::{Entry, Lock, LockFile, lock_beside};
use super::pinning::Pinning;
use super::{Pinner, conda, is_bare};
use crate::model::{Event, Package, PinnedTools, Platform};

/// How old a channel's list of packages may be, except for `engine lock`.
const LISTING_AGE: Duration = Duration::from_secs(30 * 60);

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
        let _guard = tools.file.guard()?;
        let mut keep = Entry::new(tools);
        keep.base.clone_from(base);
        *base = self.pin(tools, tools.file.read()?, &keep, since)?.base;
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

    /// Makes the lock file fit the toolchain, and changes as few pins as that allows.
    pub(super) fn complete(&self, tools: &Pinning) -> Result<Entry> {
        let _guard = tools.file.guard()?;
        let lock = tools.file.read()?;
        // Another process may have been first.
        if let Some(entry) = lock.fitting(tools)? {
            return Ok(entry);
        }
        if self.locked {
            bail!(tools.file.misfit(tools, lock.get(tools)?));
        }
        let keep = lock.preferred(tools)?;
        self.pin(tools, lock, &keep, SystemTime::now() - LISTING_AGE)
    }

    /// Chooses packages, prefers those in `keep`, and writes them into `lock`. The caller holds the guard.
    fn pin(&self, tools: &Pinning, mut lock: Lock, keep: &Entry, since: SystemTime) -> Result<Entry> {
        let mut entry = Entry::new(tools);
        if !tools.conda.is_empty() {
            (entry.conda, entry.base) = conda::solve(&self.installer, tools, keep, since)?;
        }
        entry = entry.sealed();
        if !tools.pypi.is_empty()
            && let (_, Some(interpreter)) = self.install_conda(tools, &entry)?
        {
            entry.pypi = interpreter.choose(&self.installer, &tools.pypi, &keep.pypi)?;
        }
        entry = entry.sealed();
        self.announce(tools, lock.get(tools).ok().flatten(), &entry);
        lock.set(tools, entry.clone());
        tools.file.write(&lock)?;
        Ok(entry)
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
