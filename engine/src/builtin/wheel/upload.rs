//! What makes a wheel of no use to others though pip installs it: PyPI would refuse it, or it is hollow.

use std::fs;

use anyhow::Result;

use super::contents::Files;
use super::headers::Headers;
use crate::sought::is_lfs_pointer;
use crate::text::some_of;

const LONGEST_LABEL: usize = 32;
const LONGEST_SUMMARY: usize = 512;

/// Other indexes take such wheels, so these are warnings.
pub(super) fn refusals(files: &Files, dist_info: &str, about: &Headers) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for label in about.all("Project-URL").filter_map(|it| Some(it.split_once(',')?.0.trim())) {
        if label.chars().count() > LONGEST_LABEL {
            all.push(format!("the label {label:?} has over {LONGEST_LABEL} characters\nhint: shorten it in the project's `urls`"));
        }
    }
    if about.first("Summary").is_some_and(|it| it.chars().count() > LONGEST_SUMMARY) {
        all.push(format!(
            "its summary has over {LONGEST_SUMMARY} characters\nhint: shorten the project's `description`"
        ));
    }
    let entry_points = files.get(&format!("{dist_info}/entry_points.txt")).map(|file| fs::read(&file.source));
    let mut are_commands = false;
    for line in String::from_utf8_lossy(&entry_points.transpose()?.unwrap_or_default()).lines().map(str::trim)
    {
        if line.starts_with('[') {
            are_commands = matches!(line, "[console_scripts]" | "[gui_scripts]");
        } else if let Some((name, _)) =
            line.split_once('=').filter(|_| are_commands && !line.starts_with(['#', ';']))
            && !name.trim().chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        {
            all.push(format!(
                "it has a script named {:?}\nhint: use only letters, digits and `._-`",
                name.trim()
            ));
        }
    }
    Ok(all.into_iter().map(|why| format!("PyPI would refuse the wheel, since {why}")).collect())
}

pub(super) fn lfs_pointers(files: &Files) -> Result<Option<String>> {
    let mut names = Vec::new();
    for (name, file) in files {
        if is_lfs_pointer(file.size, || Ok(fs::read(&file.source)?))? {
            names.push(name.clone());
        }
    }
    Ok((!names.is_empty()).then(|| {
        format!(
            "the wheel holds Git LFS pointers in the place of {}\nhint: run `git lfs pull`",
            some_of(&names)
        )
    }))
}

/// What tools put in the place of a version that they could not learn.
pub(super) fn unknown_version(about: &Headers) -> Option<String> {
    let version = about.first("Version").filter(|it| *it == "0.0.0" || it.contains("unknown"))?;
    Some(format!(
        "the wheel's version is {version}, as when a build finds no version\n\
         hint: if it comes from git, build in a clone with its tags, or from an sdist; else state it in the project"
    ))
}
