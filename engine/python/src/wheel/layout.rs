//! Where a wheel's files lie once it is installed, and the ways between them that a run path can take.

use std::path::{Path, PathBuf};

/// A file's zone, and its path in that zone. A zone is a folder of the wheel that is installed as one, or ""
/// for site-packages. No relative path leads from one zone to another.
pub(super) fn installed(name: &str) -> (&str, &str) {
    match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [top, "purelib" | "platlib", rest] if top.ends_with(".data") => ("", rest),
        [top, _, rest] if top.ends_with(".data") => name.split_at(name.len() - rest.len()),
        _ => ("", name),
    }
}

/// A file's folder in its zone.
pub(super) fn folder(name: &str) -> &Path {
    Path::new(installed(name).1).parent().unwrap_or(Path::new(""))
}

/// What follows `$ORIGIN/` in an entry of a run path.
pub(super) fn after_origin(entry: &str) -> Option<&str> {
    let rest = entry.strip_prefix("$ORIGIN").or_else(|| entry.strip_prefix("${ORIGIN}"))?;
    (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
}

/// The way from one folder to another.
pub(super) fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}

/// The entry of a run path that takes that way. `None` if a run path cannot spell it.
pub(super) fn entry(from: &Path, to: &Path) -> Option<String> {
    match relative(from, to).to_str()? {
        "" => Some("$ORIGIN".into()),
        way => (!way.contains([':', '$'])).then(|| format!("$ORIGIN/{way}")),
    }
}
