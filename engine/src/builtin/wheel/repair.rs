//! Makes a wheel's native files portable: bundles what they need, and points them at it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use engine_store::Digest;

use super::contents::{File, Files, leaf, member_name};
use super::native::Binary;
use super::needs::{Follower, Member, Need, after_origin, relative};
use super::patch::{Changes, Patcher};
use super::search::{Search, is_passed_over};
use super::{Repair, Workshop, policy, scripts, strip};
use crate::problem;
use crate::tree::without_dots;

impl Repair {
    /// Changes `files`, and gives the platform tag that is then true, and the native files as they were found.
    /// `project` is spelt as in file names.
    pub(super) fn run(
        &self,
        files: &mut Files,
        binaries: &[Binary],
        machine: &str,
        project: &str,
        shop: &Workshop,
    ) -> Result<(String, Vec<Member>)> {
        let job = shop.job;
        let (found, changed) = (job.scratch.join("found"), job.scratch.join("changed"));
        fs::create_dir(&found).and_then(|()| fs::create_dir(&changed))?;
        // Code for another processor is an accelerator's, and so is what it needs.
        let own: Vec<_> = binaries.iter().filter(|binary| binary.machine == machine).collect();
        let search = Search::new(shop.store, shop.libraries, &found);
        let mut members = Follower::new(search, shop.libraries, &self.matcher).follow(files, &own)?;
        for at in 0..members.len() {
            place(&mut members, at, project, files, &changed)?;
        }

        let mut patcher = Patcher::new(shop);
        for (at, member) in members.iter().enumerate() {
            job.cancel.check()?;
            let (changes, mut file) = (changes(&members, member, machine)?, member.file.clone());
            if self.strip || !changes.is_empty() {
                let copy = changed.join(at.to_string());
                let mut change = || {
                    fs::copy(&file.source, &copy)?;
                    fs::set_permissions(&copy, fs::Permissions::from_mode(0o600))?;
                    // First, since patching moves sections to where stripping can only blank them.
                    if self.strip {
                        strip::strip(&copy)?;
                    }
                    patcher.apply(&copy, &changes)
                };
                change().with_context(|| format!("cannot repair {}", member.name))?;
                file = File::at(copy, file.is_executable)?;
            }
            if let Some(from) = &member.bundled {
                (job.log)(&format!(
                    "bundled {} as {} ({:.16})",
                    from.origin.display(),
                    member.name,
                    from.digest
                ));
            }
            files.insert(member.name.clone(), file);
        }
        Ok((policy::platform(&members, machine, shop), members))
    }
}

/// Gives a bundled library its name, and moves a program that could not reach its libraries from `bin`.
fn place(members: &mut [Member], at: usize, project: &str, files: &mut Files, scratch: &Path) -> Result<()> {
    let member = &members[at];
    let name = if member.bundled.is_some() {
        let (stem, end) = member.name.split_at(member.name.find(".so").unwrap_or(member.name.len()));
        let lib = if member.zone.ends_with("/data/") { "lib/" } else { "" };
        format!("{}{lib}{project}.libs/{stem}-{:.8}{end}", member.zone, fingerprint(members, at))
    } else if let Some(script) = scripts::name(&member.name).filter(|_| member.links().next().is_some()) {
        let (moved, starter) = (format!("{project}.scripts/{script}"), scratch.join(format!("starter-{at}")));
        fs::write(&starter, scripts::starter(&moved))?;
        files.insert(member.name.clone(), File::at(starter, true)?);
        members[at].file.is_executable = true;
        moved
    } else {
        return Ok(());
    };
    let is_in_the_way = |other: &String| Path::new(&name).starts_with(other);
    if let Some(other) = files.keys().find(|other| is_in_the_way(other)) {
        bail!(problem!("the wheel holds {other}, where {name} must go").hint("rename it, or leave it out"));
    }
    members[at].name = member_name(name.as_ref())?;
    Ok(())
}

/// A process loads one library of each name, so two wheels may share a name only if all behind it is equal.
fn fingerprint(members: &[Member], at: usize) -> Digest {
    let (mut reached, mut next) = (vec![at], 0);
    while let Some(&member) = reached.get(next) {
        for link in members[member].links() {
            if !reached.contains(&link) {
                reached.push(link);
            }
        }
        next += 1;
    }
    let field = |at: &usize| match &members[*at].bundled {
        Some(from) => from.digest.to_string(),
        None => members[*at].name.clone(),
    };
    Digest::of_fields("bundled", reached.iter().map(field))
}

fn changes(members: &[Member], member: &Member, machine: &str) -> Result<Changes> {
    let (folder, mut changes) = (member.folder(), Changes::default());
    // A bundled library has left the place that its own entries start from.
    let is_kept = |entry: &&str| {
        member.bundled.is_none() && after_origin(entry).is_some_and(|rest| !is_passed_over(rest.as_ref()))
    };
    let mut run_path: Vec<String> = member.elf.run_path().filter(is_kept).map(str::to_owned).collect();
    let mut reached: BTreeSet<_> =
        run_path.iter().filter_map(|entry| Some(without_dots(&folder.join(after_origin(entry)?)))).collect();
    for (needed, need) in &member.needs {
        let name = match need {
            Need::Dropped => {
                changes.dropped.push(needed.clone());
                continue;
            }
            Need::Outside if after_origin(needed).is_some() => needed,
            Need::Outside => leaf(needed),
            Need::Member(at) => {
                let library = &members[*at];
                if reached.insert(library.folder().to_owned()) {
                    let way = relative(folder, library.folder()).display().to_string();
                    if way.contains([':', '$']) {
                        bail!(
                            problem!(
                                "{} needs {}, but a run path cannot hold `:` or `$`",
                                member.name,
                                library.name
                            )
                            .hint("rename the library's folder")
                        );
                    }
                    run_path.push(if way.is_empty() { "$ORIGIN".into() } else { format!("$ORIGIN/{way}") });
                }
                leaf(&library.name)
            }
        };
        if name != needed {
            changes.renamed.push((needed.clone(), name.to_owned()));
        }
    }
    if !member.elf.run_path().eq(run_path.iter().map(String::as_str)) {
        changes.run_path = Some(run_path.join(":"));
    }
    changes.soname = member.bundled.as_ref().map(|_| leaf(&member.name).to_owned());
    if member.elf.loader.as_deref().is_some_and(scripts::is_in_sandbox) {
        changes.loader = policy::loader(machine);
    }
    Ok(changes)
}
