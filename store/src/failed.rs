//! The folders that failed work has left, for a user to look into.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::census::{FAILED, space};
use crate::error::During;
use crate::presence::{milliseconds, now};
use crate::{Costless, Digest, Result, Store, remove_all};

/// Of the failures of earlier commands, so many stay, for so many milliseconds.
const MOST_KEPT: usize = 3;
const LONGEST: u64 = 3 * 24 * 3_600_000;

impl Store {
    /// Where failed work is kept. Whoever uses or removes it holds the claim on `name`.
    pub fn failed(&self, name: Digest) -> PathBuf {
        self.root.join(format!("{FAILED}/{name}"))
    }

    /// Keeps a [`crate::Scratch`] folder as [`Store::failed`], unless a shell is open in the one before it.
    pub fn keep_failed(&self, work: &Path, name: Digest) -> Result<()> {
        if let Some(_claim) = self.try_claim(name)? {
            let place = self.failed(name);
            remove_all(&place).during("remove", &place)?;
            self.grow(space(work, &work.metadata().during("read", work)?, &mut Vec::new()));
            self.publish(work, &place)?;
        }
        Ok(())
    }

    /// Removes those that are `mended`, and those that nobody is likely to look into any more.
    pub fn drop_failures(&self, is_mended: impl Fn(Digest) -> bool) {
        let dated = |name: String| {
            let name = name.parse().or_miss()?;
            let found = self.failed(name).metadata().or_miss()?;
            Some((name, found.ctime(), found.ctime_nsec()))
        };
        let mut all = Vec::from_iter(self.names_in(&self.root.join(FAILED)).into_iter().filter_map(dated));
        all.sort_by_key(|(_, seconds, rest)| Reverse((*seconds, *rest)));
        let has_new = all.iter().any(|(_, seconds, rest)| !self.presence.is_after(*seconds, *rest));
        let mut earlier = 0;
        for (name, seconds, rest) in all {
            earlier += usize::from(has_new && self.presence.is_after(seconds, rest));
            if (is_mended(name) || earlier > MOST_KEPT || milliseconds(seconds, rest) + LONGEST < now())
                && let Ok(Some(_claim)) = self.try_claim(name)
            {
                remove_all(&self.failed(name)).or_do_without();
            }
        }
    }
}
