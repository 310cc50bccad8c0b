//! A tiny library that only needs another. A wheel cannot hold a link, so it stands for a library's other name.

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::FileHeader;
use object::{Endianness, U16, U32, U64, pod};

type Header = FileHeader64<Endianness>;

/// The largest page of any processor.
const PAGE: u64 = 1 << 16;
const SECTION_NAMES: &str = "\0.hash\0.dynsym\0.dynstr\0.dynamic\0.shstrtab\0";

/// `real` starts with the header of the library that it stands for, which must be one of 64 bits.
pub(super) fn library(real: &[u8], needed: &str, run_path: &str) -> object::Result<Vec<u8>> {
    let mut header = *Header::parse(real)?;
    let endian = header.endian()?;
    let (word, long) = (|value| U32::new(endian, value), |value: usize| U64::new(endian, value as u64));
    let mut out = vec![0; size_of::<Header>() + 3 * size_of::<ProgramHeader64<Endianness>>()];
    let mut append = |bytes: &[u8]| {
        out.resize(out.len().next_multiple_of(8), 0);
        out.extend(bytes);
        (out.len() - bytes.len(), bytes.len())
    };
    // One empty bucket, for the one empty symbol that every table starts with.
    let hash = append(pod::bytes_of_slice(&[1, 1, 0, 0].map(word)));
    let symbols = append(&[0; size_of::<Sym64<Endianness>>()]);
    let strings = append(format!("\0{needed}\0{run_path}\0").as_bytes());
    let entries = [
        (elf::DT_NEEDED, 1),
        (elf::DT_RPATH, 2 + needed.len()),
        (elf::DT_HASH, hash.0),
        (elf::DT_SYMTAB, symbols.0),
        (elf::DT_SYMENT, symbols.1),
        (elf::DT_STRTAB, strings.0),
        (elf::DT_STRSZ, strings.1),
        (elf::DT_NULL, 0),
    ];
    let entries = entries.map(|(tag, value)| Dyn64 { d_tag: long(tag as usize), d_val: long(value) });
    let dynamic = append(pod::bytes_of_slice(&entries));
    let names = append(SECTION_NAMES.as_bytes());

    // The loader reads no sections, but tools such as auditwheel and strip do.
    let sections = [
        ("\0", elf::SHT_NULL, (0, 0), 0, 0),
        (".hash", elf::SHT_HASH, hash, 2, 4),
        (".dynsym", elf::SHT_DYNSYM, symbols, 3, symbols.1),
        (".dynstr", elf::SHT_STRTAB, strings, 0, 0),
        (".dynamic", elf::SHT_DYNAMIC, dynamic, 3, size_of_val(&entries[0])),
        (".shstrtab", elf::SHT_STRTAB, names, 0, 0),
    ];
    let sections = sections.map(|(name, kind, (at, size), link, entry_size)| {
        let is_loaded = size > 0 && at != names.0;
        SectionHeader64 {
            sh_name: word(SECTION_NAMES.find(name).unwrap_or(0) as u32),
            sh_type: word(kind),
            sh_flags: long(if is_loaded { (elf::SHF_ALLOC | elf::SHF_WRITE) as usize } else { 0 }),
            sh_addr: long(if is_loaded { at } else { 0 }),
            sh_offset: long(at),
            sh_size: long(size),
            sh_link: word(link),
            sh_info: word((kind == elf::SHT_DYNSYM).into()),
            sh_addralign: long(if is_loaded { 8 } else { 0 }),
            sh_entsize: long(entry_size),
        }
    });
    let table = append(pod::bytes_of_slice(&sections));

    let segments =
        [(elf::PT_LOAD, (0, names.0), PAGE), (elf::PT_DYNAMIC, dynamic, 8), (elf::PT_GNU_STACK, (0, 0), 16)];
    let segments = segments.map(|(kind, (at, size), alignment)| ProgramHeader64 {
        p_type: word(kind),
        p_flags: word(elf::PF_R | elf::PF_W),
        p_offset: long(at),
        p_vaddr: long(at),
        p_paddr: long(at),
        p_filesz: long(size),
        p_memsz: long(size),
        p_align: U64::new(endian, alignment),
    });
    let half = |value: usize| U16::new(endian, value as u16);
    (header.e_entry, header.e_phoff, header.e_shoff) = (long(0), long(size_of::<Header>()), long(table.0));
    (header.e_phentsize, header.e_phnum) = (half(size_of_val(&segments[0])), half(segments.len()));
    (header.e_shentsize, header.e_shnum) = (half(size_of_val(&sections[0])), half(sections.len()));
    header.e_shstrndx = half(sections.len() - 1);
    let start = [pod::bytes_of(&header), pod::bytes_of_slice(&segments)].concat();
    out[..start.len()].copy_from_slice(&start);
    Ok(out)
}
