//! What an ELF file asks of the loader, read from its program headers alone.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadCache, ReadRef, elf};

#[derive(Debug, Default)]
pub(crate) struct Elf {
    /// The processor, and whether words have 64 bits.
    pub machine: (u16, bool),
    pub loader: Option<PathBuf>,
    pub soname: Option<String>,
    /// The entries that steer the search for libraries, each with its tag.
    pub needs: Vec<(u32, String)>,
    /// The offset and size of the names that the loader uses.
    strings: (u64, u64),
}

impl Elf {
    /// `None` for any other kind of file.
    pub fn read(path: &Path) -> Option<Self> {
        let data = ReadCache::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?);
        match FileKind::parse(&data).ok()? {
            FileKind::Elf32 => Self::parse::<elf::FileHeader32<Endianness>>(&data),
            FileKind::Elf64 => Self::parse::<elf::FileHeader64<Endianness>>(&data),
            _ => None,
        }
    }

    /// The names of the libraries and symbols that the file needs or offers, with NULs between them.
    pub fn dynamic_strings(path: &Path) -> Option<Vec<u8>> {
        let (offset, size) = Self::read(path)?.strings;
        let mut bytes = vec![0; size.min(64 << 20) as usize];
        File::open(path).ok()?.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    fn parse<Header: FileHeader<Endian = Endianness>>(data: &ReadCache<File>) -> Option<Self> {
        let header = Header::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        let loader = segments.iter().find_map(|segment| segment.interpreter(endian, data).ok()?);
        let mut found = Self {
            machine: (header.e_machine(endian), header.is_type_64()),
            loader: loader.map(|path| OsStr::from_bytes(path).into()),
            ..Self::default()
        };
        let entries =
            segments.iter().find_map(|segment| segment.dynamic(endian, data).ok()?).unwrap_or_default();
        let entries =
            entries.iter().filter_map(|entry| Some((entry.tag32(endian)?, entry.d_val(endian).into())));
        let entries: Vec<(u32, u64)> = entries.take_while(|(tag, _)| *tag != elf::DT_NULL).collect();
        let Some(&(_, address)) = entries.iter().find(|(tag, _)| *tag == elf::DT_STRTAB) else {
            return Some(found);
        };
        let strings =
            segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD).find_map(|segment| {
                let (offset, size) = segment.file_range(endian);
                let inside =
                    address.checked_sub(segment.p_vaddr(endian).into()).filter(|inside| *inside < size)?;
                offset.checked_add(inside)
            })?;
        found.strings = (strings, entries.iter().find(|(tag, _)| *tag == elf::DT_STRSZ).map_or(0, |it| it.1));
        for (tag, at) in entries {
            if matches!(tag, elf::DT_NEEDED | elf::DT_RPATH | elf::DT_RUNPATH | elf::DT_SONAME) {
                let bytes = data.read_bytes_at_until(strings.checked_add(at)?..data.len().ok()?, 0).ok()?;
                let text = String::from_utf8_lossy(bytes).into_owned();
                match tag {
                    elf::DT_SONAME => found.soname = Some(text),
                    _ => found.needs.push((tag, text)),
                }
            }
        }
        Some(found)
    }
}
