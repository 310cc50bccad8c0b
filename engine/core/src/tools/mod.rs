//! Makes toolchains: from the `host`'s own programs, a vendor's `sdk`, or `pinned` packages and images.

pub mod cargo;
pub(crate) mod gpu;
pub mod guest;
pub mod host;
pub mod pinned;
pub mod sdk;
