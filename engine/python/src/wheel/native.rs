//! Finds the native code among a wheel's files.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use engine_core::model::Job;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::read::{ReadCache, ReadRef, StringTable};
use object::{Endian, Endianness, SymbolIndex, elf};

use super::contents::{Files, leaf};

/// A program, a library or an object file.
pub(super) struct Binary {
    pub name: String,
    pub machine: &'static str,
    /// If it is an extension module, what follows the module's name: `.abi3.so`.
    pub module_suffix: Option<String>,
}

/// A symbol that a file offers to the loader, or asks of it.
#[derive(PartialEq)]
pub(super) struct Symbol {
    pub name: Vec<u8>,
    /// Whether the file cannot be loaded unless another defines it.
    pub is_required: bool,
    /// Such as `GLIBC_2.34`.
    pub version: Option<Vec<u8>>,
}

pub(super) fn find(files: &Files, job: &Job) -> Result<Vec<Binary>> {
    let mut binaries = Vec::new();
    for (name, file) in files {
        job.cancel.check()?;
        let data = ReadCache::new(File::open(&file.source).with_context(|| format!("cannot read {name}"))?);
        binaries.extend(match data.read_bytes_at(0, 8) {
            Ok([0x7f, b'E', b'L', b'F', elf::ELFCLASS64, ..]) => inspect::<elf::FileHeader64<_>>(name, &data),
            Ok([0x7f, b'E', b'L', b'F', elf::ELFCLASS32, ..]) => inspect::<elf::FileHeader32<_>>(name, &data),
            Ok(b"!<arch>\n") if name.ends_with(".a") => {
                Some(Binary { name: name.clone(), machine: job.platform.arch(), module_suffix: None })
            }
            _ => None,
        });
    }
    Ok(binaries)
}

/// The extension modules, each with its suffix.
pub(super) fn modules(binaries: &[Binary]) -> Vec<(&Binary, &str)> {
    binaries.iter().filter_map(|binary| Some((binary, binary.module_suffix.as_deref()?))).collect()
}

/// `None` for code that runs on a device, such as a GPU: to the tag, that is data.
fn inspect<Header: FileHeader<Endian = Endianness>>(name: &str, data: &ReadCache<File>) -> Option<Binary> {
    let header = Header::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let machine = match (header.e_machine(endian), header.is_class_64()) {
        (elf::EM_X86_64, true) => "x86_64",
        (elf::EM_AARCH64, true) => "aarch64",
        (elf::EM_PPC64, true) if endian.is_little_endian() => "ppc64le",
        (elf::EM_PPC64, true) => "ppc64",
        (elf::EM_S390, true) => "s390x",
        (elf::EM_RISCV, true) => "riscv64",
        (elf::EM_LOONGARCH, true) => "loongarch64",
        (elf::EM_386, false) => "i686",
        (elf::EM_ARM, false) => "armv7l",
        _ => return None,
    };
    let leaf = leaf(name);
    let (module, suffix) = leaf.split_at(leaf.find('.').unwrap_or(leaf.len()));
    let is_module = suffix.ends_with(".so") && {
        let is_tagged = [".abi3", ".cpython-", ".pypy", ".graalpy"].iter().any(|tag| suffix.starts_with(tag));
        // A package's `__init__.so` starts the module that has the package's name.
        let module = if module == "__init__" { name.rsplit('/').nth(1).unwrap_or(module) } else { module };
        is_tagged || starts_module(header, data, module).unwrap_or(false)
    };
    Some(Binary { name: name.into(), machine, module_suffix: is_module.then(|| suffix.into()) })
}

/// Whether the library defines the function through which Python imports `module`.
fn starts_module<Header: FileHeader>(
    header: &Header,
    data: &ReadCache<File>,
    module: &str,
) -> object::Result<bool> {
    let endian = header.endian()?;
    let wanted = if module.is_ascii() {
        [format!("PyInit_{module}"), format!("PyModExport_{module}")]
    } else {
        ["PyInitU_".into(), "PyModExportU_".into()]
    };
    let is_wanted = |name: &[u8]| {
        // Any other name is spelt in Punycode, and its mark is telling enough.
        wanted.iter().any(|wanted| {
            name.strip_prefix(wanted.as_bytes()).is_some_and(|rest| rest.is_empty() || !module.is_ascii())
        })
    };
    Ok(dynamic_symbols(header, data)?.any(|(symbol, name)| !symbol.is_undefined(endian) && is_wanted(name)))
}

fn dynamic_symbols<'a, Header: FileHeader>(
    header: &Header,
    data: &'a ReadCache<File>,
) -> object::Result<impl Iterator<Item = (&'a Header::Sym, &'a [u8])> + use<'a, Header>> {
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM)?;
    // One read for all the names, where asking `symbols` would make one for each.
    let names = sections.section(symbols.string_section())?.data(endian, data)?;
    let names = StringTable::new(names, 0, names.len() as u64);
    Ok(symbols.symbols().iter().map(move |symbol| (symbol, symbol.name(endian, names).unwrap_or_default())))
}

/// The dynamic symbols of a 64-bit file; none for any other.
pub(super) fn symbols(path: &Path) -> Vec<Symbol> {
    let read = || {
        let data = ReadCache::new(File::open(path).ok()?);
        let header = elf::FileHeader64::<Endianness>::parse(&data).ok()?;
        let endian = header.endian().ok()?;
        let versions = header.sections(endian, &data).ok()?.versions(endian, &data).ok().flatten();
        let version = |at| {
            let table = versions.as_ref()?;
            Some(table.version(table.version_index(endian, SymbolIndex(at))).ok()??.name().to_vec())
        };
        let symbols = dynamic_symbols(header, &data).ok()?.enumerate().map(|(at, (symbol, name))| Symbol {
            version: version(at),
            name: name.to_vec(),
            is_required: symbol.is_undefined(endian) && !symbol.is_weak(),
        });
        Some(symbols.collect())
    };
    read().unwrap_or_default()
}

/// The N of x86-64-vN, if the file says that it needs more than the first.
pub(super) fn x86_level(path: &Path) -> Option<u32> {
    let data = ReadCache::new(File::open(path).ok()?);
    let header = elf::FileHeader64::<Endianness>::parse(&data).ok()?;
    let endian = header.endian().ok().filter(|endian| header.e_machine(*endian) == elf::EM_X86_64)?;
    let sections = header.sections(endian, &data).ok()?;
    let notes = sections.section_by_name(endian, b".note.gnu.property")?.1.notes(endian, &data).ok()??;
    let mut properties = notes.flatten().filter_map(|note| note.gnu_properties(endian)).flatten().flatten();
    let needed = properties.find(|property| property.pr_type() == elf::GNU_PROPERTY_X86_ISA_1_NEEDED)?;
    // One bit for each level.
    Some(needed.data_u32(endian).ok()?.checked_ilog2()? + 1).filter(|level| *level > 1)
}
