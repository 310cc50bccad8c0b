//! Paths that steered a discovery without being part of its result, and how they looked then.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use bincode::{Decode, Encode};
use engine_store::Stamp;

#[derive(Default, Encode, Decode)]
pub(super) struct Watch(BTreeMap<(Vec<u8>, Aspect), State>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) enum Aspect {
    /// Which file or folder the path leads to. What a folder holds may change.
    Identity,
    /// Also the names in a folder.
    Listing,
}

#[derive(PartialEq, Encode, Decode)]
enum State {
    Absent,
    Folder { inode: u64 },
    Stamped(Stamp),
}

impl State {
    fn of(path: &Path, aspect: Aspect) -> Self {
        match path.metadata() {
            Err(_) => Self::Absent,
            Ok(found) if found.is_dir() && aspect == Aspect::Identity => Self::Folder { inode: found.ino() },
            Ok(found) => Self::Stamped(Stamp::of(&found)),
        }
    }
}

impl Watch {
    /// Call this before the path is used, so that a change in between is seen. Says whether it exists.
    pub fn note(&mut self, mut path: &Path, mut aspect: Aspect) -> bool {
        let state = State::of(path, aspect);
        let exists = state != State::Absent;
        // One missing folder answers for every path in it.
        while !exists && let Some(parent) = path.parent().filter(|parent| !parent.exists()) {
            (path, aspect) = (parent, Aspect::Identity);
        }
        self.0.entry((path.as_os_str().as_bytes().to_vec(), aspect)).or_insert(state);
        exists
    }

    pub fn leave_out(&mut self, is_given: &dyn Fn(&Path) -> bool) {
        // A path with `..` may only pass through, on its way to the host's own files.
        self.0.retain(|(path, _), _| {
            let path = Path::new(OsStr::from_bytes(path));
            !path.ancestors().find_map(|outer| outer.canonicalize().ok()).is_some_and(|real| is_given(&real))
        });
    }

    pub fn holds(&self) -> bool {
        self.0
            .iter()
            .all(|((path, aspect), state)| State::of(OsStr::from_bytes(path).as_ref(), *aspect) == *state)
    }

    /// Whether any change after `moment` is sure to show.
    pub fn is_settled_at(&self, moment: SystemTime) -> bool {
        self.0.values().all(|state| !matches!(state, State::Stamped(stamp) if !stamp.is_settled_at(moment)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_watch_breaks_only_on_what_it_noted() {
        let folder = tempfile::tempdir().unwrap();
        let mut watch = Watch::default();
        assert!(watch.note(folder.path(), Aspect::Identity));
        assert!(!watch.note(&folder.path().join("bin/a"), Aspect::Identity));
        assert!(!watch.note(&folder.path().join("bin/b"), Aspect::Identity));
        assert_eq!(watch.0.len(), 2, "the missing folder stands for both");
        fs::write(folder.path().join("other"), "").unwrap();
        assert!(watch.holds());
        fs::create_dir(folder.path().join("bin")).unwrap();
        assert!(!watch.holds());
    }
}
