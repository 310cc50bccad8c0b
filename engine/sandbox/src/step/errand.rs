//! A step that is sent to another machine, to be run and recorded there.
//!
//! What comes back is an ordinary stored step. It is replayed only if its key and its facts are those of this
//! machine, so nothing here needs to be exact for a result to be right.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use bincode::{Decode, Encode};

use super::command::Command;
use super::exceptions::Kind;
use super::history::History;
use super::streams::Streams;
use crate::setup::{self, Start};

pub trait Cluster: Sync {
    /// Returns when what the step left there is in the store, and gives the history of that run. While the step
    /// waits in a queue, `stays` tries to find it a slot on this machine instead.
    fn run(&self, errand: Errand, stays: &dyn Fn() -> bool) -> Option<History>;
    /// The step has come back, but cannot be replayed here.
    fn note_miss(&self, label: &str);
}

#[derive(Clone, Encode, Decode)]
pub struct Errand {
    pub label: String,
    pub start: Start,
    /// As [`Streams::describe`] gives them.
    streams: String,
    /// Whether it turns a source into an object file, and so has no use for other ones.
    pub is_compile: bool,
    /// Its own last run, whose parts it may reuse.
    pub history: History,
    pub last_time: Option<Duration>,
}

impl Errand {
    /// `words` are the step's command as a shell would split it.
    pub(super) fn new(label: &str, words: &[String], command: &Command, streams: &Streams) -> Option<Self> {
        let image = &command.image;
        let start = Start {
            file: image.file.clone(),
            arguments: image.arguments[image.own_start()..].to_vec(),
            variables: image.variables.clone(),
            folder: command.folder.clone(),
        };
        let is_compile = command.kind != Kind::Other && words.iter().any(|it| ["-c", "-dc"].contains(&&**it));
        // The configure run of CMake or Meson waits for one small compile after another.
        (!matches!(command.kind, Kind::Configure | Kind::Setup)).then(|| Self {
            label: label.to_owned(),
            start,
            streams: streams.describe().to_owned(),
            is_compile,
            history: History::default(),
            last_time: None,
        })
    }

    /// Streams of the same kinds as the step has at home. Its record has all that it prints, so they lead nowhere.
    pub fn streams(&self, folder: &Path) -> io::Result<setup::Streams> {
        let null = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
        let open = |kind: &str| match kind {
            "file" => tempfile::tempfile_in(folder).map(OwnedFd::from),
            "pipe" => {
                let (mut reader, writer) = io::pipe()?;
                std::thread::Builder::new().spawn(move || io::copy(&mut reader, &mut io::sink()))?;
                Ok(writer.into())
            }
            _ => null(),
        };
        let (output, errors) = self.streams.trim_end_matches(',').split_once(',').unwrap_or_default();
        let output = open(output)?;
        let errors = if errors == "merged" { output.try_clone()? } else { open(errors)? };
        Ok(setup::Streams { files: [null()?, output, errors], is_own_terminal: false })
    }
}
