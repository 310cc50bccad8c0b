//! The caller's environment, as a value.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The only way by which engine learns of the user's variables and current folder.
#[derive(Clone, Debug)]
pub struct Host {
    variables: BTreeMap<OsString, OsString>,
    folder: PathBuf,
}

impl Host {
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>, folder: PathBuf) -> Self {
        Self { variables: variables.into_iter().collect(), folder }
    }

    #[must_use]
    pub fn without(mut self, variables: &[&str]) -> Self {
        self.variables.retain(|name, _| variables.iter().all(|other| name != other));
        self
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// An empty variable counts as not set.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// A path as a user writes it, made absolute: `~` is their home, and a relative one starts at `base`.
    pub fn path(&self, base: &Path, text: impl AsRef<Path>) -> PathBuf {
        let whole = match (text.as_ref().strip_prefix("~"), self.variable("HOME")) {
            (Ok(rest), Some(home)) => self.folder.join(home).join(rest),
            _ => base.join(text),
        };
        whole.components().collect()
    }

    /// The folders of `PATH`, made absolute.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let path = self.variable("PATH").unwrap_or(OsStr::new("/usr/local/bin:/usr/bin:/bin"));
        std::env::split_paths(path).map(|folder| self.folder.join(folder)).collect()
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.find_program(name).is_some()
    }

    /// The first of that name on `PATH`.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        self.search_path().iter().map(|folder| folder.join(name)).find(|path| is_program(path))
    }

    /// A command that runs as it would in the user's shell, with no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.folder).stdin(Stdio::null());
        command
    }
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}
