//! Chooses the tag that says on which Pythons and machines a wheel may be installed.

use std::fmt;

use anyhow::{Context, Result, bail};
use engine_base::{problem, text};
use engine_core::model::Job;
use serde::Deserialize;

use super::native::{self, Binary};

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
                for platform in self.platform.split('.') {
                    lines += &format!("Tag: {python}-{abi}-{platform}\n");
                }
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

    /// Whether each CPython from the minor version `oldest` on imports it through the stable ABI.
    pub fn is_stable_from(self, oldest: u32, has_free_threads: bool) -> bool {
        let Self::Stable { since, is_for_free_threads } = self else { return false };
        since <= oldest && (is_for_free_threads || !has_free_threads)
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

/// The value of `abi3`, as a minor version.
pub(super) fn oldest_python(text: &str) -> Result<u32> {
    match text.strip_prefix("3.").and_then(|minor| minor.parse().ok()) {
        Some(minor @ 2..) => Ok(minor),
        _ => Err(problem!("`abi3` is {text:?}, which is no version of Python with a stable ABI")
            .hint("give the one that Py_LIMITED_API names, such as \"3.9\"")
            .into()),
    }
}

/// The platform is `any` or `linux_*`; repair makes it more exact.
pub(super) fn choose(binaries: &[Binary], has_python: bool, abi3: Option<u32>, job: &Job) -> Result<Tag> {
    if binaries.is_empty() {
        return Ok(Tag::any_python("any".into()));
    }
    let modules = native::modules(binaries);
    if !has_python {
        if let Some((Binary { name, .. }, _)) = modules.first() {
            bail!(
                problem!("{name} is an extension module, so the wheel needs to know its Python")
                    .hint("pass `python = …` to `wheel`, with the toolchain that the module was built with")
            );
        }
        return Ok(Tag::any_python(format!("linux_{}", machine(binaries, job.platform.arch())?)));
    }

    let interpreter = Interpreter::ask(job)?;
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
    let python = interpreter.python_tag(abi3.map_or(interpreter.version, |minor| (3, minor)));
    let machine =
        if modules.is_empty() { machine(binaries, job.platform.arch())? } else { &interpreter.machine };
    Ok(Tag { python, abi, platform: format!("linux_{machine}") })
}

/// Beside code for this machine, code for another is taken to be for an accelerator's own cores.
fn machine(binaries: &[Binary], own: &'static str) -> Result<&'static str> {
    if binaries.iter().any(|binary| binary.machine == own) {
        return Ok(own);
    }
    let Binary { name, machine, .. } = &binaries[0];
    if let Some(other) = binaries.iter().find(|other| other.machine != *machine) {
        bail!(
            problem!("{name} is for {machine}, but {} is for {}", other.name, other.machine)
                .hint("make one wheel for each processor")
        );
    }
    Ok(machine)
}

impl Interpreter {
    fn ask(job: &Job) -> Result<Self> {
        let find = r#"python=$(command -v python3 || command -v python) || { echo "it has no python3 or python" >&2; exit 127; }"#;
        let script = format!("{find}\n\"$python\" -I -c {} {}", text::quote(QUESTION), text::quote(MARK));
        let answer = (job.script)(&script).context("cannot run the toolchain given as `python`")?;
        let line = answer.lines().find_map(|line| line.strip_prefix(MARK));
        line.and_then(|line| serde_json::from_str(line).ok()).with_context(|| {
            format!("the toolchain given as `python` did not tell its version; it printed {answer:?}")
        })
    }

    fn check(&self, Binary { name, machine, .. }: &Binary, suffix: &str) -> Result<()> {
        let problem = if *machine != self.machine {
            problem!("{name} is built for {machine}, but `python` runs on {}", self.machine)
        } else if !self.suffixes.iter().any(|known| known == suffix) {
            let python = format!("{} {}.{}", self.implementation, self.version.0, self.version.1);
            let known = self.suffixes.join(", ");
            problem!("{name} is built for another Python: `python` is {python}, which imports {known}")
        } else {
            return Ok(());
        };
        Err(problem.hint("give `wheel` the same Python as the stage that builds the module").into())
    }

    fn check_stable(&self, oldest: u32, modules: &[(&Binary, &str)]) -> Result<()> {
        if let Some((module, _)) = modules.iter().find(|(_, end)| Suffix::of(end) == Suffix::Exact) {
            bail!(
                problem!("`abi3` is given, but only one version of Python imports {}", module.name)
                    .hint("compile it with Py_LIMITED_API, and name it NAME.abi3.so")
            );
        }
        let has_it = |suffix: &String| Suffix::of(suffix).is_stable_from(oldest, self.has_free_threads());
        if (3, oldest) > self.version || !self.suffixes.iter().any(has_it) {
            bail!(
                problem!("`python` does not have the stable ABI of Python 3.{oldest}")
                    .hint("lower `abi3`, or build with a CPython of that version or a later one")
            );
        }
        Ok(())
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
