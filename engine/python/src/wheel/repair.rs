//! Makes a wheel's native files portable: bundles what they need, and points them at it.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_core::model::Job;

use super::built::Built;
use super::contents::{File, Files, leaf, member_name};
use super::frameworks::Packages;
use super::headers::Headers;
use super::held::Held;
use super::loader::{Load, Loader, Namesakes};
use super::native::Binary;
use super::needs::{self, Member, Need};
use super::owners::Owners;
use super::search::Search;
use super::{Repair, alias, layout, musl, namesakes, policy, run_path, scripts, stack, strip};
use crate::warning::Warning;

/// A wheel's native files, each under its new name and with its old bytes.
#[derive(Default)]
pub(super) struct Repaired {
    pub members: Vec<Member>,
    pub owners: Owners,
    /// Its minor version, if they are for musl.
    pub musl: Option<u32>,
}

impl Repair {
    pub(super) fn run(
        &self,
        wheel: &mut Built,
        about: &Headers,
        machine: &str,
        binaries: &[Binary],
        job: &Job,
    ) -> Result<Repaired> {
        let (files, project) = (&mut wheel.files, wheel.stem.split('-').next().unwrap_or_default());
        let (found, changed) = (job.scratch.join("found"), job.scratch.join("changed"));
        fs::create_dir(&found).and_then(|()| fs::create_dir(&changed))?;
        // Code for another processor is an accelerator's, and so is what it needs.
        let own: Vec<_> = binaries.iter().filter(|binary| binary.machine == machine).collect();
        let (held, search) =
            (Held::new(files, &own, job.libraries)?, Search::new(job.store, job.libraries, &found)?);
        let musl = musl::version(&held, machine, job)?;
        let is_allowed = if musl.is_some() { musl::is_allowed } else { policy::is_allowed };
        let loader = Loader::new(&held, &search, &self.matcher, is_allowed);
        let load = |root| {
            job.cancel.check()?;
            loader.load(root, Namesakes::Own)
        };
        let mut loads = (0..held.files.len()).map(load).collect::<Result<Vec<_>>>()?;
        let reaches_out = |load: &Load| load.iter().flat_map(|it| &it.links).any(|it| it.reaches_out(load));
        let owners = match loads.iter().any(reaches_out) {
            true => Owners::read(job.store, job.libraries)?,
            false => Owners::default(),
        };
        Packages::new(&owners, about, &self.matcher).leave_out(&mut loads, job);
        let mut members = needs::members(&loader, &loads, job)?;
        namesakes::check(&loader, &members, job)?;
        for (at, member) in members.iter_mut().enumerate() {
            place(member, project, files, &changed.join(format!("starter-{at}")))?;
        }

        for (at, member) in members.iter().enumerate() {
            job.cancel.check()?;
            let (changes, mut file) =
                (run_path::changes(&members, member, &held, machine)?, member.file.clone());
            if self.strip || !changes.is_empty() || stack::is_in_the_way(member) {
                let copy = changed.join(at.to_string());
                let change = || {
                    fs::copy(&file.source, &copy)?;
                    fs::set_permissions(&copy, fs::Permissions::from_mode(0o600))?;
                    // Before patching, which moves sections to where stripping can only blank them.
                    if self.strip {
                        strip::strip(&copy)?;
                    }
                    if stack::is_in_the_way(member) {
                        (job.warn)(&stack::settle(member, &copy)?);
                    }
                    changes.apply(&copy, job)
                };
                change().with_context(|| format!("cannot repair {}", member.name))?;
                file = File::at(copy, file.is_executable)?;
            }
            files.insert(member.name.clone(), file);
            for (rank, name) in member.aliases.iter().enumerate() {
                files.insert(name.clone(), stand_in(member, name, &changed.join(format!("{at}-{rank}")))?);
                (job.log)(&format!("{name} is another name of {}, and only loads that", member.name));
            }
            announce(member, job);
        }
        Ok(Repaired { members, owners, musl })
    }
}

fn announce(member: &Member, job: &Job) {
    let Some(from) = &member.bundled else { return };
    (job.log)(&format!("bundled {} as {} ({:.16})", from.origin.display(), member.name, from.digest));
    if policy::is_python(leaf(&member.name)) {
        (job.warn)(&Warning::BundledPython(&from.origin));
    }
}

/// Gives a bundled library its name, and moves a program that could not reach its libraries from `bin`.
fn place(member: &mut Member, project: &str, files: &mut Files, starter: &Path) -> Result<()> {
    let is_in_site = |(_, need): &(String, Need)| matches!(need, Need::Member(_) | Need::Outside(Some(_)));
    let must_move = member.is_program && member.needs.iter().any(is_in_site);
    let name = if let Some(from) = &member.bundled {
        let (stem, end) = member.name.split_at(member.name.find(".so").unwrap_or(member.name.len()));
        let lib = if member.zone.ends_with("/data/") { "lib/" } else { "" };
        format!("{}{lib}{project}.libs/{stem}-{:.8}{end}", member.zone, from.fingerprint)
    } else if let Some(script) = scripts::name(&member.name).filter(|_| must_move) {
        let moved = format!("{project}.scripts/{script}");
        fs::write(starter, scripts::starter(&moved))?;
        files.insert(member.name.clone(), File::at(starter.into(), true)?);
        member.file.is_executable = true;
        moved
    } else {
        return Ok(());
    };
    if let Some(other) =
        Path::new(&name).ancestors().filter_map(Path::to_str).find(|it| files.contains_key(*it))
    {
        bail!(problem!("the wheel holds {other}, where {name} must go").hint("rename it, or leave it out"));
    }
    member.name = member_name(name.as_ref())?;
    Ok(())
}

/// The file for another name of a library.
fn stand_in(real: &Member, name: &str, path: &Path) -> Result<File> {
    let way = layout::entry(layout::folder(name), real.folder())
        .with_context(|| format!("{name} stands for {}, but a run path cannot hold `:` or `$`", real.name))?;
    // By its bare name, the loader would find the stand-in itself.
    let own = leaf(&real.name);
    let needed = if own == leaf(name) { format!("{way}/{own}") } else { own.to_owned() };
    let mut header = Vec::new();
    fs::File::open(&real.file.source)?.take(64).read_to_end(&mut header)?;
    fs::write(path, alias::library(&header, &needed, &way)?)?;
    File::at(path.into(), real.file.is_executable)
}
