//! Reading tar and zip archives, which are told apart by their first bytes and not by their names.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use engine_base::{Cancel, problem};
use tar::EntryType;

use super::folder::{Entry, Folder, MOST_ENTRIES, printable};
use super::sparse::Sparse;

const BLOCK: usize = 512;
/// The tar library holds an entry's long name and attributes in memory.
const LARGEST_HEADER: u64 = 16 << 20;

type Add<'a> = dyn FnMut(&[u8], Entry) -> Result<()> + 'a;

/// Fills `out` from the archive, less the first `strip` components of each name.
pub(super) fn unpack(
    archive: &Path,
    out: &Path,
    strip: usize,
    cancel: &Cancel,
    log: &dyn Fn(&str),
) -> Result<()> {
    let (kept, dropped) = extract(archive, out, strip, cancel)?;
    if kept == 0 {
        ensure!(strip > 0, "the archive is empty");
        let example = dropped.map(|name| format!(": it has names such as `{name}`")).unwrap_or_default();
        bail!(problem!("strip = {strip} leaves nothing of the archive{example}").hint("lower `strip`"));
    }
    if let Some(name) = dropped {
        log(&format!("strip = {strip} leaves out files with no more components than that, such as `{name}`"));
    }
    Ok(())
}

/// Gives the number of entries that were kept, and the name of a file that `strip` left out.
pub fn extract(archive: &Path, out: &Path, strip: usize, cancel: &Cancel) -> Result<(usize, Option<String>)> {
    let mut folder = Folder::new(out, strip, cancel);
    let (mut kept, mut dropped) = (0, None);
    let mut add = |name: &[u8], entry: Entry| {
        let is_folder = matches!(entry, Entry::Folder);
        if folder.add(name, entry)? {
            kept += 1;
        } else if !is_folder && dropped.is_none() {
            dropped = Some(printable(name));
        }
        Ok(())
    };
    each_entry(archive, &mut add)?;
    Ok((kept, dropped))
}

/// The first names in an archive, as far as it can be read.
pub fn names(archive: &Path, most: usize) -> Vec<PathBuf> {
    let mut names = Vec::new();
    let _ = each_entry(archive, &mut |name, _| {
        ensure!(names.len() < most, "that is enough");
        names.push(String::from_utf8_lossy(name).trim_start_matches('/').into());
        Ok(())
    });
    names
}

fn each_entry(archive: &Path, add: &mut Add) -> Result<()> {
    let mut file = BufReader::with_capacity(128 << 10, File::open(archive)?);
    match file.fill_buf()? {
        start @ ([b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]) if !is_tar(start) => unzip(file, add),
        _ => untar(decompressed(file)?, add),
    }
}

/// A tar archive's plain bytes.
pub(crate) fn decompressed<'a>(mut stream: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match stream.fill_buf()? {
        start if is_tar(start) => Box::new(stream),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stream))
        }
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
        // The second is a skippable frame, with which pzstd starts.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(stream)?;
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        _ => Box::new(stream),
    })
}

/// Old tar has no magic number, so this checks the first header's sum.
fn is_tar(start: &[u8]) -> bool {
    start.get(..BLOCK).is_some_and(|block| {
        let field = 148..156;
        let sum =
            block.iter().enumerate().map(|(at, byte)| if field.contains(&at) { 32 } else { *byte as u32 });
        tar::Header::from_byte_slice(block).cksum().ok() == Some(sum.sum())
    })
}

/// A reader that fails once it has used up an allowance.
struct Metered<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        let limit = || io::Error::other(format!("a header passes the limit of {} MiB", LARGEST_HEADER >> 20));
        self.1.set(left.ok_or_else(limit)?);
        Ok(length)
    }
}

pub(crate) fn untar(mut stream: impl Read, add: &mut Add) -> Result<()> {
    let mut start = Vec::new();
    stream.by_ref().take(BLOCK as u64).read_to_end(&mut start)?;
    if !is_tar(&start) && start != [0; BLOCK] {
        bail!(
            problem!("it is not a zip archive, nor a tar archive that is plain or gz, xz, bz2 or zstd")
                .hint("leave out `unpack` to keep the file as it is")
        );
    }
    let allowance = Cell::new(LARGEST_HEADER);
    let mut archive = tar::Archive::new(Metered(start.as_slice().chain(stream), &allowance));
    for entry in archive.entries()? {
        let mut entry = entry.context("the archive is damaged")?;
        allowance.set(u64::MAX);
        let (name, kind) = (entry.path_bytes().into_owned(), entry.header().entry_type());
        let link = entry.link_name_bytes().unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => add(&name, Entry::Folder)?,
            EntryType::Regular if name.ends_with(b"/") => add(&name, Entry::Folder)?,
            EntryType::Symlink => add(&name, Entry::Symlink(&mut link.as_slice()))?,
            EntryType::Link => add(&name, Entry::HardLink(&link))?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let (size, executable) = (entry.size(), entry.header().mode()? & 0o100 != 0);
                let (about, modified) =
                    (|| format!("entry `{}`", printable(&name)), entry.header().mtime().ok());
                match entry.pax_extensions()?.map(Sparse::of).transpose().with_context(about)?.flatten() {
                    Some(sparse) => {
                        let content = &mut sparse.filled(&mut entry).with_context(about)?;
                        add(
                            sparse.name.as_ref().unwrap_or(&name),
                            Entry::File { content, size: sparse.size, executable, modified },
                        )?;
                    }
                    None => add(&name, Entry::File { content: &mut entry, size, executable, modified })?,
                }
                // What `strip` left out is still unread.
                io::copy(&mut entry, &mut io::sink())?;
            }
            // Global attributes and volume labels are not files.
            _ if matches!(kind.as_byte(), b'g' | b'V') => {}
            _ => add(&name, Entry::Special)?,
        }
        allowance.set(LARGEST_HEADER);
    }
    Ok(())
}

fn unzip(file: BufReader<File>, add: &mut Add) -> Result<()> {
    let mut archive = zip::ZipArchive::new(file)?;
    ensure!(archive.len() <= MOST_ENTRIES, "it passes the limit of {MOST_ENTRIES} entries");
    for index in 0..archive.len() {
        // Some Windows programs write backslashes.
        let name = archive.by_index_raw(index)?.name()?.replace('\\', "/");
        let name = name.as_bytes();
        let mut entry = archive.by_index(index).with_context(|| format!("entry `{}`", printable(name)))?;
        let (size, mode) = (entry.size(), entry.unix_mode().unwrap_or(0));
        match mode & libc::S_IFMT {
            _ if name.ends_with(b"/") => add(name, Entry::Folder)?,
            libc::S_IFDIR => add(name, Entry::Folder)?,
            libc::S_IFLNK => add(name, Entry::Symlink(&mut entry))?,
            libc::S_IFCHR | libc::S_IFBLK => add(name, Entry::Special)?,
            // zip labels as a pipe what it read from one, and stores the content all the same.
            _ => add(
                name,
                Entry::File { content: &mut entry, size, executable: mode & 0o100 != 0, modified: None },
            )?,
        }
    }
    Ok(())
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    header.set_mode(0o755);
    tar.append_data(&mut header.clone(), "a/b", io::empty()).unwrap();
    for (kind, name, target) in [(EntryType::Symlink, "a/up", "../.."), (EntryType::Link, "a/c", "a/b")] {
        header.set_entry_type(kind);
        tar.append_link(&mut header, name, target).unwrap();
    }
    let (mut zip, options) =
        (zip::ZipWriter::new(io::Cursor::new(Vec::new())), zip::write::SimpleFileOptions::DEFAULT);
    zip.add_symlink("a/up", "../..", options).and_then(|()| zip.start_file("a/up/b", options)).unwrap();
    let seeds = [tar.into_inner().unwrap(), zip.finish().unwrap().into_inner()];
    let cancel = Cancel::new().unwrap();
    engine_base::fuzz::Target::bytes(&seeds, move |input| {
        let top = tempfile::tempdir().unwrap();
        let (archive, out) = (top.path().join("archive"), top.path().join("out"));
        std::fs::write(&archive, input).and_then(|()| std::fs::create_dir(&out)).unwrap();
        let outcome = extract(&archive, &out, 0, &cancel);
        assert_eq!(top.path().read_dir().unwrap().count(), 2, "{outcome:?}");
    })
}

#[cfg(test)]
#[path = "unpack_tests.rs"]
mod tests;
