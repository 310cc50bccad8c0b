//! Which files were installed together, according to dpkg, pacman, apk or rpm.

use std::fs;
use std::path::{Path, PathBuf};

use super::ask::ask;
use super::closure::Closure;
use super::{folder_of, name_of, paths_in};

const DPKG_STATUS: &str = "/var/lib/dpkg/status";
const DPKG_LISTS: &str = "/var/lib/dpkg/info";
const PACMAN: &str = "/var/lib/pacman/local";
const APK: &str = "/lib/apk/db/installed";
const RPM: [&str; 2] = ["/var/lib/rpm", "/usr/lib/sysimage/rpm"];

pub(super) struct Package {
    /// Known for dpkg only.
    name: Option<String>,
    /// Folders are among them.
    pub files: Vec<PathBuf>,
}

/// The package that installed `path`. Packages with `likely` in their name are tried first.
pub(super) fn owner(closure: &Closure, path: &Path, likely: &str) -> Option<Package> {
    // A database may know a file under `/lib` that is now under `/usr/lib`.
    let real = folder_of(path).canonicalize().ok()?.join(path.file_name()?);
    let old = real.strip_prefix("/usr").map(|rest| Path::new("/").join(rest)).unwrap_or_default();
    let spellings = [real.to_str()?, old.to_str()?];
    let holds = |files: &Vec<PathBuf>| files.iter().any(|file| *file == real || *file == old);

    if closure.watch(DPKG_STATUS.as_ref()) {
        let mut lists = dpkg_lists();
        lists.sort_by_cached_key(|(name, _)| (!name.contains(likely), !name.contains("-dev"), name.clone()));
        let lines = spellings.map(|path| format!("\n{path}\n"));
        for (name, list) in lists {
            let text = fs::read_to_string(list).unwrap_or_default();
            if lines.iter().any(|line| line.len() > 2 && text.contains(line)) {
                return Some(Package { name: Some(name), files: text.lines().map(PathBuf::from).collect() });
            }
        }
    }
    let pacman = closure.list(PACMAN.as_ref()).into_iter();
    let mut pacman =
        pacman.flat_map(|package| fs::read_to_string(package.join("files"))).map(|text| pacman_files(&text));
    let files = pacman
        .find(holds)
        .or_else(|| closure.read(APK.as_ref())?.split("\n\n").map(apk_files).find(holds))
        .or_else(|| rpm_files(closure, &real))?;
    Some(Package { name: None, files })
}

impl Package {
    /// The development packages that this one depends on, other than the compiler's.
    pub fn requirements(&self, closure: &Closure) -> Vec<Package> {
        let (Some(name), Some(status)) = (&self.name, closure.read(DPKG_STATUS.as_ref())) else {
            return Vec::new();
        };
        let start = format!("Package: {name}\n");
        let entry = status.split("\n\n").find(|entry| entry.starts_with(&start)).unwrap_or_default();
        let depends = entry.lines().find_map(|line| line.strip_prefix("Depends: ")).unwrap_or_default();
        let is_standard = |name: &str| {
            ["libc6", "libc-", "libstdc++", "libgcc", "linux-"].iter().any(|start| name.starts_with(start))
        };
        let names: Vec<_> = depends
            .split([',', '|'])
            .filter_map(|choice| choice.trim().split([' ', ':']).next())
            .filter(|name| name.ends_with("-dev") && !is_standard(name))
            .collect();
        let lists = dpkg_lists().into_iter().filter(|(name, _)| names.contains(&name.as_str()));
        let package = |(name, list)| {
            let files = fs::read_to_string(list).ok()?.lines().map(PathBuf::from).collect();
            Some(Package { name: Some(name), files })
        };
        lists.filter_map(package).collect()
    }
}

/// Each package's name, and the file that lists its files.
fn dpkg_lists() -> Vec<(String, PathBuf)> {
    let package = |list: &Path| Some(name_of(list).strip_suffix(".list")?.split(':').next()?.to_owned());
    paths_in(DPKG_LISTS.as_ref()).into_iter().filter_map(|list| Some((package(&list)?, list))).collect()
}

fn pacman_files(text: &str) -> Vec<PathBuf> {
    let lines = text.lines().skip_while(|line| *line != "%FILES%").skip(1);
    lines.take_while(|line| !line.is_empty()).map(|line| Path::new("/").join(line)).collect()
}

fn apk_files(entry: &str) -> Vec<PathBuf> {
    let (mut folder, mut files) = (PathBuf::from("/"), Vec::new());
    for line in entry.lines() {
        match line.split_once(':') {
            Some(("F", name)) => folder = Path::new("/").join(name),
            Some(("R", name)) => files.push(folder.join(name)),
            _ => {}
        }
    }
    files
}

fn rpm_files(closure: &Closure, path: &Path) -> Option<Vec<PathBuf>> {
    // Not the whole folder: a mere query touches the lock files there.
    let databases = RPM.iter().flat_map(|folder| {
        ["rpmdb.sqlite", "Packages", "Packages.db"].map(|name| Path::new(folder).join(name))
    });
    if databases.filter(|database| closure.watch(database)).count() == 0 {
        return None;
    }
    let listing =
        ask(closure.command("/usr/bin/rpm".as_ref()).args(["--query", "--list", "--file"]).arg(path)).ok()?;
    Some(listing.lines().map(PathBuf::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pacman_and_apk_lists_give_absolute_paths() {
        let pacman = "%FILES%\nusr/include/\nusr/include/a.h\n\n%BACKUP%\netc/a\t0\n";
        assert_eq!(pacman_files(pacman), ["/usr/include", "/usr/include/a.h"].map(PathBuf::from));
        let apk = "P:a-dev\nF:usr/include\nR:a.h\nZ:Q1\nF:usr/lib\nR:liba.so";
        assert_eq!(apk_files(apk), ["/usr/include/a.h", "/usr/lib/liba.so"].map(PathBuf::from));
    }
}
