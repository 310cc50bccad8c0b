//! Sparse files in a pax archive, in each of the three forms of GNU tar's manual. The tar library reads only GNU's own.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, ensure};

/// The map is held in memory.
const MOST_PIECES: u64 = 1 << 20;
const BLOCK: u64 = 512;
const DAMAGED: &str = "its map of holes is damaged";

/// What an entry's attributes say.
#[derive(Default)]
pub(super) struct Sparse {
    /// The entry's own is a made-up one.
    pub name: Option<Vec<u8>>,
    pub size: u64,
    /// Offsets and lengths in turn.
    map: Vec<u64>,
    /// In form 1.0, the map comes before the data instead.
    is_map_in_data: bool,
}

fn number(text: &[u8]) -> Result<u64> {
    str::from_utf8(text).ok().and_then(|it| it.trim().parse().ok()).context(DAMAGED)
}

impl Sparse {
    /// `None` for any other entry.
    pub fn of(attributes: tar::PaxExtensions) -> Result<Option<Self>> {
        let mut found = None;
        for attribute in attributes.flatten() {
            let Some(key) = attribute.key_bytes().strip_prefix(b"GNU.sparse.") else { continue };
            let (sparse, value) = (found.get_or_insert_with(Self::default), attribute.value_bytes());
            match key {
                b"name" => sparse.name = Some(value.to_vec()),
                b"size" | b"realsize" => sparse.size = number(value)?,
                b"offset" | b"numbytes" => sparse.map.push(number(value)?),
                b"map" => sparse.map = value.split(|it| *it == b',').map(number).collect::<Result<_>>()?,
                b"major" => {
                    ensure!(number(value)? <= 1, "it is sparse in a form that is newer than 1.0");
                    sparse.is_map_in_data = number(value)? == 1;
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// The file's content, with zeros for its holes.
    pub fn filled<R: Read>(&self, data: R) -> Result<Filled<io::BufReader<R>>> {
        let (mut data, mut map) = (io::BufReader::new(data), self.map.clone());
        if self.is_map_in_data {
            let mut used = 0;
            let mut next = || {
                let mut line = Vec::new();
                used += (&mut data).take(32).read_until(b'\n', &mut line)? as u64;
                number(&line)
            };
            let count = next()?;
            ensure!(count <= MOST_PIECES, "it passes the limit of {MOST_PIECES} holes");
            map = (0..2 * count).map(|_| next()).collect::<Result<_>>()?;
            io::copy(&mut (&mut data).take(used.next_multiple_of(BLOCK) - used), &mut io::sink())?;
        }
        let (mut runs, mut end) = (VecDeque::new(), 0);
        for piece in map.chunks(2).chain([&[self.size, 0][..]]) {
            let &[offset, length] = piece else { anyhow::bail!(DAMAGED) };
            runs.extend([(true, offset.checked_sub(end).context(DAMAGED)?), (false, length)]);
            end = offset.saturating_add(length);
        }
        Ok(Filled { data, runs })
    }
}

pub(super) struct Filled<R> {
    data: R,
    /// Whether each is a hole, and how much of it is left.
    runs: VecDeque<(bool, u64)>,
}

impl<R: Read> Read for Filled<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.runs.pop_front_if(|(_, left)| *left == 0).is_some() {}
        let Some((is_hole, left)) = self.runs.front_mut() else { return Ok(0) };
        let length = match is_hole {
            true => io::repeat(0).take(*left).read(buffer)?,
            false => (&mut self.data).take(*left).read(buffer)?,
        };
        *left -= length as u64;
        Ok(length)
    }
}
