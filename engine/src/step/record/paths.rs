//! Resolves a path as the kernel is about to, and notes each folder and link on the way.

use std::os::unix::ffi::OsStringExt;

use super::calls::Place;
use super::ledger::Ledger;
use crate::elf::Elf;
use crate::step::fact::{Depth, Fact};
use crate::step::kernel::Process;
use crate::step::streams::Streams;
use crate::step::world::{parent, show};
use crate::step::{Uncached, uncached};

/// As in Linux.
const MOST_LINKS: usize = 40;
const MOST_INTERPRETERS: usize = 6;

#[derive(Clone)]
pub(super) enum End {
    /// Its folder is there, though it may itself be absent.
    At(Vec<u8>, Fact),
    /// The way is broken, or it leads to something of the step's own that has no name.
    Nowhere,
    /// The stand-in for a file to which the step prints.
    Stream,
}

/// `follow` says whether a link at the very end is followed.
pub(super) fn resolve(
    ledger: &mut Ledger,
    thread: Process,
    path: &[u8],
    follow: bool,
) -> Result<End, Uncached> {
    if path.is_empty() {
        return Ok(End::Nowhere);
    }
    // A compiler asks about the same folders of its toolchain a thousand times.
    if let Some(end) = ledger.settled[usize::from(follow)].get(path) {
        return Ok(end.clone());
    }
    ledger.has_left_trees = false;
    let end = walk(ledger, thread, path, follow)?;
    if !ledger.has_left_trees {
        ledger.settled[usize::from(follow)].insert(path.to_vec(), end.clone());
    }
    Ok(end)
}

fn walk(ledger: &mut Ledger, thread: Process, path: &[u8], follow: bool) -> Result<End, Uncached> {
    let (mut here, mut rest, mut links) = (Vec::with_capacity(128), path.to_vec(), 0);
    let mut at = 0;
    loop {
        let name = next_name(&rest, &mut at);
        let is_last = rest[at..].iter().all(|byte| *byte == b'/');
        let target = match name {
            b"" => return Ok(End::At(here.clone(), ledger.see(&here, Depth::Kind)?)),
            b"." => continue,
            b".." => {
                here.truncate(parent(&here).len());
                continue;
            }
            b"proc" if here.is_empty() => match in_proc(ledger, thread, &rest, &mut at, follow)? {
                Some(target) if Streams::is_stand_in(&target) => return Ok(End::Stream),
                Some(target) if target.starts_with(b"/") => target,
                _ => return Ok(End::Nowhere),
            },
            _ if here == b"/dev/pts" => return Err(uncached!("it uses a terminal")),
            name => {
                here.push(b'/');
                here.extend(name);
                match ledger.see(&here, Depth::Kind)? {
                    Fact::Link(target) if follow || at < rest.len() => target,
                    fact if is_last => return Ok(End::At(here, fact)),
                    Fact::Folder { .. } => continue,
                    _ => return Ok(End::Nowhere),
                }
            }
        };
        links += 1;
        if links > MOST_LINKS {
            return Ok(End::Nowhere);
        }
        here.truncate(if target.starts_with(b"/") { 0 } else { parent(&here).len() });
        (rest, at) = ([&target, &rest[at..]].concat(), 0);
    }
}

/// Notes a program's file, and those that the kernel opens to run it.
pub(super) fn program(ledger: &mut Ledger, thread: Process, mut place: Place) -> Result<(), Uncached> {
    for _ in 0..MOST_INTERPRETERS {
        let End::At(path, Fact::File { .. }) = resolve(ledger, thread, &place.0, true)? else { break };
        ledger.see(&path, Depth::Content)?;
        let start = ledger.world.read(&path, 256)?;
        let interpreter = match start.strip_prefix(b"#!") {
            Some(line) => {
                line.split(|byte| b" \t\n\0".contains(byte)).find(|word| !word.is_empty()).map(<[u8]>::to_vec)
            }
            None => Elf::read(&ledger.world.on_host(&path))
                .and_then(|elf| Some(elf.loader?.into_os_string().into_vec())),
        };
        let Some(interpreter) = interpreter else { break };
        place = Place::absolute(b"/proc/self/cwd", &interpreter);
    }
    Ok(())
}

fn next_name<'a>(path: &'a [u8], at: &mut usize) -> &'a [u8] {
    let start = *at + path[*at..].iter().take_while(|byte| **byte == b'/').count();
    *at = start + path[start..].iter().take_while(|byte| **byte != b'/').count();
    &path[start..*at]
}

/// Reads on from `/proc`, and gives the target if the path leads through one of the process's links.
/// Its other files tell of the process itself or of the machine, which no key covers.
fn in_proc(
    ledger: &mut Ledger,
    thread: Process,
    path: &[u8],
    at: &mut usize,
    follow: bool,
) -> Result<Option<Vec<u8>>, Uncached> {
    ledger.has_left_trees = true;
    let refused = || uncached!("it looks at {}", show(path));
    let (owner, name) = (next_name(path, at), next_name(path, at));
    let link = match (owner, name) {
        (b"", _) | (_, b"stat") if ledger.may_list_processes => return Ok(None),
        ([b'0'..=b'9', ..], _) if owner != thread.inner_id()?.as_bytes() => return Err(refused()),
        (b"self" | b"thread-self" | [b'0'..=b'9', ..], b"exe" | b"cwd" | b"root") => show(name).into_owned(),
        (b"self" | b"thread-self" | [b'0'..=b'9', ..], b"fd") => {
            match show(next_name(path, at)).parse::<i32>() {
                Ok(number) if ledger.spare.contains(&number) => {
                    return Err(uncached!("it uses the inherited descriptor {number}"));
                }
                Ok(number) => format!("fd/{number}"),
                Err(_) => return Ok(None),
            }
        }
        (b"" | b".", _) if follow => return Err(refused()),
        (b"net", _) | (_, b"environ" | b"net" | b"map_files") => return Err(refused()),
        _ if path[..].split(|byte| *byte == b'/').any(|name| name == b"..") => return Err(refused()),
        _ => return Ok(None),
    };
    match thread.link(&link) {
        Ok(target) => Ok((follow || *at < path.len()).then_some(target)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && name == b"fd" => Ok(None),
        Err(error) => Err(error.into()),
    }
}
