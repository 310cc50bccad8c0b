//! How steps lie in the store, and how one is found.
//!
//! A command's key leads to a few *shapes*: the lists of inputs that its runs have had. The facts on
//! a shape's paths, as they are now, hash to a second key, which leads to the steps that saw just
//! those. So any number of versions of a source file cost one look-up. What a step found absent is
//! no part of its shape, since that includes temporary names, nor are the toolchains, which seldom change.
//!
//! A step is a tree: `notes` and `toolchain` in bincode, and each blob that they name under its digest.
//! If it looked for something in vain, `sought-1` says what. If its key leaves variables out, `variables-1` has them.
//! One that ended with status 1 has `failure-1` in the place of `notes`, so that no older version takes it for a success.
//! A part has the names of its files in `holes-1`, and `parts-1` names the parts of a step, so that they travel with it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::time::SystemTime;

use anyhow::Context;
use bincode::{Decode, Encode};
use engine_base::parallel::few_or_many;
use engine_store::{Costless, Digest, Node, Result, Stamp, Store, Table, Tree};

use super::fact::{Depth, Fact};
use super::glance::Glance;
use super::holes::Holes;
use super::path::parent;
use super::variables::Unread;
use super::world::{Found, World};
use crate::sought::Wants;

const SHAPES: Table<Vec<Shape>> = Table::new("step-shapes-1");
const STEPS: Table<Vec<Digest>> = Table::new("step-1");
const NOTES: &str = "notes";
pub(super) const FAILURE: &str = "failure-1";
pub(super) const WANTS: &str = "sought-1";
pub(super) const UNREAD: &str = "variables-1";
pub(super) const HOLES: &str = "holes-1";
pub(super) const PARTS: &str = "parts-1";
pub(super) const TOOLCHAIN: &str = "toolchain";
const MOST_SHAPES: usize = 64;
const MOST_STEPS: usize = 16;
/// The threads that look at a large shape, such as that of a link.
const LOOKERS: usize = 4;

/// Paths in order, each with how much of it was seen and with its [`Fact::kind`].
pub(super) type Shape = Vec<(Vec<u8>, Depth, u8)>;

/// A stored step, and the keys that lead to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct StepName {
    command: Digest,
    /// The hash of its shape.
    shape: Digest,
    second: Digest,
    pub(super) tree: Digest,
}

pub(super) type Facts = Vec<(Vec<u8>, Depth, Fact)>;

/// A run that has just ended. The blobs that it names are in the store.
pub(super) struct Recorded {
    pub inputs: Facts,
    pub toolchain: Facts,
    pub step: Step,
    pub wants: Wants,
    pub has_failed: bool,
    /// Whether it ran nothing but machine code of its tools.
    pub is_plain: bool,
    /// If it is kept under a key that leaves variables out.
    pub unread: Option<Unread>,
    /// If it is a part.
    pub holes: Option<Holes>,
    pub parts: Vec<StepName>,
}

#[derive(Encode, Decode)]
pub(super) struct Step {
    /// The root in which the `toolchain` facts are known to hold.
    pub root: Digest,
    pub absent: Vec<Vec<u8>>,
    /// Files that the stage had written and whose times the step may have compared, oldest first.
    /// Files of one age are listed together.
    pub by_age: Vec<Vec<Vec<u8>>>,
    /// The same with the files that it only opened. For those, a tie is as good as either order.
    pub by_loose_age: Vec<Vec<Vec<u8>>>,
    /// It appended to a file or locked one, so no other process may be at work.
    pub needs_quiet: bool,
    /// It asked where it was in a file to which it printed, or opened it anew.
    pub needs_empty_streams: bool,
    /// The processor, if a compiler was told to tune its code to it.
    pub processor: Option<Digest>,
    /// Children before their folders.
    pub removed: Vec<Vec<u8>>,
    /// Folders first, parents before children; then the rest, oldest first.
    pub made: Vec<Made>,
    pub printed: Vec<Blob>,
}

#[derive(Encode, Decode)]
pub(super) struct Made {
    pub path: Vec<u8>,
    pub what: What,
    pub mode: u32,
    pub time: Time,
}

#[derive(PartialEq, Encode, Decode)]
pub(super) enum What {
    File(Blob),
    Folder,
    Link(Vec<u8>),
}

#[derive(Encode, Decode)]
pub(super) enum Time {
    /// This many nanoseconds before now, which keeps the step's files in their order.
    Ago(u32),
    /// The time that this file had before the step.
    Of(Vec<u8>),
    At(i64),
}

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Step {
    pub fn files(&self) -> impl Iterator<Item = Blob> {
        self.made.iter().filter_map(|made| if let What::File(blob) = made.what { Some(blob) } else { None })
    }
}

pub(super) fn keep(store: &Store, key: Digest, recorded: Recorded) -> Result<StepName> {
    let Recorded { inputs, toolchain, step, wants, unread, holes, parts, has_failed, .. } = recorded;
    let file =
        |Blob { digest, size }| (digest.to_string().into(), Node::File { digest, size, executable: false });
    let mut tree: Tree =
        step.files().chain(step.printed.iter().copied()).filter(|blob| blob.size > 0).map(file).collect();
    for (name, bytes) in [
        (if has_failed { FAILURE } else { NOTES }, Some(encode(&step))),
        (TOOLCHAIN, Some(encode(&toolchain))),
        (WANTS, (!wants.is_empty()).then(|| encode(&wants))),
        (UNREAD, unread.as_ref().map(encode)),
        (HOLES, holes.as_ref().map(encode)),
        (PARTS, (!parts.is_empty()).then(|| encode(&parts))),
    ] {
        if let Some(bytes) = bytes {
            tree.insert(name.into(), store.put_file(&bytes, false)?);
        }
    }
    let tree = store.put_tree(tree)?;

    let shape: Shape = inputs.iter().map(|(path, depth, fact)| (path.clone(), *depth, fact.kind())).collect();
    let second = second_key(key, &shape, inputs.iter().map(|(_, _, fact)| fact));
    let name = StepName { command: key, shape: Digest::of(&encode(&shape)), second, tree };
    enter(store, name, shape, true).map(|()| name)
}

/// A step from elsewhere is tried after those that ran here, which may have been meant to replace it.
pub(super) fn enter(store: &Store, step: StepName, shape: Shape, is_own: bool) -> Result<()> {
    let _claim = store.claim(step.command)?;
    put(store, &STEPS, step.second, step.tree, MOST_STEPS, is_own)?;
    put(store, &SHAPES, step.command, shape, MOST_SHAPES, is_own)
}

/// Drops each run of this command that could be replayed now.
pub(super) fn forget(world: &World, key: Digest) -> Result<()> {
    let (store, _claim) = (world.store, world.store.claim(key)?);
    for (name, ..) in Vec::from_iter(candidates(world, None, key)) {
        let mut trees = store.get(&STEPS, name.second).unwrap_or_default();
        trees.retain(|tree| *tree != name.tree);
        store.set(&STEPS, name.second, &trees)?;
    }
    Ok(())
}

/// Whether its keys still lead to it.
pub(super) fn is_entered(store: &Store, step: &StepName) -> bool {
    store.get(&STEPS, step.second).is_some_and(|trees| trees.contains(&step.tree))
}

pub(super) fn shape_of(store: &Store, step: &StepName) -> Option<Shape> {
    store.get(&SHAPES, step.command)?.into_iter().find(|shape| Digest::of(&encode(shape)) == step.shape)
}

/// The recorded runs of this command whose inputs, absences and toolchain are as they are now, with those inputs.
pub(super) fn candidates<'a>(
    world: &'a World,
    glance: Option<&'a Glance>,
    key: Digest,
) -> impl Iterator<Item = (StepName, Step, Facts)> + 'a {
    let (store, asked) = (world.store, SystemTime::now());
    let look = move |path: &[u8], depth| match glance {
        Some(glance) => glance.look(world, path, depth).map(|fact| Found { fact, stat: None }),
        None => world.look(path, depth).or_miss(),
    };
    let trees = store.get(&SHAPES, key).into_iter().flatten().filter_map(move |shape| {
        let find = |(path, depth, kind): &(Vec<u8>, Depth, u8)| {
            look(path, *depth).filter(|it| it.fact.kind() == *kind)
        };
        let (mut facts, mut folders) = (Vec::with_capacity(shape.len()), HashMap::new());
        // Folders come first, and outer ones before inner ones, so no path is followed through what has become a link.
        for entry @ (path, _, kind) in &shape {
            let found = if *kind == b'd' { Some(find(entry)?) } else { None };
            folders.extend(
                found.iter().filter_map(|it| Some((path.clone(), Stamp::from_stat(it.stat.as_ref()?)))),
            );
            facts.push((found.map(|it| it.fact), entry));
        }
        let fill = |_, part: &&[(Option<Fact>, &_)]| {
            let each = part.iter().map(|(fact, entry)| fact.clone().or_else(|| Some(find(entry)?.fact)));
            each.collect::<Option<Vec<_>>>().context("the shape does not fit")
        };
        let facts = few_or_many(&Vec::from_iter(facts.chunks(32)), LOOKERS, fill).or_miss()?.concat();
        let second = second_key(key, &shape, &facts);
        let (trees, hash) = (store.get(&STEPS, second)?, Digest::of(&encode(&shape)));
        let inputs: Facts =
            shape.into_iter().zip(facts).map(|((path, depth, _), fact)| (path, depth, fact)).collect();
        Some((trees, hash, second, folders, inputs))
    });
    trees.flat_map(move |(trees, shape, second, folders, inputs)| {
        trees.into_iter().filter_map(move |tree| {
            let step: Step = part(store, tree, NOTES).or_else(|| part(store, tree, FAILURE))?;
            let holds = |(path, depth, fact): &(Vec<u8>, Depth, Fact)| {
                look(path, *depth).is_some_and(|now| now.fact == *fact)
            };
            let is_absent = |path: &Vec<u8>| match glance {
                Some(glance) => glance.look(world, path, Depth::Kind) == Some(Fact::Absent),
                None => world.is_absent(path, folders.get(parent(path)).copied(), asked),
            };
            let fits = step.absent.iter().all(is_absent)
                && (step.root == world.layout.root
                    || part::<Facts>(store, tree, TOOLCHAIN)?.iter().all(holds));
            fits.then(|| (StepName { command: key, shape, second, tree }, step, inputs.clone()))
        })
    })
}

fn second_key<'a>(key: Digest, shape: &Shape, facts: impl IntoIterator<Item = &'a Fact>) -> Digest {
    let fields = shape
        .iter()
        .zip(facts)
        .flat_map(|((path, depth, _), fact)| [path.clone(), vec![*depth as u8], fact.encode()]);
    Digest::of_fields("engine step inputs 1", [key.as_ref().to_vec()].into_iter().chain(fields))
}

fn put<T: Encode + Decode<()> + PartialEq>(
    store: &Store,
    table: &Table<Vec<T>>,
    key: Digest,
    item: T,
    most: usize,
    is_first: bool,
) -> Result<()> {
    let mut items = store.get(table, key).unwrap_or_default();
    if items.first() == Some(&item) || (!is_first && items.contains(&item)) {
        return Ok(());
    }
    items.retain(|other| *other != item);
    items.truncate(most - 1);
    items.insert(if is_first { 0 } else { items.len() }, item);
    store.set(table, key, &items)
}

pub(super) fn encode(value: &impl Encode) -> Vec<u8> {
    bincode::encode_to_vec(value, bincode::config::standard()).expect("writing to memory cannot fail")
}

pub(super) fn part<T: Decode<()>>(store: &Store, tree: Digest, name: &str) -> Option<T> {
    let Node::File { digest, .. } = *store.tree(tree).or_miss()?.get(OsStr::new(name))? else { return None };
    decode(&store.read(digest).or_miss()?)
}

fn decode<T: Decode<()>>(bytes: &[u8]) -> Option<T> {
    Some(
        bincode::decode_from_slice(bytes, bincode::config::standard().with_limit::<{ 1 << 30 }>())
            .or_miss()?
            .0,
    )
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let (blob, path) = (Blob { digest: Digest::of(b""), size: 3 }, b"/build/a".to_vec());
    let made = [
        (What::File(blob), Time::Ago(1)),
        (What::Link(path.clone()), Time::Of(path.clone())),
        (What::Folder, Time::At(-1)),
    ];
    let step = Step {
        root: blob.digest,
        absent: vec![path.clone()],
        by_age: vec![vec![path.clone()]],
        by_loose_age: Vec::new(),
        needs_quiet: false,
        needs_empty_streams: true,
        processor: None,
        removed: vec![path.clone()],
        made: made.map(|(what, time)| Made { path: path.clone(), what, mode: 0o644, time }).into(),
        printed: vec![blob],
    };
    let facts: Facts = vec![(path.clone(), Depth::Kind, Fact::Link(path))];
    engine_base::fuzz::Target::bytes(&[encode(&step), encode(&facts)], move |input| {
        assert!(decode::<Step>(input).is_none_or(|step| encode(&step).len() <= input.len()));
        assert!(decode::<Facts>(input).is_none_or(|facts| encode(&facts).len() <= input.len()));
        decode::<Vec<(StepName, Shape)>>(input);
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_key_is_pinned() {
        let file = Fact::File {
            mode: 0o644,
            has_twin: false,
            time: Some(1),
            size: Some(2),
            content: Some(Digest::of(b"ab")),
        };
        let facts =
            [Fact::Folder { mode: 0o755, time: None, listing: None }, file, Fact::Link(b"a".to_vec())];
        let paths = [("/build", Depth::Kind), ("/build/a", Depth::Content), ("/build/b", Depth::Kind)];
        let shape = paths
            .iter()
            .zip(&facts)
            .map(|((path, depth), fact)| ((*path).into(), *depth, fact.kind()))
            .collect();
        assert_eq!(facts[0].encode(), b"dm\xed\x01\0\0");
        assert_eq!(
            second_key(Digest::of(b""), &shape, &facts).to_string(),
            "5a0b6575bba985c24d198ce176039a5ca1505050c6c7068d4ee5d366c37cbcec"
        );
    }
}
