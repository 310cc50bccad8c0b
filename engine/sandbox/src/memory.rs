//! What the kernel says of the memory that this process and its children may use.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use engine_store::Costless;

/// A limit above this is a control group's way to say that it has none.
const NO_LIMIT: u64 = 1 << 60;

/// The names that a version of control groups has for a limit, the use, the two kinds of page cache, and the kills.
type Names = [&'static str; 5];
const VERSION_1: Names = [
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_active_file",
    "total_inactive_file",
    "memory.oom_control",
];
const VERSION_2: Names = ["memory.max", "memory.current", "active_file", "inactive_file", "memory.events"];

/// The control groups around this process, the innermost first.
static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    groups(&read("/proc/self/cgroup".as_ref()).unwrap_or_default(), "/sys/fs/cgroup".as_ref())
});

struct Group {
    folder: PathBuf,
    names: Names,
    limit: Option<u64>,
}

/// The least of what the machine has free and what each control group still allows.
pub fn free() -> Option<u64> {
    let machine = field(&read("/proc/meminfo".as_ref())?, "MemAvailable:")? << 10;
    GROUPS.iter().filter_map(Group::free).chain([machine]).min()
}

/// How many processes the kernel has killed for memory: of this control group, or else of the machine.
pub fn kills() -> Option<u64> {
    let files = GROUPS.iter().map(|it| it.folder.join(it.names[4])).chain(["/proc/vmstat".into()]);
    files.filter_map(|path| field(&read(&path)?, "oom_kill")).next()
}

impl Group {
    fn free(&self) -> Option<u64> {
        let (limit, [_, used, active, inactive, _]) = (self.limit?, self.names);
        let used: u64 = read(&self.folder.join(used)).and_then(|it| it.trim().parse().or_miss()).unwrap_or(0);
        let details = read(&self.folder.join("memory.stat")).unwrap_or_default();
        let cache: u64 = [active, inactive].iter().filter_map(|name| field(&details, name)).sum();
        Some(limit.saturating_sub(used.saturating_sub(cache)))
    }
}

/// `list` has lines of `id:controllers:path`; version 2 names no controller.
fn groups(list: &str, mount: &Path) -> Vec<Group> {
    let mut groups = Vec::new();
    for (controllers, path) in list.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        let (top, names) = match controllers {
            "" => (mount.to_owned(), VERSION_2),
            _ if controllers.split(',').any(|it| it == "memory") => (mount.join("memory"), VERSION_1),
            _ => continue,
        };
        for folder in Path::new(path.trim_start_matches('/')).ancestors().map(|it| top.join(it)) {
            let limit = read(&folder.join(names[0])).and_then(|it| it.trim().parse().or_miss());
            groups.push(Group { folder, names, limit: limit.filter(|it| *it < NO_LIMIT) });
        }
    }
    groups
}

fn read(path: &Path) -> Option<String> {
    fs::read_to_string(path).or_miss()
}

/// The number that follows a name at the start of a line.
pub(crate) fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().or_miss()))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_counts_and_its_page_cache_is_free() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("a/b/memory.max", "max"),
            ("a/memory.max", "700"),
            ("a/memory.current", "500"),
            ("a/memory.stat", "file 350\ninactive_file 200\nactive_file 100"),
            ("memory/c/memory.limit_in_bytes", "900"),
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let free = |list| groups(list, mount.path()).iter().filter_map(Group::free).min();
        assert_eq!(free("0::/a/b\n"), Some(500));
        assert_eq!(free("3:cpu:/a\n4:memory:/c\n"), Some(900));
        assert_eq!(free("4:memory:/elsewhere\n"), None);
    }
}
