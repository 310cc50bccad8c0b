//! Paths of a sandbox, as bytes.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// What a process in `folder` means by `path`.
pub(super) fn absolute(folder: &[u8], path: &[u8]) -> Vec<u8> {
    if path.starts_with(b"/") { path.to_vec() } else { [folder, path].join(&b'/') }
}

/// What follows `top` in `path`, if `path` is `top` or lies in it.
pub(super) fn below<'p>(path: &'p [u8], top: &Path) -> Option<&'p [u8]> {
    path.strip_prefix(top.as_os_str().as_bytes()).filter(|rest| matches!(rest, [] | [b'/', ..]))
}

pub(super) fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)]
}

pub(super) fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

pub(super) fn show(path: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(path)
}
