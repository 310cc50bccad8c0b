//! From a program's name to the file that the caller's shell would end up running.

use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::is_program;

use super::closure::Closure;
use super::{folder_of, name_of, shim};

/// These pose as a compiler and run the next one on `PATH`. In a sandbox they have nothing to offer.
pub(super) const LAUNCHERS: [&str; 5] = ["ccache", "sccache", "buildcache", "distcc", "icecc"];

/// `name` may also be an absolute path.
pub(super) fn locate(closure: &Closure, name: &str) -> Result<Option<PathBuf>> {
    let found = match Path::new(name) {
        path if path.is_absolute() => match closure.add(path) {
            Some(_) if is_launcher(path) => return locate(closure, &name_of(path)),
            _ => usable(closure, path),
        },
        _ => closure.host.search_path().iter().find_map(|folder| usable(closure, &folder.join(name))),
    };
    let Some(found) = found else { return Ok(None) };
    Ok(match shim::target(closure, &found)? {
        Some(target) => usable(closure, &target),
        None => Some(found),
    })
}

/// The path with its folder made real, so that `/bin` and `/usr/bin` give one fingerprint.
fn usable(closure: &Closure, path: &Path) -> Option<PathBuf> {
    if !closure.watch(path) || !is_program(path) || is_launcher(path) {
        return None;
    }
    closure.watch(folder_of(path));
    Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?))
}

fn is_launcher(path: &Path) -> bool {
    let named = |path: &Path| LAUNCHERS.contains(&name_of(path).as_str());
    !named(path) && path.canonicalize().is_ok_and(|real| named(&real))
}
