//! Which paths under a folder an import looks at.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use bincode::{Decode, Encode};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Selection {
    Everything,
    /// These names, where they exist. The folder itself is not listed.
    Only(BTreeMap<Vec<u8>, Selection>),
}

impl Selection {
    pub const NOTHING: Self = Self::Only(BTreeMap::new());

    /// Adds one file, link or folder, without what lies in it. No link is followed on the way.
    pub fn add(&mut self, path: &Path) -> &mut Self {
        path.components().fold(self, |selection, component| match (selection, component) {
            (Self::Only(names), Component::Normal(name)) => {
                names.entry(name.as_bytes().to_vec()).or_insert(Self::NOTHING)
            }
            (selection, _) => selection,
        })
    }

    /// Without what lies neither on the way to one of these paths nor under it.
    pub fn narrowed(&self, paths: &[&[&str]]) -> Self {
        let Self::Only(names) = self else { return Self::Everything };
        let mut ways = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            let [first, rest @ ..] = path else { return self.clone() };
            ways.entry(first.as_bytes().to_vec()).or_default().push(rest);
        }
        let narrow =
            |(name, rest): (Vec<u8>, Vec<_>)| Some((name.clone(), names.get(&name)?.narrowed(&rest)));
        Self::Only(ways.into_iter().filter_map(narrow).collect())
    }

    /// Adds a folder with all that it holds, now and later.
    pub fn add_whole(&mut self, path: &Path) {
        *self.add(path) = Self::Everything;
    }
}
