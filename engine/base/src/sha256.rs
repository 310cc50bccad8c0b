//! The hash by which others name files.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

pub fn of(path: &Path) -> Result<String> {
    let hash = || {
        let (mut file, mut hasher) = (BufReader::new(File::open(path)?), Sha256::new());
        while let bytes @ [_, ..] = file.fill_buf()? {
            hasher.update(bytes);
            let count = bytes.len();
            file.consume(count);
        }
        io::Result::Ok(hex::encode(hasher.finalize()))
    };
    hash().with_context(|| format!("cannot read {}", path.display()))
}
