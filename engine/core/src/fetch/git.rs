//! The files of one commit. They are copied straight from git's objects and never checked out, so no
//! attribute, filter or line-end setting can change them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use engine_base::problem;

use super::folder::{Entry, Folder, printable};
use super::git_process::Git;
use super::remote::Remote;
use crate::model::Job;
use crate::net::offline;
use crate::net::retry::{Fault, first_of};

const DEEPEST_SUBMODULE: usize = 16;

/// A line of `git ls-tree`.
struct Listed<'a> {
    mode: u32,
    id: &'a str,
    path: &'a [u8],
}

const SUBMODULE: u32 = 0o160000;

struct Export<'a> {
    job: &'a Job<'a>,
    out: Folder<'a>,
    submodules: bool,
}

pub(super) fn export(job: &Job, remote: &Remote, commit: &str, submodules: bool) -> Result<()> {
    Export { job, out: Folder::new(job.out, 0, job.cancel), submodules }.commit(remote, commit, b"", 0)
}

impl Export<'_> {
    fn commit(&mut self, remote: &Remote, commit: &str, prefix: &[u8], depth: usize) -> Result<()> {
        ensure!(depth <= DEEPEST_SUBMODULE, "submodules nest deeper than the limit of {DEEPEST_SUBMODULE}");
        let (&Job { host, cancel, offline, .. }, folder) =
            (self.job, tempfile::tempdir_in(self.job.scratch)?);
        let git = Git { host, cancel, offline, folder: folder.path().to_owned() };
        git.initialise(remote, commit.len() == 64)?;
        let (what, sources) = (format!("commit {commit}"), [(remote.to_string(), remote)]);
        first_of(&what, &sources, self.job.cancel, self.job.log, |remote| fetch(&git, remote, commit))?;
        (self.job.log)(&format!("fetched {what} from {remote}"));

        let listing = git.run(&["ls-tree", "-r", "-z", "--full-tree", commit])?;
        let listed = records(&listing).map(parse).collect::<Option<Vec<_>>>();
        let listed = listed.context("cannot read the output of git ls-tree")?;
        let (modules, files): (Vec<_>, Vec<_>) = listed.iter().partition(|entry| entry.mode == SUBMODULE);
        self.copy(&git, &files, prefix)?;

        let described = files.iter().find(|file| file.path == b".gitmodules");
        let urls = match described {
            Some(file) if self.submodules && !modules.is_empty() => {
                submodule_urls(&git.run(&["config", "-z", "--list", "--no-includes", "--blob", file.id])?)
            }
            _ => HashMap::new(),
        };
        for module in modules {
            let path = [prefix, module.path, b"/"].concat();
            let name = printable(&path[..path.len() - 1]);
            self.out.add(&path, Entry::Folder)?;
            if let Some(url) = urls.get(module.path) {
                let done =
                    remote.submodule(url).and_then(|from| self.commit(&from, module.id, &path, depth + 1));
                done.with_context(|| format!("submodule `{name}`"))?;
            } else if self.submodules {
                (self.job.log)(&format!("`{name}` stays empty: .gitmodules does not ask for it"));
            }
        }
        Ok(())
    }

    fn copy(&mut self, git: &Git, files: &[&Listed], prefix: &[u8]) -> Result<()> {
        let ids = git.folder.join("ids");
        fs::write(&ids, files.iter().flat_map(|file| [file.id, "\n"]).collect::<String>())?;
        let mut command = git.command(&["cat-file", "--batch", "--buffer"])?;
        let mut running = Git::start(command.stdin(File::open(&ids)?).stdout(Stdio::piped()))?;
        let mut objects = BufReader::new(running.0.stdout.take().context("git has no output")?);
        for file in files {
            let name = [prefix, file.path].concat();
            let is_git = name.split(|byte| *byte == b'/').any(|part| part.eq_ignore_ascii_case(b".git"));
            ensure!(!is_git, "the commit holds `{}`, which git itself would refuse", printable(&name));
            let mut head = String::new();
            objects.read_line(&mut head)?;
            let size = head.trim_end().split_once(" blob ").and_then(|(_, size)| size.parse().ok());
            let size = size.with_context(|| format!("git has no content for `{}`", printable(&name)))?;
            let content = &mut objects.by_ref().take(size);
            let entry = match file.mode & libc::S_IFMT {
                libc::S_IFLNK => Entry::Symlink(content),
                _ => Entry::File { content, size, executable: file.mode & 0o100 != 0, modified: None },
            };
            ensure!(self.out.add(&name, entry)?, "the commit holds a file with no name");
            objects.read_exact(&mut [0])?;
        }
        Ok(())
    }
}

fn fetch(git: &Git, remote: &Remote, commit: &str) -> Result<(), Fault> {
    if git.offline && !remote.is_local() {
        return Err(offline());
    }
    git.fetch(remote, &["--depth=1", "engine", commit])?;
    match git.attempt(&["cat-file", "-e", &format!("{commit}^{{commit}}")])? {
        Ok(_) => Ok(()),
        Err(_) => Err(Fault::Lasting(
            problem!("the repository has no such commit").hint("check the id, and that it was pushed"),
        )),
    }
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

fn parse(record: &[u8]) -> Option<Listed<'_>> {
    let tab = record.iter().position(|byte| *byte == b'\t')?;
    let mut fields = std::str::from_utf8(&record[..tab]).ok()?.split(' ');
    let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
    Some(Listed { mode, id: fields.nth(1)?, path: &record[tab + 1..] })
}

/// Addresses by path, for the submodules that `git clone --recurse-submodules` would fetch.
fn submodule_urls(config: &[u8]) -> HashMap<Vec<u8>, String> {
    let values: HashMap<_, _> = records(config)
        .filter_map(|record| {
            record.iter().position(|byte| *byte == b'\n').map(|end| (&record[..end], &record[end + 1..]))
        })
        .collect();
    let module = |(key, path): (&&[u8], &&[u8])| {
        let section = key.strip_suffix(b".path").filter(|section| section.starts_with(b"submodule."))?;
        let value = |name: &[u8]| values.get([section, name].concat().as_slice()).copied();
        let url = value(b".url").filter(|_| value(b".update") != Some(b"none"))?;
        Some((path.strip_suffix(b"/").unwrap_or(path).to_vec(), String::from_utf8_lossy(url).into_owned()))
    };
    values.iter().filter_map(module).collect()
}
