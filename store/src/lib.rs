//! Content by digest. The store knows files, trees and checked records, and nothing of builds.
//!
//! Nothing here is synced to disk, and nothing on disk is believed: every byte that leaves the store
//! is hashed on its way out, so a crash or a flipped bit gives [`Error::Damaged`], never wrong data.

// A part of the `engine` binary, not a library for others.
#![doc(hidden)]
#![deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]

mod algebra;
mod blobs;
mod census;
mod check;
mod checkout;
mod collect;
mod digest;
mod error;
mod failed;
mod hashing;
mod import;
mod loan;
mod lock;
mod presence;
mod records;
mod scratch;
mod seal;
mod selection;
mod spare;
mod stat_cache;
mod store;
mod supply;
mod tree;
mod view;

pub use algebra::{MAX_LINKS, follow_links};
pub use census::{Census, Entry};
pub use check::{Damage, Findings};
pub use checkout::{FIXED_TIME, wait_until_runnable};
pub use collect::{Collected, Policy, Roots};
pub use digest::Digest;
pub use error::{Costless, Error, Result};
pub use import::Import;
pub use loan::{Loan, hand_over};
pub use lock::Claim;
pub use records::Table;
pub use scratch::{Scratch, remove_all};
pub use selection::Selection;
pub use spare::Copied;
pub use stat_cache::{Stamp, await_tick};
pub use store::Store;
pub use supply::Supplier;
pub use tree::{Node, Tree, decode as decode_folder, empty_folder};
