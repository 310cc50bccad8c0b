//! What can go wrong in the store.

use std::io;
use std::path::{Path, PathBuf};

use crate::Digest;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// A blob is missing or has other bytes than its name says. Whoever needs it makes it again.
    #[error("the store's copy of {0} is missing or damaged")]
    Damaged(Digest),
    #[error("{} is {kind}; a tree holds only files, folders and symbolic links", path.display())]
    Special { path: PathBuf, kind: &'static str },
    #[error("{} keeps changing while it is read; stop what writes to it, or exclude it", .0.display())]
    Unsteady(PathBuf),
    #[error("{} lies more than {} folders deep; exclude it, or move it up", .0.display(), crate::tree::MAX_DEPTH)]
    TooDeep(PathBuf),
    #[error("{:.200}… is longer than the {} bytes that a path in a tree may have; exclude it, or shorten it", .0.to_string_lossy(), crate::tree::MAX_PATH)]
    TooLong(PathBuf),
    #[error("{0} has more than {most} files and folders; exclude some, or split it", most = crate::tree::MAX_ENTRIES)]
    TooMany(String),
    #[error("{0:?} cannot be the name of a file in a tree")]
    BadName(PathBuf),
    #[error("two trees disagree on {}", .0.display())]
    Conflict(PathBuf),
    #[error("the store at {} has format {found:?}, which this version cannot read; upgrade engine, or use another store", path.display())]
    Format { path: PathBuf, found: String },
    #[error("{} is not a store and is not empty; name a new or empty folder", .0.display())]
    NotAStore(PathBuf),
}

/// Adds what was tried, and on which path, to a system error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| Error::Io { action, path: path.to_owned(), source: error.into() })
    }
}

/// The two ways to discard an error in the code that results depend on. Clippy refuses the usual ones there.
pub trait Costless<T>: Sized {
    /// For a look-up whose failure only makes engine do the work again, or say less.
    fn or_miss(self) -> Option<T>;

    /// For tidying up, or for a note that only saves time.
    fn or_do_without(self) {
        self.or_miss();
    }
}

impl<T, E> Costless<T> for std::result::Result<T, E> {
    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    fn or_miss(self) -> Option<T> {
        self.ok()
    }
}
