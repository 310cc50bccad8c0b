//! The fixed paths and names that every stage sees.

use anyhow::Result;
use engine_store::{Digest, Node, Store, Tree};

pub(crate) const BUILD: &str = "/build";
/// Holds each stage's output under the stage's name.
pub(crate) const STAGES: &str = "/engine";
/// Holds other trees under their variable's name. No such name starts with a dot.
pub(crate) const INPUTS: &str = "/inputs";
pub(crate) const SCRIPT: &str = "/inputs/.script";
pub(crate) const RUN_SCRIPT: [&str; 4] = ["/bin/bash", "-euo", "pipefail", SCRIPT];
/// Sources the SDKs' set-up scripts.
pub(crate) const SETUP: &str = "/inputs/.setup";
pub(crate) const OVERRIDES: &str = "/inputs/.bin";
pub(crate) const JOBSERVER: &str = "/inputs/.jobs";
/// The host's GPU driver, for a stage that asks for it.
pub(crate) const DRIVER: &str = "/inputs/.gpu";
pub(crate) const HOME: &str = "/home/engine-build";
pub(crate) const USER: &str = "builder";
/// The user's and the group's number. As root, `tar` would try to keep foreign owners.
pub(super) const ID: u32 = 1000;
pub(super) const HOST_NAME: &str = "localhost";
pub(crate) const SYSTEM_PATH: [&str; 2] = ["/usr/bin", "/bin"];
pub(super) const DEVICES: [&str; 5] = ["null", "zero", "full", "random", "urandom"];

/// The mount points and the few files of `/` that no toolchain provides.
pub(crate) fn skeleton(store: &Store) -> Result<Digest> {
    let folder = |entries: Vec<(&str, Node)>| {
        let entries: Tree =
            entries.into_iter().map(|(name, node)| (name.trim_start_matches('/').into(), node)).collect();
        store.put_tree(entries).map(Node::Folder)
    };
    let file = |text: &str| store.put_file(text.as_bytes(), false);
    let link = |target: &str| Node::Link(target.into());
    let (empty, placeholder) = (folder(Vec::new())?, file("")?);

    let mut dev = vec![
        ("shm", empty.clone()),
        ("pts", empty.clone()),
        ("ptmx", link("pts/ptmx")),
        ("fd", link("/proc/self/fd")),
        ("stdin", link("/proc/self/fd/0")),
        ("stdout", link("/proc/self/fd/1")),
        ("stderr", link("/proc/self/fd/2")),
    ];
    dev.extend(DEVICES.map(|name| (name, placeholder.clone())));
    let etc = vec![
        (
            "passwd",
            file(&format!("{USER}:x:{ID}:{ID}::{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n"))?,
        ),
        ("group", file(&format!("{USER}:x:{ID}:\nnogroup:x:65534:\n"))?),
        ("hosts", file(&format!("127.0.0.1 {HOST_NAME}\n::1 {HOST_NAME}\n"))?),
        ("nsswitch.conf", file("passwd: files\ngroup: files\nhosts: files dns\n")?),
    ];
    let mut top =
        vec![("dev", folder(dev)?), ("etc", folder(etc)?), ("var", folder(vec![("tmp", link("/tmp"))])?)];
    top.extend([BUILD, STAGES, INPUTS, "proc", "tmp"].map(|name| (name, empty.clone())));
    Ok(store.overlay(&[store.nest("".as_ref(), folder(top)?)?, store.nest(HOME.as_ref(), empty)?])?)
}
