//! Follows the needed libraries of a wheel's native files, and decides where each will come from.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_store::Digest;
use globset::GlobSet;

use super::contents::{File, Files, digest_of, leaf};
use super::native::Binary;
use super::policy;
use super::search::Search;
use crate::elf::Elf;
use crate::problem;
use crate::request::Libraries;
use crate::tree::without_dots;

/// A native file that the wheel will hold.
pub(super) struct Member {
    /// Its name in the wheel. A bundled library has only its own file name so far.
    pub name: String,
    pub file: File,
    pub elf: Elf,
    /// The folder of the wheel that is installed as one with it, or "" for site-packages.
    pub zone: String,
    pub bundled: Option<Bundled>,
    /// What becomes of each library that it needs.
    pub needs: Vec<(String, Need)>,
    /// The stage that made it, and its folder there.
    made: Option<(usize, PathBuf)>,
    /// The run path that it gets from the file that needs it.
    inherited: Vec<PathBuf>,
}

/// Where a bundled library came from.
#[derive(Clone)]
pub(super) struct Bundled {
    /// Its path in a sandbox, or its name in the wheel.
    pub origin: PathBuf,
    pub digest: Digest,
    needed_by: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// Left to the machine that the wheel is installed on.
    Outside,
    /// libpython: the interpreter has its symbols, and may have no such file.
    Dropped,
    Member(usize),
}

pub(super) struct Follower<'a> {
    members: Vec<Member>,
    /// The members that `contents` holds, by file name and by soname.
    held: HashMap<String, Vec<usize>>,
    search: Search<'a>,
    libraries: &'a Libraries,
    external: &'a GlobSet,
}

impl<'a> Follower<'a> {
    pub fn new(search: Search<'a>, libraries: &'a Libraries, external: &'a GlobSet) -> Self {
        Self { members: Vec::new(), held: HashMap::new(), search, libraries, external }
    }

    pub fn follow(mut self, files: &Files, binaries: &[&Binary]) -> Result<Vec<Member>> {
        for binary in binaries {
            let (name, file) = (binary.name.clone(), files[&binary.name].clone());
            let Some(elf) = Elf::read(&file.source) else { continue };
            for known in BTreeSet::from_iter([leaf(&name)].into_iter().chain(elf.soname.as_deref())) {
                self.held.entry(known.to_owned()).or_default().push(self.members.len());
            }
            let made = file.tree.as_ref().and_then(|(tree, path)| {
                let (at, view) = self.libraries.makers.get(*tree)?.as_ref()?;
                Some((*view, at.join(path.parent()?)))
            });
            let (zone, needs, inherited) = (installed(&name).0.to_owned(), Vec::new(), Vec::new());
            self.members.push(Member { name, file, elf, zone, bundled: None, needs, made, inherited });
        }
        let mut at = 0;
        while let Some(member) = self.members.get(at) {
            for needed in member.elf.needed().map(str::to_owned).collect::<Vec<_>>() {
                let need = self
                    .decide(at, &needed)
                    .with_context(|| format!("{} needs {needed}", self.describe(at)))?;
                self.members[at].needs.push((needed, need));
            }
            at += 1;
        }
        Ok(self.members)
    }

    fn decide(&mut self, at: usize, needed: &str) -> Result<Need> {
        let (member, name) = (&self.members[at], leaf(needed));
        if policy::is_python(name) {
            return Ok(if member.is_program() { Need::Outside } else { Need::Dropped });
        }
        if policy::is_never_bundled(name) || self.external.is_match(name) {
            return Ok(Need::Outside);
        }
        let held = self.held(at, name);
        if let Some(held) = held.filter(|held| self.members[*held].zone == member.zone) {
            return Ok(Need::Member(held));
        }
        if policy::is_allowed(name) {
            return Ok(Need::Outside);
        }
        if let Some(held) = held.map(|held| &self.members[held]) {
            // No relative path leads from one zone to another, so this one gets a copy.
            let (source, made) = (held.file.source.clone(), held.made.clone());
            let from =
                Bundled { origin: held.name.clone().into(), digest: digest_of(&source)?, needed_by: at };
            return self.bundle(name, source, from, made, Vec::new());
        }

        let folder = member.made.as_ref().map(|(_, folder)| folder);
        let entries =
            needed.rsplit_once('/').map(|(folder, _)| folder).into_iter().chain(member.elf.run_path());
        let mut run_path: Vec<PathBuf> = entries
            .filter_map(|entry| match after_origin(entry) {
                Some(rest) => Some(folder?.join(rest)),
                None => entry.starts_with('/').then(|| entry.into()),
            })
            .collect();
        // A library's own neighbours come before what it inherits, as they would have when it was linked.
        run_path.extend(folder.filter(|_| member.bundled.is_some()).cloned());
        run_path.extend(member.inherited.iter().cloned());
        let view = member.made.as_ref().map(|(view, _)| *view);
        let Some(found) = self.search.find(name, &member.elf, view, &run_path)? else {
            let stage = view.map(|view| format!("stage `{}`", self.libraries.views[view].stage));
            let pattern = name.find(".so").map_or(name.to_owned(), |end| format!("{}.so*", &name[..end]));
            bail!(
                problem!(
                    "it is not in the wheel, nor in the inputs, runtime or tools of the stages behind it"
                )
                .hint(match stage {
                    Some(stage) => format!(
                        "to bundle it, let {stage} install it into $out, or have it in `inputs` or `runtime`"
                    ),
                    None => "to ship it, add it to `contents`".to_owned(),
                })
                .hint(format!("if the wheel's users have it already, pass `external = [{pattern:?}]`"))
            );
        };
        let made = found.path.parent().map(|folder| (found.view, folder.to_owned()));
        let from = Bundled { origin: found.path, digest: found.digest, needed_by: at };
        self.bundle(name, found.copy, from, made, run_path)
    }

    /// The file of `contents` that is this library: the one that the run path leads to, or else the nearest.
    fn held(&self, at: usize, name: &str) -> Option<usize> {
        let member = &self.members[at];
        let folder = member.folder();
        let own = member.elf.run_path().filter_map(after_origin).filter(|_| member.bundled.is_none());
        let reached: Vec<_> = own.map(|rest| without_dots(&folder.join(rest))).collect();
        let fitting = self.held.get(name)?.iter().copied();
        fitting.filter(|other| self.members[*other].elf.machine == member.elf.machine).min_by_key(|other| {
            let other = &self.members[*other];
            let rank = reached.iter().position(|folder| folder == other.folder()).unwrap_or(usize::MAX);
            let distance = relative(folder, other.folder()).components().count();
            (other.zone != member.zone, rank, leaf(&other.name) != name, distance)
        })
    }

    /// One library is bundled once in a zone, under however many names it is needed.
    fn bundle(
        &mut self,
        name: &str,
        source: PathBuf,
        from: Bundled,
        made: Option<(usize, PathBuf)>,
        inherited: Vec<PathBuf>,
    ) -> Result<Need> {
        let zone = self.members[from.needed_by].zone.clone();
        let is_same = |other: &Member| {
            other.zone == zone && other.bundled.as_ref().is_some_and(|it| it.digest == from.digest)
        };
        if let Some(known) = self.members.iter().position(is_same) {
            return Ok(Need::Member(known));
        }
        let elf = Elf::read(&source).context("it is not an ELF file")?;
        let name = leaf(elf.soname.as_deref().unwrap_or(name)).to_owned();
        let (file, bundled) = (File::at(source, true)?, Some(from));
        self.members.push(Member { name, file, elf, zone, bundled, needs: Vec::new(), made, inherited });
        Ok(Need::Member(self.members.len() - 1))
    }

    fn describe(&self, at: usize) -> String {
        match &self.members[at].bundled {
            Some(from) => format!("{} needs {}, which", self.describe(from.needed_by), from.origin.display()),
            None => self.members[at].name.clone(),
        }
    }
}

impl Member {
    /// Its folder in its zone, once installed.
    pub fn folder(&self) -> &Path {
        Path::new(installed(&self.name).1).parent().unwrap_or(Path::new(""))
    }

    pub fn is_program(&self) -> bool {
        self.elf.loader.is_some() && !leaf(&self.name).contains(".so")
    }

    /// The members that it needs.
    pub fn links(&self) -> impl Iterator<Item = usize> {
        self.needs.iter().filter_map(|(_, need)| if let Need::Member(at) = need { Some(*at) } else { None })
    }
}

/// A file's zone, and its path in that zone. A script counts as being in site-packages, where it is
/// moved if it needs a library of the wheel.
fn installed(name: &str) -> (&str, &str) {
    match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [top, "purelib" | "platlib" | "scripts", rest] if top.ends_with(".data") => ("", rest),
        [top, _, rest] if top.ends_with(".data") => name.split_at(name.len() - rest.len()),
        _ => ("", name),
    }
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
