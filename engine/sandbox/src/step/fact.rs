//! What a step can learn of one path.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

use bincode::{Decode, Encode};
use engine_store::{Digest, FIXED_TIME, Node};

pub(super) const SECOND: i64 = 1_000_000_000;
/// Added to the mode of what lies on a read-only mount.
pub(super) const READ_ONLY: u32 = 1 << 16;

/// How much a step learnt of a path. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub(super) enum Depth {
    /// Whether it is there, its type and mode, and a link's target.
    Kind,
    Time,
    Size,
    /// A file's bytes, or the names and types in a folder.
    Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub(super) enum Fact {
    Absent,
    File {
        mode: u32,
        has_twin: bool,
        time: Option<i64>,
        size: Option<u64>,
        content: Option<Digest>,
    },
    /// It has a time only if a program chose one; others change with each file that is made in it.
    Folder {
        mode: u32,
        time: Option<i64>,
        listing: Option<Digest>,
    },
    Link(Vec<u8>),
    /// A named pipe, a socket or a device.
    Special,
}

/// The names in a folder, each with the letter of its [`Fact::kind`].
pub(super) type Listing = BTreeMap<Vec<u8>, u8>;

impl Fact {
    /// One that the proxy gave.
    pub fn of_answer(digest: Digest) -> Self {
        Self::File { mode: READ_ONLY, has_twin: false, time: None, size: None, content: Some(digest) }
    }

    pub fn kind(&self) -> u8 {
        match self {
            Self::Absent => b'-',
            Self::File { .. } => b'f',
            Self::Folder { .. } => b'd',
            Self::Link(_) => b'l',
            Self::Special => b's',
        }
    }

    pub fn limited(mut self, depth: Depth) -> Self {
        match &mut self {
            Self::File { time, size, content, .. } => {
                time.take_if(|_| depth < Depth::Time);
                size.take_if(|_| depth < Depth::Size);
                content.take_if(|_| depth < Depth::Content);
            }
            Self::Folder { time, listing, .. } => {
                time.take_if(|_| depth < Depth::Time);
                listing.take_if(|_| depth < Depth::Content);
            }
            _ => {}
        }
        self
    }

    /// The bytes that are hashed: the kind, then each part that is known, after a letter that names it.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.kind()];
        let mut add = |letter: u8, part: &[u8]| bytes.extend([letter].iter().chain(part));
        match self {
            Self::File { mode, has_twin, time, size, content } => {
                add(if *has_twin { b'M' } else { b'm' }, &mode.to_le_bytes());
                time.inspect(|time| add(b't', &time.to_le_bytes()));
                size.inspect(|size| add(b's', &size.to_le_bytes()));
                content.inspect(|digest| add(b'c', digest.as_ref()));
            }
            Self::Folder { mode, time, listing } => {
                add(b'm', &mode.to_le_bytes());
                time.inspect(|time| add(b't', &time.to_le_bytes()));
                listing.inspect(|digest| add(b'c', digest.as_ref()));
            }
            Self::Link(target) => add(b'>', target),
            Self::Absent | Self::Special => {}
        }
        bytes
    }
}

pub(super) fn fact_of(node: Option<Node>) -> Fact {
    match node {
        None => Fact::Absent,
        Some(Node::File { digest, size, executable }) => Fact::File {
            mode: READ_ONLY | if executable { 0o755 } else { 0o644 },
            has_twin: false,
            time: Some(FIXED_TIME * SECOND),
            size: Some(size),
            content: Some(digest),
        },
        Some(Node::Folder(_)) => Fact::Folder { mode: READ_ONLY | 0o755, time: None, listing: None },
        Some(Node::Link(target)) => Fact::Link(target.into_os_string().into_vec()),
    }
}

pub(super) fn digest_of(listing: &Listing) -> Digest {
    Digest::of_fields("listing", listing.iter().flat_map(|(name, kind)| [name, std::slice::from_ref(kind)]))
}
