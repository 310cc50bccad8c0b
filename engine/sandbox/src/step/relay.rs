//! The line between the recorder of a step and the thread of one of its parts.
//!
//! A process can have one listener only. So the step's recorder hands over each call of the part, and waits.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use engine_store::Costless;

use super::kernel::{Listener, Notice};
use super::stored::{Facts, StepName};

type Question = (Notice, Arc<Listener>);

/// The recorder's end. The line is closed when the last of the part's processes has ended.
pub(super) struct Relay(Mutex<(Sender<Question>, Receiver<Reply>)>);

/// The part's end.
pub(super) struct Line(Receiver<Question>, Sender<Reply>);

pub(super) enum Reply {
    /// The call may be made.
    Go,
    /// A replay is about to take the part's place. The step is to note this as its own, and to ask again.
    Enter(Deeds),
    /// The part is stored under this name. The step is to ask again.
    Named(StepName),
}

/// What a replayed part would have seen and done.
pub(super) struct Deeds {
    /// Folders come before their files.
    pub seen: Facts,
    pub removed: Vec<Vec<u8>>,
    pub made: Vec<Vec<u8>>,
    /// The device and inode of each file to which it prints, and the bytes.
    pub printed: Vec<((u64, u64), Vec<u8>)>,
    pub needs_empty_streams: bool,
    pub is_native: bool,
}

pub(super) fn connect() -> (Relay, Line) {
    let ((questions, asked), (replies, replied)) = (mpsc::channel(), mpsc::channel());
    (Relay(Mutex::new((questions, replied))), Line(asked, replies))
}

impl Relay {
    pub fn ask(&self, notice: &Notice, listener: &Arc<Listener>) -> Reply {
        let (questions, replies) = &*self.0.lock().unwrap();
        questions
            .send((*notice, listener.clone()))
            .or_miss()
            .and_then(|()| replies.recv().or_miss())
            .unwrap_or(Reply::Go)
    }
}

impl Line {
    pub fn next(&self) -> Option<Question> {
        self.0.recv().or_miss()
    }

    /// Answers the call at hand, and gives the next one.
    pub fn reply(&self, reply: Reply) -> Option<Question> {
        self.1.send(reply).or_miss()?;
        self.next()
    }
}
