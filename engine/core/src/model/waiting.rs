//! What stands for a stage that cannot be defined yet, or that nobody has asked for.

use anyhow::{Result, bail};

use super::{Job, Recipe};

/// Its trees are those that the definition must read first. When they are realised, the definition is evaluated
/// again, and gives the real stage in its place.
#[derive(Debug)]
pub struct Waiting {
    pub kind: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// For trees that are quick to make.
    Quick,
    /// For a whole build, which a command that only looks does not start.
    Costly,
    /// For many builds, none of which ends the others by failing.
    Release,
}

impl Recipe for Waiting {
    fn kind(&self) -> &'static str {
        if self.kind == Wait::Release { "release" } else { super::request::SCRIPT_KIND }
    }

    fn ingredients(&self) -> Vec<(String, String)> {
        vec![("waiting".into(), format!("{:?}", self.kind))]
    }

    fn run(&self, _: &Job) -> Result<()> {
        bail!("the stage is not defined yet")
    }
}
