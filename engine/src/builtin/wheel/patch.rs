//! Changes what an ELF file asks of the loader, and checks the outcome.
//!
//! A run path that gets shorter is rewritten where it lies. All else needs room in the file, which
//! patchelf makes. It is fetched when first needed, so most wheels never need the network.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use engine_store::{Digest, Table};
use object::elf::{DT_RPATH, DT_RUNPATH};

use super::{Workshop, native};
use crate::builtin::Job;
use crate::elf::Elf;
use crate::{Fetch, Problem, problem};

/// Static builds. Another version is another recipe; 0.18.0 misaligns some libraries.
const VERSION: &str = "patchelf-0.17.2.4";
const BUILDS: [(&str, &str, &str); 2] = [
    (
        "x86_64",
        "manylinux1_x86_64.manylinux_2_5_x86_64.musllinux_1_1_x86_64",
        "d9b35ebfada70c02679ad036407d9724ffe1255122ba4ac5e4be5868618a5689",
    ),
    (
        "aarch64",
        "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
        "2931a1b5b85f3549661898af7bf746afbda7903c7c9a967cfc998a3563f84fad",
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
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

pub(super) struct Patcher<'a> {
    shop: &'a Workshop<'a>,
    program: Option<PathBuf>,
}

impl<'a> Patcher<'a> {
    pub fn new(shop: &'a Workshop<'a>) -> Self {
        Self { shop, program: None }
    }

    pub fn apply(&mut self, file: &Path, changes: &Changes) -> Result<()> {
        let read = || Elf::read(file).context("it is no longer an ELF file");
        let (before, symbols) = (read()?, native::symbols(file));
        // One change a run: together, some of them undo others.
        if let Some(run_path) = &changes.run_path
            && !replace_run_path(file, &before, run_path)?
        {
            // Unlike RUNPATH, RPATH also serves the libraries' own needs, and comes before LD_LIBRARY_PATH.
            self.run(file, &["--force-rpath", "--set-rpath", run_path])?;
        }
        let renamed = changes.renamed.iter().flat_map(|(old, new)| ["--replace-needed", old, new]);
        self.run(file, &renamed.collect::<Vec<_>>())?;
        self.run(
            file,
            &changes.dropped.iter().flat_map(|name| ["--remove-needed", name]).collect::<Vec<_>>(),
        )?;
        self.run(file, &changes.soname.iter().flat_map(|name| ["--set-soname", name]).collect::<Vec<_>>())?;
        self.run(
            file,
            &changes.loader.iter().flat_map(|path| ["--set-interpreter", path]).collect::<Vec<_>>(),
        )?;

        let after = read()?;
        let kept = before.needed().filter(|name| !changes.dropped.iter().any(|dropped| dropped == name));
        let needed =
            kept.map(|name| changes.renamed.iter().find(|(old, _)| old == name).map_or(name, |it| &it.1));
        let run_path = after.run_path().collect::<Vec<_>>().join(":");
        let fault = if before.is_aligned() && !after.is_aligned() {
            "its segments misaligned"
        } else if !after.needed().eq(needed) || changes.run_path.as_ref().is_some_and(|it| *it != run_path) {
            "other libraries or another run path than were asked for"
        } else if native::symbols(file) != symbols {
            "other symbols"
        } else {
            return Ok(());
        };
        bail!(problem!("patching left it with {fault}").hint(UNPATCHED))
    }

    fn run(&mut self, file: &Path, arguments: &[&str]) -> Result<()> {
        if arguments.is_empty() {
            return Ok(());
        }
        let program = match &mut self.program {
            Some(program) => program,
            empty => empty.insert(fetch(self.shop)?),
        };
        let done = Command::new(program).env_clear().args(arguments).arg(file).stdin(Stdio::null()).output();
        let done = done.context("cannot run patchelf")?;
        self.shop.job.cancel.check()?;
        let said = String::from_utf8_lossy(&done.stderr);
        ensure!(
            done.status.success(),
            problem!("patchelf failed ({}): {}", done.status, said.trim()).hint(UNPATCHED)
        );
        Ok(())
    }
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
        file.write_all_at(&bytes, elf.strings.0 + at)?;
    }
    elf.write_entries(&file, &entries)?;
    Ok(is_done)
}

fn fetch(shop: &Workshop) -> Result<PathBuf> {
    let Workshop { job, store, .. } = *shop;
    let Some((_, platform, sha256)) = BUILDS.iter().find(|(machine, ..)| *machine == native::MACHINE) else {
        bail!(problem!("engine has no patchelf for {}", native::MACHINE).hint(UNPATCHED));
    };
    let key = Digest::of(sha256.as_bytes());
    if let Some(tree) = store.get(&FETCHED, key).filter(|tree| store.trusts_tree(*tree)) {
        return Ok(store.mountable(tree)?.join("patchelf"));
    }
    let (name, out, scratch) =
        (format!("{VERSION}-py3-none-{platform}.whl"), store.scratch()?, store.scratch()?);
    let fetched =
        Fetch::pypi(&name, sha256, true, 0)?.run(&Job { out: out.path(), scratch: scratch.path(), ..*job });
    job.cancel.check()?;
    fetched.map_err(|error| {
        problem!("it needs patchelf, which the store lacks: {}", Problem::of(&error).message)
            .hint("engine fetches it once from pip's index; realise once with the network, and without `--offline`")
            .hint(format!("or put {name} into a folder that PIP_FIND_LINKS names"))
    })?;
    let program = fs::read(out.path().join(format!("{VERSION}.data/scripts/patchelf")))?;
    let tree = store.nest("patchelf".as_ref(), store.put_file(&program, true)?)?;
    store.set(&FETCHED, key, &tree)?;
    Ok(store.mountable(tree)?.join("patchelf"))
}
