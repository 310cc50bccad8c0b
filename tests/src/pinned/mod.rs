//! `pinned_tools`, `engine.lock` and `engine lock`.

pub mod channel;
mod conda_forge;
mod cuda_builds;
mod installing;
mod locking;
mod old_systems;
pub mod python;
mod sdists;
mod settings;
mod uv;
