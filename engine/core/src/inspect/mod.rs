//! Answers questions about stages and the store. None of it is on the way from a stage to its result.

use std::sync::Arc;

use engine_store::Store;

use crate::keying::Inputs;
use crate::model::{Events, Outcome};
use crate::realize::Session;
use crate::run::{Runner, Terms};

mod doctor;
mod editor;
mod explain;
mod release;
pub mod upkeep;
pub(crate) mod verify;
mod visit;

pub use self::doctor::Health;
pub use self::explain::Explanation;
pub use self::release::Invocation;
pub use self::verify::{Difference, Verdict, Verification};
pub use crate::run::visit::Visit;

/// Each module adds its question to this.
#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    session: &'a Session,
    pub inputs: &'a Inputs,
    store: &'a Store,
}

impl<'a> Inspector<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, inputs: &session.inputs, store: &session.inputs.store }
    }

    /// The stages that have a result so far. Before any build, those are the ones that the definition read.
    fn realized(&self) -> impl Iterator<Item = Outcome> {
        self.session.outcomes().into_iter().filter(|it| it.output().is_some())
    }

    /// Another runner on this machine.
    fn runner(&self, store: Arc<Store>, events: Events, terms: Terms) -> Runner {
        Runner::new(store, self.inputs.host.clone(), self.inputs.cancel.clone(), events, terms)
    }
}
