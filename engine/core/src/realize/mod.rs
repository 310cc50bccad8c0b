//! Realises stages: `schedule` decides which runs when, and `task` takes one from its key to its result.

#![deny(clippy::disallowed_methods, clippy::let_underscore_must_use)]

mod advice;
mod diagnose;
mod journal;
mod narrator;
mod reader;
mod remedies;
mod schedule;
mod session;
mod settle;
mod sources;
mod story;
mod task;

pub(crate) use self::diagnose::failure;
pub(crate) use self::narrator::Narrator;
pub use self::reader::Reader;
pub use self::remedies::conda_package;
pub use self::session::{Plugins, Session, Settings, StageFailed};
pub use self::settle::{Effort, Outdated};
pub use self::sources::DefineBuild;
pub use self::story::Story;
