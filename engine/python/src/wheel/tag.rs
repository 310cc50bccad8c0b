//! Chooses the tag that says on which Pythons and machines a wheel may be installed.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result};
use engine_base::{problem, text};
use engine_core::model::Platform;
use serde::Deserialize;

use super::native::Binary;

const MARK: &str = "engine-python ";
const QUESTION: &str = r#"
import importlib.machinery, json, os, sys
machine = os.uname().machine
if sys.maxsize < 2**32:
    machine = {"x86_64": "i686", "aarch64": "armv7l", "armv8l": "armv7l"}.get(machine, machine)
print(sys.argv[1] + json.dumps({
    "implementation": sys.implementation.name,
    "version": sys.version_info[:2],
    "suffixes": importlib.machinery.EXTENSION_SUFFIXES,
    "machine": machine,
}))
"#;

/// Runs a script with the stage's Python.
type Script<'a> = &'a dyn Fn(&str) -> Result<String>;

pub(super) struct Tag {
    pub python: String,
    pub abi: String,
    pub platform: String,
}

impl Tag {
    pub fn any_python(platform: String) -> Self {
        Self { python: "py3".into(), abi: "none".into(), platform }
    }

    /// What `WHEEL` says of it. A file name joins tags with dots, where `WHEEL` lists each.
    pub fn lines(&self) -> String {
        let mut lines = format!("Root-Is-Purelib: {}\n", self.is_pure());
        for python in self.python.split('.') {
            for abi in self.abi.split('.') {
                lines.extend(
                    self.platform.split('.').map(|platform| format!("Tag: {python}-{abi}-{platform}\n")),
                );
            }
        }
        lines
    }

    pub fn is_pure(&self) -> bool {
        self.platform == "any"
    }

    pub fn has_abi(&self, abi: &str) -> bool {
        self.abi.split('.').any(|own| own == abi)
    }

    pub fn is_stable(&self) -> bool {
        self.has_abi("abi3") || self.has_abi("abi3t")
    }

    /// The minor version.
    pub fn oldest_cpython(&self) -> Option<u32> {
        self.python.split('.').filter_map(|python| python.strip_prefix("cp3")?.parse().ok()).min()
    }
}

/// What follows an extension module's name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Suffix {
    /// `.so`, which says nothing.
    Plain,
    /// For CPython from this minor version on.
    Stable { since: u32, is_for_free_threads: bool },
    /// For one Python.
    Exact,
}

impl Suffix {
    /// Python 3.15 brought `.abi3t.so` (PEP 803), and names that hold the platform: `.abi3-x86_64-linux-gnu.so`.
    pub fn of(text: &str) -> Self {
        match (text, text.split(['.', '-']).nth(1)) {
            (".so", _) => Self::Plain,
            (".abi3.so", _) => Self::Stable { since: 2, is_for_free_threads: false },
            (_, Some(abi @ ("abi3" | "abi3t"))) => {
                Self::Stable { since: 15, is_for_free_threads: abi == "abi3t" }
            }
            _ => Self::Exact,
        }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}", self.python, self.abi, self.platform)
    }
}

#[derive(Deserialize)]
struct Interpreter {
    implementation: String,
    version: (u32, u32),
    /// The ends of the file names that it imports, the most exact first.
    suffixes: Vec<String>,
    machine: String,
}

/// The value of `abi3`.
pub(super) fn oldest_python(text: &str) -> Result<(u32, u32)> {
    match text.strip_prefix("3.").and_then(|minor| minor.parse().ok()) {
        Some(minor @ 2..) => Ok((3, minor)),
        _ => Err(problem!("`abi3` is {text:?}, which is no version of Python with a stable ABI")
            .hint("give the one that Py_LIMITED_API names, such as \"3.9\"")
            .into()),
    }
}

/// The platform is `any` or `linux_*`; repair makes it more exact.
pub(super) fn choose(
    binaries: &[Binary],
    own: Platform,
    python: Option<Script>,
    abi3: Option<(u32, u32)>,
) -> Result<Tag> {
    let any_python = Tag::any_python;
    if binaries.is_empty() {
        return Ok(any_python("any".into()));
    }
    let modules: Vec<_> =
        binaries.iter().filter_map(|binary| Some((binary, binary.module_suffix.as_deref()?))).collect();
    let Some(script) = python else {
        if let Some((module, _)) = modules.first() {
            return Err(problem!(
                "{} is an extension module, so the wheel needs to know its Python",
                module.name
            )
            .hint("pass `python = …` to `wheel`, with the toolchain that the module was built with")
            .into());
        }
        return Ok(any_python(platform(binaries, own.arch())?));
    };

    let interpreter = Interpreter::ask(script)?;
    modules.iter().try_for_each(|(module, suffix)| interpreter.check(module, suffix))?;
    if let Some(oldest) = abi3 {
        interpreter.check_stable(oldest, &modules)?;
    }
    let suffixes: Vec<_> = modules.iter().map(|(_, suffix)| Suffix::of(suffix)).collect();
    let is_stable = |suffix: &Suffix| matches!(suffix, Suffix::Stable { .. });
    let is_free = |suffix: &Suffix| matches!(suffix, Suffix::Stable { is_for_free_threads: true, .. });
    let is_all = |test: &dyn Fn(&Suffix) -> bool| !suffixes.is_empty() && suffixes.iter().all(test);
    let abi = match (abi3.is_some(), interpreter.has_free_threads()) {
        // What is built for free threads serves the other build too.
        _ if is_all(&is_free) => "abi3.abi3t".into(),
        (true, true) => "abi3.abi3t".into(),
        (true, false) => "abi3".into(),
        (false, false) if is_all(&is_stable) => "abi3".into(),
        (false, _) => interpreter.abi_tag()?,
    };
    Ok(Tag {
        python: interpreter.python_tag(abi3.unwrap_or(interpreter.version)),
        abi,
        platform: if modules.is_empty() {
            platform(binaries, own.arch())?
        } else {
            format!("linux_{}", interpreter.machine)
        },
    })
}

/// Beside code for this machine, code for another is taken to be for an accelerator's own cores.
fn platform(binaries: &[Binary], own: &str) -> Result<String> {
    let machines: BTreeSet<_> = binaries.iter().map(|binary| binary.machine).collect();
    if machines.contains(own) {
        return Ok(format!("linux_{own}"));
    }
    let first = &binaries[0];
    match binaries.iter().find(|other| other.machine != first.machine) {
        None => Ok(format!("linux_{}", first.machine)),
        Some(other) => Err(problem!(
            "{} is for {}, but {} is for {}",
            first.name,
            first.machine,
            other.name,
            other.machine
        )
        .hint("make one wheel for each processor")
        .into()),
    }
}

impl Interpreter {
    fn ask(script: Script) -> Result<Self> {
        let find = r#"python=$(command -v python3 || command -v python) || { echo "it has no python3 or python" >&2; exit 127; }"#;
        let answer =
            script(&format!("{find}\n\"$python\" -I -c {} {}", text::quote(QUESTION), text::quote(MARK)))
                .context("cannot run the toolchain given as `python`")?;
        let line = answer.lines().find_map(|line| line.strip_prefix(MARK));
        line.and_then(|line| serde_json::from_str(line).ok()).with_context(|| {
            format!("the toolchain given as `python` did not tell its version; it printed {answer:?}")
        })
    }

    fn check(&self, module: &Binary, suffix: &str) -> Result<()> {
        let problem = if module.machine != self.machine {
            problem!("{} is built for {}, but `python` runs on {}", module.name, module.machine, self.machine)
        } else if !self.suffixes.iter().any(|known| known == suffix) {
            let (major, minor) = self.version;
            problem!(
                "{} is built for another Python: `python` is {} {major}.{minor}, which imports {}",
                module.name,
                self.implementation,
                self.suffixes.join(", ")
            )
        } else {
            return Ok(());
        };
        Err(problem.hint("give `wheel` the same Python as the stage that builds the module").into())
    }

    fn check_stable(&self, oldest: (u32, u32), modules: &[(&Binary, &str)]) -> Result<()> {
        let has_it = |suffix: &String| match Suffix::of(suffix) {
            Suffix::Stable { since, is_for_free_threads } => {
                since <= oldest.1 && (is_for_free_threads || !self.has_free_threads())
            }
            _ => false,
        };
        let problem =
            if let Some((module, _)) = modules.iter().find(|(_, end)| Suffix::of(end) == Suffix::Exact) {
                problem!("`abi3` is given, but only one version of Python imports {}", module.name)
                    .hint("compile it with Py_LIMITED_API, and name it NAME.abi3.so")
            } else if oldest > self.version || !self.suffixes.iter().any(has_it) {
                problem!("`python` does not have the stable ABI of Python {}.{}", oldest.0, oldest.1)
                    .hint("lower `abi3`, or build with a CPython of that version or a later one")
            } else {
                return Ok(());
            };
        Err(problem.into())
    }

    fn has_free_threads(&self) -> bool {
        self.abi_tag().is_ok_and(|abi| abi.starts_with("cp") && abi.contains('t'))
    }

    fn python_tag(&self, (major, minor): (u32, u32)) -> String {
        let name = match self.implementation.as_str() {
            "cpython" => "cp",
            "pypy" => "pp",
            other => other,
        };
        format!("{name}{major}{minor}")
    }

    /// From the most exact suffix, such as `.cpython-313t-x86_64-linux-gnu.so` or `.pypy310-pp73-….so`.
    fn abi_tag(&self) -> Result<String> {
        let exact = self.suffixes.first().and_then(|suffix| suffix.strip_prefix('.')?.strip_suffix(".so"));
        let exact = exact.context("the toolchain given as `python` does not name its ABI")?;
        Ok(match exact.split('-').collect::<Vec<_>>().as_slice() {
            ["cpython", version, ..] => format!("cp{version}"),
            [name, abi, ..] if name.starts_with("pypy") => format!("{name}_{abi}"),
            [name, abi, mode, ..] if name.starts_with("graalpy") => format!("{name}_{abi}_{mode}"),
            _ => exact.replace(['-', '.'], "_"),
        })
    }
}
