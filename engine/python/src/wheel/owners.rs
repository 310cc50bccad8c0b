//! Which pinned package a library comes from.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_core::model::{Libraries, Package, is_library};
use engine_core::tools::pinned::inventory;
use engine_store::{Digest, Node, Store};

use super::headers::{Dependency, Headers};
use super::layout::relative;
use crate::requirement::normalise;

/// An installed Python package.
pub(super) struct Distribution {
    pub name: String,
    pub version: String,
    pub about: Headers,
    /// Its files, from site-packages.
    files: BTreeSet<PathBuf>,
    /// The folders that it has there.
    tops: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Owners {
    distributions: Vec<Distribution>,
    /// For each library: the Python packages that have it, each with its folder from site-packages.
    python: HashMap<Digest, Vec<(usize, PathBuf)>>,
    conda: HashMap<Digest, Package>,
}

impl Owners {
    pub fn read(store: &Store, libraries: &Libraries) -> Result<Self> {
        let mut owners = Self::default();
        let toolchains: BTreeSet<_> = libraries.views.iter().flat_map(|view| &view.pinned).collect();
        for (at, tree) in toolchains {
            owners.add(&Toolchain { store, at, tree: *tree })?;
        }
        Ok(owners)
    }

    pub fn python(&self, library: Digest) -> impl Iterator<Item = (&Distribution, &Path)> {
        let all = self.python.get(&library).into_iter().flatten();
        all.map(|(at, folder)| (&self.distributions[*at], folder.as_path()))
    }

    pub fn conda(&self, library: Digest) -> Option<&Package> {
        self.conda.get(&library)
    }

    /// These packages, and all that installing them brings along.
    pub fn brought_by(&self, mut pending: Vec<Dependency>) -> BTreeSet<String> {
        let mut seen = BTreeSet::new();
        while let Some((name, extras)) = pending.pop() {
            if seen.insert((name.clone(), extras.clone())) {
                let installed = self.distributions.iter().filter(|it| it.name == name);
                pending.extend(installed.flat_map(|it| it.about.dependencies(&extras)));
            }
        }
        seen.into_iter().map(|(name, _)| name).collect()
    }

    fn add(&mut self, toolchain: &Toolchain) -> Result<()> {
        let first = self.distributions.len();
        let mut site = None;
        for python in toolchain.names("lib".as_ref())?.iter().filter(|it| it.starts_with("python3")) {
            let folder = Path::new("lib").join(python).join("site-packages");
            // conda also links `python3.1` to later versions.
            if let Some(Node::Folder(tree)) = toolchain.find(&folder)? {
                site = Some((folder, tree));
            }
        }
        if let Some((site, tree)) = &site {
            for name in toolchain.names(site)? {
                self.distributions.extend(Distribution::read(toolchain, site, &name)?);
            }
            let leaves = toolchain.store.leaves(*tree)?;
            for (path, _) in leaves.iter().filter(|(path, _)| path.file_name().is_some_and(is_library)) {
                let Some(Node::File { digest, .. }) = toolchain.find(&site.join(path))? else { continue };
                let owner = owner_of(&self.distributions[first..], path);
                let folder = path.parent().unwrap_or(path).to_owned();
                self.python.entry(digest).or_default().extend(owner.map(|at| (first + at, folder)));
            }
        }
        for listed in inventory::read(toolchain.store, toolchain.tree)? {
            let is_its = |at: &usize| listed.distributions.contains(&self.distributions[*at].name);
            let own: Vec<_> = (first..self.distributions.len()).filter(is_its).collect();
            for path in &listed.libraries {
                let Some(Node::File { digest, .. }) = toolchain.find(path)? else { continue };
                self.conda.insert(digest, listed.package.clone());
                let folder = site.as_ref().map(|(site, _)| relative(site, path.parent().unwrap_or(path)));
                let places = own.iter().filter_map(|at| Some((*at, folder.clone()?)));
                self.python.entry(digest).or_default().extend(places);
            }
        }
        Ok(())
    }
}

/// conda's packages add links that `RECORD` does not list, so a file may also belong to its folder's only owner.
fn owner_of(distributions: &[Distribution], path: &Path) -> Option<usize> {
    distributions.iter().position(|it| it.files.contains(path)).or_else(|| {
        let top = path.iter().next()?.to_str()?;
        let mut owners = distributions.iter().enumerate().filter(|(_, it)| it.tops.contains(top));
        owners.next().filter(|_| owners.next().is_none()).map(|(at, _)| at)
    })
}

impl Distribution {
    /// `None` unless `entry` is the folder that describes a package.
    fn read(toolchain: &Toolchain, site: &Path, entry: &str) -> Result<Option<Self>> {
        let Some((name, version)) = inventory::distribution(entry) else { return Ok(None) };
        let text =
            |file: &str| text_of(toolchain.store, toolchain.find(&site.join(entry).join(file))?.as_ref());
        let about = Headers::read(&(text("METADATA")? + &text("PKG-INFO")?));
        let files: BTreeSet<PathBuf> =
            record_rows(&text("RECORD")?).flatten().filter_map(|row| Some(row.get(0)?.into())).collect();
        let mut tops: BTreeSet<_> = text("top_level.txt")?.lines().map(str::to_owned).collect();
        tops.extend(files.iter().filter_map(|file| Some(file.iter().next()?.to_str()?.to_owned())));
        tops.insert(name.replace('-', "_"));
        let name = about.first("Name").and_then(normalise).unwrap_or(name);
        Ok(Some(Self { name, version, about, files, tops }))
    }
}

struct Toolchain<'a> {
    store: &'a Store,
    at: &'a Path,
    tree: Digest,
}

impl Toolchain<'_> {
    fn find(&self, path: &Path) -> Result<Option<Node>> {
        Ok(self.store.find(self.tree, path, Some(self.at))?)
    }

    fn names(&self, folder: &Path) -> Result<Vec<String>> {
        let Some(Node::Folder(folder)) = self.find(folder)? else { return Ok(Vec::new()) };
        Ok(self.store.tree(folder)?.keys().map(|name| name.to_string_lossy().into_owned()).collect())
    }
}

/// A file that is missing is empty.
pub(crate) fn text_of(store: &Store, file: Option<&Node>) -> Result<String> {
    let Some(Node::File { digest, .. }) = file else { return Ok(String::new()) };
    Ok(String::from_utf8_lossy(&store.read(*digest)?).into_owned())
}

pub(crate) fn record_rows(record: &str) -> csv::StringRecordsIntoIter<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record.as_bytes()).into_records()
}
