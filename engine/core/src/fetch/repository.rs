//! A server's git repository, of which engine takes chosen commits with their history.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail};
use engine_base::{Cancel, Host, problem};
use engine_store::{Scratch, Store};

use super::git_process::{Git, fault};
use super::remote::Remote;
use crate::model::GitRef;
use crate::net::retry::{Fault, first_of};

pub(crate) struct Repository<'a> {
    git: Git<'a>,
    remote: Remote,
    _folder: Scratch,
}

impl<'a> Repository<'a> {
    /// The server is not asked yet.
    pub fn open(store: &Store, host: &'a Host, cancel: &'a Cancel, address: &str) -> Result<Self> {
        let (folder, remote) = (store.scratch()?, Remote::parse(address)?);
        let git = Git { host, cancel, offline: false, folder: folder.path().to_owned() };
        git.initialise(&remote, false)?;
        Ok(Self { git, remote, _folder: folder })
    }

    /// The refs that the server has now, and the branch that its `HEAD` names.
    pub fn refs(&self) -> Result<(Vec<GitRef>, Option<String>)> {
        let list =
            || self.git.attempt(&["ls-remote", "--symref", "engine"])?.map_err(|it| fault(&self.remote, &it));
        let (listing, mut refs, mut branch) =
            (self.retrying("the list of refs", list)?, BTreeMap::new(), None);
        let listing = String::from_utf8_lossy(&listing);
        for (id, name) in listing.lines().filter_map(|line| line.split_once('\t')) {
            if let Some(target) = id.strip_prefix("ref: ") {
                branch = branch.or((name == "HEAD").then(|| target.to_owned()));
            } else if id.len() != 40 {
                bail!(
                    problem!("{} does not name its objects by SHA-1", self.remote)
                        .hint("get it with `fetch_git`")
                );
            } else if let Some(GitRef { commit, tag, .. }) =
                name.strip_suffix("^{}").and_then(|it| refs.get_mut(it))
            {
                *tag = Some(std::mem::replace(commit, id.to_owned()));
            } else {
                refs.insert(name, GitRef { name: Some(name.to_owned()), commit: id.to_owned(), tag: None });
            }
        }
        Ok((refs.into_values().collect(), branch))
    }

    /// The commit whose id starts so, if the server has one.
    pub fn commit(&self, start: &str) -> Result<Option<String>> {
        self.fetch(&[start].into())?;
        self.object(&format!("{start}^{{commit}}"))
    }

    /// Writes one pack with all that the refs reach. The file lasts until the next call.
    pub fn pack(&self, refs: &[&GitRef]) -> Result<PathBuf> {
        let ids: BTreeSet<_> = refs.iter().map(|it| it.tag.as_deref().unwrap_or(&it.commit)).collect();
        self.fetch(&ids)?;
        if let Some(id) = self.lacking(&ids)?.first() {
            bail!(
                problem!("{} no longer has {id}, which engine.lock names", self.remote)
                    .hint("if its history was meant to change and you trust it, run `engine lock`")
            );
        }
        let pack = self.git.folder.join("pack");
        self.git.run_with(
            &["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout"],
            &lines(&ids),
            &pack,
        )?;
        Ok(pack)
    }

    fn fetch(&self, ids: &BTreeSet<&str>) -> Result<()> {
        // With a ref for each, a later fetch leaves out what this one has brought.
        let specs: Vec<_> = self.lacking(ids)?.iter().map(|id| format!("{id}:refs/got/{id}")).collect();
        for specs in specs.chunks(1000) {
            let wanted: Vec<_> = ["engine"].into_iter().chain(specs.iter().map(String::as_str)).collect();
            self.retrying("commits", || self.git.fetch(&self.remote, &wanted))?;
        }
        Ok(())
    }

    fn lacking(&self, ids: &BTreeSet<&str>) -> Result<Vec<String>> {
        let answer = self.git.folder.join("known");
        self.git.run_with(&["cat-file", "--batch-check"], &lines(ids), &answer)?;
        Ok(fs::read_to_string(answer)?
            .lines()
            .filter_map(|it| Some(it.strip_suffix(" missing")?.to_owned()))
            .collect())
    }

    fn object(&self, name: &str) -> Result<Option<String>> {
        let id = self.git.attempt(&["rev-parse", "--verify", "--quiet", name])?;
        Ok(id.ok().map(|id| String::from_utf8_lossy(&id).trim().to_owned()))
    }

    fn retrying<T>(&self, what: &str, attempt: impl Fn() -> Result<T, Fault>) -> Result<T> {
        first_of(what, &[(self.remote.to_string(), ())], self.git.cancel, &|_| {}, |()| attempt())
    }
}

fn lines(ids: &BTreeSet<&str>) -> String {
    ids.iter().flat_map(|id| [id, "\n"]).collect()
}
