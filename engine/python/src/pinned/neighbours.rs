//! The `python` argument of `pinned_tools`: which Python a list of tools has, and with which packages.

use anyhow::{Result, bail};
use engine_base::{Host, problem};
use engine_core::model::{HostTools, Neighbour, Tool, ToolchainKind};
use engine_core::tools::guest::Guest;
use engine_core::tools::host;
use engine_core::tools::pinned::Pinner;

use super::SITES;
use super::python::Python;

pub(super) fn of(tool: &Tool) -> Option<Neighbour> {
    let Tool::Toolchain(spec) = tool else { return None };
    match &spec.kind {
        ToolchainKind::Host(tools) => python_of(tools).map(|program| Neighbour::Host(program.to_owned())),
        ToolchainKind::Pinned(tools) => Some(Neighbour::Pinned(tools.clone())),
        ToolchainKind::Image(image) => Some(Neighbour::Image(image.clone())),
        ToolchainKind::Sdk(_) => None,
    }
}

impl Python {
    /// The first that these tools have, or else the host's `python3`.
    pub fn among(pinner: &Pinner, neighbours: &[Neighbour]) -> Result<Self> {
        let (installer, mut found, mut trees) = (&pinner.installer, None, Vec::new());
        for neighbour in neighbours {
            let tools = match neighbour {
                Neighbour::Pinned(tools) => tools,
                _ if found.is_some() => continue,
                Neighbour::Image(image) => {
                    found = Self::of_image(pinner, image)?;
                    continue;
                }
                Neighbour::Host(program) => {
                    found = Some(Self::of_host(installer, program)?);
                    continue;
                }
            };
            let toolchain = pinner.resolve(tools)?;
            let Some(prefix) = &toolchain.prefix else { continue };
            let is_first = found.is_none() && toolchain.programs.iter().any(|(name, _)| name == "python3");
            if is_first {
                found = Some(match &prefix.base {
                    Some(_) => {
                        let (conda_folder, emulator) =
                            (Some(prefix.at.clone()), pinner.emulator(tools.platform, &tools.lock)?);
                        let guest = emulator.map(|it| Guest::of_prefix(prefix, tools.platform, &it));
                        Self {
                            conda_folder,
                            ..Self::of_conda(installer, prefix, guest, || pinner.packages(tools))?
                        }
                    }
                    None => Self::among(pinner, &tools.neighbours)?,
                });
            }
            if is_first || toolchain.search_paths.contains_key(SITES) {
                trees.push(prefix.tree);
            }
        }
        let is_apart = |it: &Neighbour| {
            !matches!(it, Neighbour::Host(_))
                && !matches!(it, Neighbour::Pinned(it) if !it.platform.is_foreign())
        };
        if found.is_none() && neighbours.iter().any(is_apart) {
            let problem = problem!("these tools have no `python3`, and the host's cannot run beside them");
            bail!(
                problem
                    .hint("add pinned_tools(\"python\", conda = [\"python\"]) to them, with their `arch`")
                    .misuse()
            );
        }
        let mut python = found.map_or_else(|| Self::of_host(installer, "python3"), Ok)?;
        // Of two versions, the earlier tool's is imported.
        python.provided = python.packages_of_image(installer.store)?.into_iter().collect();
        for tree in trees.into_iter().rev() {
            python.provided.extend(python.packages_in(installer.store, tree)?);
        }
        Ok(python)
    }
}

/// `python3` if it is among the programs, as that is what a stage runs.
pub(crate) fn python_of(tools: &HostTools) -> Option<&str> {
    let all = || tools.programs.iter().map(|it| (it.rsplit('/').next().unwrap_or(it), it.as_str()));
    let plain = all().find(|(name, _)| *name == "python3");
    plain.or_else(|| all().find(|(name, _)| host::is_python(name))).map(|(_, program)| program)
}

/// What build back ends import beside the modules that every Python has bytecode for. To compile them would take
/// longer than all the rest of setuptools' start.
#[rustfmt::skip]
const FOR_BACK_ENDS: &[&str] = &[
    "calendar", "concurrent", "concurrent/futures", "configparser", "csv", "ctypes", "decimal", "difflib", "email",
    "encodings/cp437", "getopt", "gzip", "http/__init__", "http/client", "importlib", "importlib/metadata",
    "importlib/resources", "numbers", "pickle", "pkgutil", "pprint", "queue", "quopri", "socket", "ssl", "tarfile",
    "tomllib", "urllib", "uuid", "zipfile", "zipfile/_path",
];

/// The tools as a project's build back end gets them, if they have a Python.
pub fn for_back_end(host: &Host, tools: &HostTools) -> Option<HostTools> {
    let (program, mut tools) = (python_of(tools)?, HostTools { bytecode: FOR_BACK_ENDS, ..tools.clone() });
    if let Some(base) = outside_venv(host, program) {
        *tools.programs.iter_mut().find(|it| *it == program)? = base;
    }
    Some(tools)
}

/// If this Python is that of a venv: the one that the venv was made of.
fn outside_venv(host: &Host, program: &str) -> Option<String> {
    let path = if program.starts_with('/') { program.into() } else { host.find_program(program)? };
    path.ancestors().skip(1).take(2).find(|folder| folder.join("pyvenv.cfg").exists())?;
    // A venv of copies does not lead to its Python, and stays.
    let real = path.canonicalize().ok().filter(|real| real.parent() != path.parent())?;
    let usual = real.with_file_name(path.file_name()?);
    let base = if usual.canonicalize().is_ok_and(|it| it == real) { usual } else { real };
    base.into_os_string().into_string().ok()
}
