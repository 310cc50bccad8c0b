//! Handing outputs to the user: `result` links, `--out` copies and other files.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_core::model::Events;
use engine_core::results::roots;
use engine_core::source::is_result_link;
use engine_store::Store;

use crate::warning::Warning;

const RACES: usize = 100;

/// Points `link` at `output`. It replaces only a link of engine's own.
pub fn link(store: &Store, events: &Events, link: &Path, output: &Path) -> Result<()> {
    if link.read_link().is_ok_and(|target| target == output) {
        return roots::note_link(store, link);
    }
    if link.symlink_metadata().is_ok() && !is_result_link(link) {
        events.warn(Warning::ForeignLink(link));
        return Ok(());
    }
    roots::note_link(store, link)?;
    let remedy = "pass `--no-link`, or run in a folder that you can write to";
    replace(link, output)
        .map_err(|error| problem!("cannot link {}: {error}", link.display()).hint(remedy).into())
}

/// Makes the link under another name first, so that it is never missing.
fn replace(link: &Path, output: &Path) -> io::Result<()> {
    // A source that is read at the same moment leaves this name out, and the next run removes what a killed one left.
    let fresh = link.with_file_name(format!("result-.{}", link.file_name().unwrap_or_default().display()));
    let attempt = || {
        if is_result_link(&fresh) {
            let _ = fs::remove_file(&fresh);
        }
        symlink(output, &fresh)?;
        fs::rename(&fresh, link).inspect_err(|_| drop(fs::remove_file(&fresh)))
    };
    // Other runs may be making the same link.
    let raced = |error: &io::Error| matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound);
    (0..RACES).map(|_| attempt()).find(|result| !result.as_ref().is_err_and(raced)).unwrap_or_else(attempt)
}

/// Writes a file that the user asked for, and the folders on the way.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, text)).with_context(|| format!("cannot write {}", path.display()))
}

/// Copies an output into `destination`. Files of the same name are replaced, and all others stay.
pub fn export(store: &Store, output: &Path, destination: &Path) -> Result<()> {
    let real = destination.ancestors().find_map(|folder| folder.canonicalize().ok());
    if real.is_some_and(|real| real.starts_with(store.root())) {
        bail!(
            problem!("{} leads into the store, which `--out` must not write to", destination.display())
                .hint("name a folder of your own, such as `dist`")
                .misuse()
        );
    }
    copy(output, destination)
}

fn copy(output: &Path, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination)
        .with_context(|| format!("cannot create the folder {}", destination.display()))?;
    for entry in fs::read_dir(output)? {
        let entry = entry?;
        let (from, to, kind) = (entry.path(), destination.join(entry.file_name()), entry.metadata()?);
        match to.symlink_metadata() {
            Ok(old) if old.is_dir() && !kind.is_dir() => bail!(
                problem!("{} is a folder, but the output has a file there", to.display())
                    .hint("remove it, or name another folder")
            ),
            Ok(old) if !old.is_dir() => {
                fs::remove_file(&to).with_context(|| format!("cannot replace {}", to.display()))?
            }
            _ => {}
        }
        if kind.is_dir() {
            copy(&from, &to)?;
        } else {
            copy_leaf(&from, &to, &kind).with_context(|| format!("cannot write {}", to.display()))?;
        }
    }
    Ok(())
}

fn copy_leaf(from: &Path, to: &Path, kind: &fs::Metadata) -> io::Result<()> {
    if kind.is_symlink() {
        return symlink(from.read_link()?, to);
    }
    let mut file = OpenOptions::new().write(true).create_new(true).mode(kind.mode() | 0o222).open(to)?;
    io::copy(&mut File::open(from)?, &mut file).map(drop)
}
