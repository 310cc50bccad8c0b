//! What an ELF file asks of the loader, read from its program headers alone.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endian, Endianness, FileKind, ReadCache, ReadRef, elf};

#[derive(Debug, Default)]
pub struct Elf {
    /// The processor, and whether words have 64 bits.
    pub machine: (u16, bool),
    pub loader: Option<PathBuf>,
    pub soname: Option<String>,
    /// The entries that steer the search for libraries, each with its tag.
    pub needs: Vec<(u32, String)>,
    /// The offset of the names that the loader uses.
    pub strings: u64,
    /// The tag and value of each dynamic entry.
    pub entries: Vec<(u32, u64)>,
    /// Where in the file they lie.
    entries_at: u64,
    loads: Vec<Load>,
    /// The permissions that it asks for the stack, and where in the file they lie.
    stack: Option<(u32, u64)>,
    endian: Endianness,
}

/// A segment that the loader maps.
#[derive(Debug)]
struct Load {
    address: u64,
    offset: u64,
    size: u64,
    alignment: u64,
    /// With the zeros that follow what the file holds.
    size_in_memory: u64,
    permissions: u32,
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

    /// Each symbol version that the file needs, after the library that must define it.
    pub fn versions(path: &Path) -> Option<Vec<(String, String)>> {
        let (found, data) = (Self::read(path)?, ReadCache::new(File::open(path).ok()?));
        let (endian, mut versions) = (found.endian, Vec::new());
        let mut at = found.offset_of(found.entry(elf::DT_VERNEED)?)?;
        // Files have a few dozen; the limits keep a damaged one from taking for ever.
        for _ in 0..found.entry(elf::DT_VERNEEDNUM)?.min(1024) {
            let need = (&data).read_at::<elf::Verneed<Endianness>>(at).ok()?;
            let library = found.string(&data, need.vn_file.get(endian).into())?;
            let mut next = at + u64::from(need.vn_aux.get(endian));
            for _ in 0..need.vn_cnt.get(endian).min(1024) {
                let version = (&data).read_at::<elf::Vernaux<Endianness>>(next).ok()?;
                versions.push((library.clone(), found.string(&data, version.vna_name.get(endian).into())?));
                next += u64::from(version.vna_next.get(endian));
            }
            at += u64::from(need.vn_next.get(endian));
        }
        Some(versions)
    }

    /// The libraries that it names.
    pub fn needed(&self) -> impl Iterator<Item = &str> {
        self.needs.iter().filter(|(tag, _)| *tag == elf::DT_NEEDED).map(|(_, name)| name.as_str())
    }

    /// The entries of RUNPATH, or else of RPATH, which the loader heeds only then.
    pub fn run_path(&self) -> impl Iterator<Item = &str> {
        let find = |wanted| self.needs.iter().find(|(tag, _)| *tag == wanted);
        find(elf::DT_RUNPATH).or(find(elf::DT_RPATH)).into_iter().flat_map(|(_, text)| text.split(':'))
    }

    /// Whether its run path is a RUNPATH: one that is not passed on, and shuts out those of the files above it.
    pub fn has_private_run_path(&self) -> bool {
        self.entry(elf::DT_RUNPATH).is_some()
    }

    /// Whether loading it makes the stack executable. On x86, that is so for a file that does not say.
    pub fn wants_executable_stack(&self) -> bool {
        let is_x86 = matches!(self.machine.0, elf::EM_X86_64 | elf::EM_386);
        self.stack.map_or(is_x86 && !self.loads.is_empty(), |(flags, _)| flags & elf::PF_X != 0)
    }

    /// Gives `false` if the file has no header for its stack.
    pub fn clear_executable_stack(&self, file: &File) -> io::Result<bool> {
        let Some((flags, at)) = self.stack else { return Ok(false) };
        file.write_all_at(&self.endian.write_u32_bytes(flags & !elf::PF_X), at).map(|()| true)
    }

    /// The offset of what the loader maps at these addresses, and its permissions there.
    pub fn mapping(&self, address: u64, size: u64) -> Option<(u64, u32)> {
        // A later segment is mapped over an earlier one.
        self.loads.iter().rev().find_map(|load| {
            let inside = address.checked_sub(load.address)?;
            (inside.checked_add(size)? <= load.size)
                .then_some((load.offset.checked_add(inside)?, load.permissions))
        })
    }

    /// Whether its segments are in order, and no two share a page.
    pub fn has_segments_apart(&self) -> bool {
        const PAGE: u64 = 4096;
        let end = |load: &Load| load.address.saturating_add(load.size_in_memory).div_ceil(PAGE);
        self.loads.windows(2).all(|pair| end(&pair[0]) <= pair[1].address / PAGE)
    }

    /// Whether the loader can map each segment.
    pub fn is_aligned(&self) -> bool {
        self.loads.iter().all(|load| load.address.wrapping_sub(load.offset) % load.alignment.max(1) == 0)
    }

    /// Writes these over its dynamic entries, of which there must be as many or more.
    pub fn write_entries(&self, file: &File, entries: &[(u32, u64)]) -> io::Result<()> {
        let padded = entries.iter().copied().chain(std::iter::repeat((elf::DT_NULL, 0)));
        let mut bytes = Vec::new();
        for word in padded.take(self.entries.len()).flat_map(|(tag, value)| [tag.into(), value]) {
            match self.machine.1 {
                true => bytes.extend(self.endian.write_u64_bytes(word)),
                false => bytes.extend(self.endian.write_u32_bytes(word as u32)),
            }
        }
        file.write_all_at(&bytes, self.entries_at)
    }

    pub fn entry(&self, wanted: u32) -> Option<u64> {
        self.entries.iter().find(|(tag, _)| *tag == wanted).map(|(_, value)| *value)
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        self.loads.iter().find_map(|load| {
            load.offset.checked_add(address.checked_sub(load.address).filter(|inside| *inside < load.size)?)
        })
    }

    fn string(&self, data: &ReadCache<File>, at: u64) -> Option<String> {
        let bytes = data.read_bytes_at_until(self.strings.checked_add(at)?..data.len().ok()?, 0).ok()?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    fn parse<Header: FileHeader<Endian = Endianness>>(data: &ReadCache<File>) -> Option<Self> {
        let header = Header::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        let loader = segments.iter().find_map(|segment| segment.interpreter(endian, data).ok()?);
        let mut found = Self {
            machine: (header.e_machine(endian), header.is_type_64()),
            loader: loader.map(|path| OsStr::from_bytes(path).into()),
            endian,
            ..Self::default()
        };
        for segment in segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD) {
            let (offset, size) = segment.file_range(endian);
            let (address, alignment) = (segment.p_vaddr(endian).into(), segment.p_align(endian).into());
            let (size_in_memory, permissions) = (segment.p_memsz(endian).into(), segment.p_flags(endian));
            found.loads.push(Load { address, offset, size, alignment, size_in_memory, permissions });
        }
        if let Some(at) = segments.iter().rposition(|segment| segment.p_type(endian) == elf::PT_GNU_STACK) {
            let field = at * size_of::<Header::ProgramHeader>() + if header.is_type_64() { 4 } else { 24 };
            found.stack = Some((segments[at].p_flags(endian), header.e_phoff(endian).into() + field as u64));
        }
        let dynamic = |segment: &Header::ProgramHeader| {
            Some((segment.p_offset(endian).into(), segment.dynamic(endian, data).ok()??))
        };
        let (entries_at, entries) = segments.iter().find_map(dynamic).unwrap_or_default();
        let entries =
            entries.iter().filter_map(|entry| Some((entry.tag32(endian)?, entry.d_val(endian).into())));
        found.entries = entries.take_while(|(tag, _)| *tag != elf::DT_NULL).collect();
        found.entries_at = entries_at;
        let Some(address) = found.entry(elf::DT_STRTAB) else { return Some(found) };
        found.strings = found.offset_of(address)?;
        for &(tag, at) in &found.entries {
            if matches!(tag, elf::DT_NEEDED | elf::DT_RPATH | elf::DT_RUNPATH | elf::DT_SONAME) {
                let text = found.string(data, at)?;
                match tag {
                    elf::DT_SONAME => found.soname = Some(text),
                    _ => found.needs.push((tag, text)),
                }
            }
        }
        Some(found)
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> crate::fuzz::Target {
    let program = std::fs::read("/bin/true").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    crate::fuzz::Target::bytes(&[program], move |input| {
        std::fs::write(&file, input).unwrap();
        let Some(found) = Elf::read(file.path()) else { return };
        assert!(found.needed().chain(found.run_path()).all(|name| !name.contains('\0')));
        found.is_aligned();
        found.has_segments_apart();
        Elf::versions(file.path());
    })
}
