//! Takes the symbol table and debugging information out of a linked ELF file.
//!
//! Nothing that the loader maps is moved, and no tool is needed, so the outcome depends on the file alone.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, pod};

type Header = FileHeader64<Endianness>;

/// Leaves object files as they are, since a linker needs their symbols, and 32-bit files too.
pub(super) fn strip(path: &Path) -> Result<()> {
    let bytes = fs::read(path)?;
    let Ok(header) = Header::parse(&*bytes) else { return Ok(()) };
    let endian = header.endian()?;
    // No count means no sections, or more than the header's fields can number.
    if header.e_type(endian) == elf::ET_REL || header.e_shnum(endian) == 0 {
        return Ok(());
    }
    Ok(fs::write(path, stripped(header, endian, &bytes).context("its sections are damaged")?)?)
}

fn stripped(header: &Header, endian: Endianness, bytes: &[u8]) -> Option<Vec<u8>> {
    let range = |(start, size): (u64, u64)| -> Option<Range<usize>> {
        Some(start as usize..start.checked_add(size)? as usize).filter(|range| range.end <= bytes.len())
    };
    let table = header.sections(endian, bytes).ok()?;
    let is_mapped = |section: &SectionHeader64<_>| section.sh_flags(endian) & u64::from(elf::SHF_ALLOC) != 0;
    let names_at = usize::from(header.e_shstrndx(endian));
    let is_kept = |at: usize, section: &SectionHeader64<_>| {
        let name = table.section_name(endian, section).unwrap_or_default();
        let starts = [".debug", ".zdebug", ".rela.debug", ".gdb_index", ".stab", ".strtab"];
        let is_symbols =
            matches!(section.sh_type(endian), elf::SHT_SYMTAB | elf::SHT_SYMTAB_SHNDX | elf::SHT_RELA);
        at == names_at
            || is_mapped(section)
            || !(is_symbols || starts.iter().any(|start| name.starts_with(start.as_bytes())))
    };
    let kept: Vec<_> = table.iter().enumerate().filter(|(at, it)| is_kept(*at, it)).collect();
    let renumber = |old: u32| kept.binary_search_by_key(&(old as usize), |(at, _)| *at).unwrap_or(0) as u32;

    let segments = header.program_headers(endian, bytes).ok()?;
    let mut mapped =
        vec![0..size_of::<Header>(), range((header.e_phoff(endian), size_of_val(segments) as u64))?];
    for segment in segments.iter().filter(|segment| segment.p_filesz(endian) > 0) {
        mapped.push(range(segment.file_range(endian))?);
    }
    // What lies between the segments becomes zeros, which take no room in a wheel.
    let mut out = vec![0; mapped.iter().map(|range| range.end).max()?];
    mapped.into_iter().for_each(|range| out[range.clone()].copy_from_slice(&bytes[range]));

    let mut sections = Vec::new();
    for mut section in kept.iter().map(|(_, section)| **section) {
        let place = section.file_range(endian).filter(|_| section.sh_type(endian) != elf::SHT_NULL);
        if let Some(place) = place.filter(|_| !is_mapped(&section)) {
            out.resize(out.len().next_multiple_of(8), 0);
            section.sh_offset.set(endian, out.len() as u64);
            out.extend(&bytes[range(place)?]);
        }
        if section.sh_type(endian) == elf::SHT_DYNSYM {
            for symbol in
                pod::slice_from_all_bytes_mut::<Sym64<Endianness>>(out.get_mut(range(place?)?)?).ok()?
            {
                // Any number but 0 means "defined", so one that names a lost section must stay.
                let old = symbol.st_shndx.get(endian);
                if old < elf::SHN_LORESERVE && renumber(old.into()) != 0 {
                    symbol.st_shndx.set(endian, renumber(old.into()) as u16);
                }
            }
        }
        section.sh_link.set(endian, renumber(section.sh_link(endian)));
        if section.has_info_link(endian) {
            section.sh_info.set(endian, renumber(section.sh_info(endian)));
        }
        sections.push(section);
    }
    out.resize(out.len().next_multiple_of(8), 0);
    let mut header = *header;
    header.e_shoff.set(endian, out.len() as u64);
    header.e_shnum.set(endian, sections.len() as u16);
    header.e_shstrndx.set(endian, renumber(names_at as u32) as u16);
    out[..size_of::<Header>()].copy_from_slice(pod::bytes_of(&header));
    out.extend(pod::bytes_of_slice(&sections));
    Some(out)
}
