//! What tools such as setuptools-scm ask of git, gathered for a stage that has no repository.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use engine_base::Host;
use serde_json::{Value, json};

use super::git::{ask, entries, run, selection, work_tree};

/// The fields of `git log --format` that a stage can ask for.
const FIELDS: [&str; 14] =
    ["%H", "%h", "%cI", "%ci", "%ct", "%cs", "%cd", "%aI", "%ai", "%at", "%as", "%ad", "%T", "%P"];

/// Those of `git for-each-ref --format`, for each tag that HEAD descends from.
const TAG_FIELDS: [&str; 8] = [
    "refname",
    "objectname",
    "*objectname",
    "creatordate:iso-strict",
    "creatordate:unix",
    "committerdate:iso-strict",
    "*committerdate:iso-strict",
    "taggerdate:iso-strict",
];
/// For so many of the nearest tags, the commits since are counted.
const COUNTED_TAGS: usize = 4;

/// The place of `folder` in its work tree, and the facts that `engine_git.py` reads. `patterns` are those
/// of `git describe --match`. It is `None` where git has no say, and before the first commit.
pub fn history(
    host: &Host,
    folder: &Path,
    patterns: &BTreeSet<String>,
    first_parent: bool,
) -> Result<Option<(String, String)>> {
    let Some(top) = work_tree(folder) else { return Ok(None) };
    let attempt = |arguments: &[&str]| {
        let output = run(host, top, arguments)?;
        anyhow::Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned()))
    };
    let format = format!("--format={}", FIELDS.join("%n"));
    let log = ["-c", "log.showSignature=false", "log", "-1", "--abbrev=7", &format, "HEAD", "--"];
    let Some(head) = attempt(&log)? else { return Ok(None) };
    if top != folder && selection(host, folder)?.is_none() {
        return Ok(None);
    }
    let fields: BTreeMap<_, _> = FIELDS.into_iter().zip(head.lines()).collect();

    let mut modes = vec![vec!["--tags"], vec![]];
    if first_parent {
        modes.extend([vec!["--tags", "--first-parent"], vec!["--first-parent"]]);
    }
    let mut descriptions = Vec::new();
    for flags in modes {
        for pattern in [None].into_iter().chain(patterns.iter().map(Some)) {
            let option = pattern.map(|pattern| format!("--match={pattern}"));
            let options = ["describe", "--long", "--abbrev=40"].into_iter().chain(flags.clone());
            let answer = attempt(&options.chain(option.as_deref()).collect::<Vec<_>>())?;
            descriptions.push(json!({"flags": flags, "pattern": pattern, "answer": answer}));
            if pattern.is_none() && answer.is_none() {
                break;
            }
        }
    }

    let status = ask(host, top, &["status", "--porcelain", "-z", "--untracked-files=no", "--no-renames"])?;
    let changed: Vec<_> =
        entries(&status).map(|it| String::from_utf8_lossy(&it[3.min(it.len())..])).collect();
    let prefix = folder.strip_prefix(top)?.to_string_lossy().into_owned();
    let facts = json!({
        "commit": fields.get("%H"),
        "short": fields.get("%h"),
        "fields": fields,
        "branch": attempt(&["rev-parse", "--abbrev-ref", "HEAD"])?,
        "shallow": attempt(&["rev-parse", "--is-shallow-repository"])?.as_deref() == Some("true"),
        "count": attempt(&["rev-list", "--count", "HEAD", "--"])?,
        "tags": tags(host, top)?,
        "submodules": submodules(host, top)?,
        "descriptions": descriptions,
        "dirty": !changed.is_empty(),
        "changed": changed,
        "files": exported(host, top, &prefix)?,
    });
    Ok(Some((prefix, facts.to_string())))
}

fn lines(host: &Host, top: &Path, arguments: &[&str]) -> Result<Vec<String>> {
    Ok(String::from_utf8_lossy(&ask(host, top, arguments)?).lines().map(str::to_owned).collect())
}

/// The tags that HEAD descends from, and the commits that bear them, the nearest first.
fn tags(host: &Host, top: &Path) -> Result<Value> {
    let format = format!("--format={}", TAG_FIELDS.map(|field| format!("%({field})")).join("%09"));
    let listed = lines(host, top, &["for-each-ref", "--merged=HEAD", &format, "refs/tags"])?;
    let merged: Vec<BTreeMap<_, _>> =
        listed.iter().map(|line| TAG_FIELDS.into_iter().zip(line.split('\t')).collect()).collect();
    let order = ["rev-list", "--simplify-by-decoration", "--topo-order", "HEAD", "--"];
    let is_tagged = |commit: &String| {
        merged.iter().any(|tag| [tag["objectname"], tag["*objectname"]].contains(&&**commit))
    };
    let mut commits = if merged.is_empty() { Vec::new() } else { lines(host, top, &order)? };
    commits.retain(is_tagged);
    let count = |commit| {
        Ok((commit, lines(host, top, &["rev-list", "--count", &format!("{commit}..HEAD"), "--"])?.concat()))
    };
    let since = commits.iter().take(COUNTED_TAGS).map(count).collect::<Result<BTreeMap<_, _>>>()?;
    Ok(json!({"merged": merged, "commits": commits, "since": since}))
}

/// The lines of `git submodule status --recursive`.
fn submodules(host: &Host, top: &Path) -> Result<Vec<String>> {
    match top.join(".gitmodules").exists() {
        true => lines(host, top, &["submodule", "status", "--recursive"]),
        false => Ok(Vec::new()),
    }
}

/// The tracked files under `prefix`, without those that `export-ignore` keeps out of an archive.
fn exported(host: &Host, top: &Path, prefix: &str) -> Result<Vec<String>> {
    let listing = ask(host, top, &["ls-files", "-z", "--recurse-submodules"])?;
    let all: Vec<_> = entries(&listing).map(|it| String::from_utf8_lossy(it).into_owned()).collect();
    let has_attributes = all.iter().any(|file| file.ends_with(".gitattributes"));
    let mut files: Vec<_> = all.into_iter().filter(|file| Path::new(file).starts_with(prefix)).collect();
    if !has_attributes {
        return Ok(files);
    }
    // A folder's attribute is not its files', and git knows a folder by its last `/`.
    let places = |file: &str| -> Vec<String> {
        file.match_indices('/').map(|(at, _)| file[..=at].to_owned()).chain([file.to_owned()]).collect()
    };
    let paths: BTreeSet<_> = files.iter().flat_map(|file| places(file)).collect();
    let mut ignored = BTreeSet::new();
    for some in paths.iter().map(String::as_str).collect::<Vec<_>>().chunks(2000) {
        let said = ask(host, top, &[&["check-attr", "-z", "export-ignore", "--"], some].concat())?;
        let said: Vec<_> = entries(&said).collect();
        let set = said.chunks_exact(3).filter(|triple| triple[2] == b"set");
        ignored.extend(set.map(|triple| String::from_utf8_lossy(triple[0]).into_owned()));
    }
    files.retain(|file| !places(file).iter().any(|place| ignored.contains(place)));
    Ok(files)
}
