//! The names of the temporary files in the command of a part.
//!
//! nvcc gives them other names when it compiles for one architecture than when it does for several. So a part's key
//! has what is in each such file instead of its name, and a replay puts the new names where the old ones were.

use std::io;

use bincode::{Decode, Encode};
use engine_store::Costless;
use memchr::memmem;

use super::Uncached;
use super::command::Command;
use super::fact::{Depth, Fact};
use super::path::{absolute, base_name, parent};
use super::record::changed;
use super::stored::{Blob, Facts, Recorded, Step, Time, What};
use super::world::World;

/// Each is followed by such a name.
const FLAGS: [&[u8]; 6] = [
    b"-o",
    b"--gen_c_file_name",
    b"--gen_device_file_name",
    b"--include_file_name",
    b"--module_id_file_name",
    b"--stub_file_name",
];
/// So ends the name of an input.
const INPUTS: [&[u8]; 2] = [b".ii", b".ptx"];
/// Debugging information and link-time code may hold a name in a form that no search finds.
const ENCODING_FLAGS: [&[u8]; 7] =
    [b"-g", b"-G", b"--device-debug", b"-olto", b"-lto", b"-gen-lto", b"-gen-lto-and-llc"];

/// The paths, in the order of the arguments, and what was there when the part started.
#[derive(Default, Encode, Decode)]
pub(super) struct Holes(Vec<(Vec<u8>, Fact)>);

impl Holes {
    /// Takes the names out of the command.
    pub fn cut(world: &World, command: &mut Command) -> Result<Self, Uncached> {
        let (mut holes, mut is_next) = (Vec::new(), false);
        if command.image.arguments.iter().any(|it| ENCODING_FLAGS.contains(&&it[..])) {
            return Ok(Self::default());
        }
        for argument in &mut command.image.arguments {
            let is_named = std::mem::replace(&mut is_next, FLAGS.contains(&&argument[..]));
            if argument.starts_with(b"-") || !(is_named || INPUTS.iter().any(|it| argument.ends_with(it))) {
                continue;
            }
            let name = argument.split_off(argument.len() - base_name(argument).len());
            let folder = absolute(&command.folder, argument);
            // A program may choose a format by it.
            let extension = name.rsplit(|byte| *byte == b'.').next().unwrap_or_default().to_vec();
            let path = [world.real_folder(&folder)?, name].join(&b'/');
            let fact = world.look(&path, Depth::Content)?.fact;
            let twin = holes.iter().position(|(other, _)| *other == path).unwrap_or(holes.len());
            argument.extend([extension, format!("\0{twin} ").into_bytes(), fact.encode()].concat());
            holes.push((path, fact));
        }
        Ok(Self(holes))
    }

    /// What a replay learns of these files.
    pub fn facts(&self) -> Facts {
        self.0.iter().map(|(path, fact)| (path.clone(), Depth::Content, fact.clone())).collect()
    }

    /// Takes the facts on these files out of a run's record, since its key has them.
    pub fn take_from(self, run: &mut Recorded) -> Result<(), Uncached> {
        for (path, fact) in &self.0 {
            let is_same = |(_, depth, seen): (_, Depth, Fact)| fact.clone().limited(depth) == seen;
            let absences =
                run.step.absent.extract_if(.., |it| it == path).map(|it| (it, Depth::Kind, Fact::Absent));
            if !run.inputs.extract_if(.., |it| it.0 == *path).chain(absences).all(is_same) {
                return Err(changed(path));
            }
        }
        run.holes = Some(self);
        Ok(())
    }

    /// Gives a stored step these names for its own. It is `None` if they cannot be told from other bytes.
    pub fn fill(&self, world: &World, theirs: &Self, mut step: Step) -> Option<Step> {
        let moves: Vec<_> = theirs
            .0
            .iter()
            .zip(&self.0)
            .map(|(old, new)| (&old.0, &new.0))
            .filter(|it| it.0 != it.1)
            .collect();
        if moves.is_empty() {
            return Some(step);
        }
        let names: Vec<_> = moves.iter().map(|(old, new)| (base_name(old), base_name(new))).collect();
        let mut inputs = self.0.iter().filter(|(_, fact)| *fact != Fact::Absent);
        let holds_a_name = |path| io::Result::Ok(renamed(&world.read(path, u64::MAX)?, &names).is_some());
        if moves.iter().any(|(old, new)| parent(old) != parent(new))
            || inputs.any(|(path, _)| holds_a_name(path).or_miss() != Some(false))
        {
            return None;
        }
        let move_path = |path: &mut Vec<u8>| {
            moves.iter().find(|it| it.0 == path).inspect(|it| path.clone_from(it.1));
        };
        let rewrite = |blob: &mut Blob| {
            let old = if blob.size == 0 { Vec::new() } else { world.store.read(blob.digest).or_miss()? };
            let Some(new) = renamed(&old, &names) else { return Some(()) };
            let digest = world.store.put_bytes(&new).or_miss().filter(|_| !old.contains(&0))?;
            *blob = Blob { digest, size: new.len() as u64 };
            Some(())
        };
        step.removed.iter_mut().for_each(move_path);
        for made in &mut step.made {
            move_path(&mut made.path);
            if let Time::Of(path) = &mut made.time {
                move_path(path);
            }
            if let What::File(blob) = &mut made.what {
                rewrite(blob)?;
            }
        }
        step.printed.iter_mut().try_for_each(rewrite)?;
        Some(step)
    }
}

/// `None` if no old name stands in the bytes as a whole word.
fn renamed(bytes: &[u8], names: &[(&[u8], &[u8])]) -> Option<Vec<u8>> {
    let is_letter =
        |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_alphanumeric() || b"._-".contains(it));
    let mut places: Vec<_> = (names.iter())
        .flat_map(|(old, new)| memmem::find_iter(bytes, old).map(move |at| (at, at + old.len(), *new)))
        .filter(|&(start, end, _)| !is_letter(bytes[..start].last()) && !is_letter(bytes.get(end)))
        .collect();
    places.sort_unstable();
    let (mut text, mut done) = (Vec::new(), 0);
    for (start, end, new) in places {
        if start >= done {
            text.extend([&bytes[done..start], new].concat());
            done = end;
        }
    }
    (done > 0).then(|| [&text, &bytes[done..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_are_replaced_and_each_once() {
        let names: [(&[u8], &[u8]); 2] = [(b"a.c", b"a.cpp"), (b"a.cpp", b"b.cpp")];
        let new = |text: &str| renamed(text.as_bytes(), &names).map(|it| String::from_utf8(it).unwrap());
        assert_eq!(new("# 1 \"k/a.c\" a.cpp").as_deref(), Some("# 1 \"k/a.cpp\" b.cpp"));
        assert_eq!(new("data.c a.cu a.c.o"), None);
    }
}
