//! What a step is asked to do: the part of its identity that is known before it runs.

use std::collections::BTreeMap;
use std::io;

use engine_store::Digest;

use super::kernel::{Image, Process};
use super::programs::{self, Kind, Program};
use super::streams::Streams;
use super::world::{World, base_name, show};
use super::{Uncached, uncached};
use crate::request::SANDBOX_VERSION;

/// The variables in which build tools pass their job limit on.
const JOB_FLAGS: [&[u8]; 3] = [b"MAKEFLAGS", b"MFLAGS", b"CARGO_MAKEFLAGS"];

/// With these a compiler runs code of the user's, which may read `$out`.
const EXTENSIONS: [&[u8]; 5] = [b"-B", b"-wrapper", b"-specs", b"--specs", b"-fplugin"];

pub(super) struct Command {
    pub kind: Kind,
    pub image: Image,
    pub folder: Vec<u8>,
    umask: String,
    /// For each of the image's variables: what the step gets instead, if it gets it at all.
    variables: Vec<Option<Vec<u8>>>,
    /// Those that count for the key.
    pub keyed: Vec<Vec<u8>>,
    /// Descriptors that the step inherits, but can no longer know of.
    pub jobserver: Vec<i32>,
    /// A compiler that runs no code of the user's reaches an inherited descriptor only by a path in `/proc`.
    pub is_plain_compiler: bool,
}

impl Command {
    pub fn inspect(
        world: &World,
        process: &Process,
        program: &Program,
        image: Image,
    ) -> Result<Self, Uncached> {
        if image.file.starts_with(b"/dev/fd/") {
            return Err(uncached!("it was started from a descriptor"));
        }
        let is_real = |path: Vec<u8>| world.is_fixed(&path) && programs::is_compiler(&show(base_name(&path)));
        // A script or a program of the stage's own may do anything, whatever its name.
        let is_lookalike = program.kind == Kind::Compiler
            && !is_wrapper(world, program.through_shell.as_ref().unwrap_or(&image.file))
            && !is_real(match &program.through_shell {
                Some(path) => world.compiled_program(path).unwrap_or_default(),
                None => process.link("exe")?,
            });
        let kind = if is_lookalike { Kind::Other } else { program.kind };
        let mut words = image.arguments.iter().flat_map(|argument| argument.split(|byte| *byte == b' '));
        let is_extended = words.any(|word| EXTENSIONS.iter().any(|flag| word.starts_with(flag)));
        let is_plain_compiler = kind == Kind::Compiler && !is_extended;
        let mut jobserver = Vec::new();
        let variables: Vec<_> = (image.variables.iter())
            .map(|text| match split(text) {
                (b"out", _) if is_plain_compiler => None,
                (name, value) if JOB_FLAGS.contains(&name) => {
                    Some([name, b"=", &without_jobs(value, &mut jobserver)].concat())
                        .filter(|text| text.len() > name.len() + 1)
                }
                _ => Some(text.clone()),
            })
            .collect();
        let is_keyed = |text: &&Vec<u8>| !is_set_to(&world.layout.unkeyed, text);
        let keyed = variables.iter().flatten().filter(is_keyed).cloned().collect();
        Ok(Self {
            kind,
            folder: process.link("cwd")?,
            umask: process.status("Umask")?,
            image,
            variables,
            keyed,
            jobserver,
            is_plain_compiler,
        })
    }

    pub fn key(&self, streams: &Streams) -> Digest {
        let Image { file, arguments, .. } = &self.image;
        let (arch, count) = (std::env::consts::ARCH, arguments.len());
        let head =
            format!("{SANDBOX_VERSION} {arch} {:?} {} {} {count}", self.kind, self.umask, streams.describe());
        let fields = [head.as_bytes(), file, &self.folder].into_iter();
        Digest::of_fields(
            "engine step 1",
            fields.chain(arguments.iter().chain(&self.keyed).map(Vec::as_slice)),
        )
    }

    pub fn is_under_make(&self) -> bool {
        self.image.variables.iter().any(|text| text.starts_with(b"MAKELEVEL="))
    }

    /// Takes from the program what its key leaves out, so that it cannot depend on it.
    pub fn hide_variables(&self, process: &Process) -> io::Result<()> {
        self.image.replace_variables(process, &self.variables)
    }
}

/// Whether it is a read-only script that vouches, in its second line, for acting as a compiler does.
fn is_wrapper(world: &World, path: &[u8]) -> bool {
    let is_marked = |start: Vec<u8>| {
        start.starts_with(b"#!") && start.split(|byte| *byte == b'\n').nth(1) == Some(b"# engine: compiler")
    };
    // A toolchain's compilers are programs, and need not be opened to learn that.
    path.starts_with(b"/")
        && world.is_fixed(path)
        && !world.is_toolchain(path)
        && world.read(path, 256).is_ok_and(is_marked)
}

pub(super) fn split(variable: &[u8]) -> (&[u8], &[u8]) {
    let end = variable.iter().position(|byte| *byte == b'=').unwrap_or(variable.len());
    (&variable[..end], variable.get(end + 1..).unwrap_or_default())
}

fn is_set_to(values: &BTreeMap<String, String>, variable: &[u8]) -> bool {
    let (name, value) = split(variable);
    values.get(&*show(name)).is_some_and(|it| it.as_bytes() == value)
}

/// Make's flags without those on parallel jobs. After `--` come variables, which stay.
fn without_jobs(flags: &[u8], jobserver: &mut Vec<i32>) -> Vec<u8> {
    let mut is_flag = true;
    let words = flags.split(|byte| *byte == b' ').filter(|word| {
        is_flag &= *word != b"--";
        if is_flag && word.starts_with(b"--jobserver-") {
            jobserver.extend(show(split(word).1).split(',').filter_map(|number| number.parse::<i32>().ok()));
            return false;
        }
        !(is_flag && word.starts_with(b"-j"))
    });
    words.collect::<Vec<_>>().join(&b' ').trim_ascii_end().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_on_jobs_are_dropped() {
        let mut jobserver = Vec::new();
        let mut kept =
            |flags: &str| String::from_utf8(without_jobs(flags.as_bytes(), &mut jobserver)).unwrap();
        assert_eq!(kept(" -j2 --jobserver-auth=3,4"), "");
        assert_eq!(kept("ks -j8 --jobserver-auth=fifo:/tmp/f -- X=a\\ -j3"), "ks -- X=a\\ -j3");
        assert_eq!(jobserver, [3, 4]);
    }
}
