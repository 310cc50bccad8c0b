//! The names of a project's files, read without a store, for `engine init` to tell what the project needs.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::Host;
use engine_store::Selection;

use super::git;
use crate::fetch::unpack;

/// A survey gives evidence, so past these limits it goes on with what it has.
const MOST_FILES: usize = 200_000;
const ARCHIVE_BYTES: u64 = 64 << 20;

const ARCHIVES: [&str; 7] = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst", ".zip"];
/// A folder with one of these is a virtual environment or a build folder.
const MARKERS: [&str; 5] = ["pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-private", "CACHEDIR.TAG"];

/// What `source(".")` would hold. Paths are relative, and the shallowest come first.
#[derive(Default)]
pub struct Survey {
    pub files: Vec<PathBuf>,
    /// Folders that tools made. Their files are not listed.
    pub leftovers: Vec<PathBuf>,
}

impl Survey {
    pub fn of(host: &Host) -> Result<Self> {
        let selection = git::selection(host, host.folder())?.unwrap_or(Selection::Everything);
        let mut survey = Self::default();
        let mut pending = VecDeque::from([(PathBuf::new(), &selection)]);
        while survey.files.len() < MOST_FILES
            && let Some((folder, selection)) = pending.pop_front()
        {
            let real = host.folder().join(&folder);
            let entries: BTreeMap<_, _> = match selection {
                Selection::Only(names) => {
                    names.iter().map(|(name, inner)| (OsStr::from_bytes(name).to_owned(), inner)).collect()
                }
                Selection::Everything => {
                    let all = real.read_dir().into_iter().flatten().flatten();
                    all.map(|entry| (entry.file_name(), selection)).collect()
                }
            };
            if folder != Path::new("") && MARKERS.iter().any(|it| entries.contains_key(OsStr::new(it))) {
                survey.leftovers.push(folder);
                continue;
            }
            for (name, inner) in entries.into_iter().filter(|(name, _)| name != ".git") {
                match real.join(&name).symlink_metadata() {
                    Ok(found) if found.is_dir() => pending.push_back((folder.join(name), inner)),
                    Ok(_) if real.join(&name).is_file() => survey.files.push(folder.join(name)),
                    _ => {}
                }
            }
        }
        Ok(survey)
    }

    /// The names in those of `files` that are archives.
    pub fn archived<'a>(host: &Host, files: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
        let (mut names, mut allowance) = (Vec::new(), ARCHIVE_BYTES);
        for file in files.filter(|file| ARCHIVES.iter().any(|end| file.to_string_lossy().ends_with(end))) {
            let path = host.folder().join(file);
            if let Some(left) = path.metadata().ok().and_then(|found| allowance.checked_sub(found.len())) {
                allowance = left;
                names.extend(unpack::names(&path, MOST_FILES.saturating_sub(names.len())));
            }
        }
        names
    }
}
