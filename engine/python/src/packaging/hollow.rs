//! Signs that a script has made a wheel which lacks a part: a compile that failed, or a source that was not whole.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use engine_core::keying::Resolver;
use engine_core::model::{Request, Script};
use engine_sandbox::layout::BUILD;
use engine_sandbox::sought::{Sought, Wants};
use engine_store::{Digest, Node};
use regex_lite::Regex;

use super::leads_out;
use crate::warning::Warning;
use crate::wheel::is_lfs_pointer;

/// How the Python half of `python_project` starts a line that is for the user. Its name in `without` follows.
const REPORT: &str = "engine: gap: ";
/// It says so if setuptools has told it of each module that failed, and whether a later try built it.
const MODULES_ARE_KNOWN: &str = "engine: a module failed";

pub(crate) fn review(
    inputs: &dyn Resolver,
    script: &Script,
    request: &Request,
    output: Digest,
    log: &[u8],
) -> Result<Wants> {
    if !inputs.store().tree(output)?.keys().any(|name| name.as_encoded_bytes().ends_with(b".whl")) {
        return Ok(Wants::new());
    }
    let log = String::from_utf8_lossy(log);
    let error = first_error(&log);
    let cause = error.map(|line| format!("\n   | {line}")).unwrap_or_default();
    let reports = log.lines().filter_map(|line| line.strip_prefix(REPORT)?.split_once(": "));
    let report = |(name, text): (&str, &str)| {
        let cause = if name == "git" { "" } else { &cause };
        Sought::Gap(name.to_owned(), text.replace("; hint: ", "\nhint: ") + cause)
    };
    let mut wants: Wants = reports.map(report).collect();
    if error.is_some() && !log.contains(MODULES_ARE_KNOWN) {
        let text = Warning::FailedCompile(&cause).to_string();
        wants.insert(Sought::Gap("compiles".into(), text));
    }
    wants.extend(in_source(inputs, script, request)?);
    Ok(wants)
}

/// A compiler's or Cython's first complaint of a file that is not a test for a feature.
fn first_error(log: &str) -> Option<&str> {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"^([^:(]+)(?::\d+(?::\d+)?|\(\d+\)): (?:fatal |catastrophic )?error[: ]|^([^:]+\.pyx):\d+:\d+: ",
        )
        .expect("it is a pattern")
    });
    let is_trial = |path: &str| {
        path.starts_with("/tmp/")
            || ["conftest", "configtest", "CMakeFiles/", "<stdin>"].iter().any(|it| path.contains(it))
    };
    // An error in a header is of the file that included it, which the last of such lines names.
    let mut includer = None;
    log.lines().find(|line| {
        if let Some(place) = line.trim_start().trim_start_matches("In file included ").strip_prefix("from ") {
            includer = Some(place);
        } else if line.contains("error") || line.contains(".pyx:") {
            let Some(found) = ERROR.captures(line).filter(|_| !line.starts_with("warning")) else {
                return false;
            };
            let path = found.get(1).or(found.get(2)).map_or("", |it| it.as_str());
            let is_source =
                [".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx"].iter().any(|end| path.ends_with(end));
            return !is_trial(includer.filter(|_| !is_source).unwrap_or(path));
        }
        false
    })
}

fn in_source(inputs: &dyn Resolver, script: &Script, request: &Request) -> Result<Wants> {
    let (store, Some(build)) = (inputs.store(), request.build) else { return Ok(Wants::new()) };
    let is_in_build = |path: &Path| store.find(build, path, Some(BUILD.as_ref())).map(|it| it.is_some());
    let (mut links, mut pointers) = (Vec::new(), Vec::new());
    for (at, tree) in &script.src {
        let leaves = store.leaves(inputs.content(tree)?.folder)?;
        let venvs: Vec<_> = leaves
            .iter()
            .filter_map(|(path, _)| path.parent().filter(|_| path.ends_with("pyvenv.cfg")))
            .collect();
        for (path, node) in leaves.iter().filter(|(path, _)| !venvs.iter().any(|venv| path.starts_with(venv)))
        {
            match node {
                Node::Link(target) if leads_out(path, target) && !is_in_build(&at.join(path))? => {
                    links.push(format!("{} (to {})", path.display(), target.display()));
                }
                Node::File { digest, size, .. } if is_lfs_pointer(*size, || Ok(store.read(*digest)?))? => {
                    pointers.push(path.display().to_string());
                }
                _ => {}
            }
        }
    }
    let gap = |name: &str, warning: Warning| Sought::Gap(name.into(), warning.to_string());
    let links = (!links.is_empty()).then(|| gap("links", Warning::LinksOut(&links)));
    let pointers = (!pointers.is_empty()).then(|| gap("lfs", Warning::PointersInSource(&pointers)));
    Ok(links.into_iter().chain(pointers).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_for_a_feature_is_no_failed_compile() {
        for (log, expected) in [
            ("a b/c.c:2:10: fatal error: x.h: No such file", true),
            ("In file included from a.c:1:\n/usr/include/x.h:3:1: error: no", true),
            ("k.cu(12): error: identifier is undefined", true),
            ("a.pyx:3:4: undeclared name not builtin: x", true),
            ("warning: a.pyx:3:4: unused", false),
            ("/tmp/tmp01/probe.c:1:1: error: no", false),
            ("In file included from x.h:1,\n                 from /tmp/t.c:1:\ny.h:3:1: error: no", false),
            ("a.c:1:1: warning: error is unused", false),
        ] {
            assert_eq!(first_error(log).is_some(), expected, "{log}");
        }
    }
}
