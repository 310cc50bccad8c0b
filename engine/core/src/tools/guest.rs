//! Runs a toolchain's program that cannot run on the host itself, such as the pip of an image or of another processor.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;
use engine_sandbox::layout::{self, BUILD};
use engine_sandbox::setup::{Exit, Mount, Sandbox, Trees, Way};
use engine_sandbox::step;
use engine_store::{Digest, Store};
use url::Url;

use super::pinned::{Installer, Said, conda};
use crate::model::{Platform, Prefix, Toolchain, emulator_in};

/// The files of this machine that a command names lie under here.
const SHARED: &str = "/inputs/host";
const NAME_SERVICE: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];

/// A sandbox with the machine's network, and with no more of its files than a command names.
#[derive(Clone)]
pub struct Guest {
    pub platform: Platform,
    roots: Vec<Digest>,
    mounts: BTreeMap<PathBuf, Digest>,
    variables: BTreeMap<String, String>,
}

impl Guest {
    pub fn of_image(
        store: &Store,
        image: &Toolchain,
        platform: Platform,
        emulator: Option<&Prefix>,
    ) -> Result<Self> {
        let native = emulator.map(|it| conda::under_image(store, it, image.root)).transpose()?;
        let mut guest = Self::new(platform, [image.root].into_iter().chain(native).collect(), emulator);
        guest.variables.extend(image.variables.clone());
        guest.variables.extend(image.search_paths.iter().map(|(name, all)| (name.clone(), all.join(":"))));
        guest.variables.retain(|name, _| !name.starts_with("PIP_"));
        Ok(guest)
    }

    pub fn of_prefix(prefix: &Prefix, platform: Platform, emulator: &Prefix) -> Self {
        let roots = prefix.base.iter().flat_map(|it| [it.utilities, it.libraries]).collect();
        let mut guest = Self::new(platform, roots, Some(emulator));
        guest.mounts.insert(prefix.at.clone().into(), prefix.tree);
        guest
    }

    fn new(platform: Platform, roots: Vec<Digest>, emulator: Option<&Prefix>) -> Self {
        let variables = emulator.iter().flat_map(|_| conda::emulator_variables(platform));
        let variables = variables.map(|(name, value)| (name.to_owned(), value)).collect();
        let mounts = emulator.iter().map(|it| (it.at.clone().into(), it.tree)).collect();
        Self { platform, roots, mounts, variables }
    }

    /// The program's path is one in the sandbox. It may write only to the store's scratch folders that it is given.
    pub fn run(&self, installer: &Installer, command: &Command) -> Result<Said> {
        let (store, mut named) = (installer.store, BTreeSet::new());
        let mut variables = self.variables.clone();
        variables.insert("HOME".to_owned(), "/tmp".to_owned());
        for (name, value) in command.get_envs() {
            let value = inside(&value.unwrap_or_default().to_string_lossy(), &mut named);
            variables.insert(name.to_string_lossy().into_owned(), value);
        }
        let folder = command.get_current_dir().filter(|it| it.parent().is_some());
        let folder = folder.map_or(BUILD.to_owned(), |it| inside(&it.to_string_lossy(), &mut named));
        let start = ["/bin/bash", "-c", r#"cd "$0" && exec "$@""#, &folder].map(Into::into);
        let arguments = command.get_args().map(|it| inside(&it.to_string_lossy(), &mut named).into());
        let arguments =
            start.into_iter().chain([command.get_program().to_owned()]).chain(arguments).collect();

        let mut layers = Vec::new();
        for (path, bytes) in NAME_SERVICE.iter().filter_map(|it| Some((it, std::fs::read(it).ok()?))) {
            layers.push(store.nest(path.as_ref(), store.put_file(&bytes, false)?)?);
        }
        layers.extend([layout::skeleton(store)?].iter().chain(&self.roots));
        let trees =
            Trees::lay_out(Way::choose(store, false), store, store.overlay(&layers)?, &self.mounts, None)?;
        let temporary = store.scratch()?;
        let mut mounts = vec![Mount { from: temporary.path().into(), at: "/tmp".into(), writable: true }];
        let mut named = Vec::from_iter(named);
        named.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in named {
            let (at, writable) =
                (format!("{SHARED}{}", path.display()).into(), path.starts_with(store.root().join("tmp")));
            mounts.push(Mount { from: path.canonicalize()?, at, writable });
        }
        let emulator = emulator_in(&self.mounts, self.platform);
        let sandbox =
            Sandbox { emulator, mounts, variables, arguments, network: true, ..Sandbox::new(trees) };
        let said = Mutex::new(Vec::new());
        let exit = step::attend(store, installer.cancel, &sandbox.start()?, &|bytes| {
            said.lock().unwrap().extend(bytes)
        })?;
        let text = String::from_utf8_lossy(&said.into_inner().unwrap()).replace(SHARED, "");
        Ok(Said { is_success: exit == Exit::Status(0), text })
    }
}

/// A path of this machine, or a list of `file:` addresses, as the guest reaches it. Any other text stays, as does
/// a device, since the guest has its own.
fn inside(text: &str, named: &mut BTreeSet<PathBuf>) -> String {
    if text.starts_with('/') && Path::new(text).metadata().is_ok_and(|it| !it.file_type().is_char_device()) {
        named.insert(text.into());
        return format!("{SHARED}{text}");
    }
    let mut word = |word: &str| {
        let path = Url::parse(word)
            .ok()
            .filter(|_| word.starts_with("file:///"))
            .and_then(|url| url.to_file_path().ok());
        let Some(path) = path.filter(|it| it.exists()) else { return word.to_owned() };
        // An index's pages link to files beside them.
        named.insert(if path.is_file() { path.parent().unwrap_or(&path).to_owned() } else { path });
        word.replacen("file://", &format!("file://{SHARED}"), 1)
    };
    Vec::from_iter(text.split(' ').map(&mut word)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_in_shared_memory_is_shown_and_a_device_is_not() {
        let (folder, mut named) = (tempfile::tempdir_in("/dev/shm").unwrap(), BTreeSet::new());
        let path = folder.path().to_str().unwrap();
        assert_eq!(inside(path, &mut named), format!("/inputs/host{path}"));
        assert_eq!(inside("/dev/null", &mut named), "/dev/null");
        assert_eq!(named, BTreeSet::from([path.into()]));
    }
}
