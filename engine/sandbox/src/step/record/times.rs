//! Finds the runs whose result holds, or hangs on, the time of a file that the stage wrote. A replay would
//! give it the time of another run.

use std::collections::{BTreeMap, HashMap};

use memchr::memmem;

use super::ledger::Ledger;
use crate::layout::TOOLS_HEADERS;
use crate::sought::Sought;
use crate::step::exceptions::Exception;
use crate::step::fact::{Depth, Fact};
use crate::step::path::{base_name, below, show};
use crate::step::stored::{Made, Time, What};
use crate::step::{Uncached, uncached};

/// Of an output, no more is searched.
const MOST_SEARCHED: u64 = 1 << 30;

/// Fails if an output holds such a time, in seconds.
pub(super) fn refuse_copies(ledger: &Ledger, made: &[Made], printed: &[Vec<u8>]) -> Result<(), Uncached> {
    let (world, mut times) = (ledger.world, BTreeMap::new());
    for (path, (depth, found)) in &ledger.seen {
        if let (Fact::File { time: None, .. }, Some(stat), true) =
            (&found.fact, found.stat, *depth > Depth::Kind)
        {
            times.insert(stat.st_mtime as u32, path);
        }
    }
    let files: Vec<_> = made.iter().filter(|it| matches!(it.what, What::File(_))).collect();
    if files.len() > 1 && !ledger.kind.has(Exception::OwnTimes) {
        for made in files.iter().filter(|it| !matches!(it.time, Time::At(_))) {
            times
                .extend(world.look(&made.path, Depth::Kind)?.stat.map(|it| (it.st_mtime as u32, &made.path)));
        }
    }
    if times.is_empty() {
        return Ok(());
    }
    // A compiler copies a time only into an archive or into one of Clang's precompiled files.
    let is_compiler = ledger.kind.has(Exception::Ages);
    for made in files.iter().filter(|it| !matches!(it.what, What::File(blob) if blob.size == 0)) {
        let start = world.read(&made.path, 8)?;
        let is_precompiled =
            start.starts_with(b"CPCH") || made.path.ends_with(b".pch") || made.path.ends_with(b".pcm");
        if is_precompiled || !is_compiler || start == b"!<arch>\n" || start == b"!<thin>\n" {
            let bytes = world.read(&made.path, MOST_SEARCHED)?;
            let holds = |time: u32| match is_precompiled {
                true => holds_bits(&bytes, time),
                false => holds_digits(&bytes, time) || (!is_compiler && has(&bytes, &time.to_le_bytes())),
            };
            if let Some((_, source)) = times.iter().find(|(time, _)| holds(**time)) {
                let remedy = if is_precompiled { "; `-Xclang -fno-pch-timestamp` leaves it out" } else { "" };
                return Err(uncached!("{} holds the time of {}{remedy}", show(&made.path), show(source)));
            }
        }
    }
    match times.iter().find(|(time, _)| printed.iter().any(|bytes| holds_digits(bytes, **time))) {
        Some((_, source)) => Err(uncached!("it printed the time of {}", show(source))),
        None => Ok(()),
    }
}

/// Fails if a compiler may have compared the times of two files that the stage wrote.
pub(super) fn refuse_comparisons(ledger: &Ledger) -> Result<(), Uncached> {
    let asks = |line: &[u8]| has(line, b"ragma") && has(line, b"dependency");
    for path in ledger.aged.keys().filter(|_| ledger.aged.len() > 1 && ledger.kind.has(Exception::Ages)) {
        let is_text = !ledger.touched.contains_key(path) && !ledger.world.read(path, 256)?.contains(&0);
        if is_text && ledger.world.read(path, MOST_SEARCHED)?.split(|byte| *byte == b'\n').any(asks) {
            return Err(uncached!("{} compares times with `#pragma GCC dependency`", show(path)));
        }
    }
    Ok(())
}

/// GCC takes two `#pragma once` headers for one if they have the same bytes and the same time. This gives
/// such a pair among the inputs, which all have one date, and fails if the stage wrote one of a pair.
/// Those of a toolchain do not count: they have one date wherever it is installed, and PyTorch has many.
pub(super) fn twin_headers(ledger: &Ledger) -> Result<Option<Sought>, Uncached> {
    if !ledger.seen.keys().any(|path| base_name(path).starts_with(b"cc1")) {
        return Ok(None);
    }
    let is_tools = |path: &[u8]| {
        ledger.world.is_toolchain(path)
            || below(path, TOOLS_HEADERS.as_ref()).is_some()
            || ledger.world.layout.pinned.iter().any(|it| below(path, it).is_some())
    };
    let mut alike = HashMap::<_, Vec<_>>::new();
    for (path, (_, found)) in ledger.seen.iter().filter(|(path, _)| !is_tools(path)) {
        if let Fact::File { content: Some(digest), time, .. } = found.fact {
            alike.entry(digest).or_default().push((path, time));
        }
    }
    let mut groups: Vec<_> = alike.into_values().filter(|group| group.len() > 1).collect();
    groups.iter_mut().for_each(|group| group.sort());
    groups.sort();
    for group in groups.iter().filter(|group| !ledger.touched.contains_key(group[0].0)) {
        let [one, other] = [0, 1].map(|at| show(group[at].0));
        let is_once = |line: &[u8]| line.trim_ascii_start().starts_with(b"#") && has(line, b"pragma once");
        if ledger.world.read(group[0].0, 16 << 20)?.split(|byte| *byte == b'\n').any(is_once) {
            if group.iter().filter(|(_, time)| time.is_none()).count() > 1 {
                return Err(uncached!(
                    "gcc takes {one} and {other} for one header if they were written in one second"
                ));
            } else if group[0].1 == group[1].1 {
                return Ok(Some(Sought::TwinHeaders(one.into_owned(), other.into_owned())));
            }
        }
    }
    Ok(None)
}

fn has(bytes: &[u8], part: &[u8]) -> bool {
    memmem::find(bytes, part).is_some()
}

fn holds_digits(bytes: &[u8], time: u32) -> bool {
    [format!("{time}"), format!("{time:o}")].iter().any(|digits| has(bytes, digits.as_bytes()))
}

/// Clang writes a stream of bits, lowest first.
fn holds_bits(bytes: &[u8], time: u32) -> bool {
    (0..8).any(|shift| {
        let whole = &(u64::from(time) << shift).to_le_bytes()[1..4];
        memmem::find_iter(bytes, whole).any(|at| {
            let around = bytes.iter().skip(at.saturating_sub(1)).take(5).rev();
            (around.fold(0, |word, byte| word << 8 | u64::from(*byte)) >> shift) as u32 == time
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_is_found_at_any_bit() {
        let time = 1_798_000_123_u32;
        for shift in 0..24 {
            let bytes = (u64::from(time) << shift | ((1 << shift) - 1)).to_le_bytes();
            assert!(super::holds_bits(&bytes, time), "{shift}");
            assert!(!super::holds_bits(&bytes, time ^ 1), "{shift}");
        }
    }
}
