//! The file that `docker save` writes. Its members are read where they lie.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_base::paths::without_dots;
use engine_base::problem;
use engine_store::Scratch;
use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::source::{digest_of, json, open, whole};
use crate::fetch::folder::MOST_BYTES;
use crate::fetch::unpack::decompressed;
use crate::tools::pinned::Installer;

pub(super) struct Archive {
    path: PathBuf,
    /// Where each starts, and its length.
    members: HashMap<PathBuf, (u64, u64)>,
    /// Holds the plain copy of one that is compressed.
    _scratch: Scratch,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Vec<String>,
}

impl Archive {
    pub fn open(installer: &Installer, given: &Path) -> Result<Self> {
        let (scratch, mut path) = (installer.store.scratch()?, given.to_owned());
        let members = members(open(path.clone())?).or_else(|_| {
            path = scratch.path().join("plain");
            let mut plain = decompressed(BufReader::new(open(given.to_owned())?))?.take(MOST_BYTES);
            io::copy(&mut plain, &mut File::create(&path)?)?;
            members(File::open(&path)?)
        });
        let hint = "make it with `docker save --output FILE IMAGE`";
        let members = members.map_err(|it| {
            problem!("cannot read the archive {}: {it:#}", given.display()).hint(hint).misuse()
        })?;
        Ok(Self { path, members, _scratch: scratch })
    }

    /// Its configuration, and the names of its layers.
    pub fn image(&self, pinned: Option<&str>) -> Result<(Vec<u8>, Vec<String>)> {
        let mut all = Vec::new();
        for saved in json::<Vec<Saved>>(&whole(self.member("manifest.json")?)?, "manifest.json")? {
            let settings = whole(self.member(&saved.config)?)?;
            if pinned.is_none_or(|it| it == digest_of(Sha256::new_with_prefix(&settings))) {
                all.push((settings, saved.layers));
            }
        }
        match (all.len(), pinned) {
            (1, _) => Ok(all.remove(0)),
            (0, Some(digest)) => {
                bail!(
                    problem!("the archive does not hold {digest}, which engine.lock pins")
                        .hint("`engine lock` pins the present one")
                )
            }
            (count, _) => {
                bail!(problem!("the archive holds {count} images").hint("save only one in it").misuse())
            }
        }
    }

    pub fn member(&self, name: &str) -> Result<Take<File>> {
        let found = self.members.get(&without_dots(name.as_ref()));
        let (start, length) =
            found.with_context(|| format!("the archive has no {name}, so `docker save` did not make it"))?;
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(*start))?;
        Ok(file.take(*length))
    }
}

fn members(file: File) -> Result<HashMap<PathBuf, (u64, u64)>> {
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry?;
        let path = without_dots(&entry.path()?);
        match entry.link_name()? {
            // A layer that occurs twice.
            Some(target) => links.push((without_dots(&path.with_file_name(&*target)), path)),
            None => drop(members.insert(path, (entry.raw_file_position(), entry.size()))),
        }
    }
    let linked: Vec<_> =
        links.into_iter().filter_map(|(target, path)| Some((path, *members.get(&target)?))).collect();
    members.extend(linked);
    Ok(members)
}
