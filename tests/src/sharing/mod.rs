//! Results and steps that travel between stores.

mod aws;
mod faults;
mod misses;
mod servers;
pub mod suite;
mod traffic;
mod trim;
mod trust;
mod unfinished;

use std::cell::Cell;
use std::ops::Deref;
use std::path::PathBuf;

use crate::support::{Done, Project, Report};

/// `big` is some 2.7 MB, of which `small` takes one word.
pub const CHAIN: &str = r#"
    big = derivation("big", src = source("s"), script = "seq 400000 > $out/numbers; cp word $out")
    default = derivation("small", inputs = {"BIG": big}, script = "cp $BIG/word $out; ln -s word $out/link; echo said")
"#;

/// A project whose own store writes to a cache, and the machines that read it.
pub struct Team {
    project: Project,
    pub public: String,
    /// A folder, until a test puts another address here.
    pub cache: String,
    readers: Cell<u32>,
}

impl Deref for Team {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Team {
    pub fn new(project: Project) -> Self {
        let public = project.engine(&["key", "generate", "../secret"]).expect(0).stdout.trim().to_owned();
        let cache = project.root().join("a cäche").to_str().unwrap().to_owned();
        Self { project, public, cache, readers: Cell::new(0) }
    }

    pub fn chain() -> Self {
        let project = Project::defined(CHAIN);
        project.write("s/word", "shared");
        Self::new(project)
    }

    /// The project, with the secret key and the cache in its variables.
    pub fn writer(&self) -> Project {
        self.with_variable("ENGINE_SECRET_KEY", self.read("../secret"))
            .with_variable("ENGINE_CACHE", &self.cache)
    }

    #[track_caller]
    pub fn push(&self) -> Done {
        self.engine(&["push", "--cache", &self.cache, "--key", "../secret"]).expect(0)
    }

    /// The same folder with an empty store, and with the cache and the public key in its variables.
    pub fn reader(&self) -> Project {
        self.readers.set(self.readers.get() + 1);
        self.with_store(&format!("reader {}", self.readers.get()))
            .with_variable("ENGINE_CACHE", &self.cache)
            .with_variable("ENGINE_TRUST", &self.public)
    }

    /// The files of a cache that is a folder, in the order of their paths.
    pub fn files(&self) -> Vec<PathBuf> {
        self.with_variable("CACHE", &self.cache)
            .sh(r#"find "$CACHE" -type f | sort"#)
            .lines()
            .map(Into::into)
            .collect()
    }

    pub fn size(&self) -> u64 {
        fs_extra::dir::get_size(&self.cache).unwrap()
    }
}

pub fn warnings(report: &Report) -> usize {
    report.stderr.matches("warning:").count()
}
