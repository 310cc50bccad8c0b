//! Frees space: keeps what the roots and running processes need, and of the rest the most recently used.
//!
//! Records go before blobs, so a collection that is killed leaves no record without its blobs.

use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::census::{Census, Entry};
use crate::error::During;
use crate::view::view_key;
use crate::{Costless, Digest, Result, Store, Table, presence, remove_all};

/// One record: about how large the store is, how large its last collection left it, and what that aimed at.
const SIZE: Table<[u64; 3]> = Table::new("size-1");
/// What is dated further ahead than this, in milliseconds, was used before the clock was put back.
const AHEAD: u64 = 3_600_000;

/// What must stay.
#[derive(Default)]
pub struct Roots {
    /// The trees of outputs that links point at.
    pub outputs: Vec<Digest>,
    pub keys: Vec<Digest>,
    /// Tables whose records keep no other record.
    pub weak: &'static [&'static str],
}

/// With neither limit, nothing stays but what must.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    pub max_size: Option<u64>,
    pub older_than: Option<Duration>,
    pub is_dry: bool,
}

#[derive(Default)]
pub struct Collected {
    pub removed: Vec<Entry>,
    /// The bytes that are left.
    pub left: u64,
}

fn size_key() -> Digest {
    Digest::of(b"size")
}

impl Census<'_> {
    pub fn mark_roots(&mut self, roots: &Roots) -> Vec<usize> {
        let keyed = roots.keys.iter().flat_map(|key| self.with_key(*key)).copied();
        let start: Vec<_> = roots.outputs.iter().flat_map(|tree| self.output(*tree)).chain(keyed).collect();
        self.mark(start, &|table| !roots.weak.contains(&table))
    }
}

impl Store {
    /// Lets a collection take what this process has used. For a process that does nothing else.
    pub fn step_aside(&self) {
        self.presence.leave();
        // What the last process used must not lie in the same tick of the clock as the collection's start.
        std::thread::sleep(Duration::from_millis(12));
    }

    /// `roots` is asked once the running processes are known: one that ends before has made its links.
    pub fn collect(&self, policy: Policy, roots: impl FnOnce() -> Roots) -> Result<Collected> {
        let _alone = (!policy.is_dry).then(|| self.claim(Digest::of(b"collection"))).transpose()?;
        let (horizon, now) = (presence::horizon(&self.root), presence::now());
        let is_fresh = |time: u64| time >= horizon && time < now + AHEAD;
        self.misread.lock().unwrap().take();
        let (roots, mut census) = (roots(), Census::take(self));
        let follows_keys = |table: &str| !roots.weak.contains(&table);
        census.mark_roots(&roots);
        let fresh: Vec<_> =
            (0..census.entries.len()).filter(|at| is_fresh(census.entries[*at].used)).collect();
        census.mark(fresh, &follows_keys);

        if policy.max_size.is_some() || policy.older_than.is_some() {
            let since =
                policy.older_than.map_or(0, |age| now.saturating_sub(age.as_millis().min(now.into()) as u64));
            let mut rest = census.unmarked();
            let mut size = census.all_bytes() - census.bytes(&rest);
            rest.retain(|at| !census.entries[*at].is_blob() && census.entries[*at].used >= since);
            rest.sort_by_key(|at| std::cmp::Reverse(census.entries[*at].used));
            for at in rest {
                let marked = census.mark([at], &follows_keys);
                size += census.bytes(&marked);
                if policy.max_size.is_some_and(|limit| size > limit) {
                    census.unmark(&marked);
                    break;
                }
            }
        }

        self.misread.lock().unwrap().take().map_or(Ok(()), Err)?;
        let (mut doomed, mut collected) = (census.unmarked(), Collected::default());
        // Views come last, since removing one gives the blobs that are linked into it a new time.
        doomed.sort_by_key(|at| (!census.entries[*at].is_record(), !census.entries[*at].is_blob()));
        for at in doomed {
            let entry = census.entries[at].clone();
            // A running process may have come to use it since.
            let is_used = || {
                entry.path(self).symlink_metadata().or_miss().is_some_and(|it| is_fresh(entry.time_in(&it)))
            };
            if census.is_marked[at] {
                continue;
            } else if policy.is_dry || (!is_used() && self.drop_entry(&entry)?) {
                collected.removed.push(entry);
            } else {
                census.mark([at], &follows_keys);
            }
        }
        collected.left = census.all_bytes() - collected.removed.iter().map(|it| it.bytes).sum::<u64>();
        if !policy.is_dry {
            self.note_size(collected.left, policy.max_size);
        }
        Ok(collected)
    }

    pub(crate) fn note_size(&self, size: u64, aim: Option<u64>) {
        // A full disk must not fail the command that frees it.
        self.put(&SIZE, size_key(), &[size, size, aim.unwrap_or(u64::MAX)]).or_do_without();
        self.grown.store(0, Ordering::Relaxed);
    }

    /// `false` if it is in use.
    pub(crate) fn drop_entry(&self, entry: &Entry) -> Result<bool> {
        let path = entry.path(self);
        let view = entry.is_view().then(|| presence::shut_out(&self.root, view_key(&entry.kind, entry.name)));
        let claim = entry.is_left_over().then(|| self.try_claim(entry.name)).transpose()?;
        if matches!(view, Some(None)) || matches!(claim, Some(None)) {
            return Ok(false);
        }
        // What is left of a view, if this is killed, has no seal, and is laid out again.
        remove_all(&path).during("remove", &path).map(|()| true)
    }

    /// Adds what this process has written to the store's running total, and says whether it is time to
    /// collect. Where the last collection could not reach the limit, the store may first grow by a tenth.
    pub fn has_outgrown(&self, limit: Option<u64>) -> bool {
        let grown = self.grown.load(Ordering::Relaxed);
        if grown == 0 && limit.is_none() {
            return false;
        }
        let _claim = self.claim(size_key());
        let Some([size, collected, aim]) = self.peek(&SIZE, size_key()) else {
            return limit.is_some();
        };
        let is_stuck = collected > aim;
        if grown > 0 {
            self.put(&SIZE, size_key(), &[size + grown, collected, aim]).or_do_without();
            self.grown.store(0, Ordering::Relaxed);
        }
        limit.is_some_and(|limit| {
            size + grown > limit.max(if is_stuck { collected + collected / 10 } else { 0 })
        })
    }
}
