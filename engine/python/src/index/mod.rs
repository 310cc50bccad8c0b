//! Finding a file by its name in Python package indexes.

pub(crate) mod page;
pub(crate) mod pip;
mod uv;

use anyhow::{Result, bail};
use engine_base::{Cancel, Cause, Problem, problem};
use engine_core::fetch::{Fetch, Supplier, Wanted};
use engine_core::model::Job;
use engine_core::net::retry::{Fault, first_of};
use engine_core::net::{Client, address};
use url::Url;

use self::page::{YANKED, links};
use self::pip::Pip;
use self::uv::{Uv, UvIndex};
use crate::file_name::project_of;

/// What `fetch_pypi` gives: an sdist or a wheel from wherever the user's pip would look.
pub fn fetch(file: &str, sha256: &str, unpack: bool, strip: usize) -> Result<Fetch> {
    let project = project_of(file).ok_or_else(|| {
        problem!("`{}` is not the file name of an sdist or a wheel", address::scrub(file))
            .hint("give the whole name, such as `pyyaml-6.0.3.tar.gz`")
    })?;
    Fetch::file(Project(project), file.into(), sha256, unpack, strip)
}

struct Project(String);

impl Supplier for Project {
    fn ingredients(&self, name: &str) -> Vec<(String, String)> {
        vec![("pypi file".to_owned(), name.to_owned())]
    }

    fn get(&self, job: &Job, wanted: &Wanted) -> Result<String> {
        Index::new(&Pip::load(job.host)?, job.cancel, job.offline)?.get(&self.0, wanted)
    }
}

/// All the places where the user's uv and pip look for packages.
pub(crate) struct Index<'a> {
    find_links: Vec<Url>,
    indexes: Vec<Url>,
    uv: &'a Uv,
    client: Client<'a>,
    cancel: &'a Cancel,
}

impl<'a> Index<'a> {
    pub(crate) fn new(pip: &'a Pip, cancel: &'a Cancel, offline: bool) -> Result<Self> {
        let (find_links, indexes) = (pip.find_links()?, pip.indexes()?);
        if find_links.is_empty() && indexes.is_empty() && pip.uv.indexes.is_empty() {
            let hint = "unset `no-index`, or name a folder that holds the files in PIP_FIND_LINKS";
            bail!(problem!("pip is set to use no index").hint(hint).misuse());
        }
        let client = Client::new(pip.host, cancel, offline, pip.connection());
        Ok(Self { find_links, indexes, uv: &pip.uv, client, cancel })
    }

    /// Downloads a project's file, and gives its sha256.
    pub(crate) fn get(&self, project: &str, wanted: &Wanted) -> Result<String> {
        first_of(wanted.name, &self.pages(project), self.cancel, wanted.log, |page| {
            let links = links(&self.client, page)?;
            let Some((_, url)) = links.iter().find(|(name, _)| name == wanted.name) else {
                let names = links.iter().map(|(name, _)| name);
                return Err(Fault::Lasting(problem!("it lists no such file").suggest(wanted.name, names)));
            };
            wanted.get(&self.client, url)
        })
    }

    /// For each place, its address and the names of the project's files there. Each is asked once.
    pub(crate) fn listings(&self, project: &str) -> Vec<(String, Result<Vec<String>, Fault>)> {
        self.pages(project).into_iter().map(|(shown, page)| (shown, self.files(project, &page))).collect()
    }

    /// The names of the files that a project may be chosen from. Those that are yanked are left out.
    pub(crate) fn choices(&self, project: &str) -> Result<Vec<String>> {
        let home = if self.uv.indexes.is_empty() { None } else { self.home(project)? };
        let counts = |page: &Url| {
            self.find_links.contains(page)
                || home.as_ref().is_none_or(|it| it.iter().any(|it| it == page.as_str()))
        };
        let mut names = Vec::new();
        for (_, page) in self.pages(project).into_iter().filter(|(_, page)| counts(page)) {
            match links(&self.client, &page) {
                Ok(links) => names
                    .extend(links.into_iter().filter(|it| it.1.fragment() != Some(YANKED)).map(|it| it.0)),
                Err(Fault::Lasting(_)) => {}
                Err(Fault::Passing(fault, _)) => bail!(fault),
                Err(Fault::Fatal(error)) => return Err(error),
            }
        }
        names.retain(|name| project_of(name).as_deref() == Some(project));
        Ok(names)
    }

    /// The names of the project's files on a page.
    fn files(&self, project: &str, page: &Url) -> Result<Vec<String>, Fault> {
        let names = links(&self.client, page)?.into_iter().map(|(name, _)| name);
        Ok(names.filter(|name| project_of(name).as_deref() == Some(project)).collect())
    }

    /// The pages that a project must be chosen from, if uv would not look at the others. A fault is an error:
    /// to go on would take a stranger's package of that name. Only for a user who has set an index for uv.
    pub(crate) fn home(&self, project: &str) -> Result<Option<Vec<String>>> {
        // A flat index is among `find_links`.
        let only = |it: &UvIndex| Vec::from_iter((!it.is_flat).then(|| page(&it.url, project).into()));
        if let Some(index) = self.uv.source(project)? {
            return Ok(Some(only(index)));
        }
        for index in self.uv.indexes.iter().filter(|it| !it.is_explicit) {
            if self.has(index, project)? && self.uv.takes_first {
                return Ok(Some(only(index)));
            }
        }
        Ok(None)
    }

    fn has(&self, index: &UvIndex, project: &str) -> Result<bool, Problem> {
        let page = if index.is_flat { index.url.clone() } else { page(&index.url, project) };
        let is_absent = |fault: &Problem| {
            matches!(fault.cause, Some(Cause::Status(it)) if it == 404 || index.passed_over.contains(&it))
                || (page.scheme() == "file"
                    && !index.is_flat
                    && index.url.to_file_path().is_ok_and(|it| it.is_dir() && !it.join(project).exists()))
        };
        let ask = |page: &Url| match self.files(project, page) {
            Err(Fault::Lasting(fault) | Fault::Passing(fault, _)) if is_absent(&fault) => Ok(false),
            files => Ok(!files?.is_empty()),
        };
        let what = format!("the list of `{project}` from uv's index");
        first_of(&what, &[(address::shown(&page), page.clone())], self.cancel, &|_| {}, ask)
            .map_err(|it| Problem::of(&it).hint("UV_NO_CONFIG=1 makes engine pass over uv's files"))
    }

    fn pages(&self, project: &str) -> Vec<(String, Url)> {
        let own = self.uv.source(project).ok().flatten();
        let of_uv = own.into_iter().chain(self.uv.indexes.iter().filter(|it| !it.is_explicit));
        let indexes = of_uv.filter(|it| !it.is_flat).map(|it| &it.url).chain(&self.indexes);
        let pages = self.find_links.iter().cloned().chain(indexes.map(|index| page(index, project)));
        pages.map(|page| (address::shown(&page), page)).collect()
    }
}

fn page(index: &Url, project: &str) -> Url {
    let mut page = index.clone();
    page.set_path(&format!("{}/{project}/", index.path().trim_end_matches('/')));
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_is_keyed_by_its_file() {
        let ingredients =
            |file| fetch(file, "", false, 0).map(|it| engine_core::model::Recipe::ingredients(&it));
        assert_ne!(ingredients("a-1.zip").unwrap(), ingredients("a-2.zip").unwrap());
        assert!(ingredients("pyyaml").unwrap_err().to_string().contains("not the file name"));
    }
}
