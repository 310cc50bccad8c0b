//! Changes what an ELF file asks of the loader, and checks the outcome.
//!
//! A run path that gets shorter is rewritten where it lies. All else needs room in the file, which
//! patchelf makes. It is fetched when first needed, so most wheels never need the network.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use engine_base::elf::Elf;
use engine_base::{Problem, problem};
use engine_core::model::{Job, Platform, Recipe};
use engine_store::{Digest, Table};
use object::elf::{DT_RPATH, DT_RUNPATH};

use super::image::Image;

/// Static builds. Another version is another recipe. 0.17 moves code that follows the program headers, as
/// `ld --rosegment` lays it out, and 0.18.0 misaligns some libraries.
const VERSION: &str = "patchelf-0.19.3.0";
const BUILDS: [(&str, &str, &str); 2] = [
    (
        "x86_64",
        "manylinux1_x86_64.manylinux_2_5_x86_64.musllinux_1_1_x86_64",
        "1668a30fcc414debbb1604cd0a361b2f28a33a0ff6e74a74bc71766ee746e21f",
    ),
    (
        "aarch64",
        "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
        "3c1cde40c0c5769415c29bcb510c6e529a061f4e11c91d4d74c367bf566d1d0c",
    ),
];
/// From the download's sha256 to a tree that holds the program.
const FETCHED: Table<Digest> = Table::new("patchelf-1");

#[derive(Default, PartialEq)]
pub(super) struct Changes {
    pub run_path: Option<String>,
    pub soname: Option<String>,
    pub loader: Option<&'static str>,
    /// Needed libraries, by their old and new names.
    pub renamed: Vec<(String, String)>,
    pub dropped: Vec<String>,
    /// A library that it did not name before.
    pub added: Option<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn apply(&self, file: &Path, job: &Job) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let before = Image::read(file)?;
        // One change a run: together, some of them undo others.
        let mut runs = Vec::new();
        if let Some(run_path) = &self.run_path
            && !replace_run_path(file, &before.elf, run_path)?
        {
            // Unlike RUNPATH, RPATH also serves the libraries' own needs, and comes before LD_LIBRARY_PATH.
            runs.push(vec!["--force-rpath", "--set-rpath", run_path]);
        }
        runs.push(self.renamed.iter().flat_map(|(old, new)| ["--replace-needed", old, new]).collect());
        runs.push(self.dropped.iter().flat_map(|name| ["--remove-needed", name]).collect());
        runs.extend(self.added.as_deref().map(|name| vec!["--add-needed", name]));
        runs.extend(self.soname.as_deref().map(|name| vec!["--set-soname", name]));
        runs.extend(self.loader.map(|path| vec!["--set-interpreter", path]));
        runs.iter().filter(|run| !run.is_empty()).try_for_each(|run| patchelf(run, file, job))?;

        let after = Image::read(file).context("patching has ruined it")?;
        let kept = before.elf.needed().filter(|name| !self.dropped.iter().any(|dropped| dropped == name));
        let needed =
            kept.map(|name| self.renamed.iter().find(|(old, _)| old == name).map_or(name, |it| &it.1));
        let run_path = after.elf.run_path().collect::<Vec<_>>().join(":");
        let is_as_asked = after.elf.needed().eq(self.added.as_deref().into_iter().chain(needed))
            && self.run_path.as_ref().is_none_or(|it| *it == run_path)
            && self.soname.as_ref().is_none_or(|it| Some(it) == after.elf.soname.as_ref());
        let other = (!is_as_asked).then_some("other libraries or another run path than were asked for");
        let Some(fault) = after.damage(&before).or(other) else { return Ok(()) };
        bail!(problem!("patching left it with {fault}").hint(UNPATCHED))
    }
}

fn patchelf(arguments: &[&str], file: &Path, job: &Job) -> Result<()> {
    let program = job.store.mountable(fetch(job)?)?.join("patchelf");
    let done = Command::new(program).env_clear().args(arguments).arg(file).stdin(Stdio::null()).output();
    let done = done.context("cannot run patchelf")?;
    job.cancel.check()?;
    let said = String::from_utf8_lossy(&done.stderr);
    if !done.status.success() {
        bail!(problem!("patchelf failed ({}): {}", done.status, said.trim()).hint(UNPATCHED));
    }
    Ok(())
}

const UNPATCHED: &str = "a file is left as it is if `contents` holds its libraries, and it is linked with only `$ORIGIN` paths to them";

/// Writes the new run path over the old one. If it does not fit, this leaves none and gives `false`.
fn replace_run_path(path: &Path, elf: &Elf, new: &str) -> Result<bool> {
    let file = fs::OpenOptions::new().write(true).open(path)?;
    let is_run_path = |tag: u32| matches!(tag, DT_RPATH | DT_RUNPATH);
    let places = elf.entries.iter().filter(|(tag, _)| is_run_path(*tag)).map(|(_, at)| *at);
    let texts = elf.needs.iter().filter(|(tag, _)| is_run_path(*tag)).map(|(_, text)| text);
    let mut entries: Vec<_> = elf.entries.iter().copied().filter(|(tag, _)| !is_run_path(*tag)).collect();
    let mut is_done = new.is_empty();
    let mut written = None;
    for (at, text) in places.zip(texts) {
        // The linker lets a symbol's name share the end of a longer string, but no name holds a slash.
        let room = text.rfind('/').map_or(0, |slash| slash + 1);
        if written == Some(at) || text.contains(char::REPLACEMENT_CHARACTER) {
            continue;
        }
        let mut bytes = vec![0; room];
        if !is_done && new.len() < room {
            bytes[..new.len()].copy_from_slice(new.as_bytes());
            entries.push((DT_RPATH, at));
            (is_done, written) = (true, Some(at));
        }
        file.write_all_at(&bytes, elf.strings + at)?;
    }
    elf.write_entries(&file, &entries)?;
    Ok(is_done)
}

/// A tree that holds the program.
fn fetch(job: &Job) -> Result<Digest> {
    let store = job.store;
    let Some((_, platform, sha256)) = BUILDS.iter().find(|(machine, ..)| *machine == Platform::HOST.arch())
    else {
        bail!(problem!("engine has no patchelf for {}", Platform::HOST.arch()).hint(UNPATCHED));
    };
    let key = Digest::of(sha256.as_bytes());
    if let Some(tree) = store.get(&FETCHED, key).filter(|tree| store.trusts_tree(*tree)) {
        return Ok(tree);
    }
    let (name, out, scratch) =
        (format!("{VERSION}-py3-none-{platform}.whl"), store.scratch()?, store.scratch()?);
    let download = Job { out: out.path(), scratch: scratch.path(), ..*job };
    let fetched = crate::index::fetch(&name, sha256, true, 0)?.run(&download);
    job.cancel.check()?;
    fetched.map_err(|error| {
        problem!("it needs patchelf, which the store lacks: {}", Problem::of(&error).message)
            .hint("engine fetches it once from pip's index; realise once with the network, and without `--offline`")
            .hint(format!("or put {name} into a folder that PIP_FIND_LINKS names"))
    })?;
    let program = fs::read(out.path().join(format!("{VERSION}.data/scripts/patchelf")))?;
    let tree = store.nest("patchelf".as_ref(), store.put_file(&program, true)?)?;
    store.set(&FETCHED, key, &tree)?;
    Ok(tree)
}
