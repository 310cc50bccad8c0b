//! Under GitHub Actions, errors also become annotations, and a release's table becomes the job's summary.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine_base::Problem;

use crate::report;

fn variable(name: &str) -> Option<PathBuf> {
    let is_there = std::env::var_os("GITHUB_ACTIONS").is_some_and(|it| it == "true");
    std::env::var_os(name).filter(|it| is_there && !it.is_empty()).map(PathBuf::from)
}

/// The runner's command for it, as one line.
pub fn annotation(problem: &Problem) -> Option<String> {
    let workspace = variable("GITHUB_WORKSPACE")?;
    let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let place = problem.origin.as_ref().and_then(|origin| {
        let file =
            origin.path.strip_prefix(workspace.canonicalize().ok()?).map(Path::to_string_lossy).ok()?;
        Some(format!("file={},line={},", escape(&file).replace(':', "%3A").replace(',', "%2C"), origin.line))
    });
    let excerpt = problem.excerpt.iter().map(|it| report::plain(it));
    let hints = problem.hints.iter().map(|it| format!("hint: {it}"));
    let lines = Vec::from_iter([problem.message.clone()].into_iter().chain(excerpt).chain(hints));
    Some(format!("::error {}title=engine::{}", place.unwrap_or_default(), escape(&lines.join("\n"))))
}

/// The first row has the headings.
pub fn add_table(title: &str, rows: &[Vec<String>]) -> Result<()> {
    let Some(path) = variable("GITHUB_STEP_SUMMARY") else { return Ok(()) };
    // Markdown lets a backslash take the meaning from any punctuation.
    let plain = |text: &str| {
        String::from_iter(text.chars().flat_map(|it| {
            it.is_ascii_punctuation().then_some('\\').into_iter().chain([if it.is_control() {
                ' '
            } else {
                it
            }])
        }))
    };
    let mut text = format!("\n### {}\n\n", plain(title));
    for (at, row) in rows.iter().enumerate() {
        text += &format!("| {} |\n", Vec::from_iter(row.iter().map(|it| plain(it))).join(" | "));
        text.extend((at == 0).then(|| format!("|{}\n", " --- |".repeat(row.len()))));
    }
    let file = std::fs::File::options().append(true).create(true).open(&path);
    file.and_then(|mut it| it.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
