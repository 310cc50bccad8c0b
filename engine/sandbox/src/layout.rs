//! The fixed paths and names that every stage sees.

use anyhow::Result;
use engine_store::{Digest, Node, Store, Tree};

/// Raise this with any change to what a sandbox shows or does that the other ingredients miss.
pub const SANDBOX_VERSION: u32 = 2;

pub const BUILD: &str = "/build";
/// Holds each stage's output under the stage's name.
pub const STAGES: &str = "/engine";
/// Holds other trees under their variable's name. No such name starts with a dot.
pub const INPUTS: &str = "/inputs";
pub const SCRIPT: &str = "/inputs/.script";
pub const RUN_SCRIPT: [&str; 4] = ["/bin/bash", "-euo", "pipefail", SCRIPT];
/// Sources the SDKs' set-up scripts.
pub const SETUP: &str = "/inputs/.setup";
pub const OVERRIDES: &str = "/inputs/.bin";
pub const JOBSERVER: &str = "/inputs/.jobs";
/// The host's GPU driver, for a stage that asks for it.
pub const DRIVER: &str = "/inputs/.gpu";
/// Where engine answers a stage's downloads, on that stage's own loopback.
pub const PROXY_PORT: u16 = 3128;
/// It is no folder. A step's facts have each answer that it got as a file under here.
pub(crate) const ANSWERS: &str = "/inputs/.answers";
/// Where a release's compilers have copies of the headers of its toolchains.
pub(crate) const TOOLS_HEADERS: &str = "/tmp/engine.include";
/// The pinned toolchain that runs another processor's programs. It lies under [`STAGES`], like any other.
pub const EMULATOR: &str = "engine.emulator";
/// An empty file that every image's tree has.
pub const IMAGE_MARK: &str = "/.engine-image";
pub const HOME: &str = "/home/engine-build";
pub const USER: &str = "builder";
/// The user's and the group's number. As root, `tar` would try to keep foreign owners.
pub(crate) const ID: u32 = 1000;
pub(crate) const HOST_NAME: &str = "localhost";
pub const SYSTEM_PATH: [&str; 2] = ["/usr/bin", "/bin"];
pub(crate) const DEVICES: [&str; 5] = ["null", "zero", "full", "random", "urandom"];

/// The mount points and the few files of `/` that no toolchain provides.
pub fn skeleton(store: &Store) -> Result<Digest> {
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
