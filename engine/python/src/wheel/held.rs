//! The native files that a wheel holds before repair, with each library once under all its names.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use engine_base::elf::Elf;
use engine_core::model::Libraries;

use super::contents::{File, Files, digest_of, leaf};
use super::layout::{self, installed, relative};
use super::native::Binary;
use super::scripts;

pub(super) struct HeldFile {
    pub name: String,
    /// The names of the links to it, or of the copies that took their place.
    pub aliases: Vec<String>,
    pub file: File,
    pub elf: Rc<Elf>,
    /// The view of the stage that made it.
    pub view: Option<usize>,
    /// Its folder there, unless it came packed in a wheel.
    pub made_in: Option<PathBuf>,
}

impl HeldFile {
    /// Some libraries can be run too.
    pub fn is_program(&self) -> bool {
        self.elf.loader.is_some() && !(self.elf.soname.is_some() && leaf(&self.name).contains(".so"))
    }

    /// A program in `scripts` counts as being in site-packages, where it is moved if it needs a library there.
    pub fn zone(&self) -> &str {
        if self.is_program() && scripts::name(&self.name).is_some() { "" } else { installed(&self.name).0 }
    }
}

pub(super) struct Held {
    pub files: Vec<HeldFile>,
    /// By file name, alias and soname.
    named: HashMap<String, Vec<usize>>,
    /// By zone and path, aliases too.
    placed: HashMap<(String, PathBuf), usize>,
}

impl Held {
    pub fn new(files: &Files, binaries: &[&Binary], libraries: &Libraries) -> Result<Self> {
        let mut groups = BTreeMap::<_, Vec<HeldFile>>::new();
        for binary in binaries {
            let (name, file) = (binary.name.clone(), files[&binary.name].clone());
            let Some(elf) = Elf::read(&file.source).map(Rc::new) else { continue };
            let maker = file.tree.as_ref().and_then(|(tree, _)| libraries.makers.get(*tree)?.as_ref());
            let path = file.tree.as_ref().and_then(|(_, path)| path.as_deref());
            let made_in = maker.zip(path.and_then(Path::parent)).map(|((at, _), folder)| at.join(folder));
            let view = maker.map(|(_, view)| *view);
            let held = HeldFile { name, aliases: Vec::new(), file, elf, view, made_in };
            let is_library = binary.module_suffix.is_none()
                && !held.is_program()
                && held.elf.machine.1
                && !held.elf.entries.is_empty();
            let identity = if is_library { held.file.source.clone() } else { held.name.clone().into() };
            groups.entry((held.zone().to_owned(), is_library, identity)).or_default().push(held);
        }
        let mut all = Self { files: Vec::new(), named: HashMap::new(), placed: HashMap::new() };
        let mut merged = merge_copies(groups.into_iter().map(|((_, is_library, _), it)| (is_library, it)))?;
        merged.sort_by(|one, other| one.name.cmp(&other.name));
        merged.into_iter().for_each(|file| all.add(file));
        Ok(all)
    }

    fn add(&mut self, file: HeldFile) {
        let (at, names) = (self.files.len(), || file.aliases.iter().chain([&file.name]));
        for name in names().map(|name| leaf(name)).chain(file.elf.soname.as_deref()) {
            let known = self.named.entry(name.to_owned()).or_default();
            known.extend((known.last() != Some(&at)).then_some(at));
        }
        self.placed
            .extend(names().map(|name| installed(name)).map(|(zone, path)| ((zone.into(), path.into()), at)));
        self.files.push(file);
    }

    pub fn at(&self, zone: &str, path: &Path) -> Option<usize> {
        self.placed.get(&(zone.to_owned(), path.to_owned())).copied()
    }

    /// The files that can stand for a library of this name, the nearest to `needer` first.
    pub fn named(&self, name: &str, needer: &HeldFile) -> Vec<usize> {
        let mut fitting = self.named.get(name).cloned().unwrap_or_default();
        fitting.retain(|at| self.files[*at].elf.machine == needer.elf.machine);
        fitting.sort_by_key(|at| {
            let other = &self.files[*at];
            let distance = relative(layout::folder(&needer.name), layout::folder(&other.name));
            (other.zone() != needer.zone(), leaf(&other.name) != name, distance.components().count())
        });
        fitting
    }
}

/// Each group is one file with the links to it. A back end packs links as copies, so libraries with the same
/// bytes, folder and stem are one too.
fn merge_copies(groups: impl Iterator<Item = (bool, Vec<HeldFile>)>) -> Result<Vec<HeldFile>> {
    let (mut alike, mut merged) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (is_library, group) in groups {
        let first = &group[0];
        match leaf(&first.name).find(".so").filter(|_| is_library) {
            Some(end) => {
                let stem = first.name[..first.name.len() - leaf(&first.name).len() + end].to_owned();
                alike.entry((stem, first.file.size)).or_default().push(group);
            }
            None => merged.push(group),
        }
    }
    for groups in alike.into_values() {
        let (mut same, has_rivals) = (BTreeMap::<_, Vec<_>>::new(), groups.len() > 1);
        for group in groups {
            let digest = has_rivals.then(|| digest_of(&group[0].file.source)).transpose()?;
            same.entry(digest).or_default().extend(group);
        }
        merged.extend(same.into_values());
    }
    Ok(merged.into_iter().map(one_of).collect())
}

/// The bytes stay in the real file's folder, where its `$ORIGIN` is right, under the name that others ask for.
fn one_of(mut names: Vec<HeldFile>) -> HeldFile {
    let real = |it: &HeldFile| it.file.real_name.clone().unwrap_or_else(|| it.name.clone());
    names.sort_by_key(|it| {
        let is_beside = layout::folder(&real(it)) == layout::folder(&it.name);
        (is_beside, it.elf.soname.as_deref() == Some(leaf(&it.name)), real(it) == it.name, it.name.len())
    });
    let chosen = names.pop().expect("a group is not empty");
    HeldFile { aliases: names.into_iter().map(|it| it.name).collect(), ..chosen }
}
