//! Which programs are steps.

use super::kernel::Image;
use super::world::{base_name, show};
use crate::sandbox::layout::{JOBSERVER, OVERRIDES};

/// Under any prefix that ends in `-`, and any version suffix.
const COMPILERS: &[&str] = &[
    "cc",
    "c++",
    "c89",
    "c99",
    "cpp",
    "gcc",
    "g++",
    "clang",
    "clang++",
    "icc",
    "icpc",
    "icx",
    "icpx",
    "nvc",
    "nvc++",
    "nvcc",
    "hipcc",
    "ptxas",
    "nvlink",
    "fatbinary",
    "gfortran",
    "f77",
    "f95",
    "flang",
    "flang-new",
    "ifort",
    "ifx",
    "nvfortran",
    "as",
    "nasm",
    "yasm",
    "ld",
    "ld.bfd",
    "ld.gold",
    "ld.lld",
    "lld",
    "ar",
    "ranlib",
    "strip",
    "objcopy",
];

/// These read any variable that their input names, so none can be hidden from them.
const TRANSLATORS: &[&str] = &["cython", "rustc"];

const INTERPRETERS: &[&str] =
    &["sh", "bash", "dash", "python", "pypy", "perl", "ruby", "tclsh", "node", "lua"];

/// They act on the times of files, and their own commands are the steps.
const BUILD_TOOLS: &[&str] = &["make", "gmake", "ninja"];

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Known to care neither for `$out` nor for which of two files is newer.
    Compiler,
    /// CMake's configure run.
    Configure,
    Other,
}

pub(super) struct Program {
    pub kind: Kind,
    name: String,
    /// The compiler's path, if the process is a shell that is only there to start it.
    pub through_shell: Option<Vec<u8>>,
}

impl Program {
    /// `named` is the stage's `steps` argument.
    pub fn recognise(file: &[u8], arguments: &[Vec<u8>], named: &[String]) -> Option<Self> {
        // The script there only starts the real program, which is the step.
        if file.starts_with(OVERRIDES.as_bytes()) {
            return None;
        }
        // Ninja starts each command through a shell, which costs more than a replay does.
        if let (b"/bin/sh", [_, flag, line]) = (file, arguments)
            && flag == b"-c"
            && let Some(path) = only_program(line).filter(|path| is_compiler(&show(base_name(path))))
        {
            let name = show(base_name(path)).into_owned();
            return Some(Self { kind: Kind::Compiler, name, through_shell: Some(path.to_vec()) });
        }
        let own = show(base_name(file));
        let script = is_among(&own, INTERPRETERS).then(|| script_of(arguments)).flatten();
        let is_named = |name: &str| {
            let is_meant = |it: &String| base_name(it.as_bytes()) == name.as_bytes();
            !BUILD_TOOLS.contains(&name) && (is_among(name, TRANSLATORS) || named.iter().any(is_meant))
        };
        let is_mode = |argument: &Vec<u8>| OTHER_CMAKE_MODES.iter().any(|mode| mode.as_bytes() == argument);
        let (kind, name) = match script {
            _ if is_compiler(&own) => (Kind::Compiler, own),
            _ if is_among(&own, &["cmake"]) && !arguments.iter().any(is_mode) => (Kind::Configure, own),
            _ if is_named(&own) => (Kind::Other, own),
            Some(script) if is_named(&script) => (Kind::Other, script),
            _ => return None,
        };
        Some(Self { kind, name: name.into_owned(), through_shell: None })
    }

    /// The program's path and its arguments, without a shell or an interpreter that starts it.
    pub fn words(&self, image: &Image) -> Vec<String> {
        if let (Some(_), [.., line]) = (&self.through_shell, &image.arguments[..]) {
            return shlex::split(&show(line)).unwrap_or_default();
        }
        let own = image.arguments.iter().take(3).rposition(|it| *it == image.file).unwrap_or(0);
        [&image.file]
            .into_iter()
            .chain(image.arguments.iter().skip(own + 1))
            .map(|it| show(it).into_owned())
            .collect()
    }

    /// For messages: the name, and the output or else the last argument.
    pub fn label(&self, image: &Image) -> String {
        let arguments: Vec<&[u8]> = match (&self.through_shell, &image.arguments[..]) {
            (Some(_), [.., line]) => line.split(|byte| *byte == b' ').collect(),
            (_, all) => all.iter().skip(1).map(Vec::as_slice).collect(),
        };
        let output = arguments.windows(2).find(|pair| pair[0] == b"-o").map(|pair| pair[1]);
        match (output, arguments.last()) {
            (Some(output), _) => format!("{} -o {}", self.name, show(output)),
            (None, Some(last)) if base_name(last) != self.name.as_bytes() => {
                format!("{} {:.80}", self.name, show(last))
            }
            _ => self.name.clone(),
        }
    }
}

pub(crate) fn is_compiler(name: &str) -> bool {
    is_among(name, COMPILERS)
}

/// Whether it is a build tool that takes no slots from engine's jobserver.
pub(super) fn runs_jobs_on_its_own(image: &Image) -> bool {
    let has_jobserver = |text: &Vec<u8>| text.starts_with(b"MAKEFLAGS=") && show(text).contains(JOBSERVER);
    let sets_jobs = |argument: &Vec<u8>| argument.starts_with(b"-j") || argument.starts_with(b"--jobs");
    match &*show(base_name(&image.file)) {
        "xargs" => image.arguments.iter().any(|it| it.starts_with(b"-P") || it.starts_with(b"--max-procs")),
        name => {
            BUILD_TOOLS.contains(&name)
                && (!image.variables.iter().any(has_jobserver) || image.arguments.iter().any(sets_jobs))
        }
    }
}

/// Whether the program traces others, which it cannot do while engine does.
pub(super) fn is_debugger(file: &[u8]) -> bool {
    is_among(&show(base_name(file)), &["gdb", "lldb", "strace", "ltrace", "rr", "proot"])
}

pub(super) fn is_pkg_config(file: &[u8]) -> bool {
    is_among(&show(base_name(file)), &["pkg-config", "pkgconf"])
}

fn is_among(name: &str, known: &[&str]) -> bool {
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    [name, unversioned].iter().any(|name| {
        known
            .iter()
            .any(|it| name.strip_suffix(it).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('-')))
    })
}

/// The absolute path that a shell's command line runs, if it does nothing else and expands nothing.
fn only_program(line: &[u8]) -> Option<&[u8]> {
    let path = line.split(|byte| *byte == b' ').next()?;
    let is_plain = !line.iter().any(|byte| b";&|<>$`*?[(\n".contains(byte))
        && !path.iter().any(|byte| b"\\'\"\t".contains(byte))
        && !path.starts_with(OVERRIDES.as_bytes());
    (is_plain && path.starts_with(b"/")).then_some(path)
}

/// The name of the script, or of the module after `-m`, that an interpreter is given.
fn script_of(arguments: &[Vec<u8>]) -> Option<std::borrow::Cow<'_, str>> {
    let first = arguments.iter().skip(1).find(|it| !it.starts_with(b"-") || *it == b"-c")?;
    (first != b"-c").then(|| show(base_name(first)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_are_known_by_their_names() {
        let kind = |line: &str| {
            let arguments: Vec<_> = line.split(' ').map(|word| word.as_bytes().to_vec()).collect();
            let named = ["tools/gen.py".to_owned(), "make".to_owned()];
            Program::recognise(&arguments[0], &arguments, &named).map(|program| program.kind)
        };
        for line in
            ["/usr/bin/cc", "aarch64-linux-gnu-g++-12", "clang-17.0", "gcc13", "llvm-ar", "ld.gold", "f77"]
        {
            assert_eq!(kind(line), Some(Kind::Compiler), "{line}");
        }
        for line in
            ["./gen.py", "python3.11 -u /build/gen.py x", "python3 -m cython a.pyx", "cython3", "rustc"]
        {
            assert_eq!(kind(line), Some(Kind::Other), "{line}");
        }
        assert_eq!(kind("/bin/sh -c /usr/bin/cc"), Some(Kind::Compiler));
        assert_eq!(kind("/bin/sh -c /usr/bin/cc;/usr/bin/cc"), None);
        assert_eq!(kind("cmake -S . -B build"), Some(Kind::Configure));
        for line in
            ["tar", "make", "ninja", "cmake -E copy a b", "cmake --build .", "sh -c gen.py", "cat gen.py"]
        {
            assert_eq!(kind(line), None, "{line}");
        }
    }
}
