//! The stages behind `fetch`, `fetch_pypi` and `fetch_git`: content from elsewhere, pinned by a hash.

mod download;
mod folder;
mod git;
mod git_process;
pub(crate) mod index;
pub(crate) mod remote;
mod sparse;
pub(crate) mod unpack;

use std::fs;

use anyhow::{Context, Result, bail};
use url::Url;

pub(crate) use self::download::{Expected, Wanted};
pub(crate) use self::index::{Index, project_of};
use self::remote::Remote;
use super::Job;
use crate::net::address;
use crate::net::pip::Pip;
use crate::problem;

/// Goes up whenever the same download would give another tree.
const RECIPE: &str = "1";

/// A checked request for a file or a commit.
pub struct Fetch(Kind);

enum Kind {
    File { from: Source, name: String, sha256: String, unpack: bool, strip: usize },
    Git { remote: Remote, commit: String, submodules: bool },
}

enum Source {
    Mirrors(Vec<Url>),
    Index { project: String },
}

impl Fetch {
    /// A file from the first of `urls` that has it. The first address gives the file its name.
    pub fn url(urls: Vec<String>, sha256: &str, unpack: bool, strip: usize) -> Result<Self> {
        let mirrors = urls.iter().map(|url| mirror(url)).collect::<Result<Vec<_>>>()?;
        let Some(first) = mirrors.first() else {
            bail!(problem!("`url` is an empty list").hint("give at least one address"));
        };
        let name = address::file_name(first).unwrap_or_else(|| "download".into());
        Self::file(Source::Mirrors(mirrors), name, sha256, unpack, strip)
    }

    /// An sdist or a wheel from wherever the user's pip would look.
    pub fn pypi(file: &str, sha256: &str, unpack: bool, strip: usize) -> Result<Self> {
        let project = index::project_of(file).ok_or_else(|| {
            problem!("`{}` is not the file name of an sdist or a wheel", address::scrub(file))
                .hint("give the whole name, such as `pyyaml-6.0.3.tar.gz`")
        })?;
        Self::file(Source::Index { project }, file.into(), sha256, unpack, strip)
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

    fn file(from: Source, name: String, sha256: &str, unpack: bool, strip: usize) -> Result<Self> {
        if !sha256.is_empty() && !is_hex(sha256, 64) {
            bail!(
                problem!("`sha256` must be 64 hexadecimal digits, and `{sha256}` is not")
                    .hint("with sha256 = \"\", the fetch fails and shows the file's hash")
            );
        }
        if strip > 0 && !unpack {
            bail!(problem!("`strip` applies only to an unpacked archive").hint("add unpack = True"));
        }
        Ok(Self(Kind::File { from, name, sha256: sha256.to_ascii_lowercase(), unpack, strip }))
    }

    /// All that decides the output, with no credentials.
    pub(crate) fn ingredients(&self) -> Vec<(String, String)> {
        let mut all = vec![("fetch recipe".to_owned(), RECIPE.to_owned())];
        let mut add = |name: &str, value: &dyn ToString| all.push((name.to_owned(), value.to_string()));
        match &self.0 {
            Kind::File { from, name, sha256, unpack, strip } => {
                match from {
                    Source::Index { .. } => add("pypi file", name),
                    Source::Mirrors(mirrors) => {
                        for (number, url) in (1..).zip(mirrors) {
                            add(&format!("url {number}"), &address::public(url));
                        }
                    }
                }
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

    pub(crate) fn run(&self, job: &Job) -> Result<()> {
        match &self.0 {
            Kind::Git { remote, commit, submodules } => git::export(job, remote, commit, *submodules),
            Kind::File { from, name, sha256, unpack, strip } => {
                let (sha256, path) = (Expected::ByDefinition(sha256), job.scratch.join("download"));
                let wanted = Wanted { name, sha256, path, log: job.log, progress: job.progress };
                match from {
                    Source::Mirrors(mirrors) => wanted.get_from_mirrors(job, mirrors)?,
                    Source::Index { project } => {
                        Index::new(&Pip::load(job.host)?, job.cancel, job.offline)?.get(project, &wanted)?
                    }
                };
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

fn is_hex(text: &str, digits: usize) -> bool {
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
            (Fetch::pypi("pyyaml", "", false, 0), "not the file name"),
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
            Fetch::pypi("a-1.zip", &a, false, 0),
            Fetch::pypi("a-2.zip", &a, false, 0),
            Fetch::git(address, &a, true),
            Fetch::git(address, &a, false),
            Fetch::git(address, &b, true),
            Fetch::git("/a", &b, true),
        ]
        .map(|fetch| fetch.unwrap().ingredients());
        assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), all.len());
        let private = "https://me:secret@example.org/a-1.zip";
        assert_eq!(url(private, &a.to_uppercase(), false, 0).unwrap().ingredients(), all[0]);
        assert_eq!(Fetch::git(private, &a, true).unwrap().ingredients(), all[8]);
    }
}
