//! Which programs are steps.

use std::io;

use engine_store::{Costless, Digest, Table};
use nix::fcntl::OFlag;

use super::exceptions::{Exception, Kind};
use super::fact::Depth;
use super::kernel::{Image, Process};
use super::names::{
    BUILD_TOOLS, INTERPRETERS, PARTS, TRANSLATORS, is_among, is_cmake, is_compiler, is_plain_name,
    unversioned,
};
use super::path::{base_name, show};
use super::world::World;
use super::{Uncached, genuine};
use crate::layout::OVERRIDES;

/// By the digest of a `configure` script or a Meson set-up: that a run of it could not be kept. Its test compiles are
/// the steps then.
pub(super) const UNFIT: Table<()> = Table::new("step-unfit-1");

/// With one of these, CMake does something other than configure.
const OTHER_CMAKE_MODES: &[&str] = &[
    "-E",
    "-P",
    "-N",
    "--build",
    "--install",
    "--open",
    "--workflow",
    "--find-package",
    "--check-build-system",
    "--check-stamp-file",
    "--check-stamp-list",
    "--regenerate-during-build",
    "--version",
    "--help",
];

pub(super) struct Program {
    pub kind: Kind,
    pub name: String,
    /// The compiler's path, if the process is a shell that is only there to start it.
    pub through_shell: Option<Vec<u8>>,
    /// Its key in [`UNFIT`], if it is a script that is a step though nobody has asked for that.
    pub on_trial: Option<Digest>,
}

impl Program {
    fn new(kind: Kind, path: &[u8], through_shell: Option<Vec<u8>>) -> Self {
        Self { kind, name: show(base_name(path)).into_owned(), through_shell, on_trial: None }
    }

    /// The step that a process is about to run, if it is one. `named` is the stage's `steps` argument.
    pub fn recognise(
        world: &World,
        process: Process,
        image: &Image,
        named: &[String],
    ) -> Result<Option<Self>, Uncached> {
        let Image { file, arguments, .. } = image;
        // The script there only starts the real program, which is the step.
        if file.starts_with(OVERRIDES.as_bytes()) {
            return Ok(None);
        }
        // Ninja starts each command through a shell, which costs more than a replay does.
        if let (b"/bin/sh", [_, flag, line]) = (&file[..], &arguments[..])
            && flag == b"-c"
            && let Some(path) = only_program(line).filter(|path| is_compiler(&show(base_name(path))))
        {
            let Some(path) = on_path(world, path, image) else { return Ok(None) };
            let kind = kind_of(world, &path, image)?.filter(|kind| kind.has(Exception::Ages));
            return Ok(kind.map(|kind| Self::new(kind, &path, Some(path.clone()))));
        }
        let (own, is_mode) = (show(base_name(file)), |it: &Vec<u8>| OTHER_CMAKE_MODES.contains(&&*show(it)));
        let absolute = |path: &[u8]| {
            io::Result::Ok(if path.starts_with(b"/") {
                path.to_vec()
            } else {
                [&process.link("cwd")?, path].join(&b'/')
            })
        };
        if (is_compiler(&own) || own == "rustc" || (is_cmake(&own) && !arguments.iter().any(is_mode)))
            && let Some(kind) = kind_of(world, &absolute(file)?, image)?
        {
            return Ok(Some(Self::new(kind, file, None)));
        }
        if let Some(path) = asked_for(file, arguments, named) {
            return Ok(Some(Self::new(Kind::Other, path, None)));
        }
        let is_fit = |it: &Digest| world.store.get(&UNFIT, *it).is_none();
        if let Some(path) = asked_for(file, arguments, &["meson".to_owned()])
            && arguments.windows(2).any(|it| it[0] == path && it[1] == b"setup")
            && genuine::is_meson(world, &absolute(path)?)?
        {
            // The project is in this folder, or in one that an argument names.
            let project = |folder: &[u8]| {
                let path = absolute(&[folder, b"/meson.build"].concat()).or_miss()?;
                let (_, path) = world.follow(&path, OFlag::O_PATH).or_miss()?;
                Some(world.look(&path, Depth::Content).or_miss()?.fact.encode())
            };
            let projects = arguments.iter().map(Vec::as_slice).chain([&b"."[..]]).filter_map(project);
            let trial =
                Some(Digest::of_fields("meson", arguments.iter().cloned().chain(projects))).filter(is_fit);
            return Ok(trial.map(|_| Self { on_trial: trial, ..Self::new(Kind::Setup, path, None) }));
        }
        let Some(path) = asked_for(file, arguments, &["configure".to_owned()]) else { return Ok(None) };
        let script = genuine::autoconf_script(world, &absolute(path)?)?.filter(is_fit);
        Ok(script.map(|_| Self { on_trial: script, ..Self::new(Kind::Other, path, None) }))
    }

    /// A shell that is known to start this compiler.
    pub fn of_compiler(path: &[u8]) -> Self {
        Self::new(Kind::Compiler, path, Some(path.to_vec()))
    }

    /// The part that a process of nvcc's is about to run, if it is one.
    pub fn recognise_part(world: &World, image: &Image) -> Result<Option<Self>, Uncached> {
        let name = show(base_name(&image.file)).into_owned();
        let is_part = PARTS.contains(&&*name)
            && image.file.starts_with(b"/")
            && Kind::of_compiler(image) == Kind::Compiler
            && genuine::binary(world, &image.file)?.is_some_and(|it| it.is_marked);
        Ok(is_part.then_some(Self { kind: Kind::Compiler, name, through_shell: None, on_trial: None }))
    }

    pub fn has_parts(&self) -> bool {
        self.kind.has(Exception::Ages) && is_among(&self.name, &["nvcc"])
    }

    /// Whether the files of a replay may be just as old as what came before.
    pub fn may_tie(&self, process: Process) -> io::Result<bool> {
        Ok(self.kind.has(Exception::TiedTimes)
            && self.through_shell.is_some()
            && base_name(&process.parent()?.link("exe")?) == b"ninja")
    }

    /// The program's path and its arguments, without a shell or an interpreter that starts it.
    pub fn words(&self, image: &Image) -> Vec<String> {
        if let (Some(path), [.., line]) = (&self.through_shell, &image.arguments[..]) {
            let arguments = shlex::split(&show(line)).into_iter().flatten().skip(1);
            return [show(path).into_owned()].into_iter().chain(arguments).collect();
        }
        [&image.file]
            .into_iter()
            .chain(image.arguments.iter().skip(image.own_start() + 1))
            .map(|it| show(it).into_owned())
            .collect()
    }

    /// For messages: the name, and the output or else the last argument.
    pub fn label(&self, image: &Image) -> String {
        let arguments: Vec<&[u8]> = match (&self.through_shell, &image.arguments[..]) {
            (Some(_), [.., line]) => line.split(|byte| *byte == b' ').collect(),
            (_, all) => all.iter().skip(1).map(Vec::as_slice).collect(),
        };
        let after = |flag: &str| arguments.windows(2).find(|pair| pair[0] == flag.as_bytes());
        match (after("-o").or(after("--crate-name")), arguments.last()) {
            (Some(pair), _) => format!("{} {} {}", self.name, show(pair[0]), show(pair[1])),
            (None, Some(last)) if base_name(last) != self.name.as_bytes() => {
                format!("{} {:.80}", self.name, show(last))
            }
            _ => self.name.clone(),
        }
    }
}

/// For a program that has the name of a compiler, of rustc or of CMake.
fn kind_of(world: &World, path: &[u8], image: &Image) -> Result<Option<Kind>, Uncached> {
    let name = show(base_name(path));
    let Some(binary) = genuine::binary(world, path)? else {
        let is_wrapper = is_compiler(&name) && genuine::is_wrapper(world, path)?;
        return Ok(is_wrapper.then(|| Kind::of_compiler(image)));
    };
    let real_name = show(base_name(&binary.path));
    Ok(match real_name.trim_end_matches(".real") {
        real if binary.is_marked && is_compiler(real) && is_compiler(&name) => Some(Kind::of_compiler(image)),
        real if binary.is_marked && is_cmake(real) && is_cmake(&name) => Some(Kind::Configure),
        "rustc" if binary.is_marked && name == "rustc" => Some(Kind::Rustc),
        // Such as ccache under a compiler's name, or a vendor's own compiler.
        _ => is_plain_name(&name).then_some(Kind::Other),
    })
}

/// The program or script that is a step by its name alone.
fn asked_for<'a>(file: &'a [u8], arguments: &'a [Vec<u8>], named: &[String]) -> Option<&'a [u8]> {
    let script = is_among(&show(base_name(file)), INTERPRETERS).then(|| script_of(arguments)).flatten();
    [file].into_iter().chain(script).find(|path| {
        let (name, is_meant) =
            (show(base_name(path)), |it: &String| base_name(it.as_bytes()) == base_name(path));
        !BUILD_TOOLS.contains(&&*name)
            && (TRANSLATORS.contains(&unversioned(&name)) || named.iter().any(is_meant))
    })
}

/// The name or the absolute path that a shell's command line runs, if it does nothing else and expands nothing.
fn only_program(line: &[u8]) -> Option<&[u8]> {
    let path = line.split(|byte| *byte == b' ').next()?;
    let is_plain = !line.iter().any(|byte| b";&|<>$`*?[(\n".contains(byte))
        && !path.iter().any(|byte| b"\\'\"\t".contains(byte));
    (is_plain && (path.starts_with(b"/") || !path.contains(&b'/'))).then_some(path)
}

/// What a shell would find under that name, unless it is a script that only starts the real program.
fn on_path(world: &World, name: &[u8], image: &Image) -> Option<Vec<u8>> {
    let search = || {
        let folders =
            image.variables.iter().find_map(|it| it.strip_prefix(b"PATH="))?.split(|it| *it == b':');
        let mut paths = folders.take_while(|it| it.starts_with(b"/")).map(|it| [it, name].join(&b'/'));
        paths.find(|path| world.follow(path, OFlag::O_PATH).is_ok())
    };
    let path = if name.starts_with(b"/") { Some(name.to_vec()) } else { search() };
    path.filter(|it| !it.starts_with(OVERRIDES.as_bytes()))
}

/// The script, or the module after `-m`, that an interpreter is given.
fn script_of(arguments: &[Vec<u8>]) -> Option<&[u8]> {
    let first = arguments.iter().skip(1).find(|it| !it.starts_with(b"-") || *it == b"-c")?;
    (first != b"-c").then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_are_known_by_their_names() {
        for name in ["cc", "aarch64-linux-gnu-g++-12", "clang-17.0", "gcc13", "ld.gold", "f77", "flang-new"] {
            assert!(is_plain_name(name), "{name}");
        }
        for name in ["llvm-ar", "gen-cpp"] {
            assert!(is_compiler(name) && !is_plain_name(name), "{name}");
        }
        assert!(is_cmake("cmake3") && !is_cmake("run-cmake") && !is_compiler("tar"));
        assert_eq!(only_program(b"/usr/bin/cc -c a.c"), Some(&b"/usr/bin/cc"[..]));
        assert_eq!(only_program(b"/usr/bin/cc;/usr/bin/cc"), None);

        let is_asked_for = |line: &str| {
            let arguments: Vec<_> = line.split(' ').map(|word| word.as_bytes().to_vec()).collect();
            asked_for(&arguments[0], &arguments, &["tools/gen.py".to_owned(), "make".to_owned()]).is_some()
        };
        for line in
            ["./gen.py", "python3.11 -u /build/gen.py x", "python3 -m cython a.pyx", "cython3", "rustc"]
        {
            assert!(is_asked_for(line), "{line}");
        }
        for line in ["make", "sh -c gen.py", "cat gen.py", "./run-cython"] {
            assert!(!is_asked_for(line), "{line}");
        }
    }
}
