//! The headers that come with a compiler: its own, the C library's and the kernel's, and no others.

use std::path::{Path, PathBuf};

use super::closure::Closure;
use super::{folder_of, name_of, packages};

/// A header of each package that makes up the standard set, and a part of that package's usual name.
const LANDMARKS: [(&str, &str); 5] = [
    ("stdio.h", "libc6-dev"),
    ("sys/types.h", "libc6-dev"),
    ("linux/errno.h", "linux-libc"),
    ("asm/errno.h", "linux-libc"),
    ("crypt.h", "crypt"),
];

/// `folders` are those that the compiler searches, and `prefix` is where it is installed.
pub(super) fn add_standard(closure: &Closure, folders: &[PathBuf], prefix: &Path) {
    let mut shared = Vec::new();
    for folder in folders {
        match folder.canonicalize() {
            Ok(real) if is_shared(&real, prefix) => shared.push((folder, real)),
            _ => closure.add_whole(folder),
        }
    }
    for (landmark, package) in LANDMARKS {
        let Some((folder, real)) =
            shared.iter().find(|(folder, _)| closure.add(&folder.join(landmark)).is_some())
        else {
            continue;
        };
        if !closure.is_new("headers", real.join(landmark)) {
            continue;
        }
        let Some(package) = packages::owner(closure, &real.join(landmark), package) else {
            closure.add_whole(folder);
            continue;
        };
        // A package may also hold the headers of other processors, each in a folder of its own.
        let is_searched = |file: &&PathBuf| {
            let inside = shared.iter().filter_map(|(_, real)| file.strip_prefix(real).ok());
            inside.filter_map(|rest| rest.iter().next()).any(|first| !is_triple(&first.to_string_lossy()))
        };
        for file in package.files.iter().filter(is_searched) {
            closure.add(file);
        }
    }
}

/// Whether any package may put its headers into this folder.
fn is_shared(folder: &Path, prefix: &Path) -> bool {
    let folder = if is_triple(&name_of(folder)) { folder_of(folder) } else { folder };
    let is_for_target = folder.ends_with("include") && is_triple(&name_of(folder_of(folder)));
    folder.ends_with("usr/include")
        || folder.ends_with("usr/local/include")
        || folder == prefix.join("include")
        || is_for_target
}

pub(super) fn is_triple(name: &str) -> bool {
    name.contains("-linux-")
}
