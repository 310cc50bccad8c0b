//! What a native file is once it is loaded, which patching must leave as it was.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use engine_base::elf::Elf;
use engine_store::Digest;
use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, elf};

use super::native::{self, Symbol};

/// The entries that point to tables which a patch may move, but not change.
const TABLES: [u32; 6] =
    [elf::DT_GNU_HASH, elf::DT_HASH, elf::DT_RELA, elf::DT_JMPREL, elf::DT_VERSYM, elf::DT_VERDEF];
/// Those that point to code, which can do neither.
const CODE: [u32; 5] =
    [elf::DT_INIT, elf::DT_FINI, elf::DT_INIT_ARRAY, elf::DT_FINI_ARRAY, elf::DT_PREINIT_ARRAY];
/// The kinds of section that hold a program's own code and data.
const CONTENT: [u32; 4] =
    [elf::SHT_PROGBITS, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_X86_64_UNWIND];

pub(super) struct Image {
    pub elf: Elf,
    /// Code and data, by address: their permissions and bytes as the loader maps them, if it does.
    contents: BTreeMap<u64, Option<(u32, Digest)>>,
    tables: Vec<Option<Digest>>,
    symbols: Vec<Symbol>,
}

/// A section that is loaded from the file.
struct Section {
    address: u64,
    size: u64,
    /// Whether it is the program's own, and not one of the loader's tables.
    is_content: bool,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let (elf, file) = (Elf::read(path).context("it is not an ELF file")?, File::open(path)?);
        let mapped = |section: &Section| -> Result<_> {
            let Some((offset, permissions)) = elf.mapping(section.address, section.size) else {
                return Ok(None);
            };
            (&file).seek(SeekFrom::Start(offset))?;
            let digest = blake3::Hasher::new().update_reader((&file).take(section.size))?.finalize();
            Ok(Some((permissions, Digest::from(digest))))
        };
        let sections = sections(path).unwrap_or_default();
        let contents = sections.iter().filter(|it| it.is_content).map(|it| Ok((it.address, mapped(it)?)));
        let table = |tag| match sections.iter().find(|it| Some(it.address) == elf.entry(tag)) {
            Some(section) => Ok(mapped(section)?.map(|(_, digest)| digest)),
            None => Ok(None),
        };
        let (contents, tables) =
            (contents.collect::<Result<_>>()?, TABLES.into_iter().map(table).collect::<Result<_>>()?);
        Ok(Self { elf, contents, tables, symbols: native::symbols(path) })
    }

    /// Whether the two are one build, of which one may have been stripped or given another run path.
    pub fn is_same_build(&self, other: &Self) -> bool {
        !self.contents.is_empty() && self.contents == other.contents
    }

    /// What is wrong with it, if it was patched from `before`.
    pub fn damage(&self, before: &Self) -> Option<&'static str> {
        let has_lost = |holds: fn(&Elf) -> bool| holds(&before.elf) && !holds(&self.elf);
        Some(if has_lost(Elf::is_aligned) || has_lost(Elf::has_segments_apart) {
            "segments that the loader cannot map"
        } else if self.contents != before.contents
            || CODE.iter().any(|tag| self.elf.entry(*tag) != before.elf.entry(*tag))
        {
            "its code or data moved or changed"
        } else if self.tables != before.tables {
            "other relocations or tables"
        } else if self.symbols != before.symbols {
            "other symbols"
        } else {
            return None;
        })
    }
}

/// `None` unless it is a 64-bit file.
fn sections(path: &Path) -> Option<Vec<Section>> {
    let data = ReadCache::new(File::open(path).ok()?);
    let header = elf::FileHeader64::<Endianness>::parse(&data).ok()?;
    let endian = header.endian().ok()?;
    let table = header.sections(endian, &data).ok()?;
    let loaded = table.iter().filter(|it| {
        it.sh_flags(endian) & u64::from(elf::SHF_ALLOC) != 0
            && it.file_range(endian).is_some_and(|(_, size)| size > 0)
    });
    let section = |it: &elf::SectionHeader64<_>| Section {
        address: it.sh_addr(endian),
        size: it.sh_size(endian),
        is_content: CONTENT.contains(&it.sh_type(endian)) && table.section_name(endian, it) != Ok(b".interp"),
    };
    Some(loaded.map(section).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_changed_instruction_or_relocation_is_damage() {
        let (before, copy) =
            (Image::read("/bin/sh".as_ref()).unwrap(), tempfile::NamedTempFile::new().unwrap());
        for (tag, expected) in [(elf::DT_INIT, "code"), (elf::DT_RELA, "relocations")] {
            std::fs::copy("/bin/sh", &copy).unwrap();
            assert_eq!(Image::read(copy.path()).unwrap().damage(&before), None);
            let (offset, _) = before.elf.mapping(before.elf.entry(tag).unwrap(), 4).unwrap();
            copy.as_file().write_all_at(b"oops", offset).unwrap();
            assert!(Image::read(copy.path()).unwrap().damage(&before).unwrap().contains(expected));
        }
    }
}
