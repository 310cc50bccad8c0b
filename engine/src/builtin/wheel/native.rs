//! Finds the native code among a wheel's files.

use anyhow::{Context, Result};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::read::{ReadCache, ReadRef, StringTable};
use object::{Endian, Endianness, elf};

use super::contents::Files;
use crate::Cancel;

/// This machine's processor, as wheel tags name it.
pub(super) const MACHINE: &str = match std::env::consts::ARCH.as_bytes() {
    b"x86" => "i686",
    b"arm" => "armv7l",
    b"powerpc64" if cfg!(target_endian = "little") => "ppc64le",
    b"powerpc64" => "ppc64",
    _ => std::env::consts::ARCH,
};

/// A program, a library or an object file.
pub(super) struct Binary<'a> {
    pub name: &'a str,
    pub machine: &'static str,
    /// If it is an extension module, what follows the module's name: `.abi3.so`.
    pub module_suffix: Option<&'a str>,
}

pub(super) fn find<'a>(files: &'a Files, cancel: &Cancel) -> Result<Vec<Binary<'a>>> {
    let mut binaries = Vec::new();
    for (name, file) in files {
        cancel.check()?;
        let data =
            ReadCache::new(std::fs::File::open(&file.source).with_context(|| format!("cannot read {name}"))?);
        binaries.extend(match data.read_bytes_at(0, 8) {
            Ok([0x7f, b'E', b'L', b'F', elf::ELFCLASS64, ..]) => inspect::<elf::FileHeader64<_>>(name, &data),
            Ok([0x7f, b'E', b'L', b'F', elf::ELFCLASS32, ..]) => inspect::<elf::FileHeader32<_>>(name, &data),
            Ok(b"!<arch>\n") if name.ends_with(".a") => {
                Some(Binary { name, machine: MACHINE, module_suffix: None })
            }
            _ => None,
        });
    }
    Ok(binaries)
}

/// `None` for code that runs on a device, such as a GPU: to the tag, that is data.
fn inspect<'a, Header: FileHeader<Endian = Endianness>>(
    name: &'a str,
    data: &ReadCache<std::fs::File>,
) -> Option<Binary<'a>> {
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
    let leaf = name.rsplit('/').next()?;
    let (module, suffix) = leaf.split_at(leaf.find('.').unwrap_or(leaf.len()));
    let is_module = suffix.ends_with(".so") && {
        let is_tagged = [".abi3", ".cpython-", ".pypy", ".graalpy"].iter().any(|tag| suffix.starts_with(tag));
        // A package's `__init__.so` starts the module that has the package's name.
        let module = if module == "__init__" { name.rsplit('/').nth(1).unwrap_or(module) } else { module };
        is_tagged || starts_module(header, data, module).unwrap_or(false)
    };
    Some(Binary { name, machine, module_suffix: is_module.then_some(suffix) })
}

/// Whether the library defines the function through which Python imports `module`.
fn starts_module<Header: FileHeader>(
    header: &Header,
    data: &ReadCache<std::fs::File>,
    module: &str,
) -> object::Result<bool> {
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM)?;
    // One read for all the names, where asking `symbols` would make one for each.
    let names = sections.section(symbols.string_section())?.data(endian, data)?;
    let names = StringTable::new(names, 0, names.len() as u64);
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
    Ok(symbols
        .iter()
        .any(|symbol| !symbol.is_undefined(endian) && symbol.name(endian, names).is_ok_and(is_wanted)))
}
