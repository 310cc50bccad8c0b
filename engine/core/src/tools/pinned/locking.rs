//! Chooses a toolchain's packages, and writes them into the lock file.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};

use super::lock::{Entry, LockFile, lock_beside};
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
        let (tools, file) = (&self.pinning(tools)?, self.file(&tools.lock));
        let _guard = file.guard()?;
        let mut lock = file.read()?;
        let entry = self.pin(tools, None, base, since)?;
        self.announce(tools, lock.get(tools).ok().flatten(), &entry);
        base.clone_from(&entry.base);
        lock.set(tools, entry);
        file.write(&lock)
    }

    /// Pins what the lock file lacks for a toolchain, as its first use would.
    pub(crate) fn fill_in(&self, tools: &PinnedTools) -> Result<()> {
        if is_bare(tools) {
            Ok(())
        } else {
            self.complete(&self.file(&tools.lock), &self.pinning(tools)?).map(drop)
        }
    }

    /// The toolchains that the lock file beside `definition` holds for this machine's platform, other than those
    /// in `used`. With `remove`, they are taken out of it.
    pub fn unused(&self, definition: &str, used: &[&str], remove: bool) -> Result<Vec<String>> {
        let file = self.file(&lock_beside(definition));
        let _guard = file.guard()?;
        let mut lock = file.read()?;
        let unused = lock.retain(Platform::HOST, used);
        if remove && !unused.is_empty() {
            file.write(&lock)?;
        }
        Ok(unused)
    }

    /// Makes the lock file fit the toolchain, and changes as few pins as that allows.
    pub(super) fn complete(&self, file: &LockFile, tools: &Pinning) -> Result<Entry> {
        let _guard = file.guard()?;
        let mut lock = file.read()?;
        let before = lock.get(tools)?;
        match before {
            // Another process was first.
            Some(entry) if entry.fits(tools) => return Ok(entry.clone()),
            _ if self.locked => bail!(file.misfit(tools, before)),
            _ => {}
        }
        let since = SystemTime::now() - LISTING_AGE;
        let entry = self.pin(
            tools,
            before.or(lock.for_another_interpreter(tools)),
            &lock.base(tools.platform),
            since,
        )?;
        self.announce(tools, before, &entry);
        lock.set(tools, entry.clone());
        file.write(&lock)?;
        Ok(entry)
    }

    /// Chooses packages. It prefers those in `keep`, and in `base` for the utilities.
    fn pin(
        &self,
        tools: &Pinning,
        keep: Option<&Entry>,
        base: &[Package],
        since: SystemTime,
    ) -> Result<Entry> {
        let mut entry = Entry::new(tools);
        if !tools.conda.is_empty() {
            let base = keep.map(|entry| &entry.base[..]).filter(|own| !own.is_empty()).unwrap_or(base);
            let kept = conda::Solution {
                packages: keep.map(|entry| entry.conda.clone()).unwrap_or_default(),
                base: base.to_vec(),
            };
            let solution = conda::solve(&self.installer, tools, &kept, since)?;
            (entry.conda, entry.base) = (solution.packages, solution.base);
        }
        entry = entry.sealed();
        if !tools.pypi.is_empty()
            && let (_, Some(interpreter)) = self.install_conda(tools, &entry)?
        {
            entry.pypi =
                interpreter.choose(&self.installer, &tools.pypi, keep.map_or(&[], |entry| &entry.pypi))?;
        }
        Ok(entry.sealed())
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
