//! Writes the archive, with its `RECORD`. Order, times and modes are fixed.

use std::fs;
use std::io::{BufWriter, Seek, Write};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use engine_core::model::Job;
use engine_store::{Digest, Node, Table};

use super::RECIPE;
use super::contents::{File, Files, digest_of};
use super::deflate::{self, BATCH, PIECE, Summary};
use super::zip::{Directory, Entry};

/// From a file's digest and the recipe to the blob of its deflated bytes.
const DEFLATED: Table<(Digest, Summary)> = Table::new("deflated-1");
/// Files of this size and more are compressed only once.
const WORTH_KEEPING: usize = 16 << 10;
/// Those of this size and more are compressed by several threads.
const LARGE: u64 = 2 * PIECE as u64;

struct Archive<'a> {
    out: BufWriter<fs::File>,
    directory: Directory,
    record: csv::Writer<Vec<u8>>,
    offset: u64,
    done: u64,
    total: u64,
    job: &'a Job<'a>,
}

/// `files` holds all but `RECORD`, which goes into the folder `dist_info`.
pub(super) fn write(name: &str, files: &Files, dist_info: &str, job: &Job) -> Result<()> {
    let file = fs::File::create(job.out.join(name)).with_context(|| format!("cannot create {name}"))?;
    let mut archive = Archive {
        out: BufWriter::new(file),
        directory: Directory::default(),
        record: csv::Writer::from_writer(Vec::new()),
        offset: 0,
        done: 0,
        total: files.values().map(|file| file.size).sum(),
        job,
    };
    // The format asks for `.dist-info` at the end, where an index reads it without the rest.
    let mut ordered: Vec<_> = files.iter().collect();
    let about = format!("{dist_info}/WHEEL");
    ordered.sort_by_key(|(name, _)| (name.split('/').next() == Some(dist_info), **name == about));
    let mut rest = &ordered[..];
    while let [(name, file), ..] = rest {
        let mut size = 0;
        let small = rest.iter().take_while(|(_, file)| {
            size += file.size + 1024;
            file.size < LARGE && size < BATCH as u64
        });
        let count = small.count();
        match count {
            0 => archive.add_large(name, file).with_context(|| format!("cannot pack {name}"))?,
            _ => archive.add_small(&rest[..count])?,
        }
        rest = &rest[count.max(1)..];
    }
    archive.finish(&format!("{dist_info}/RECORD")).with_context(|| format!("cannot write {name}"))
}

impl Archive<'_> {
    fn add_small(&mut self, files: &[(&String, &File)]) -> Result<()> {
        let store = self.job.store;
        let deflated = deflate::share(self.job, files, |(name, file)| {
            let bytes = fs::read(&file.source).with_context(|| format!("cannot read {name}"))?;
            if bytes.len() < WORTH_KEEPING {
                return deflate::whole(&bytes);
            }
            let key = Digest::of_fields(RECIPE, [Digest::of(&bytes)]);
            if let Some((blob, summary)) = store.get(&DEFLATED, key)
                && let Ok(deflated) = store.read_here(blob)
            {
                return Ok((summary, deflated));
            }
            let (summary, deflated) = deflate::whole(&bytes)?;
            store.set(&DEFLATED, key, &(store.put_bytes(&deflated)?, summary.clone()))?;
            Ok((summary, deflated))
        })?;
        for ((name, file), (summary, bytes)) in files.iter().zip(deflated) {
            self.start(name, file.is_executable, &summary).with_context(|| format!("cannot pack {name}"))?;
            self.out.write_all(&bytes).with_context(|| format!("cannot pack {name}"))?;
        }
        Ok(())
    }

    fn add_large(&mut self, name: &str, file: &File) -> Result<()> {
        let (job, store) = (self.job, self.job.store);
        let key = Digest::of_fields(RECIPE, [digest_of(&file.source)?]);
        let (blob, summary) = match store.get(&DEFLATED, key).filter(|(blob, _)| store.holds_blob(*blob)) {
            Some(known) => {
                (job.log)(&format!("{name} was compressed before"));
                known
            }
            None => {
                let path = job.scratch.join("deflated");
                let (from, mut to) = (fs::File::open(&file.source)?, fs::File::create(&path)?);
                let progress = |done| (job.progress)(self.done + done, Some(self.total));
                let summary = deflate::stream(from, file.size, &mut to, self.job, progress)?;
                let Node::File { digest, .. } = store.import_file(&path)? else {
                    unreachable!("it is a file")
                };
                fs::remove_file(path)?;
                store.set(&DEFLATED, key, &(digest, summary.clone()))?;
                (digest, summary)
            }
        };
        self.start(name, file.is_executable, &summary)?;
        self.out.flush()?;
        Ok(store.write_blob(blob, self.out.get_ref(), "the wheel".as_ref())?)
    }

    /// Writes what comes before a file's deflated bytes, and notes the file in `RECORD`.
    fn start(&mut self, name: &str, is_executable: bool, summary: &Summary) -> Result<()> {
        let Summary { size, deflated_size, crc, sha256 } = *summary;
        let entry = Entry { name, is_executable, crc, size, deflated_size };
        self.offset = self.directory.start(&mut self.out, self.offset, &entry)?;
        self.done = (self.done + size).min(self.total);
        (self.job.progress)(self.done, Some(self.total));
        let hash = format!("sha256={}", URL_SAFE_NO_PAD.encode(sha256));
        Ok(self.record.write_record([name, &hash, &size.to_string()])?)
    }

    fn finish(mut self, record_name: &str) -> Result<()> {
        self.record.write_record([record_name, "", ""])?;
        self.record.flush()?;
        let (summary, bytes) = deflate::whole(self.record.get_ref())?;
        self.start(record_name, false, &summary)?;
        self.out.write_all(&bytes)?;
        debug_assert_eq!(self.out.stream_position()?, self.offset);
        Ok(self.directory.finish(&mut self.out)?)
    }
}
