//! The file by which an unpacked sdist gives the same keys as the folder that it was made from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::{problem, text};
use serde::{Deserialize, Serialize};

use super::git::GitInfo;

pub const NAME: &str = ".engine-sdist.json";
const VERSION: u32 = 1;

/// What `history::history` gives.
pub type History = Option<(String, String)>;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// What a source of the project's folder did not hold: the sdist's own files, and what git ignored.
    pub added: BTreeSet<PathBuf>,
    /// What git said of each repository, by its folder. The project's own is "".
    pub git: BTreeMap<PathBuf, Option<GitInfo>>,
    /// What it told a `python_project` of its version, by the folder of that project's source.
    pub histories: BTreeMap<PathBuf, History>,
}

impl Record {
    pub fn new() -> Self {
        Self { version: VERSION, ..Self::default() }
    }

    /// `None` unless `folder` is the top of an unpacked sdist.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(NAME);
        if !path.is_file() {
            return Ok(None);
        }
        let record =
            serde_json::from_str::<Self>(&text::read(&path)?).ok().filter(|it| it.version == VERSION);
        Ok(Some(record.ok_or_else(|| {
            problem!("{} is damaged, or comes from another version of engine", path.display())
                .hint("unpack the sdist again, or build it with the engine that made it")
        })?))
    }
}

/// The record of the sdist that holds `folder`, and the folder's path in it. A repository on the way wins.
fn above(folder: &Path) -> Result<Option<(Record, &Path)>> {
    for top in folder.ancestors().take_while(|top| !top.join(".git").exists()) {
        if let Some(record) = Record::read(top)? {
            return Ok(Some((record, folder.strip_prefix(top)?)));
        }
    }
    Ok(None)
}

/// The paths that a source of `folder` must leave out. It is `None` outside an sdist.
pub(super) fn added_under(folder: &Path) -> Result<Option<BTreeSet<PathBuf>>> {
    Ok(above(folder)?.map(|(record, inner)| {
        record.added.iter().filter_map(|path| Some(path.strip_prefix(inner).ok()?.to_owned())).collect()
    }))
}

/// What git said of `folder` when the sdist that holds it was made. It is `None` outside an sdist.
pub(super) fn git_of(folder: &Path) -> Result<Option<Option<GitInfo>>> {
    Ok(above(folder)?
        .map(|(mut record, inner)| inner.ancestors().find_map(|it| record.git.remove(it)).flatten()))
}

/// The history that the sdist which holds `folder` has of it. It is `None` outside an sdist.
pub fn history_of(folder: &Path) -> Result<Option<History>> {
    Ok(above(folder)?.map(|(mut record, inner)| record.histories.remove(inner).flatten()))
}
