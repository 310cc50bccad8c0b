//! Compresses files on several threads, to bytes that do not depend on how many there are.
//!
//! A file is cut into pieces of one size. Each is deflated on its own and ends on a whole byte, so
//! that together they are one stream.

use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Result, ensure};
use bincode::{Decode, Encode};
use engine_base::parallel::in_parallel;
use engine_core::model::Job;
use flate2::{Compress, Compression, Crc, FlushCompress, Status};
use sha2::{Digest, Sha256};

pub(super) const PIECE: usize = 512 << 10;
/// How many bytes are read before they are compressed and written.
pub(super) const BATCH: usize = 64 * PIECE;

/// What an archive and its `RECORD` say of a file.
#[derive(Clone, Encode, Decode)]
pub(super) struct Summary {
    pub size: u64,
    pub deflated_size: u64,
    pub crc: u32,
    pub sha256: [u8; 32],
}

/// Maps on this stage's thread and on as many more as the job budget has free.
pub(super) fn share<T: Sync, R: Send>(
    job: &Job,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let slots: Vec<_> = std::iter::from_fn(job.spare_slot).take(items.len().saturating_sub(1)).collect();
    let cancel = job.cancel;
    in_parallel(items, 1 + slots.len(), |_, item| {
        cancel.check()?;
        work(item)
    })
}

/// Deflates what fits in memory, on this thread.
pub(super) fn whole(bytes: &[u8]) -> Result<(Summary, Vec<u8>)> {
    let (mut deflated, mut crc) = (Vec::new(), Crc::new());
    let count = bytes.len().div_ceil(PIECE).max(1);
    for at in 0..count {
        deflated.extend(piece(&bytes[at * PIECE..bytes.len().min((at + 1) * PIECE)], at + 1 == count)?);
    }
    crc.update(bytes);
    let (size, deflated_size) = (bytes.len() as u64, deflated.len() as u64);
    Ok((Summary { size, deflated_size, crc: crc.sum(), sha256: Sha256::digest(bytes).into() }, deflated))
}

/// Deflates `size` bytes, which are not 0. `progress` hears how many are done.
pub(super) fn stream(
    mut from: File,
    size: u64,
    to: &mut File,
    job: &Job,
    progress: impl Fn(u64),
) -> Result<Summary> {
    let sums = std::sync::Mutex::new((Sha256::new(), Crc::new()));
    let (mut batch, mut done, mut deflated_size) = (vec![0; size.min(BATCH as u64) as usize], 0, 0);
    while done < size {
        let batch = &mut batch[..(size - done).min(BATCH as u64) as usize];
        from.read_exact(batch)?;
        done += batch.len() as u64;
        let last = (done == size).then(|| (batch.len() - 1) / PIECE);
        // Hashing cannot be cut into pieces, so it is one task beside them.
        let tasks: Vec<_> = [None].into_iter().chain(batch.chunks(PIECE).enumerate().map(Some)).collect();
        let pieces = share(job, &tasks, |task| match task {
            Some((at, bytes)) => piece(bytes, Some(*at) == last),
            None => {
                let mut sums = sums.lock().unwrap();
                sums.0.update(&*batch);
                sums.1.update(batch);
                Ok(Vec::new())
            }
        })?;
        for piece in pieces {
            to.write_all(&piece)?;
            deflated_size += piece.len() as u64;
        }
        progress(done);
    }
    let (sha256, crc) = sums.into_inner().unwrap();
    Ok(Summary { size, deflated_size, crc: crc.sum(), sha256: sha256.finalize().into() })
}

fn piece(bytes: &[u8], is_last: bool) -> Result<Vec<u8>> {
    // More room than deflate can need, so that one call does it all.
    let mut out = Vec::with_capacity(bytes.len() + bytes.len() / 4 + 1024);
    let mut compressor = Compress::new(Compression::new(6), false);
    let flush = if is_last { FlushCompress::Finish } else { FlushCompress::Sync };
    let status = compressor.compress_vec(bytes, &mut out, flush)?;
    let is_whole = compressor.total_in() == bytes.len() as u64 && out.len() < out.capacity();
    ensure!(is_whole && is_last == (status == Status::StreamEnd), "the compressor stopped early");
    Ok(out)
}
