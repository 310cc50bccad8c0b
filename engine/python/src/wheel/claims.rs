//! Checks what a wheel's tag claims of Python against its files and its metadata.

use std::collections::HashMap;

use anyhow::{Result, bail};
use engine_base::problem;
use engine_core::model::Job;
use pep440_rs::{Version, VersionSpecifiers};

use super::headers::Headers;
use super::native::{self, Binary};
use super::needs::Member;
use super::tag::{Suffix, Tag};
use crate::warning::Warning;

/// Each version of CPython, followed by the names that it added to the stable ABI. They are the facts of
/// CPython's `Misc/stable_abi.toml`, and a test compares them with abi3audit's.
const STABLE_ABI: &str = include_str!("stable_abi.txt");

/// An installer takes a wheel only if both its tag and its `Requires-Python` fit.
pub(super) fn check_python(tag: &Tag, about: &Headers) -> Result<()> {
    let (Some(minor), Some(text)) = (tag.oldest_cpython(), about.first("Requires-Python")) else {
        return Ok(());
    };
    let Ok(range) = text.parse::<VersionSpecifiers>() else { return Ok(()) };
    let is_allowed = (0..100).any(|micro| range.contains(&Version::new([3, minor.into(), micro])));
    if tag.abi.starts_with("cp") && !is_allowed {
        bail!(
            problem!("the wheel is for Python 3.{minor} alone, but `requires-python` is {text}, so no Python can install it")
                .hint("build it with a Python that the project allows, as from pinned_tools(conda = [\"python=…\"])")
        );
    }
    Ok(())
}

/// A module's name decides which Pythons find it.
pub(super) fn check_module_names(tag: &Tag, binaries: &[Binary]) -> Result<()> {
    let Some(oldest) = tag.oldest_cpython().filter(|_| tag.is_stable()) else { return Ok(()) };
    let serves = |end: &str| end == ".so" || Suffix::of(end).is_stable_from(oldest, tag.has_abi("abi3t"));
    let modules = native::modules(binaries);
    let stem = |(module, end): &(&Binary, &str)| module.name[..module.name.len() - end.len()].to_owned();
    // A module for one Python may lie beside the one that all others take.
    let served: Vec<_> = modules.iter().filter(|(_, end)| serves(end)).map(stem).collect();
    let Some((Binary { name, .. }, _)) = modules.iter().find(|it| !served.contains(&stem(it))) else {
        return Ok(());
    };
    let end = if tag.has_abi("abi3t") { "abi3t" } else { "abi3" };
    bail!(
        problem!("the wheel is tagged {}-{}, but not every Python that takes that tag imports {name}", tag.python, tag.abi)
            .hint(format!("compile it with Py_LIMITED_API, and name it NAME.{end}.so; setuptools does so for an Extension with py_limited_api=True"))
            .hint("or drop the claim of the stable ABI")
    )
}

/// Many functions were there before they became stable, and some others have never changed, so this only warns.
pub(super) fn check_symbols(tag: &Tag, members: &[Member], job: &Job) {
    let Some(oldest) = tag.oldest_cpython().filter(|_| tag.is_stable()) else { return };
    let (mut added, mut newest) = (HashMap::new(), 0);
    for word in STABLE_ABI.split_whitespace() {
        match word.strip_prefix("3.").and_then(|minor| minor.parse().ok()) {
            Some(minor) => newest = minor,
            None => _ = added.insert(word, newest),
        }
    }
    for member in members.iter().filter(|member| !member.is_program) {
        let required = native::symbols(&member.file.source).into_iter().filter(|symbol| symbol.is_required);
        let names = required.map(|symbol| String::from_utf8_lossy(&symbol.name).into_owned());
        let fault = |name: String| match added.get(name.as_str()) {
            Some(since) => (*since > oldest).then(|| format!("{name} (stable from 3.{since})")),
            None => (oldest <= newest && name.trim_start_matches('_').starts_with("Py")).then_some(name),
        };
        let faults: Vec<_> = names.filter_map(fault).collect();
        if !faults.is_empty() {
            let tag = format!("{}-{}", tag.python, tag.abi);
            (job.warn)(&Warning::NotStable { tag, file: &member.name, oldest, symbols: &faults });
        }
    }
}
