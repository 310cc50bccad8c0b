//! The zip format around data that is deflated already, which the `zip` crate takes only from another archive.
//!
//! Times are fixed, and Zip64 fields appear only where a number needs them.

use std::io::{self, Seek, Write};

/// A number of this size or more goes into a Zip64 field, and this stands in its place.
const LIMIT: u64 = u32::MAX as u64;
const DEFLATED: u64 = 8;
/// The first of January 1980, which is the earliest.
const DATE: u64 = 1 << 5 | 1;
const MADE_ON_UNIX: u64 = 3 << 8;

pub(super) struct Entry<'a> {
    pub name: &'a str,
    pub is_executable: bool,
    pub crc: u32,
    pub size: u64,
    pub deflated_size: u64,
}

/// The list of entries that ends an archive.
#[derive(Default)]
pub(super) struct Directory {
    bytes: Vec<u8>,
    count: u64,
}

/// Little-endian numbers, each with its width in bytes.
fn fields(all: &[(u64, usize)]) -> Vec<u8> {
    all.iter().flat_map(|(number, width)| number.to_le_bytes().into_iter().take(*width)).collect()
}

fn zip64_field(numbers: &[u64]) -> Vec<u8> {
    let head = [(1, 2), (8 * numbers.len() as u64, 2)].into_iter().filter(|_| !numbers.is_empty());
    fields(&head.chain(numbers.iter().map(|number| (*number, 8))).collect::<Vec<_>>())
}

impl Directory {
    /// Writes an entry's header. Its deflated bytes must follow. Gives the offset of their end.
    pub fn start(&mut self, out: &mut impl Write, offset: u64, entry: &Entry) -> io::Result<u64> {
        let name = entry.name.as_bytes();
        let length = u16::try_from(name.len()).map_err(|_| io::Error::other("its name is too long"))?;
        let is_large = entry.size.max(entry.deflated_size) >= LIMIT;
        let mut large = if is_large { vec![entry.size, entry.deflated_size] } else { Vec::new() };
        let local_extra = zip64_field(&large);
        large.extend(Some(offset).filter(|offset| *offset >= LIMIT));
        let extra = zip64_field(&large);
        let version = if large.is_empty() { 20 } else { 45 };
        let is_utf8 = u64::from(!name.is_ascii()) << 11;
        let size = |size| (if is_large { LIMIT } else { size }, 4);
        let shared = fields(&[
            (version, 2),
            (is_utf8, 2),
            (DEFLATED, 2),
            (0, 2),
            (DATE, 2),
            (entry.crc.into(), 4),
            size(entry.deflated_size),
            size(entry.size),
            (length.into(), 2),
        ]);
        let extra_length = fields(&[(local_extra.len() as u64, 2)]);
        let header = [b"PK\x03\x04", &shared[..], &extra_length, name, &local_extra].concat();
        out.write_all(&header)?;

        let mode: u64 = if entry.is_executable { 0o100_755 } else { 0o100_644 };
        // The six zeros are for no comment, the first disk and no internal attributes.
        let rest = fields(&[(extra.len() as u64, 2), (0, 6), (mode << 16, 4), (offset.min(LIMIT), 4)]);
        let made_by = fields(&[(MADE_ON_UNIX | version, 2)]);
        self.bytes.extend([b"PK\x01\x02", &made_by[..], &shared, &rest, name, &extra].concat());
        self.count += 1;
        Ok(offset + header.len() as u64 + entry.deflated_size)
    }

    pub fn finish(self, out: &mut (impl Write + Seek)) -> io::Result<()> {
        let (start, size, count) = (out.stream_position()?, self.bytes.len() as u64, self.count);
        out.write_all(&self.bytes)?;
        let short_count = count.min(u16::MAX.into());
        if short_count == u64::from(u16::MAX) || start.max(size) >= LIMIT {
            let record = [
                (44, 8),
                (MADE_ON_UNIX | 45, 2),
                (45, 2),
                (0, 8),
                (count, 8),
                (count, 8),
                (size, 8),
                (start, 8),
            ];
            let locator = [(0, 4), (start + size, 8), (1, 4)];
            out.write_all(&[b"PK\x06\x06", &fields(&record)[..], b"PK\x06\x07", &fields(&locator)].concat())?;
        }
        let end =
            [(0, 4), (short_count, 2), (short_count, 2), (size.min(LIMIT), 4), (start.min(LIMIT), 4), (0, 2)];
        out.write_all(&[b"PK\x05\x06", &fields(&end)[..]].concat())?;
        out.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, SeekFrom};

    use super::*;

    #[test]
    fn an_entry_may_lie_past_4_gib_and_after_65535_others() {
        let mut file = io::BufWriter::new(tempfile::tempfile().unwrap());
        let mut directory = Directory::default();
        // A hole stands for the bytes of a large entry, which is never read.
        let large =
            Entry { name: "large", is_executable: false, crc: 0, size: 6 << 30, deflated_size: 5 << 30 };
        directory.start(&mut file, 0, &large).unwrap();
        file.seek(SeekFrom::Current(5 << 30)).unwrap();
        for number in 0..=u16::MAX {
            let (name, offset) = (&format!("é{number}"), file.stream_position().unwrap());
            let entry = Entry { name, is_executable: true, crc: 0xe8b7_be43, size: 1, deflated_size: 3 };
            directory.start(&mut file, offset, &entry).unwrap();
            file.write_all(&[0x4b, 0x04, 0]).unwrap();
        }
        directory.finish(&mut file).unwrap();

        let mut archive = ::zip::ZipArchive::new(io::BufReader::new(file.into_inner().unwrap())).unwrap();
        assert_eq!(archive.len(), 65_537);
        assert_eq!(archive.by_name("large").unwrap().size(), 6 << 30);
        let mut text = String::new();
        archive.by_name("é65535").unwrap().read_to_string(&mut text).unwrap();
        assert_eq!(text, "a");
    }
}
