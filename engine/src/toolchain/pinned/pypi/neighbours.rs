//! The `python` argument of `pinned_tools`: which Python a list of tools has, and with which packages.

use std::collections::BTreeMap;

use anyhow::Result;

use super::SITES;
use super::python::Python;
use crate::toolchain::pinned::{self, PinnedTools};
use crate::toolchain::{ToolchainKind, host};
use crate::{Session, Tool};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in super::super) enum Neighbour {
    /// The name or path of one of the host's Pythons.
    Host(String),
    Pinned(PinnedTools),
}

impl Neighbour {
    pub fn of(tool: &Tool) -> Option<Self> {
        let Tool::Toolchain(spec) = tool else { return None };
        match &spec.kind {
            ToolchainKind::Host(tools) => tools.python().map(|program| Self::Host(program.to_owned())),
            ToolchainKind::Pinned(tools) => Some(Self::Pinned(tools.clone())),
            ToolchainKind::Sdk(_) => None,
        }
    }
}

impl Python {
    /// The first that these tools have, or else the host's `python3`.
    pub fn among(session: &Session, neighbours: &[Neighbour]) -> Result<Self> {
        let (mut found, mut trees) = (None, Vec::new());
        for neighbour in neighbours {
            let tools = match neighbour {
                Neighbour::Pinned(tools) => tools,
                Neighbour::Host(_) if found.is_some() => continue,
                Neighbour::Host(program) => {
                    found = Some(Self::of_host(session, program)?);
                    continue;
                }
            };
            let toolchain = pinned::resolve(session, tools)?;
            let Some(prefix) = &toolchain.prefix else { continue };
            let is_first = found.is_none() && toolchain.programs.iter().any(|(name, _)| name == "python3");
            if is_first {
                found = Some(match &prefix.base {
                    Some(base) => Self::of_conda(session, prefix.tree, base)?.lying_in(&prefix.at),
                    None => Self::among(session, &tools.neighbours)?,
                });
            }
            if is_first || toolchain.search_paths.contains_key(SITES) {
                trees.push(prefix.tree);
            }
        }
        let mut python = found.map_or_else(|| Self::of_host(session, "python3"), Ok)?;
        // Of two versions, the earlier tool's is imported.
        let mut provided = BTreeMap::new();
        for tree in trees.into_iter().rev() {
            provided.extend(python.packages_in(session, tree)?);
        }
        python.provided = provided;
        Ok(python)
    }
}

impl host::HostTools {
    /// `python3` if it is among the programs, as that is what a stage runs.
    pub(crate) fn python(&self) -> Option<&str> {
        let all = || self.programs.iter().map(|it| (it.rsplit('/').next().unwrap_or(it), it.as_str()));
        let plain = all().find(|(name, _)| *name == "python3");
        plain.or_else(|| all().find(|(name, _)| host::is_python(name))).map(|(_, program)| program)
    }
}
