//! A project's licence and its licence files (PEP 639).

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_base::text;
use globset::GlobBuilder;
use spdx::identifiers::{EXCEPTIONS, LICENSES};
use walkdir::{DirEntry, WalkDir};

use super::contents::member_name;
use super::field::Field;

/// What is shipped when `license-files` is absent, as other back ends do.
const USUAL_FILES: [&str; 4] = ["LICEN[CS]E*", "COPYING*", "NOTICE*", "AUTHORS*"];

/// The name and value of the header for the `license` key.
pub(super) fn header(field: &Field) -> Result<(&'static str, String)> {
    if field.is_text() {
        return Ok(("License-Expression", expression(field)?));
    }
    field.only(&["file", "text"])?;
    Ok(("License", field.file_or_text()?))
}

/// An SPDX expression, in the case in which SPDX spells each word.
fn expression(field: &Field) -> Result<String> {
    const OWN: &str = "LicenseRef-";
    let text = field.line()?;
    let invalid = |cause: String| field.problem(format!("is not an SPDX licence expression: {cause}"));
    let help = "write it like \"MIT\" or \"Apache-2.0 OR BSD-3-Clause\"; a licence of your own is \"LicenseRef-Name\"";
    let known = || {
        let names =
            LICENSES.iter().map(|licence| licence.0).chain(EXCEPTIONS.iter().map(|exception| exception.0));
        names.chain(["AND", "OR", "WITH", "(", ")"]).filter(|name| *name != "NOASSERTION")
    };
    let mut words = Vec::new();
    for word in text.replace('(', " ( ").replace(')', " ) ").split_whitespace() {
        let (name, plus) = word.strip_suffix('+').map_or((word, ""), |name| (name, "+"));
        let listed = known().find(|known| known.eq_ignore_ascii_case(name));
        words.push(match (word.split_at_checked(OWN.len()), listed) {
            (Some((start, rest)), _) if start.eq_ignore_ascii_case(OWN) => format!("{OWN}{rest}"),
            (_, Some(listed)) => format!("{listed}{plus}"),
            _ => bail!(invalid(format!("`{word}` is unknown")).suggest(word, known()).hint(help)),
        });
    }
    let normal = words.join(" ").replace("( ", "(").replace(" )", ")");
    let mode = spdx::ParseMode { allow_postfix_plus_on_gpl: true, ..spdx::ParseMode::STRICT };
    spdx::Expression::parse_mode(&normal, mode)
        .map_err(|error| invalid(error.reason.to_string()).hint(help))?;
    Ok(normal)
}

/// The licence files, by their paths in the project.
pub(super) fn files(table: &Field) -> Result<BTreeMap<String, Vec<u8>>> {
    let old_form = table.get("license").filter(|licence| !licence.is_text());
    let mut files = BTreeMap::new();
    let Some(patterns) = table.get("license-files") else {
        for pattern in USUAL_FILES {
            let is_backup = |name: &str| [".bak", ".orig", "~"].iter().any(|end| name.ends_with(end));
            files.extend(matching(table.folder(), pattern)?.into_iter().filter(|(name, _)| !is_backup(name)));
        }
        if let Some(file) = old_form.and_then(|licence| licence.get("file")) {
            let parts = Path::new(file.line()?.trim_start_matches("./")).components();
            // One from outside the project has no place in `licenses`; its text is in the header.
            if parts.clone().all(|part| matches!(part, Component::Normal(_))) {
                files.insert(member_name(&PathBuf::from_iter(parts))?, file.file()?);
            }
        }
        return Ok(files);
    };
    if let Some(licence) = old_form {
        let hint = "write an SPDX expression, such as `license = \"MIT\"`";
        bail!(licence.problem("cannot be a table beside `license-files`").hint(hint));
    }
    for item in patterns.items()? {
        let pattern = item.line()?.trim_start_matches("./");
        if pattern.starts_with('/') {
            bail!(item.problem("must be relative to pyproject.toml"));
        }
        if let Some(fault) = fault_in(pattern) {
            bail!(item.problem(format!("is not a valid pattern: {fault}")));
        }
        let found =
            matching(table.folder(), pattern).map_err(|error| item.problem(format!("fails: {error:#}")))?;
        if found.is_empty() {
            bail!(item.problem(format!("is `{pattern}`, which matches no file")));
        }
        for (name, bytes) in found {
            text::require_utf8(&bytes, &table.folder().join(&name))?;
            files.insert(name, bytes);
        }
    }
    Ok(files)
}

/// By PEP 639, which forgets that names hold spaces.
fn fault_in(pattern: &str) -> Option<String> {
    let is_allowed = |it: &char| it.is_alphanumeric() || " _-./*?[]".contains(*it);
    match pattern.chars().find(|it| !is_allowed(it)) {
        Some(odd) => Some(format!("it holds {odd:?}; only letters, digits and `_-./*?[]` are allowed")),
        None => pattern.split('/').any(|it| it == "..").then(|| "`..` leaves the project".to_owned()),
    }
}

fn matching(project: &Path, pattern: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build()?.compile_matcher();
    // Walk only where the pattern can match: a project's folder may hold a large build.
    let parts: Vec<_> = pattern.split('/').collect();
    let fixed = parts[..parts.len() - 1].iter().take_while(|part| !part.contains(['*', '?', '['])).count();
    let start = project.join(parts[..fixed].join("/"));
    if !start.is_dir() {
        return Ok(Vec::new());
    }
    let depth = if pattern.contains("**") { usize::MAX } else { parts.len() - fixed };
    // As in a shell, a wildcard does not match hidden names such as `.git` and `.venv`.
    let wants_hidden = parts[fixed..].iter().any(|part| part.starts_with('.'));
    let is_seen = |entry: &DirEntry| wants_hidden || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut found = Vec::new();
    for entry in WalkDir::new(start).min_depth(1).max_depth(depth).into_iter().filter_entry(is_seen) {
        let path = entry?.into_path();
        let name = path.strip_prefix(project)?;
        if glob.is_match(name) && path.is_file() {
            let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            found.push((member_name(name)?, bytes));
        }
    }
    Ok(found)
}
