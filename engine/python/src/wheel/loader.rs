//! What the loader would do with one of a wheel's files, in the sandbox where it was made.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use engine_base::elf::Elf;
use engine_base::paths::without_dots;
use engine_base::{Problem, problem};
use engine_store::Digest;
use globset::GlobSet;

use super::contents::{digest_of, leaf};
use super::held::{Held, HeldFile};
use super::image::Image;
use super::layout::{self, after_origin, installed};
use super::search::{Found, Search};
use super::{frameworks, policy};

/// The files that loading one brings in. The first is that one.
pub(super) type Load = Vec<Loaded>;

/// The files of a load, by the names under which the loader knows them.
type Names = HashMap<String, usize>;

pub(super) struct Loaded {
    pub object: Object,
    /// The file that needed it first.
    pub parent: Option<usize>,
    pub links: Vec<Link>,
}

pub(super) enum Object {
    Held(usize),
    Found(Found),
}

/// One needed library.
pub(super) struct Link {
    pub name: String,
    pub target: Target,
    /// Whether the loader would find it. If not, engine has taken the likeliest file of that name.
    pub is_exact: bool,
}

impl Link {
    /// Its library, if that lies outside the wheel.
    pub fn found<'l>(&self, load: &'l Load) -> Option<&'l Found> {
        let Target::Loaded(at) = self.target else { return None };
        if let Object::Found(found) = &load[at].object { Some(found) } else { None }
    }

    /// Whether its library is neither the wheel's nor the system's.
    pub fn reaches_out(&self, load: &Load) -> bool {
        self.found(load).is_some() || matches!(self.target, Target::Missing(_))
    }
}

pub(super) enum Target {
    Loaded(usize),
    /// Left to the machine that the wheel is installed on, or to a package there, in this folder of site-packages.
    Outside(Option<PathBuf>),
    /// libpython: the interpreter has its symbols, and may have no such file.
    Dropped,
    /// It is an error only if the wheel comes to hold the file that needs it.
    Missing(Box<Problem>),
}

/// What a load does with a second library of one name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Namesakes {
    /// It takes the first in its place, as the loader does.
    First,
    /// It gives each file its own, so that a library is the same whichever file loads it.
    Own,
}

pub(super) struct Loader<'a> {
    pub held: &'a Held,
    pub search: &'a Search<'a>,
    external: &'a GlobSet,
    /// Whether every system has a library.
    is_allowed: fn(&str) -> bool,
    /// Whether a file of the wheel is the same build as a library outside it.
    compared: RefCell<HashMap<(usize, Digest), bool>>,
}

impl<'a> Loader<'a> {
    pub fn new(
        held: &'a Held,
        search: &'a Search,
        external: &'a GlobSet,
        is_allowed: fn(&str) -> bool,
    ) -> Self {
        Self { held, search, external, is_allowed, compared: RefCell::default() }
    }

    pub fn load(&self, root: usize, namesakes: Namesakes) -> Result<Load> {
        let mut load = vec![Loaded { object: Object::Held(root), parent: None, links: Vec::new() }];
        let (mut names, mut at) = (Names::new(), 0);
        while at < load.len() {
            let elf = self.elf(&load[at].object);
            elf.soname.iter().for_each(|name| _ = names.entry(name.clone()).or_insert(at));
            for name in elf.needed() {
                let exact = |target| Link { name: name.to_owned(), target, is_exact: true };
                // A program has no interpreter to give libpython's symbols, to it or to its libraries.
                let is_python = policy::is_python(leaf(name));
                let is_for_program = is_python
                    && self.held.files[root].is_program()
                    && !load[0].links.iter().any(|link| policy::is_python(leaf(&link.name)));
                if is_for_program {
                    let mut link = self.link(&mut load, at, name, &mut names)?;
                    if let Target::Missing(_) = link.target {
                        link.target = Target::Outside(None);
                    }
                    load[0].links.push(link);
                }
                let link = match names.get(name) {
                    _ if is_for_program && at == 0 => continue,
                    _ if is_python => exact(Target::Dropped),
                    Some(first) if namesakes == Namesakes::First => exact(Target::Loaded(*first)),
                    _ => self.link(&mut load, at, name, &mut names)?,
                };
                load[at].links.push(link);
            }
            at += 1;
        }
        Ok(load)
    }

    pub fn elf(&self, object: &Object) -> Rc<Elf> {
        match object {
            Object::Held(at) => self.held.files[*at].elf.clone(),
            Object::Found(found) => found.elf.clone(),
        }
    }

    pub fn digest(&self, object: &Object) -> Result<Digest> {
        match object {
            Object::Held(at) => digest_of(&self.held.files[*at].file.source),
            Object::Found(found) => Ok(found.digest),
        }
    }

    /// Its name in the wheel, or its path in a sandbox.
    pub fn origin(&self, object: &Object) -> PathBuf {
        match object {
            Object::Held(at) => self.held.files[*at].name.clone().into(),
            Object::Found(found) => found.path.clone(),
        }
    }

    fn link(&self, load: &mut Load, at: usize, needed: &str, names: &mut Names) -> Result<Link> {
        let link = |target, is_exact| Ok(Link { name: needed.to_owned(), target, is_exact });
        let (name, needer) = (leaf(needed), self.nearest_held(load, at));
        // A framework's library is followed in any case, to learn which runtimes come with it.
        let is_framework = frameworks::of_library(name).is_some();
        if policy::is_never_bundled(name) || (self.external.is_match(name) && !is_framework) {
            return link(Target::Outside(None), true);
        }
        let held = self.held.named(name, needer).first().copied();
        if (self.is_allowed)(name) && held.is_none_or(|it| self.held.files[it].zone() != needer.zone()) {
            return link(Target::Outside(None), true);
        }
        let folders = self.folders(load, at, needed);
        let on_path = self.on_run_path(&folders, name, needer)?;
        // A system's library is bundled only if the wheel holds it.
        let on_path = on_path.filter(|it| matches!(it, Object::Held(_)) || !(self.is_allowed)(name));
        let (object, is_exact) = match (on_path, names.get(needed), held) {
            (Some(object), ..) => (object, true),
            (None, Some(loaded), _) => return link(Target::Loaded(*loaded), true),
            (None, None, Some(held)) => (Object::Held(held), false),
            (None, None, None) => match self.guess(load, at, name, &folders) {
                Ok(found) => (Object::Found(found), false),
                Err(problem) if problem.is_damage() => return Err((*problem).into()),
                Err(problem) => return link(Target::Missing(problem), false),
            },
        };
        let is_same = |other: &Loaded| match (&other.object, &object) {
            (Object::Held(one), Object::Held(other)) => one == other,
            (Object::Found(one), Object::Found(other)) => one.digest == other.digest,
            _ => false,
        };
        let target = load.iter().position(is_same).unwrap_or_else(|| {
            load.push(Loaded { object, parent: Some(at), links: Vec::new() });
            load.len() - 1
        });
        if is_exact {
            names.entry(needed.to_owned()).or_insert(target);
        }
        link(Target::Loaded(target), is_exact)
    }

    /// The file itself if the wheel holds it, or else the last such on the way to it.
    fn nearest_held(&self, load: &Load, at: usize) -> &'a HeldFile {
        let held =
            lineage(load, at).find_map(|it| if let Object::Held(at) = it.object { Some(at) } else { None });
        &self.held.files[held.expect("a load starts with a file of the wheel")]
    }

    /// The view in which a file lay, and its folder there.
    fn place<'o>(&'o self, object: &'o Object) -> (Option<usize>, Option<&'o Path>) {
        match object {
            Object::Held(at) => (self.held.files[*at].view, self.held.files[*at].made_in.as_deref()),
            Object::Found(found) => (Some(found.view), found.path.parent()),
        }
    }

    /// Where the loader looks: in the folder that the name holds, or else in the file's run path and in those
    /// that it inherits.
    fn folders(&self, load: &Load, at: usize, needed: &str) -> Vec<Folder> {
        let own = &load[at].object;
        let mut folders = Vec::new();
        let mut add = |object: &Object, entry: &str| {
            let (view, made_in) = self.place(object);
            let rest = after_origin(entry);
            if let (Object::Held(at), Some(rest)) = (object, rest) {
                let name = &self.held.files[*at].name;
                let path = without_dots(&layout::folder(name).join(rest));
                folders.push(Folder::InWheel(installed(name).0.to_owned(), path));
            }
            let path = match rest {
                Some(rest) => made_in.map(|folder| folder.join(rest)),
                None => entry.starts_with('/').then(|| entry.into()),
            };
            folders.extend(path.map(|path| Folder::InView(view, path)));
        };
        needed.rsplit_once('/').into_iter().for_each(|(folder, _)| add(own, folder));
        let elf = self.elf(own);
        elf.run_path().for_each(|entry| add(own, entry));
        for above in lineage(load, at).skip(1).filter(|_| !elf.has_private_run_path()) {
            let elf = self.elf(&above.object);
            if !elf.has_private_run_path() {
                elf.run_path().for_each(|entry| add(&above.object, entry));
            }
        }
        folders
    }

    /// Every file of a load is for the same processor as `near`.
    fn on_run_path(&self, folders: &[Folder], name: &str, near: &HeldFile) -> Result<Option<Object>> {
        for folder in folders {
            match folder {
                Folder::InWheel(zone, path) => {
                    let fits = |at: &usize| self.held.files[*at].elf.machine == near.elf.machine;
                    if let Some(held) = self.held.at(zone, &path.join(name)).filter(fits) {
                        return Ok(Some(Object::Held(held)));
                    }
                }
                Folder::InView(Some(view), path) => {
                    if let Some(found) = self.search.in_folder(*view, path, name, &near.elf)? {
                        return self.held_or(found, name, near).map(Some);
                    }
                }
                Folder::InView(None, _) => {}
            }
        }
        Ok(None)
    }

    /// The wheel may hold the very library that a run path leads to.
    fn held_or(&self, found: Found, name: &str, near: &HeldFile) -> Result<Object> {
        for at in self.held.named(name, near) {
            if !self.compared.borrow().contains_key(&(at, found.digest)) {
                let (own, other) =
                    (&self.held.files[at].file.source, self.search.copy(found.view, found.digest)?);
                let is_same =
                    digest_of(own)? == found.digest || Image::read(own)?.is_same_build(&Image::read(&other)?);
                self.compared.borrow_mut().insert((at, found.digest), is_same);
            }
            if self.compared.borrow()[&(at, found.digest)] {
                return Ok(Object::Held(at));
            }
        }
        Ok(Object::Found(found))
    }

    fn guess(&self, load: &Load, at: usize, name: &str, searched: &[Folder]) -> Result<Found, Box<Problem>> {
        let (own, view) = (&load[at].object, self.place(&load[at].object).0);
        let path =
            |folder: &Folder| if let Folder::InView(_, path) = folder { Some(path.clone()) } else { None };
        let mut folders: Vec<_> = searched.iter().filter_map(path).collect();
        // The linker would have found it beside the library, or through the run paths of those above.
        for above in lineage(load, at) {
            let is_found = matches!(above.object, Object::Found(_));
            folders.extend(self.place(&above.object).1.filter(|_| is_found).map(Path::to_owned));
            let theirs = above.parent.into_iter().flat_map(|parent| self.folders(load, parent, name));
            folders.extend(theirs.filter_map(|it| path(&it)));
        }
        // Its own view first, and then the others.
        for view in view.into_iter().chain((0..self.search.views.len()).filter(|at| Some(*at) != view)) {
            let found = self.search.guess(view, name, &self.elf(own), &folders);
            if let Some(found) = found.map_err(|error| Problem::of(&error))? {
                return Ok(found);
            }
        }
        let remedy = match view.map(|view| &self.search.views[view].stage) {
            Some(stage) => format!(
                "to bundle it, let stage `{stage}` install it into $out, or have it in `inputs` or `runtime`"
            ),
            None => "to ship it, add it to `contents`".to_owned(),
        };
        let pattern = name.find(".so").map_or(name.to_owned(), |end| format!("{}.so*", &name[..end]));
        Err(problem!("it is not in the wheel, nor in the inputs, runtime or tools of the stages behind it")
            .hint(remedy)
            .hint(format!("if the wheel's users have it already, pass `external = [{pattern:?}]`"))
            .into())
    }
}

enum Folder {
    /// In a zone of the installed wheel.
    InWheel(String, PathBuf),
    InView(Option<usize>, PathBuf),
}

/// A file, the one that needed it first, and so on.
pub(super) fn lineage(load: &Load, at: usize) -> impl Iterator<Item = &Loaded> {
    std::iter::successors(Some(&load[at]), |it| Some(&load[it.parent?]))
}

/// The files that `from` brings in, with itself first. It does not go on from those that `is_end` accepts.
pub(super) fn reached(load: &Load, from: usize, is_end: impl Fn(usize) -> bool) -> Vec<usize> {
    let (mut all, mut next) = (vec![from], 0);
    while let Some(&at) = all.get(next) {
        for link in load[at].links.iter().filter(|_| !is_end(at)) {
            if let Target::Loaded(other) = link.target
                && !all.contains(&other)
            {
                all.push(other);
            }
        }
        next += 1;
    }
    all
}
