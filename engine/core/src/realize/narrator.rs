//! Tells of a run as events about its stage, in which paths name the user's files.

use std::path::Path;

use engine_sandbox::step::News;

use crate::keying::{Inputs, Places};
use crate::model::{Event, Events, Stage};
use crate::run::Listener;

pub(crate) struct Narrator<'a> {
    events: &'a Events,
    stage: &'a Stage,
    pub places: Places<'a>,
}

impl<'a> Narrator<'a> {
    pub fn new(inputs: &'a Inputs, stage: &'a Stage) -> Self {
        Self { events: &inputs.events, stage, places: Places::new(inputs, stage) }
    }
}

impl Listener for Narrator<'_> {
    fn started(&self) {
        self.events.emit(Event::Started(self.stage));
    }

    fn line(&self, line: &str) {
        self.events.emit(Event::Output(self.stage, &self.places.in_line(line)));
    }

    fn steps(&self, news: News) {
        let Self { events, stage, .. } = self;
        match news {
            News::Progress(progress) => events.emit(Event::Steps(stage, progress)),
            News::Ended { label, began, is_reused } => {
                events.emit(Event::Step { stage, label, began, is_reused })
            }
            _ => {}
        }
    }

    fn shown(&self, path: &Path) -> String {
        self.places.shown_if_given(path)
    }
}
