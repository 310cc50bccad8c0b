//! Merges a stage's trees into one list of plain files, which is all that a wheel can hold.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Problem, problem};
use engine_store::{Digest, MAX_LINKS};
use walkdir::WalkDir;

use super::field::breaks_line;

/// Links to folders multiply what they hold, so a few dozen could stand for billions of files.
const MAX_ENTRIES: usize = 1_000_000;

/// The wheel's files, by their names in it.
pub(super) type Files = BTreeMap<String, File>;

#[derive(Clone)]
pub(super) struct File {
    /// Where its bytes lie.
    pub source: PathBuf,
    pub size: u64,
    pub is_executable: bool,
    /// Which of the stage's trees it is from, and its path there unless it came packed.
    pub tree: Option<(usize, Option<PathBuf>)>,
    /// Its own name in the wheel, which is another than the one that a link gives it.
    pub real_name: Option<String>,
}

impl File {
    /// A file that the stage has written itself.
    pub fn at(source: PathBuf, is_executable: bool) -> Result<Self> {
        Ok(Self { size: source.metadata()?.len(), source, is_executable, tree: None, real_name: None })
    }
}

enum Entry {
    File(File),
    Link(PathBuf),
    Folder,
}

/// Every entry of every tree, by its name in the wheel. The root is "".
struct Merged(BTreeMap<String, Entry>);

/// The plain form of a key of `contents`: no slash at either end, and "" for the root.
pub(super) fn folder(name: &str) -> Result<String> {
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if name.starts_with('/') || parts.contains(&"..") {
        return Err(problem!("the folder {name:?} of `contents` is outside the wheel")
            .hint("name a folder from the wheel's root, such as \"my_package\", or \".\" for the root itself")
            .into());
    }
    member_name(Path::new(&parts.join("/")))
}

/// Refuses a name that installers would read as another.
pub(super) fn member_name(path: &Path) -> Result<String> {
    let fault = match path.to_str() {
        None => "it is not UTF-8",
        Some(name) if name.contains(breaks_line) => "it holds a control character",
        Some(name) if name.contains('\\') => "it holds a backslash",
        Some(name) => return Ok(name.into()),
    };
    Err(problem!("a wheel cannot hold the name {path:?}: {fault}").hint("rename it, or leave it out").into())
}

pub(super) fn collect(folders: &[String], trees: &[PathBuf], cancel: &Cancel) -> Result<Files> {
    let mut merged = Merged(BTreeMap::from([(String::new(), Entry::Folder)]));
    for (rank, (folder, tree)) in folders.iter().zip(trees).enumerate() {
        merged.add_tree(rank, folder, tree, cancel)?;
    }
    let mut files = Files::new();
    merged.flatten("", "", &mut Vec::new(), &mut files, &mut 0)?;
    Ok(files)
}

/// The `.dist-info` folder of each file that lies in one.
pub(super) fn dist_info_folders(files: &Files) -> impl Iterator<Item = &str> {
    files.keys().filter_map(|name| name.split('/').next()).filter(|name| name.ends_with(".dist-info"))
}

/// Refuses top folders of `contents` that would mislead an installer.
pub(super) fn check_top(files: &Files, stem: &str) -> Result<()> {
    const KINDS: [&str; 5] = ["scripts", "headers", "data", "purelib", "platlib"];
    if let Some(name) = dist_info_folders(files).next() {
        bail!(
            problem!(
                "`contents` holds {name}, but a wheel's one .dist-info folder is made from pyproject.toml"
            )
            .hint("leave it out: pick(tree, exclude = [\"*.dist-info/**\"])")
        );
    }
    // Installers move what lies in `STEM.data/KIND/`, and fail or disagree on anything else in a `.data` folder.
    let data = format!("{stem}.data");
    let is_misplaced = |name: &&String| match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [top, kind, _] if top == data => !KINDS.contains(&kind),
        [top, ..] => top.ends_with(".data"),
        [] => false,
    };
    let Some(name) = files.keys().find(is_misplaced) else { return Ok(()) };
    Err(problem!("`contents` holds {name}, which installers would not know where to put")
        .hint(format!("a wheel's one .data folder is {data}, and holds the folders {}", KINDS.join(", ")))
        .into())
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

pub(crate) fn leaf(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, leaf)| leaf)
}

fn parent(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl Merged {
    fn add_tree(&mut self, rank: usize, folder: &str, tree: &Path, cancel: &Cancel) -> Result<()> {
        let mut above = folder;
        while !above.is_empty() {
            self.add(above.into(), Entry::Folder)?;
            above = parent(above);
        }
        let walk = WalkDir::new(tree).min_depth(1).sort_by_file_name().into_iter();
        for found in walk.filter_entry(|found| found.file_name() != "__pycache__") {
            cancel.check()?;
            let found = found?;
            let name = member_name(&Path::new(folder).join(found.path().strip_prefix(tree)?))?;
            let status = found.metadata()?;
            let entry = if status.is_dir() {
                Entry::Folder
            } else if status.is_symlink() {
                Entry::Link(std::fs::read_link(found.path())?)
            } else {
                let is_executable = status.permissions().mode() & 0o100 != 0;
                let tree = Some((rank, Some(found.path().strip_prefix(tree)?.to_owned())));
                let (size, real_name) = (status.len(), Some(name.clone()));
                Entry::File(File { source: found.into_path(), size, is_executable, tree, real_name })
            };
            self.add(name, entry)?;
        }
        Ok(())
    }

    fn add(&mut self, name: String, entry: Entry) -> Result<()> {
        let Some(known) = self.0.get(&name) else {
            self.0.insert(name, entry);
            return Ok(());
        };
        let difference = match (known, &entry) {
            (Entry::Folder, Entry::Folder) => return Ok(()),
            (Entry::Link(one), Entry::Link(other)) if one == other => return Ok(()),
            (Entry::Link(_), Entry::Link(_)) => "the links have different targets",
            (Entry::File(one), Entry::File(other)) if !same_bytes(one, other)? => {
                "the files have different bytes"
            }
            (Entry::File(one), Entry::File(other)) if one.is_executable == other.is_executable => {
                return Ok(());
            }
            (Entry::File(_), Entry::File(_)) => "only one of the files is executable",
            (Entry::Folder, _) | (_, Entry::Folder) => "only one has a folder there",
            _ => "only one has a link there",
        };
        Err(problem!("two trees of `contents` disagree on {name}: {difference}")
            .hint("leave it out of one, with `exclude` in `source` or `pick`")
            .into())
    }

    /// Lists what lies in `folder` under the name `shown`, with copies in the place of links.
    /// `open` holds the folders that are being listed.
    fn flatten<'a>(
        &'a self,
        folder: &'a str,
        shown: &str,
        open: &mut Vec<&'a str>,
        files: &mut Files,
        count: &mut usize,
    ) -> Result<()> {
        open.push(folder);
        let prefix = join(folder, "");
        let below =
            self.0.range(prefix.clone()..).map_while(|(name, _)| Some((name, name.strip_prefix(&prefix)?)));
        for (name, leaf) in below.filter(|(_, leaf)| !leaf.is_empty() && !leaf.contains('/')) {
            *count += 1;
            if *count > MAX_ENTRIES {
                bail!(problem!("`contents` holds over {MAX_ENTRIES} entries, with links followed"));
            }
            match self.resolve(name, &mut 0)? {
                (_, Entry::File(file)) => drop(files.insert(join(shown, leaf), file.clone())),
                (real, _) if open.contains(&real) => bail!(self.bad_link(name, "a folder that holds it")),
                (real, _) => self.flatten(real, &join(shown, leaf), open, files, count)?,
            }
        }
        open.pop();
        Ok(())
    }

    /// The file or folder that an entry stands for. Links are followed in the wheel, never on disk.
    fn resolve<'a>(&'a self, name: &'a str, links: &mut usize) -> Result<(&'a str, &'a Entry), Problem> {
        let entry = &self.0[name];
        let Entry::Link(target) = entry else { return Ok((name, entry)) };
        *links += 1;
        if *links > MAX_LINKS {
            return Err(self.bad_link(name, "a loop of links"));
        }
        let outside = || self.bad_link(name, "outside the wheel");
        let missing = || self.bad_link(name, "not in the wheel");
        let mut at = parent(name);
        for part in target {
            at = match part.to_str().ok_or_else(missing)? {
                "/" => return Err(outside()),
                _ if !matches!(self.0[at], Entry::Folder) => return Err(missing()),
                "." => at,
                ".." if at.is_empty() => return Err(outside()),
                ".." => parent(at),
                part => self.resolve(self.0.get_key_value(&join(at, part)).ok_or_else(missing)?.0, links)?.0,
            };
        }
        Ok((at, &self.0[at]))
    }

    fn bad_link(&self, name: &str, fault: &str) -> Problem {
        let problem = match &self.0[name] {
            Entry::Link(target) => problem!("{name} is a link to {}, which is {fault}", target.display()),
            _ => problem!("links lead back to the folder {name} from inside it"),
        };
        problem.hint("a wheel holds a copy in the place of each link: add the target to `contents` and link to it by a relative path, or leave the link out")
    }
}

fn same_bytes(one: &File, other: &File) -> Result<bool> {
    Ok(one.size == other.size && digest_of(&one.source)? == digest_of(&other.source)?)
}

pub(super) fn digest_of(path: &Path) -> Result<Digest> {
    let reader = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(blake3::Hasher::new().update_reader(reader)?.finalize().into())
}
