//! The variables that a compiler was given and cannot have read, which is `Exception::UnreadVariables`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex};

use bincode::{Decode, Encode};
use engine_store::{Costless, Digest};
use memchr::memmem;

use super::command::split;
use super::exceptions::{FIRM_VARIABLES, READ_ANY_VARIABLE};
use super::fact::Fact;
use super::path::base_name;
use super::stored::Recorded;
use super::world::World;

/// Whether the file with a digest holds a name.
type Mentions = HashMap<(Digest, Vec<u8>), bool>;
static MENTIONS: LazyLock<Mutex<Mentions>> = LazyLock::new(Mutex::default);

/// The variables that a key leaves out. Only a hash of each value is kept.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct Loose(BTreeMap<Vec<u8>, Digest>);

/// What a stored step has to say of them.
#[derive(Encode, Decode)]
pub(super) struct Unread {
    variables: Loose,
    /// The programs, libraries and settings that it read, with their sizes.
    readers: Vec<(Vec<u8>, Digest, u64)>,
}

pub(super) fn is_firm(variable: &[u8]) -> bool {
    FIRM_VARIABLES.split(' ').any(|start| variable.starts_with(start.as_bytes()))
}

impl Loose {
    pub fn among(variables: &[Vec<u8>]) -> Self {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for variable in variables.iter().filter(|it| !is_firm(it)) {
            values.entry(split(variable).0.to_vec()).or_default().push(variable);
        }
        Self(values.into_iter().map(|(name, all)| (name, Digest::of_fields("variable", all))).collect())
    }
}

impl Unread {
    /// `None` if the step ran a program that reads whichever variable its input names.
    pub fn of(world: &World, variables: Loose, step: &Recorded) -> Option<Self> {
        let mut readers = Vec::new();
        for (path, _, fact) in step.inputs.iter().chain(&step.toolchain) {
            // A device such as /dev/urandom counts as an empty file.
            let Fact::File { content: Some(digest), size: Some(size @ 1..), mode, .. } = fact else {
                continue;
            };
            if READ_ANY_VARIABLE.iter().any(|name| memmem::find(base_name(path), name).is_some()) {
                return None;
            }
            let is_header = memmem::find(path, b"/include/").is_some() && mode & 0o100 == 0;
            let is_library = memmem::find(base_name(path), b".so").is_some();
            readers.extend(
                (is_library || (world.is_fixed(path) && !is_header)).then(|| (path.clone(), *digest, *size)),
            );
        }
        Some(Self { variables, readers })
    }

    /// Whether no reader has the name of a variable that differs now. The step's facts must hold.
    pub fn allows(&self, world: &World, now: &Loose) -> bool {
        let (then, now) = (&self.variables.0, &now.0);
        let differing =
            Vec::from_iter(then.keys().chain(now.keys()).filter(|name| then.get(*name) != now.get(*name)));
        self.readers.iter().all(|(path, digest, size)| {
            let mut bytes = None;
            differing.iter().all(|name| {
                let key = (*digest, (*name).clone());
                if let Some(is_there) = MENTIONS.lock().unwrap().get(&key) {
                    return !is_there;
                }
                let Some(bytes) = bytes.get_or_insert_with(|| world.read(path, *size).or_miss()) else {
                    return false;
                };
                let is_there = memmem::find(bytes, name).is_some();
                MENTIONS.lock().unwrap().insert(key, is_there);
                !is_there
            })
        })
    }
}
