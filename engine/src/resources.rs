//! How much memory this process may use, and how many jobs fit in it.

use std::fs;
use std::path::Path;
use std::sync::{Condvar, Mutex, OnceLock};

use anyhow::{Result, bail};

use crate::{Problem, problem};

/// Reads a size such as `512M`, `2G` or `1.5GiB`. The units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    // The library wants a digit before the point.
    match parse_size::Config::new()
        .with_binary()
        .parse_size(format!("0{}", text.trim().trim_start_matches('+')))
    {
        Ok(bytes @ 1..) => Ok(bytes),
        _ => bail!(
            problem!("{text:?} is not a size").hint("write a number and a unit, such as \"512M\" or \"2G\"")
        ),
    }
}

/// The limit that `ulimit -v` sets, in bytes. It allocates nothing.
pub fn address_space() -> Option<u64> {
    let (limit, _) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_AS).ok()?;
    Some(limit).filter(|limit| *limit != libc::RLIM_INFINITY)
}

/// For a thread that could not be started.
pub fn no_thread(cause: &dyn std::fmt::Display) -> Problem {
    let problem = problem!("cannot start a thread: {cause}");
    match address_space() {
        Some(limit) => {
            problem.hint(format!("`ulimit -v` allows only {} MiB; raise it, or lower `-j`", limit >> 20))
        }
        None => problem.hint("raise the limit on processes, which `ulimit -u` shows, or lower `-j`"),
    }
}

/// The memory that the stages of a run share.
#[derive(Default)]
pub(crate) struct Memory {
    /// What was available when a stage first asked.
    total: OnceLock<u64>,
    reserved: Mutex<u64>,
    returned: Condvar,
    earlier_kills: OnceLock<Option<u64>>,
}

/// Memory for a stage's jobs. It goes back when this is dropped.
pub(crate) struct Reservation<'a> {
    pub jobs: usize,
    bytes: u64,
    from: &'a Memory,
}

impl Memory {
    /// For as many of `jobs` as fit, and for one at least. If other stages leave no room, it waits for them.
    pub fn reserve(&self, jobs: usize, each: u64) -> Reservation<'_> {
        let total = *self.total.get_or_init(|| available_memory().unwrap_or(u64::MAX));
        let fitting = |reserved: u64| total.saturating_sub(reserved) / each;
        let is_full = |reserved: &mut u64| *reserved > 0 && fitting(*reserved) == 0;
        let mut reserved = self.returned.wait_while(self.reserved.lock().unwrap(), is_full).unwrap();
        let jobs = fitting(*reserved).clamp(1, jobs as u64);
        *reserved += jobs * each;
        Reservation { jobs: jobs as usize, bytes: jobs * each, from: self }
    }

    /// Call this before a stage starts.
    pub fn watch(&self) {
        self.earlier_kills.get_or_init(kills);
    }

    /// Whether the kernel has killed any process for memory since the first stage started.
    pub fn has_run_out(&self) -> bool {
        self.earlier_kills.get().is_some_and(|earlier| kills() > *earlier)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.from.reserved.lock().unwrap() -= self.bytes;
        self.from.returned.notify_all();
    }
}

fn kills() -> Option<u64> {
    fs::read_to_string("/proc/vmstat")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// The least of what the machine has free and what each control group around this process allows.
fn available_memory() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let free = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let free = free.trim().trim_end_matches("kB").trim().parse::<u64>().ok()? << 10;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(group_limit(&groups, "/sys/fs/cgroup".as_ref()).map_or(free, |limit| limit.min(free)))
}

/// `groups` has lines of `id:controllers:path`; version 2 names no controller.
fn group_limit(groups: &str, mount: &Path) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (top, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read =
            |group: &Path| fs::read_to_string(top.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in
            [("2G", 2 << 30), ("512 mb", 512 << 20), ("1.5GiB", 3 << 29), ("100", 100), (".5k", 512)]
        {
            assert_eq!(parse_size(text).unwrap(), bytes);
        }
        for text in ["", "G", "-1G", "0", "2X", "two"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_tightest_group_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("a/b/memory.max", "max"), ("a/memory.max", "700"), ("memory/c/memory.limit_in_bytes", "900")]
        {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{limit}\n")).unwrap();
        }
        assert_eq!(group_limit("0::/a/b\n", mount.path()), Some(700));
        assert_eq!(group_limit("3:cpu:/a\n4:memory:/c\n", mount.path()), Some(900));
        assert_eq!(group_limit("0::/elsewhere\n", mount.path()), None);
    }
}
