//! What the fetching and unpacking of packages needs of this machine.

use engine_base::{Cancel, Host};
use engine_store::Store;

use crate::model::Events;

#[derive(Clone, Copy)]
pub struct Installer<'a> {
    pub store: &'a Store,
    pub host: &'a Host,
    pub cancel: &'a Cancel,
    pub events: &'a Events,
    pub offline: bool,
    pub jobs: usize,
}
