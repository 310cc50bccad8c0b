//! What each native file must ask of the loader in order to find its libraries in the installed wheel.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::paths::without_dots;
use engine_base::problem;

use super::contents::leaf;
use super::held::Held;
use super::layout::{self, after_origin};
use super::needs::{Member, Need};
use super::patch::Changes;
use super::search::is_passed_over;
use super::{policy, scripts};

pub(super) fn changes(members: &[Member], member: &Member, held: &Held, machine: &str) -> Result<Changes> {
    let (mut changes, mut run_path) = (Changes::default(), RunPath::of(member, held));
    for (needed, need) in &member.needs {
        let name = match need {
            Need::Dropped => {
                changes.dropped.push(needed.clone());
                continue;
            }
            Need::Outside(_) if after_origin(needed).is_some() => needed,
            Need::Outside(folder) => {
                let folder = folder.as_ref().filter(|_| member.zone.is_empty());
                folder.iter().try_for_each(|folder| run_path.reach(folder, leaf(needed), None))?;
                leaf(needed)
            }
            Need::Member(at) => {
                run_path.reach(members[*at].folder(), leaf(&members[*at].name), Some(*at))?;
                leaf(&members[*at].name)
            }
        };
        if !member.elf.needed().any(|own| own == needed) {
            changes.added = Some(name.to_owned());
        } else if name != needed {
            changes.renamed.push((needed.clone(), name.to_owned()));
        }
    }
    // An entry for one library may have put another's namesake first, so that one's folder must come earlier still.
    let libraries = || member.links().map(|(_, at)| (at, &members[at]));
    for _ in libraries() {
        if libraries().all(|library| run_path.check(library).is_ok()) {
            break;
        }
        libraries()
            .try_for_each(|(at, library)| run_path.reach(library.folder(), leaf(&library.name), Some(at)))?;
    }
    libraries().try_for_each(|library| run_path.check(library))?;
    let entries: Vec<_> = run_path.entries.iter().map(|(entry, _)| entry.as_str()).collect();
    if !member.elf.run_path().eq(entries.iter().copied()) {
        changes.run_path = Some(entries.join(":"));
    }
    changes.soname = member.bundled.as_ref().map(|_| leaf(&member.name).to_owned());
    if member.elf.loader.as_deref().is_some_and(scripts::is_in_sandbox) {
        changes.loader = policy::loader(machine);
    }
    Ok(changes)
}

struct RunPath<'a> {
    member: &'a Member,
    held: &'a Held,
    /// Each with the folder that it leads to.
    entries: Vec<(String, PathBuf)>,
}

impl<'a> RunPath<'a> {
    /// Only the `$ORIGIN` entries mean anything where the wheel is installed.
    fn of(member: &'a Member, held: &'a Held) -> Self {
        let kept = member.elf.run_path().filter_map(|entry| {
            let rest = after_origin(entry).filter(|rest| !is_passed_over(rest.as_ref()))?;
            Some((entry.to_owned(), without_dots(&member.folder().join(rest))))
        });
        Self { member, held, entries: kept.collect() }
    }

    /// The first entry that leads to `folder`, or to a file `name` of the wheel, and whether that is `library`.
    fn first(&self, folder: &Path, name: &str, library: Option<usize>) -> Option<(usize, bool)> {
        self.entries.iter().enumerate().find_map(|(rank, (_, reached))| {
            match self.held.at(&self.member.zone, &reached.join(name)) {
                _ if reached == folder => Some((rank, true)),
                other => Some((rank, Some(other?) == library)),
            }
        })
    }

    fn reach(&mut self, folder: &Path, name: &str, library: Option<usize>) -> Result<()> {
        let rank = match self.first(folder, name, library) {
            Some((_, true)) => return Ok(()),
            Some((rank, false)) => rank,
            None => self.entries.len(),
        };
        let Some(entry) = layout::entry(self.member.folder(), folder) else {
            let (own, other) = (&self.member.name, folder.join(name));
            bail!(
                problem!("{own} needs {}, but a run path cannot hold `:` or `$`", other.display())
                    .hint("rename the library's folder")
            );
        };
        self.entries.retain(|(other, _)| *other != entry);
        self.entries.insert(rank, (entry, folder.to_owned()));
        Ok(())
    }

    fn check(&self, (at, library): (usize, &Member)) -> Result<()> {
        let name = leaf(&library.name);
        if let Some((rank, false)) = self.first(library.folder(), name, Some(at)) {
            let (own, wanted, other) = (&self.member.name, &library.name, self.entries[rank].1.join(name));
            bail!(
                problem!("{own} needs {wanted}, but no run path leads there before {}", other.display())
                    .hint("rename one of the two libraries, or move it to a folder of its own")
            );
        }
        Ok(())
    }
}
