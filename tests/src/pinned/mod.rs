//! `pinned_tools`, `engine.lock` and `engine lock`.

mod channel;
mod conda_forge;
mod installing;
mod locking;
pub mod python;
mod settings;
