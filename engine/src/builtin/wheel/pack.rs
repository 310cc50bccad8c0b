//! Writes the archive, with its `WHEEL` and `RECORD`. Order, times and modes are fixed.

use std::fs::File;
use std::io::{BufWriter, Read, Write};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipWriter};

use super::contents::Files;
use super::project::Project;
use super::tag::Tag;
use crate::builtin::Job;

/// The compressor's output depends on how its input is cut, so every piece but the last has this size.
const PIECE: u64 = 256 << 10;
/// Zip64 is chosen before compressing, which makes some files a little larger; this leaves room below 4 GiB.
const LARGE: u64 = 3 << 30;

struct Archive<'a> {
    zip: ZipWriter<BufWriter<File>>,
    record: csv::Writer<Vec<u8>>,
    piece: Vec<u8>,
    done: u64,
    total: u64,
    job: &'a Job<'a>,
}

/// Gives the wheel's file name.
pub(super) fn write(project: &Project, files: &Files, tag: &Tag, job: &Job) -> Result<String> {
    let name = format!("{}-{tag}.whl", project.stem);
    let file = File::create(job.out.join(&name)).with_context(|| format!("cannot create {name}"))?;
    let mut archive = Archive {
        zip: ZipWriter::new(BufWriter::new(file)),
        record: csv::Writer::from_writer(Vec::new()),
        piece: Vec::new(),
        done: 0,
        total: files.values().map(|file| file.size).sum(),
        job,
    };
    for (name, file) in files {
        let reader = File::open(&file.source).with_context(|| format!("cannot read {name}"))?;
        archive
            .add(name, reader, file.size, file.is_executable)
            .with_context(|| format!("cannot pack {name}"))?;
    }

    // The format asks for `.dist-info` at the end, where an index reads it without the rest.
    let folder = format!("{}.dist-info", project.stem);
    let about =
        format!("Wheel-Version: 1.0\nGenerator: engine\nRoot-Is-Purelib: {}\nTag: {tag}\n", tag.is_pure());
    let known = project.dist_info.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
    for (name, bytes) in known.chain([("WHEEL", about.as_bytes())]) {
        archive.add(&format!("{folder}/{name}"), bytes, bytes.len() as u64, false)?;
    }
    archive.finish(&format!("{folder}/RECORD")).with_context(|| format!("cannot write {name}"))?;
    Ok(name)
}

fn options(size: u64, is_executable: bool) -> SimpleFileOptions {
    SimpleFileOptions::DEFAULT
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(6))
        .last_modified_time(DateTime::DEFAULT)
        .system(System::Unix)
        .unix_permissions(if is_executable { 0o755 } else { 0o644 })
        .large_file(size >= LARGE)
}

impl Archive<'_> {
    fn add(&mut self, name: &str, mut reader: impl Read, size: u64, is_executable: bool) -> Result<()> {
        self.zip.start_file(name, options(size, is_executable))?;
        let (mut hash, mut length) = (Sha256::new(), 0);
        loop {
            self.job.cancel.check()?;
            self.piece.clear();
            let count = reader.by_ref().take(PIECE).read_to_end(&mut self.piece)? as u64;
            hash.update(&self.piece);
            self.zip.write_all(&self.piece)?;
            length += count;
            self.done += count;
            (self.job.progress)(self.done.min(self.total), Some(self.total));
            if count < PIECE {
                break;
            }
        }
        let hash = format!("sha256={}", URL_SAFE_NO_PAD.encode(hash.finalize()));
        Ok(self.record.write_record([name, &hash, &length.to_string()])?)
    }

    fn finish(mut self, record_name: &str) -> Result<()> {
        self.record.write_record([record_name, "", ""])?;
        let record = self.record.into_inner()?;
        self.zip.start_file(record_name, options(record.len() as u64, false))?;
        self.zip.write_all(&record)?;
        Ok(self.zip.finish()?.flush()?)
    }
}
