//! The stages behind `fetch`, `fetch_pypi` and `fetch_git`: content from elsewhere, pinned by a hash.

mod download;
pub(crate) mod folder;
mod git;
mod git_process;
pub(crate) mod remote;
mod repository;
mod sparse;
pub mod unpack;

use std::fs;

use anyhow::{Context, Result, bail};
use engine_base::problem;
use url::Url;

pub use self::download::{Expected, Wanted};
use self::remote::Remote;
pub(crate) use self::repository::Repository;
use crate::model::{Job, Recipe};
use crate::net::address;

/// Goes up whenever the same download would give another tree.
const RECIPE: &str = "1";

/// A checked request for a file or a commit.
pub struct Fetch(Kind);

enum Kind {
    File { from: Box<dyn Supplier>, name: String, sha256: String, unpack: bool, strip: usize },
    Git { remote: Remote, commit: String, submodules: bool },
}

/// Where a file comes from.
pub trait Supplier: Send + Sync {
    /// What names the file, with no credentials.
    fn ingredients(&self, name: &str) -> Vec<(String, String)>;
    /// Gives the file's sha256.
    fn get(&self, job: &Job, wanted: &Wanted) -> Result<String>;
}

struct Mirrors(Vec<Url>);

impl Supplier for Mirrors {
    fn ingredients(&self, _: &str) -> Vec<(String, String)> {
        (1..)
            .zip(&self.0)
            .map(|(number, url)| (format!("url {number}"), address::public(url).to_string()))
            .collect()
    }

    fn get(&self, job: &Job, wanted: &Wanted) -> Result<String> {
        wanted.get_from_mirrors(job, &self.0)
    }
}

impl Fetch {
    /// A file from the first of `urls` that has it. The first address gives the file its name.
    pub fn url(urls: Vec<String>, sha256: &str, unpack: bool, strip: usize) -> Result<Self> {
        let mirrors = urls.iter().map(|url| mirror(url)).collect::<Result<Vec<_>>>()?;
        let Some(first) = mirrors.first() else {
            bail!(problem!("`url` is an empty list").hint("give at least one address"));
        };
        let name = address::file_name(first).unwrap_or_else(|| "download".into());
        Self::file(Mirrors(mirrors), name, sha256, unpack, strip)
    }

    /// The files of one commit.
    pub fn git(url: &str, commit: &str, submodules: bool) -> Result<Self> {
        let remote = Remote::parse(url)?;
        if !is_hex(commit, 40) && !is_hex(commit, 64) {
            bail!(problem!("`commit` must be a full commit id, and `{commit}` is not").hint(format!(
                "branches and tags can move; `git ls-remote {remote}` shows the ids that they have now"
            )));
        }
        Ok(Self(Kind::Git { remote, commit: commit.to_ascii_lowercase(), submodules }))
    }

    pub fn file(
        from: impl Supplier + 'static,
        name: String,
        sha256: &str,
        unpack: bool,
        strip: usize,
    ) -> Result<Self> {
        if !sha256.is_empty() && !is_hex(sha256, 64) {
            bail!(
                problem!("`sha256` must be 64 hexadecimal digits, and `{sha256}` is not")
                    .hint("with sha256 = \"\", the fetch fails and shows the file's hash")
            );
        }
        if strip > 0 && !unpack {
            bail!(problem!("`strip` applies only to an unpacked archive").hint("add unpack = True"));
        }
        Ok(Self(Kind::File {
            from: Box::new(from),
            name,
            sha256: sha256.to_ascii_lowercase(),
            unpack,
            strip,
        }))
    }
}

impl Recipe for Fetch {
    fn kind(&self) -> &'static str {
        "fetch"
    }

    fn needs_network(&self) -> bool {
        true
    }

    fn ingredients(&self) -> Vec<(String, String)> {
        let mut all = vec![("fetch recipe".to_owned(), RECIPE.to_owned())];
        let mut add = |name: &str, value: &dyn ToString| all.push((name.to_owned(), value.to_string()));
        match &self.0 {
            Kind::File { from, name, sha256, unpack, strip } => {
                from.ingredients(name).iter().for_each(|(name, value)| add(name, value));
                add("sha256", sha256);
                add("unpack", unpack);
                add("strip", strip);
            }
            Kind::Git { remote, commit, submodules } => {
                add("git url", remote);
                add("commit", commit);
                add("submodules", submodules);
            }
        }
        all
    }

    fn run(&self, job: &Job) -> Result<()> {
        match &self.0 {
            Kind::Git { remote, commit, submodules } => git::export(job, remote, commit, *submodules),
            Kind::File { from, name, sha256, unpack, strip } => {
                let (sha256, path) = (Expected::ByDefinition(sha256), job.scratch.join("download"));
                let wanted = Wanted { name, sha256, path, log: job.log, progress: job.progress };
                from.get(job, &wanted)?;
                if *unpack {
                    unpack::unpack(&wanted.path, job.out, *strip, job.cancel, job.log)
                        .with_context(|| format!("cannot unpack {name}"))
                } else {
                    fs::rename(&wanted.path, job.out.join(name))
                        .with_context(|| format!("cannot keep {name}"))
                }
            }
        }
    }
}

/// Written out so that it shows no credentials.
impl std::fmt::Debug for Fetch {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_map().entries(self.ingredients()).finish()
    }
}

fn mirror(text: &str) -> Result<Url> {
    let bad = |why: &dyn std::fmt::Display| problem!("cannot fetch from `{}`: {why}", address::scrub(text));
    let forms =
        "an address starts with https://, http:// or file:///; for the project's own files, use source()";
    let url = Url::parse(text).map_err(|error| bad(&error).hint(forms))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        "file" if url.to_file_path().is_ok() && text.contains(":/") => Ok(url),
        "file" => bail!(bad(&"its path is not absolute").hint(forms)),
        other => bail!(bad(&format!("the scheme `{other}` is not supported")).hint(forms)),
    }
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(address: &str, sha256: &str, unpack: bool, strip: usize) -> Result<Fetch> {
        Fetch::url(vec![address.into()], sha256, unpack, strip)
    }

    #[test]
    fn bad_arguments_are_refused_when_defined() {
        let cases = [
            (Fetch::url(Vec::new(), "", false, 0), "empty list"),
            (url("ftp://me:secret@example.org/a", "", false, 0), "`ftp://example.org/a`: the scheme `ftp`"),
            (url("vendor/a.tgz", "", false, 0), "relative URL"),
            (url("file://vendor/a.tgz", "", false, 0), "not absolute"),
            (url("file:a.tgz", "", false, 0), "not absolute"),
            (url("https://example.org/a", "abc", false, 0), "64 hexadecimal"),
            (url("https://example.org/a", "", false, 1), "`strip`"),
            (Fetch::git("https://example.org/a.git", "main", true), "full commit id"),
        ];
        for (result, expected) in cases {
            let message = result.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn every_argument_is_an_ingredient_but_credentials_are_not() {
        let (a, b, address) = ("a".repeat(64), "b".repeat(64), "https://example.org/a-1.zip");
        let all = [
            url(address, &a, false, 0),
            url(address, &b, false, 0),
            url(address, &a, true, 0),
            url(address, &a, true, 1),
            url("https://example.org/a-1.zip?v=2", &a, false, 0),
            Fetch::url(vec![address.into(), "file:///a".into()], &a, false, 0),
            Fetch::git(address, &a, true),
            Fetch::git(address, &a, false),
            Fetch::git(address, &b, true),
            Fetch::git("/a", &b, true),
        ]
        .map(|fetch| fetch.unwrap().ingredients());
        assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), all.len());
        let private = "https://me:secret@example.org/a-1.zip";
        assert_eq!(url(private, &a.to_uppercase(), false, 0).unwrap().ingredients(), all[0]);
        assert_eq!(Fetch::git(private, &a, true).unwrap().ingredients(), all[6]);
    }
}
