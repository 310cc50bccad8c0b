//! Decides from what each of a wheel's files would load which libraries the wheel must hold, and who links to which.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use engine_base::elf::Elf;
use engine_core::model::Job;
use engine_store::Digest;

use super::contents::{File, leaf};
use super::layout;
use super::loader::{Link, Load, Loaded, Loader, Object, Target, lineage, reached};
use crate::warning::Warning;

/// A native file that the wheel will hold.
pub(super) struct Member {
    /// Its name in the wheel. A bundled library has only its own file name so far.
    pub name: String,
    /// Its other names there.
    pub aliases: Vec<String>,
    pub file: File,
    pub elf: Rc<Elf>,
    pub is_program: bool,
    /// The folder of the wheel that is installed as one with it, or "" for site-packages.
    pub zone: String,
    pub bundled: Option<Bundled>,
    /// What becomes of each library that it needs.
    pub needs: Vec<(String, Need)>,
}

/// Where a bundled library came from.
pub(super) struct Bundled {
    /// Its path in a sandbox, or its name in the wheel.
    pub origin: PathBuf,
    pub digest: Digest,
    /// Of it and all behind it. A process loads one library of each name, so two may share one only if that is equal.
    pub fingerprint: Digest,
}

pub(super) enum Need {
    /// Left to the machine that the wheel is installed on, or to a package there, in this folder of site-packages.
    Outside(Option<PathBuf>),
    Dropped,
    Member(usize),
}

impl Member {
    /// Its folder in its zone, once installed.
    pub fn folder(&self) -> &Path {
        layout::folder(&self.name)
    }

    /// The members that it needs, each after the name that it asks for.
    pub fn links(&self) -> impl Iterator<Item = (&str, usize)> {
        self.needs.iter().filter_map(|(name, need)| match need {
            Need::Member(at) => Some((name.as_str(), *at)),
            _ => None,
        })
    }
}

/// A load, and a file's place in it.
type Place = (usize, usize);

struct Gathering<'a> {
    loader: &'a Loader<'a>,
    /// One for each file that the wheel holds, in their order.
    loads: &'a [Load],
    members: Vec<Member>,
    /// For each member, where it was met. A file of the wheel is met in its own load first.
    places: Vec<Vec<Place>>,
    /// By zone and fingerprint.
    bundled: HashMap<(String, Digest), usize>,
}

pub(super) fn members(loader: &Loader, loads: &[Load], job: &Job) -> Result<Vec<Member>> {
    let held = loader.held.files.iter().map(|it| Member {
        name: it.name.clone(),
        aliases: it.aliases.clone(),
        file: it.file.clone(),
        elf: it.elf.clone(),
        is_program: it.is_program(),
        zone: it.zone().to_owned(),
        bundled: None,
        needs: Vec::new(),
    });
    let places = (0..loads.len()).map(|at| vec![(at, 0)]).collect();
    let mut all = Gathering { loader, loads, members: held.collect(), places, bundled: HashMap::new() };
    for (root, load) in loads.iter().enumerate() {
        for at in reached(load, 0, |_| false).into_iter().skip(1) {
            if let Some(held) = all.held((root, at)) {
                all.places[held].push((root, at));
            }
        }
    }
    let mut next = 0;
    while let Some(&(root, at)) = all.places.get(next).map(|places| &places[0]) {
        for (rank, link) in loads[root][at].links.iter().enumerate() {
            let place = all.best_place(next, rank, job)?;
            let need = all
                .need(place, rank)
                .with_context(|| format!("{} needs {}", all.describe(place), link.name))?;
            all.members[next].needs.push((link.name.clone(), need));
        }
        next += 1;
    }
    Ok(all.members)
}

impl Gathering<'_> {
    /// The member that a file is, unless it must be bundled: one in another zone is out of reach.
    fn held(&self, (root, at): Place) -> Option<usize> {
        let Object::Held(held) = self.loads[root][at].object else { return None };
        (self.members[held].zone == self.members[root].zone).then_some(held)
    }

    /// The link, if the loader would find its library, and all that must be bundled behind that.
    fn exact_link(&self, (root, at): Place, rank: usize) -> Option<&Link> {
        let (load, is_held) = (&self.loads[root], |at| self.held((root, at)).is_some());
        let link = load[at].links.get(rank).filter(|link| link.is_exact)?;
        let Target::Loaded(target) = link.target else { return Some(link) };
        let mut behind = reached(load, target, is_held).into_iter().filter(|at| !is_held(*at));
        behind.all(|at| load[at].links.iter().all(|link| link.is_exact)).then_some(link)
    }

    /// A library of the wheel may count on a file that loads it, for a run path or for what that has loaded.
    fn best_place(&self, member: usize, rank: usize, job: &Job) -> Result<Place> {
        let places = &self.places[member];
        let mut exact = places.iter().filter_map(|it| Some((*it, self.exact_link(*it, rank)?)));
        let Some((first, link)) = exact.next() else { return Ok(places[0]) };
        let target = |(root, _): Place, link: &Link| match link.target {
            Target::Loaded(at) => self.fingerprint((root, at)).map(Some),
            _ => Ok(None),
        };
        for (other, theirs) in exact.filter(|_| first != places[0]) {
            if target(other, theirs)? != target(first, link)? {
                let [file, first, other] = [member, first.0, other.0].map(|at| &*self.members[at].name);
                (job.warn)(&Warning::DependsOnLoader { file, name: &link.name, first, other });
                break;
            }
        }
        Ok(first)
    }

    fn need(&mut self, (root, at): Place, rank: usize) -> Result<Need> {
        let link = &self.loads[root][at].links[rank];
        Ok(match &link.target {
            Target::Loaded(target) => match self.held((root, *target)) {
                Some(held) => Need::Member(held),
                None => Need::Member(self.bundle((root, *target), leaf(&link.name))?),
            },
            Target::Outside(folder) => Need::Outside(folder.clone()),
            Target::Dropped => Need::Dropped,
            Target::Missing(problem) => return Err((**problem).clone().into()),
        })
    }

    /// One library is bundled once in a zone, under however many names it is needed.
    fn bundle(&mut self, place @ (root, at): Place, needed: &str) -> Result<usize> {
        let (zone, fingerprint) = (self.members[root].zone.clone(), self.fingerprint(place)?);
        if let Some(known) = self.bundled.get(&(zone.clone(), fingerprint)) {
            return Ok(*known);
        }
        let object = &self.loads[root][at].object;
        let source = match object {
            Object::Held(held) => self.members[*held].file.source.clone(),
            Object::Found(found) => self.loader.search.copy(found.view, found.digest)?,
        };
        let (origin, elf) = (self.loader.origin(object), self.loader.elf(object));
        self.members.push(Member {
            name: leaf(elf.soname.as_deref().unwrap_or(needed)).to_owned(),
            aliases: Vec::new(),
            file: File::at(source, true)?,
            elf,
            is_program: false,
            zone: zone.clone(),
            bundled: Some(Bundled { origin, digest: self.loader.digest(object)?, fingerprint }),
            needs: Vec::new(),
        });
        self.places.push(vec![place]);
        self.bundled.insert((zone, fingerprint), self.members.len() - 1);
        Ok(self.members.len() - 1)
    }

    fn fingerprint(&self, (root, from): Place) -> Result<Digest> {
        let load = &self.loads[root];
        let behind = reached(load, from, |at| self.held((root, at)).is_some());
        let field = |&at: &usize| {
            if let Some(held) = self.held((root, at)) {
                return Ok(self.members[held].name.clone());
            }
            let target = |link: &Link| match link.target {
                Target::Loaded(other) => behind.iter().position(|it| *it == other),
                _ => None,
            };
            let targets = Vec::from_iter(load[at].links.iter().map(target));
            Ok(format!("{} {targets:?}", self.loader.digest(&load[at].object)?))
        };
        Ok(Digest::of_fields("bundled", behind.iter().map(field).collect::<Result<Vec<_>>>()?))
    }

    /// As in "a needs b, which".
    fn describe(&self, (root, at): Place) -> String {
        let name = |it: &Loaded| self.loader.origin(&it.object).display().to_string();
        let mut chain: Vec<_> = lineage(&self.loads[root], at).map(name).collect();
        let first = chain.pop().unwrap_or_default();
        chain.iter().rev().fold(first, |said, next| format!("{said} needs {next}, which"))
    }
}
