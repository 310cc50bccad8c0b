//! Turning pip's failure into a cause and a remedy.

use engine_base::{Problem, problem};
use engine_core::net::retry::Fault;
use engine_core::tools::pinned::Installer;
use pep508_rs::VersionOrUrl;

use super::python::Python;
use crate::file_name::version_of;
use crate::index::Index;
use crate::index::pip::Pip;
use crate::requirement::{normalise, parse, split_name, without_secrets};

const MOST_LINES: usize = 20;

/// The projects whose constraints pip names in a conflict.
pub(super) fn blamed(said: &str) -> Vec<String> {
    let name = |line: &str| normalise(line.split_once("(constraint) ")?.1.split_once("==")?.0);
    said.lines().filter_map(name).collect()
}

/// The projects that pip has looked for.
pub(super) fn collected(said: &str) -> Vec<String> {
    let name = |line: &str| {
        let (_, rest) =
            line.split_once("Collecting ").or(line.split_once("No matching distribution found for "))?;
        normalise(split_name(rest).0)
    };
    said.lines().filter_map(name).collect()
}

pub(super) fn explain(
    installer: &Installer,
    python: &Python,
    pip: &Pip,
    said: &str,
    installed: &[(String, String)],
) -> Problem {
    if said.contains("engine: no pip") {
        return problem!("{} has no pip, which chooses the packages", python.facts.name)
            .hint("install pip for it (on Debian and Ubuntu, python3-pip), or add conda = [\"python\"]")
            .misuse();
    }
    let said = without_secrets(said);
    let missing = said.lines().find_map(|line| line.split_once("No matching distribution found for "));
    let mut problem = missing
        .and_then(|(_, wanted)| why_missing(installer, python, pip, wanted.trim()))
        .unwrap_or_else(|| problem!("pip cannot meet the requirements for {}", python.describe()).misuse());
    let blamed = blamed(&said);
    for (name, version) in installed.iter().filter(|(name, _)| blamed.contains(name)) {
        problem = problem.hint(format!("{name} {version} comes from conda; choose its version in `conda`"));
    }
    problem.excerpt = excerpt(&said);
    problem
}

/// pip says the same of a wrong name, a wrong login and a package with no wheel. The index tells which.
fn why_missing(installer: &Installer, python: &Python, pip: &Pip, wanted: &str) -> Option<Problem> {
    let requirement = parse(wanted).ok()?;
    let name = requirement.name.to_string();
    let (mut files, mut faults) = (Vec::new(), Vec::new());
    for (place, listing) in Index::new(pip, installer.cancel, false).ok()?.listings(&name) {
        match listing {
            Ok(names) => files.extend(names),
            Err(Fault::Lasting(fault)) => faults.push((place, fault)),
            Err(Fault::Passing(fault, _)) => {
                let message = format!("cannot look for `{name}` at {place}: {fault}");
                return Some(Problem { message, ..fault });
            }
            Err(Fault::Fatal(error)) => return Some(Problem::of(&error)),
        }
    }
    if files.is_empty() {
        let mut problem = problem!("no index lists the Python package `{name}`");
        for (place, fault) in faults {
            problem.message += &format!("\n  {place}: {fault}");
            problem.hints.extend(fault.hints);
        }
        return Some(problem.hint("check its name, and the indexes that `pip config list` shows").misuse());
    }
    files.retain(|file| match (&requirement.version_or_url, version_of(file)) {
        (Some(VersionOrUrl::VersionSpecifier(range)), Some(version)) => range.contains(&version),
        _ => true,
    });
    let other = "ask for another version, or take it from conda";
    let problem = match files.last() {
        None => problem!("no version of `{name}` meets `{wanted}`"),
        Some(_) if files.iter().any(|file| file.ends_with(".whl")) => {
            problem!("`{wanted}` has no wheel for {}", python.describe()).hint(other)
        }
        Some(sdist) => problem!(
            "`{wanted}` has no wheel, and its source, such as {sdist}, gives none for {}",
            python.describe()
        )
        .hint(other),
    };
    Some(problem.misuse())
}

/// pip's errors and its account of a conflict, without its advice; failing that, its last lines.
fn excerpt(said: &str) -> Vec<String> {
    let account = said.split_once("The conflict is caused by:").map_or("", |(_, rest)| rest);
    let account = account.lines().skip(1).take_while(|line| line.starts_with(' '));
    let is_error = |line: &&str| {
        (line.starts_with("ERROR") && !line.contains("ResolutionImpossible"))
            || line.contains("Could not fetch")
    };
    let mut lines: Vec<_> = said.lines().filter(is_error).chain(account).collect();
    if lines.is_empty() {
        lines = said.lines().collect();
    }
    // A list of every version can run to thousands of letters.
    let shorten = |line: &&str| match (line.char_indices().nth(150), line.char_indices().nth_back(150)) {
        (Some((head, _)), Some((tail, _))) if head < tail => format!("{} … {}", &line[..head], &line[tail..]),
        _ => line.to_string(),
    };
    lines[lines.len().saturating_sub(MOST_LINES)..].iter().map(shorten).collect()
}
