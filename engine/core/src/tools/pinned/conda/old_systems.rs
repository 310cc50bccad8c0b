//! Makes what a pinned compiler links run on every system of manylinux_2_28, whatever its C++ library.
//!
//! A file that is linked against a new libstdc++ asks for new symbol versions, even for `<iostream>` alone. A
//! static libstdc++ would give it streams, locales and a handler of exceptions apart from the process's. So it
//! is linked against two halves: the shared library with its newer symbols hidden, and an archive that has only those.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use engine_store::{Digest, Node, Store};
use object::elf::{self, FileHeader64, SectionHeader64, Sym64, Versym};
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, pod};

use crate::model::Platform;

type Header = FileHeader64<Endianness>;
type Names = HashSet<Vec<u8>>;

/// The N of `manylinux_2_N`.
const LEVEL: u32 = 28;
/// In the toolchain.
const FOLDER: &str = "lib/engine-link";

/// Gives the toolchain's tree as it is, unless it has a C++ library to link against that is too new.
pub(super) fn adapt(store: &Store, platform: Platform, prefix: &str, tree: Digest) -> Result<Digest> {
    let (mut layers, leaves) = (Vec::new(), store.leaves(tree)?);
    let read = |path: &Path| match store.find(tree, path, Some(prefix.as_ref()))? {
        Some(Node::File { digest, .. }) => anyhow::Ok(Some(store.read(digest)?)),
        _ => Ok(None),
    };
    // Where each file lies depends on the compiler's version. Those for another processor are not this one's.
    let target = format!("{}-conda", platform.arch());
    let named = |name: &'static str| {
        let own = leaves.iter().map(|(path, _)| path.as_path()).filter(move |path| path.ends_with(name));
        own.filter(|path| path.parent() == Some("lib".as_ref()) || path.to_string_lossy().contains(&target))
    };
    let first = |name| named(name).max_by_key(|path| path.starts_with("lib/gcc")).map_or(Ok(None), read);
    let (Some(archive), Some(mut shared)) = (first("libstdc++.a")?, first("libstdc++.so")?) else {
        return Ok(tree);
    };
    let Some(old) = hide_new_symbols(platform, &mut shared).context("cannot read libstdc++.so")? else {
        return Ok(tree);
    };
    let mut add = |path: &Path, bytes: &[u8]| {
        layers.push(store.nest(path, store.put_file(bytes, false)?)?);
        anyhow::Ok(())
    };
    let (folder, at) = (Path::new(FOLDER), format!("{prefix}/{FOLDER}"));
    add(&folder.join("stdc++-old"), &shared)?;
    add(&folder.join("stdc++-new.a"), &without(&archive, &old).context("cannot read libstdc++.a")?)?;
    let script = format!("GROUP({at}/stdc++-old {at}/stdc++-new.a)\n");
    add(&folder.join("libstdc++.so"), script.as_bytes())?;
    for path in named("libstdc++.so") {
        add(path, script.as_bytes())?;
    }
    // The compiler's own static library has each of its newer functions, such as those for `_Float16`.
    if let Some(mut shared) = first("libgcc_s.so.1")?
        && hide_new_symbols(platform, &mut shared).context("cannot read libgcc_s.so.1")?.is_some()
    {
        add(&folder.join("gcc_s-old"), &shared)?;
        add(&folder.join("libgcc_s.so"), format!("GROUP({at}/gcc_s-old -lgcc)\n").as_bytes())?;
    }
    // A `-L` for another toolchain, as its Python adds one, would find that one's libstdc++ first.
    for path in named("specs").filter(|path| path.starts_with("lib/gcc")) {
        let specs = read(path)?.unwrap_or_default();
        add(path, &[specs, format!("\n*link:\n+ -L{at}\n\n").into_bytes()].concat())?;
    }
    layers.push(tree);
    Ok(store.overlay(&layers)?)
}

/// Gives the symbols that stay, or `None` if all do. A hidden one still serves a library that names its version.
fn hide_new_symbols(platform: Platform, library: &mut [u8]) -> Result<Option<Names>> {
    let header = Header::parse(&*library)?;
    let (endian, sections) = (header.endian()?, header.sections(header.endian()?, &*library)?);
    let symbols = sections.symbols(endian, &*library, elf::SHT_DYNSYM)?;
    let Some(versions) = sections.versions(endian, &*library)? else { return Ok(None) };
    let (mut old, mut new) = (Names::new(), Vec::new());
    for (at, symbol) in symbols.enumerate().filter(|(_, symbol)| !symbol.is_undefined(endian)) {
        let index = versions.version_index(endian, at);
        // Each version is a symbol too, which says that the library has it.
        let Some(version) = versions.version(index)?.filter(|_| !index.is_hidden()) else { continue };
        let level = platform.level_with(&String::from_utf8_lossy(version.name()));
        match symbols.symbol_name(endian, symbol)? {
            name if name == version.name() => {}
            name if level.is_some_and(|level| level <= LEVEL) => _ = old.insert(name.to_vec()),
            _ => new.push(at.0),
        }
    }
    let table = sections.iter().find(|it| it.sh_type(endian) == elf::SHT_GNU_VERSYM).copied();
    let table = entries::<Versym<Endianness>>(library, &table.context("it has no versions")?, endian)?;
    for at in &new {
        table[*at].0 = object::U16::new(endian, table[*at].0.get(endian) | elf::VERSYM_HIDDEN);
    }
    Ok((!new.is_empty()).then_some(old))
}

/// The archive, with each use of an `old` symbol left to the shared library.
fn without(archive: &[u8], old: &Names) -> Result<Vec<u8>> {
    let mut members = Vec::new();
    for member in ArchiveFile::parse(archive)?.members() {
        let member = member?;
        // An archive's members are not aligned.
        let mut bytes = member.data(archive)?.to_vec();
        let names = reduce(&mut bytes, old)?;
        if !names.is_empty() {
            members.push((String::from_utf8_lossy(member.name()).into_owned(), bytes, names));
        }
    }
    let entry = |name: &str, bytes: &[u8]| {
        let header = format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, bytes.len());
        [header.as_bytes(), bytes, &b"\n"[..bytes.len() % 2]].concat()
    };
    let entries: Vec<_> =
        members.iter().map(|(name, bytes, _)| entry(&format!("{name:.15}/"), bytes)).collect();
    let names = || members.iter().flat_map(|(.., names)| names);
    let index = |first: usize| {
        let (mut index, mut offset) = ((names().count() as u32).to_be_bytes().to_vec(), first);
        for ((.., names), entry) in members.iter().zip(&entries) {
            index.extend(names.iter().flat_map(|_| (offset as u32).to_be_bytes()));
            offset += entry.len();
        }
        index.extend(names().flat_map(|name| name.iter().chain(&[0])));
        [&b"!<arch>\n"[..], &entry("/", &index)].concat()
    };
    Ok([index(index(0).len()), entries.concat()].concat())
}

/// Changes one object file, and gives the names that it still defines.
fn reduce(object: &mut [u8], old: &Names) -> Result<Vec<Vec<u8>>> {
    let header = *Header::parse(&*object)?;
    let (endian, sections) = (header.endian()?, header.sections(header.endian()?, &*object)?);
    let symbols = sections.symbols(endian, &*object, elf::SHT_SYMTAB)?;
    let (mut defined, mut has_state) = (Vec::new(), false);
    for (at, symbol) in symbols.enumerate().filter(|(_, symbol)| !symbol.is_undefined(endian)) {
        let name = symbols.symbol_name(endian, symbol)?;
        if let Some(section) = symbols.symbol_section(endian, symbol, at)?.filter(|_| !old.contains(name)) {
            let place = sections.section_name(endian, sections.section(section)?)?;
            let is_variable = [&b".bss"[..], b".data"].iter().any(|start| place.starts_with(start));
            has_state |= symbol.st_type() == elf::STT_OBJECT
                && is_variable
                && !place.starts_with(b".data.rel.ro")
                && !name.starts_with(b"DW.ref.");
        }
        defined.extend((!symbol.is_local()).then(|| (at.0, name.to_vec())));
    }
    let is_debugging = |it| sections.section_name(endian, it).is_ok_and(|name| name.starts_with(b".debug_"));
    let debugging: Vec<_> =
        sections.enumerate().filter(|(_, it)| is_debugging(it)).map(|(at, _)| at.0).collect();
    let Some(table) = sections.iter().find(|it| it.sh_type(endian) == elf::SHT_SYMTAB).copied() else {
        return Ok(Vec::new());
    };

    let table = entries::<Sym64<Endianness>>(object, &table, endian)?;
    for (at, name) in &defined {
        let symbol = &mut table[*at];
        if old.contains(name) {
            *symbol = Sym64 { st_name: symbol.st_name, ..Sym64::default() };
            symbol.set_st_info(elf::STB_GLOBAL, elf::STT_NOTYPE);
            continue;
        }
        symbol.set_st_info(elf::STB_WEAK, symbol.st_type());
        // Hidden code cannot take the place of the process's own library, which may be of another version.
        // But what keeps a state, such as the default memory resource, should be one for all.
        if !has_state {
            symbol.st_other = elf::STV_HIDDEN;
        }
    }
    // The library's debugging information would be ten times the size of a small module.
    let count = usize::from(header.e_shnum(endian));
    let headers = object.get_mut(header.e_shoff(endian) as usize..).context("it is cut short")?;
    let (headers, _) = pod::slice_from_bytes_mut::<SectionHeader64<Endianness>>(headers, count)
        .ok()
        .context("it is cut short")?;
    for section in headers.iter_mut().enumerate().filter(|(at, _)| debugging.contains(at)).map(|(_, it)| it) {
        section.sh_flags.set(endian, section.sh_flags.get(endian) | u64::from(elf::SHF_EXCLUDE));
    }
    Ok(defined.into_iter().map(|(_, name)| name).filter(|name| !old.contains(name)).collect())
}

fn entries<'a, T: pod::Pod>(
    file: &'a mut [u8],
    section: &SectionHeader64<Endianness>,
    endian: Endianness,
) -> Result<&'a mut [T]> {
    let (start, size) = section.file_range(endian).unwrap_or_default();
    let bytes = file.get_mut(start as usize..(start + size) as usize).context("it is cut short")?;
    pod::slice_from_all_bytes_mut(bytes).ok().context("a table of it is damaged")
}
