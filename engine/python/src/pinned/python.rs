//! The interpreter that packages are pinned and installed for.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bincode::{Decode, Encode};
use engine_base::{Problem, problem};
use engine_core::model::{HostTools, ImageTools, Package, Platform, Prefix, Toolchain};
use engine_core::tools::guest::Guest;
use engine_core::tools::host;
use engine_core::tools::pinned::{Installer, Pinner, Said, inventory};
use engine_store::{Digest, Node, Store, Table};
use serde::Deserialize;

const QUESTION: &str = include_str!("facts.py");
/// How the variables that steer Python or pip start.
const SETTINGS: [&str; 4] = ["PIP_", "PYTHON", "_PYTHON", "_CONDA_PYTHON"];
const FACTS: Table<Facts> = Table::new("python-facts-3");

/// What `facts.py` prints.
#[derive(Default, Deserialize, Encode, Decode)]
pub(super) struct Facts {
    /// Such as `python3.12` or `python3.13t`.
    pub name: String,
    pub version: [u64; 3],
    /// Outside any venv.
    executable: PathBuf,
    /// The minor version of the one that stages run on.
    pub glibc: Option<u32>,
    /// Where it finds packages.
    pub sites: Vec<PathBuf>,
}

impl Facts {
    /// Those of a CPython among conda packages. They come from names alone, since a cache may have given only the
    /// toolchain's listings.
    fn of_names(store: &Store, tree: Digest, packages: &[Package]) -> Result<Option<Self>> {
        let number = |part: &str| part.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u64>().ok();
        let python = packages.iter().find(|it| it.name == "python" && !it.file.contains("pypy"));
        let numbers = python.and_then(|it| it.version.split('.').map(number).collect::<Option<Vec<_>>>());
        let Some(&[major, minor, micro]) = numbers.as_deref() else { return Ok(None) };
        for name in ["t", ""].map(|end| format!("python{major}.{minor}{end}")) {
            if store.find(tree, format!("lib/{name}/os.py").as_ref(), None)?.is_some() {
                return Ok(Some(Self { name, version: [major, minor, micro], ..Self::default() }));
            }
        }
        Ok(None)
    }
}

pub(super) struct Python {
    pub home: Home,
    /// Where it runs, and its path there, if the host cannot run it.
    pub guest: Option<(Guest, String)>,
    pub facts: Facts,
    /// Where a stage has conda's Python, if that is another toolchain's.
    pub conda_folder: Option<String>,
    /// The version of each package that it imports from other toolchains.
    pub provided: BTreeMap<String, String>,
}

pub(super) enum Home {
    /// What `host_tools("python3")` gives.
    Host(Box<Toolchain>),
    /// The conda packages of the toolchain.
    Conda(Digest),
    /// An image's tree.
    Image(Digest),
}

impl Python {
    /// `program` is a name on the user's `PATH`, or a path.
    pub fn of_host(installer: &Installer, program: &str) -> Result<Self> {
        let tools = HostTools { programs: vec![program.into()], ..HostTools::default() };
        let hint = "with no conda packages, `pypi` is for the host's python3; conda = [\"python\"] pins one";
        let toolchain = host::resolve(installer.store, installer.host, &tools)
            .map_err(|error| Problem::of(&error).hint(hint).misuse())?;
        Self::at(installer, Home::Host(toolchain.into()), None)
    }

    /// `None` if it has no `python3` on its `PATH`.
    pub fn of_image(pinner: &Pinner, image: &ImageTools) -> Result<Option<Self>> {
        let (installer, toolchain) = (&pinner.installer, pinner.image(image)?);
        let Some((_, path)) = toolchain.programs.iter().find(|(name, _)| name == "python3") else {
            return Ok(None);
        };
        let emulator = pinner.emulator(image.platform, &image.lock)?;
        let guest = Guest::of_image(installer.store, &toolchain, image.platform, emulator.as_ref())?;
        Self::at(installer, Home::Image(toolchain.root), Some((guest, path.clone()))).map(Some)
    }

    /// The one in a tree of conda packages. Stages run it on the glibc of `base`.
    pub fn of_conda(
        installer: &Installer,
        prefix: &Prefix,
        guest: Option<Guest>,
        packages: impl FnOnce() -> Result<Vec<Package>>,
    ) -> Result<Self> {
        let (store, tree, key) = (installer.store, prefix.tree, facts_key(prefix.tree));
        if store.get(&FACTS, key).is_none()
            && let Some(facts) = Facts::of_names(store, tree, &packages()?)?
        {
            store.set(&FACTS, key, &facts)?;
        }
        let mut python = Self::at(
            installer,
            Home::Conda(tree),
            guest.map(|it| (it, format!("{}/bin/python3", prefix.at))),
        )?;
        python.facts.glibc = prefix.base.as_ref().and_then(|it| it.glibc.get(1).copied());
        Ok(python)
    }

    fn at(installer: &Installer, home: Home, guest: Option<(Guest, String)>) -> Result<Self> {
        let mut python =
            Self { home, guest, facts: Facts::default(), conda_folder: None, provided: BTreeMap::new() };
        let key = facts_key(python.identity());
        if let Some(facts) = installer.store.get(&FACTS, key) {
            return Ok(Self { facts, ..python });
        }
        let answer = python.ask(installer, python.command(installer)?.args(["-I", "-c", QUESTION]))?;
        python.facts = serde_json::from_str(answer.lines().last().unwrap_or_default())
            .context("`python3` did not answer as Python 3 does")?;
        installer.store.set(&FACTS, key, &python.facts)?;
        Ok(python)
    }

    /// Changes with any of the interpreter's files.
    pub fn identity(&self) -> Digest {
        match &self.home {
            Home::Host(toolchain) => {
                Digest::of_fields("host python", [toolchain.root.as_ref(), program(toolchain).as_bytes()])
            }
            Home::Conda(tree) => *tree,
            Home::Image(tree) => {
                let path = self.guest.as_ref().map_or("", |(_, path)| path);
                Digest::of_fields("image's python", [tree.as_ref(), path.as_bytes()])
            }
        }
    }

    pub fn platform(&self) -> Platform {
        self.guest.as_ref().map_or(Platform::HOST, |(guest, _)| guest.platform)
    }

    /// What a venv links to.
    pub fn executable(&self) -> PathBuf {
        let in_conda = self.conda_folder.as_ref().map(|folder| Path::new(folder).join("bin/python3"));
        in_conda.unwrap_or_else(|| self.facts.executable.clone())
    }

    /// From the toolchain's folder.
    pub fn site(&self) -> String {
        format!("lib/{}/site-packages", self.facts.name)
    }

    /// Such as `python3.12 on x86_64 with glibc 2.28`.
    pub fn describe(&self) -> String {
        let glibc = self.facts.glibc.map(|minor| format!(" with glibc 2.{minor}")).unwrap_or_default();
        format!("{} on {}{glibc}", self.facts.name, self.platform().arch())
    }

    /// Its conda packages, if they lie in the toolchain's own folder.
    pub fn own_tree(&self) -> Option<Digest> {
        match self.home {
            Home::Conda(tree) if self.conda_folder.is_none() => Some(tree),
            _ => None,
        }
    }

    /// The names and versions of the Python packages in a toolchain's folder.
    pub fn packages_in(&self, store: &Store, tree: Digest) -> Result<Vec<(String, String)>> {
        packages_at(store, tree, self.site().as_ref())
    }

    /// Those that its image has installed. Of two versions, the one that it imports comes last.
    pub fn packages_of_image(&self, store: &Store) -> Result<Vec<(String, String)>> {
        let Home::Image(root) = self.home else { return Ok(Vec::new()) };
        let each = self.facts.sites.iter().rev().map(|site| packages_at(store, root, site));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// For [`Self::run`]. It starts the interpreter outside any stage, with none of the user's settings for Python or pip.
    pub fn command(&self, installer: &Installer) -> Result<Command> {
        let mut command = match (&self.home, &self.guest) {
            (_, Some((_, path))) => {
                let (host, mut command) = (installer.host, Command::new(path));
                let is_for_proxy = |name: &OsStr| name.to_string_lossy().to_lowercase().ends_with("_proxy");
                command.envs(host.variables().filter(|(name, _)| is_for_proxy(name)));
                let logins = Some(host.path(host.folder(), "~/.netrc")).filter(|it| it.exists());
                command.envs(logins.map(|it| ("NETRC", it))).env("LC_ALL", "C.UTF-8");
                command.arg("-B").env("PYTHONDONTWRITEBYTECODE", "1");
                return Ok(command);
            }
            (Home::Host(toolchain), _) => installer.host.command(program(toolchain)),
            (Home::Conda(tree) | Home::Image(tree), _) => {
                let mut command =
                    installer.host.command(installer.store.mountable(*tree)?.join("bin/python3"));
                // In the C locale, Python 3.6 cannot read a path with accents, and the store's may have them.
                command.env_remove("LD_LIBRARY_PATH").env("LC_ALL", "C.UTF-8");
                command
            }
        };
        for (name, _) in installer.host.variables() {
            if SETTINGS.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        // It must write nothing into the store's copy.
        command.arg("-B").env("PYTHONDONTWRITEBYTECODE", "1").current_dir("/");
        Ok(command)
    }

    pub fn run(&self, installer: &Installer, command: &mut Command) -> Result<Said> {
        match &self.guest {
            Some((guest, _)) => guest.run(installer, command),
            None => installer.run(command),
        }
    }

    /// Runs a command that must succeed, and gives what it printed.
    pub fn ask(&self, installer: &Installer, command: &mut Command) -> Result<String> {
        let said = self.run(installer, command)?;
        if said.is_success {
            return Ok(said.text);
        }
        let mut problem = match self.home {
            Home::Host(_) => {
                problem!("the host's `python3` failed").hint("check that it runs in your own shell")
            }
            Home::Image(_) => problem!("the image's `python3` failed"),
            Home::Conda(_) if self.guest.is_some() => problem!("conda's Python failed under the emulator"),
            Home::Conda(_) => problem!("conda's Python failed on this machine")
                .hint("to set up Python packages, it runs outside the sandbox, on the host's glibc"),
        };
        problem.excerpt = said.text.lines().rev().take(10).map(str::to_owned).collect();
        problem.excerpt.reverse();
        Err(problem.into())
    }
}

fn packages_at(store: &Store, tree: Digest, site: &Path) -> Result<Vec<(String, String)>> {
    let Some(Node::Folder(site)) = store.find(tree, site, Some("/".as_ref()))? else { return Ok(Vec::new()) };
    Ok(store.tree(site)?.keys().filter_map(|name| inventory::distribution(name.to_str()?)).collect())
}

fn facts_key(identity: Digest) -> Digest {
    Digest::of_fields("facts", [identity.as_ref(), QUESTION.as_bytes()])
}

fn program(toolchain: &Toolchain) -> &str {
    toolchain.programs.first().map_or("python3", |(_, path)| path)
}
