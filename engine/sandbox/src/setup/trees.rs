//! Lays out a sandbox's read-only trees.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_store::{Digest, Node, Store};

use super::chroot::Root;
use super::{Mount, Way};
use crate::layout::{IMAGE_MARK, INPUTS, STAGES};

/// Each sandbox gets these afresh, though host tools may lie in them.
pub(super) const PRIVATE: [&str; 2] = ["/tmp", "/dev/shm"];

pub struct Trees<'a>(pub(super) Laid<'a>);

pub(super) enum Laid<'a> {
    Views {
        root: PathBuf,
        /// What to mount before all else, and what to mount after the writable folders.
        parts: Vec<Mount>,
        mounts: Vec<Mount>,
    },
    Chroot(Box<Root<'a>>),
}

impl<'a> Trees<'a> {
    /// `root` holds [`crate::layout::skeleton`]. Sandboxes with the same `place` have similar trees.
    pub fn lay_out(
        way: &Way,
        store: &'a Store,
        root: Digest,
        mounts: &BTreeMap<PathBuf, Digest>,
        place: Option<Digest>,
    ) -> Result<Self> {
        if !way.is_chroot() {
            return Self::in_views(store, root, mounts, place);
        }
        let mut laid = Root::new(store, root)?;
        mounts.iter().try_for_each(|(at, tree)| laid.show(at, *tree, place.map(|it| role(it, at))))?;
        Ok(Self(Laid::Chroot(laid.into())))
    }

    pub(super) fn in_views(
        store: &Store,
        root: Digest,
        trees: &BTreeMap<PathBuf, Digest>,
        place: Option<Digest>,
    ) -> Result<Self> {
        let mut mounts = Vec::new();
        let mut show = |from, at| mounts.push(Mount { from, at, writable: false });
        for (at, tree) in trees {
            let in_role = |place| store.mountable_as(*tree, role(place, at));
            show(place.map_or_else(|| store.mountable(*tree), in_role)?, at.clone());
        }
        for private in PRIVATE.map(Path::new) {
            if let Some(Node::Folder(folder)) = store.find(root, private, None)? {
                for name in store.tree(folder)?.keys() {
                    show(store.mountable(folder)?.join(name), private.join(name));
                }
            }
        }
        let (root, parts) = mountable_root(store, root)?;
        Ok(Self(Laid::Views { root, parts, mounts }))
    }
}

fn role(place: Digest, at: &Path) -> Digest {
    Digest::of_fields("mount", [place.as_ref(), at.as_os_str().as_encoded_bytes()])
}

/// The folder to mount at `/`, and what to mount in it first.
///
/// Each top folder of an image is laid out by itself. So a stage that adds a file to `/etc` shares `/usr` with all others.
fn mountable_root(store: &Store, root: Digest) -> Result<(PathBuf, Vec<Mount>)> {
    if store.find(root, IMAGE_MARK.as_ref(), None)?.is_none() {
        return Ok((store.mountable(root)?, Vec::new()));
    }
    let (mut top, mut parts) = ((*store.tree(root)?).clone(), Vec::new());
    for (name, node) in &mut top {
        let at = Path::new("/").join(name);
        if let Node::Folder(folder) = node
            && !store.tree(*folder)?.is_empty()
            && !["/dev", STAGES, INPUTS].iter().any(|own| at == Path::new(own))
        {
            parts.push(Mount { from: store.mountable(*folder)?, at, writable: false });
            *folder = store.put_tree(Default::default())?;
        }
    }
    Ok((store.mountable(store.put_tree(top)?)?, parts))
}
