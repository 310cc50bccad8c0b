//! What `git` says of the user's work tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Output;

use anyhow::{Result, bail};
use engine_base::{Host, problem};
use engine_store::Selection;

use super::{is_result_link, record};

/// The result of `git_info`.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct GitInfo {
    pub commit: String,
    /// A tag of exactly this commit.
    pub tag: Option<String>,
    pub dirty: bool,
    /// The commit's time, in seconds since 1970.
    pub timestamp: i64,
}

/// `None` outside git, and before the first commit.
pub fn git_info(host: &Host, path: &Path) -> Result<Option<GitInfo>> {
    let path = path.canonicalize().map_err(|error| problem!("cannot open {}: {error}", path.display()))?;
    let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
    if let Some(recorded) = record::git_of(folder)? {
        return Ok(recorded);
    }
    let Some(top) = work_tree(folder) else { return Ok(None) };
    let text =
        |arguments: &[&str]| anyhow::Ok(String::from_utf8_lossy(&ask(host, top, arguments)?).into_owned());
    let head = text(&["rev-list", "--timestamp", "--max-count=1", "--ignore-missing", "HEAD", "--"])?;
    let Some((timestamp, commit)) = head.trim().split_once(' ') else { return Ok(None) };
    let tags = text(&[
        "for-each-ref",
        "--points-at=HEAD",
        "--sort=-version:refname",
        "--format=%(refname:strip=2)",
        "refs/tags",
    ])?;
    Ok(Some(GitInfo {
        commit: commit.to_owned(),
        tag: tags.lines().next().map(str::to_owned),
        dirty: !changes(host, top)?.is_empty(),
        timestamp: timestamp.parse()?,
    }))
}

/// The lines of `git status --short`, for a work tree's top.
pub(crate) fn changes(host: &Host, top: &Path) -> Result<Vec<String>> {
    let flags =
        ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none"];
    // A build's own `result` link must not make the next build differ.
    let is_link = |entry: &[u8]| {
        entry.strip_prefix(b"?? ").is_some_and(|it| is_result_link(&top.join(OsStr::from_bytes(it))))
    };
    let status = ask(host, top, &flags)?;
    Ok(entries(&status)
        .filter(|it| !is_link(it))
        .map(|it| String::from_utf8_lossy(it).into_owned())
        .collect())
}

/// Whether git ignores the path, and tracks nothing in it.
pub(crate) fn is_ignored(host: &Host, path: &Path) -> bool {
    let Some(top) = work_tree(path).filter(|top| *top != path) else { return false };
    run(host, top, &["check-ignore", "--quiet", "--", &path.to_string_lossy()])
        .is_ok_and(|it| it.status.success())
}

/// The files under `folder` that are tracked, or untracked but not ignored. It is `None` where
/// git has no say: outside a work tree, and in an ignored folder.
pub(crate) fn selection(host: &Host, folder: &Path) -> Result<Option<Selection>> {
    let Some(top) = work_tree(folder) else { return Ok(None) };
    let mut selection = Selection::NOTHING;
    list(host, folder, &mut selection)?;
    if selection == Selection::NOTHING && top != folder {
        if run(host, folder, &["check-ignore", "--quiet", "--no-index", "."])?.status.success() {
            return Ok(None);
        }
        if ask(host, folder, &["ls-files", "--stage"])?.starts_with(b"160000") {
            bail!(
                problem!("{} is a git submodule that is not checked out", folder.display())
                    .hint("run `git submodule update --init --recursive`")
            );
        }
    }
    Ok(Some(selection))
}

fn list(host: &Host, folder: &Path, selection: &mut Selection) -> Result<()> {
    // With `--stage`, a tracked file's line starts with its mode and has a tab before its path.
    let flags = ["ls-files", "-z", "-t", "--stage", "--cached", "--others", "--exclude-standard"];
    let listing = ask(host, folder, &flags)?;
    for entry in entries(&listing) {
        let (path, may_be_repository) = match entry.strip_prefix(b"? ") {
            Some(untracked) => (untracked, untracked.ends_with(b"/")),
            None => (
                entry.splitn(2, |byte| *byte == b'\t').nth(1).unwrap_or_default(),
                entry[1..].starts_with(b" 160000"),
            ),
        };
        let path = Path::new(OsStr::from_bytes(path));
        let inner = selection.add(path);
        if may_be_repository && path != Path::new(".") {
            let nested = folder.join(path);
            if is_top(&nested) {
                list(host, &nested, inner)?;
            } else {
                *inner = Selection::Everything;
            }
        }
    }
    Ok(())
}

pub(super) fn entries(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|byte| *byte == 0).filter(|entry| !entry.is_empty())
}

pub fn work_tree(folder: &Path) -> Option<&Path> {
    folder
        .ancestors()
        .find(|folder| folder.join(".git").is_file() || is_top(folder))
        .filter(|top| is_top(top))
}

/// Source archives often hold a submodule's `.git` file, which points to a repository that is not there.
/// uv puts an empty one in its cache.
fn is_top(folder: &Path) -> bool {
    let git = folder.join(".git");
    match std::fs::read(&git) {
        Ok(text) => text
            .strip_prefix(b"gitdir:")
            .is_some_and(|to| folder.join(OsStr::from_bytes(to.trim_ascii())).exists()),
        Err(_) => git.join("HEAD").exists(),
    }
}

pub(super) fn ask(host: &Host, folder: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let output = run(host, folder, arguments)?;
    if !output.status.success() {
        let mut problem = problem!("`git {}` failed in {}", arguments[0], folder.display());
        problem.excerpt = String::from_utf8_lossy(&output.stderr).lines().map(str::to_owned).collect();
        bail!(problem.hint("git decides which files belong to a source; make that command work there"));
    }
    Ok(output.stdout)
}

pub(super) fn run(host: &Host, folder: &Path, arguments: &[&str]) -> Result<Output> {
    let mut git = host.command("git");
    // A git hook that runs engine passes these on, and they would point every call at one repository.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"] {
        git.env_remove(variable);
    }
    git.current_dir(folder).arg("--no-optional-locks").args(arguments).output().map_err(|error| {
        problem!("{} is in a git work tree, but `git` cannot be run: {error}", folder.display())
            .hint("install git, or put it on PATH")
            .into()
    })
}
