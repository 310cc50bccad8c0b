//! Runs cargo outside the sandbox, where it has the user's mirrors, proxies and logins. It builds nothing there.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::problem;
use engine_store::Digest;

use crate::net::address;
use crate::tools::pinned::Installer;

#[derive(Clone, Debug)]
pub enum Cargo {
    /// A name on `PATH`, or a path.
    Host(String),
    /// The tree of a pinned toolchain.
    Pinned(Digest),
}

impl Cargo {
    /// It runs in the user's folder, since that decides which settings apply.
    pub(super) fn run(&self, installer: &Installer, arguments: &[&str], manifest: &Path) -> Result<()> {
        let mut command = match self {
            Self::Host(program) => installer.host.command(program),
            Self::Pinned(tree) => {
                let bin = installer.store.mountable(*tree)?.join("bin");
                let mut command = installer.host.command(bin.join("cargo"));
                command.env("RUSTC", bin.join("rustc")).env_remove("LD_LIBRARY_PATH");
                command
            }
        };
        command.args(arguments).args(["--color=never", "--manifest-path"]).arg(manifest);
        command.args(installer.offline.then_some("--offline")).env("GIT_TERMINAL_PROMPT", "0");
        let said = installer.run(&mut command)?;
        if !said.is_success {
            let mut problem = problem!("`cargo {}` failed", arguments[0]).hint(match installer.offline {
                true => "run once without --offline; the store then keeps the crates",
                false => "`cargo fetch` must work in the project, with your own settings for cargo",
            });
            let lines = said.text.lines().skip_while(|it| !it.starts_with("error")).take(20);
            problem.excerpt = lines.map(address::scrub).collect();
            bail!(problem);
        }
        Ok(())
    }

    /// The folders in which cargo keeps what it has downloaded from registries.
    pub(super) fn caches(installer: &Installer) -> Vec<PathBuf> {
        let host = installer.host;
        let home = host.path(host.folder(), host.variable("CARGO_HOME").unwrap_or("~/.cargo".as_ref()));
        home.join("registry/cache").read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect()
    }
}
