//! Chooses how this process makes its sandboxes: of namespaces where it can, and else as a chroot.

use std::fs;
use std::sync::OnceLock;

use engine_base::Problem;
use engine_store::{Costless, Store};

use super::{Sandbox, Trees, remedy};
use crate::layout::{self, ID};

/// What a chroot takes, by name and number. Root has them in a container of Docker, containerd and Podman.
const CAPABILITIES: [(&str, u32); 7] = [
    ("CAP_CHOWN", 0),
    ("CAP_DAC_OVERRIDE", 1),
    ("CAP_FOWNER", 3),
    ("CAP_KILL", 5),
    ("CAP_SETGID", 6),
    ("CAP_SETUID", 7),
    ("CAP_SYS_CHROOT", 18),
];

static WAY: OnceLock<Way> = OnceLock::new();

pub enum Way {
    Namespaces,
    /// With the reason why namespaces cannot serve.
    Chroot(String),
}

impl Way {
    /// The first call decides. Where neither way is open, a sandbox of namespaces says why when it is started.
    pub fn choose(store: &Store, may_borrow_proc: bool) -> &'static Self {
        WAY.get_or_init(|| {
            let attempt = || {
                let trees = Trees::in_views(store, layout::skeleton(store)?, &Default::default(), None)?;
                Sandbox { may_borrow_proc, ..Sandbox::new(trees) }.start().map(drop)
            };
            match obstacle_to_chroot().is_none().then(attempt) {
                Some(Err(error)) if Problem::of(&error).is_misuse => {
                    Self::Chroot(format!("{error:#}").replace(remedy::START, ""))
                }
                _ => Self::Namespaces,
            }
        })
    }

    pub fn is_chroot(&self) -> bool {
        matches!(self, Self::Chroot(_))
    }
}

/// Whether this process has chosen the chroot.
pub(crate) fn uses_chroot() -> bool {
    WAY.get().is_some_and(Way::is_chroot)
}

/// Finishes the sentence "a chroot would do instead, but …".
pub(super) fn obstacle_to_chroot() -> Option<String> {
    if !nix::unistd::geteuid().is_root() {
        return Some("engine does not run as root".to_owned());
    }
    let read = |name: &str| fs::read_to_string(format!("/proc/self/{name}")).or_miss().unwrap_or_default();
    let status = read("status");
    let held =
        status.lines().find_map(|it| u64::from_str_radix(it.strip_prefix("CapEff:")?.trim(), 16).or_miss());
    let lacking = CAPABILITIES.iter().filter(|(_, bit)| held.unwrap_or(0) >> bit & 1 == 0);
    let lacking = Vec::from_iter(lacking.map(|(name, _)| *name));
    let has_id = |line: &str| {
        let numbers = Vec::from_iter(line.split_whitespace().flat_map(str::parse::<u64>));
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&ID.into()))
    };
    if !lacking.is_empty() {
        Some(format!("root lacks {} here", lacking.join(", ")))
    } else if !["uid_map", "gid_map"].iter().all(|map| read(map).lines().any(has_id) || read(map).is_empty())
    {
        Some(format!("this container has no user and group {ID}"))
    } else {
        None
    }
}
