//! Resolves a path as the kernel is about to, and notes each folder and link on the way.

use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use engine_base::elf::Elf;
use engine_store::MAX_LINKS;

use super::calls::Place;
use super::ledger::Ledger;
use crate::step::exceptions::{Exception, KERNEL_FILES, MACHINE_SIZE};
use crate::step::fact::{Depth, Fact};
use crate::step::kernel::Process;
use crate::step::path::{parent, show};
use crate::step::{Uncached, uncached};

/// As in Linux.
const MOST_INTERPRETERS: usize = 6;

#[derive(Clone)]
pub(super) enum End {
    /// Its folder is there, though it may itself be absent.
    At(Vec<u8>, Fact),
    /// A folder on the way is absent.
    Missing,
    /// The way is broken otherwise, or it leads to something of the step's own that has no name.
    Nowhere,
    /// A file to which the step prints, by way of its descriptor.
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
    ledger.has_left_trees = false;
    if let Some(end) = ledger.settled[usize::from(follow)].get(path) {
        return Ok(end.clone());
    }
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
            b"proc" if here.is_empty() && ledger.is_late => {
                ledger.is_too_late = true;
                return Err(uncached!("{} leads into /proc", show(path)));
            }
            b"proc" if here.is_empty() => match in_proc(ledger, thread, &rest, &mut at, follow)? {
                Ok(target) => target,
                Err(end) => return Ok(end),
            },
            _ if here == b"/dev/pts" => return Err(uncached!("it uses a terminal")),
            name => {
                here.push(b'/');
                here.extend(name);
                match ledger.see(&here, Depth::Kind)? {
                    Fact::Link(target) if follow || at < rest.len() => target,
                    fact if is_last => return Ok(End::At(here, fact)),
                    Fact::Folder { .. } => continue,
                    Fact::Absent => return Ok(End::Missing),
                    _ => return Ok(End::Nowhere),
                }
            }
        };
        links += 1;
        if links > MAX_LINKS {
            return Ok(End::Nowhere);
        }
        here.truncate(if target.starts_with(b"/") { 0 } else { parent(&here).len() });
        (rest, at) = ([&target, &rest[at..]].concat(), 0);
    }
}

/// Notes a program's file, and those that the kernel opens to run it.
/// Gives whether it is a script or was written by the stage.
pub(super) fn program(ledger: &mut Ledger, thread: Process, mut place: Place) -> Result<bool, Uncached> {
    let mut is_users = false;
    for _ in 0..MOST_INTERPRETERS {
        let End::At(path, Fact::File { .. }) = resolve(ledger, thread, &place.0, true)? else { break };
        if ledger.programs.contains(&path) {
            break;
        }
        ledger.see(&path, Depth::Content)?;
        let start = ledger.world.read(&path, 256)?;
        is_users |= start.starts_with(b"#!") || !ledger.world.is_fixed(&path);
        let interpreter = match start.strip_prefix(b"#!") {
            Some(line) => {
                line.split(|byte| b" \t\n\0".contains(byte)).find(|word| !word.is_empty()).map(<[u8]>::to_vec)
            }
            None if start.starts_with(b"\x7fELF") => {
                let elf = Elf::read(&ledger.world.on_host(&path))
                    .ok_or_else(|| uncached!("cannot read {}", show(&path)))?;
                // The emulator opens the loader itself.
                let emulator = ledger.world.layout.emulator.as_ref().filter(|it| it.machine == elf.machine.0);
                let loader = emulator.map(|it| it.path.clone().into()).or(elf.loader);
                if ledger.world.is_fixed(&path)
                    && loader.as_ref().is_none_or(|it| {
                        it.is_absolute() && ledger.world.is_fixed(it.as_os_str().as_encoded_bytes())
                    })
                {
                    ledger.programs.insert(path);
                }
                loader.map(|loader| loader.into_os_string().into_vec())
            }
            None => None,
        };
        let Some(interpreter) = interpreter else { break };
        place = Place::absolute(b"/proc/self/cwd", &interpreter);
    }
    Ok(is_users)
}

fn next_name<'a>(path: &'a [u8], at: &mut usize) -> &'a [u8] {
    let start = *at + path[*at..].iter().take_while(|byte| **byte == b'/').count();
    *at = start + path[start..].iter().take_while(|byte| **byte != b'/').count();
    &path[start..*at]
}

/// Reads on from `/proc`. Gives the target if the path leads through one of the process's links, or else its end.
fn in_proc(
    ledger: &mut Ledger,
    thread: Process,
    path: &[u8],
    at: &mut usize,
    follow: bool,
) -> Result<Result<Vec<u8>, End>, Uncached> {
    ledger.has_left_trees = true;
    let (kind, refused) = (ledger.kind, || uncached!("it looks at {}", show(path)));
    let allow_if = |is_allowed: bool| if is_allowed { Ok(Err(End::Nowhere)) } else { Err(refused()) };
    let whole = path[*at..].strip_prefix(b"/").unwrap_or_default();
    let (owner, name) = (next_name(path, at), next_name(path, at));
    let is_own = match owner {
        [b'0'..=b'9', ..] => show(owner) == thread.inner_id()?.to_string(),
        _ => matches!(owner, b"self" | b"thread-self"),
    };
    let link = match (owner, name) {
        (b"", _) | ([b'0'..=b'9', ..], b"stat")
            if kind.has(Exception::ProcessList) && ledger.signallers.contains(&thread) =>
        {
            return allow_if(true);
        }
        (b"" | b".", b"") => return allow_if(!follow),
        _ if !is_own => {
            return allow_if(
                (kind.has(Exception::KernelFiles) && KERNEL_FILES.contains(&whole))
                    || (kind.has(Exception::MachineSize) && MACHINE_SIZE.contains(&whole)),
            );
        }
        (_, b"exe" | b"cwd" | b"root") => show(name).into_owned(),
        (_, b"fd") => match show(next_name(path, at)).parse::<i32>() {
            Ok(number) if ledger.spare.contains(&number) => {
                return Err(uncached!("it uses the inherited descriptor {number}"));
            }
            Ok(number) => match thread.opened(number)? {
                Some(file) if ledger.outlets.contains(&(file.dev(), file.ino())) => {
                    return Ok(Err(End::Stream));
                }
                Some(_) => format!("fd/{number}"),
                None => return allow_if(true),
            },
            Err(_) => return allow_if(*at == path.len()),
        },
        _ => {
            let leads_on =
                ["..", "cwd", "environ", "exe", "fd", "map_files", "net", "root"].map(str::as_bytes);
            let is_plain = !whole.split(|byte| *byte == b'/').any(|name| leads_on.contains(&name));
            return allow_if(is_plain && kind.has(Exception::KernelFiles));
        }
    };
    let target = thread.link(&link)?;
    Ok(if (follow || *at < path.len()) && target.starts_with(b"/") { Ok(target) } else { Err(End::Nowhere) })
}
