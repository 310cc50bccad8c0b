//! Finding a file by its name in Python package indexes: the simple API, as HTML (PEP 503) or JSON (PEP 691).

pub(crate) mod pip;
mod uv;

use anyhow::{Result, bail};
use engine_base::{Cancel, Cause, Problem, problem};
use engine_core::fetch::{Fetch, Supplier, Wanted};
use engine_core::model::Job;
use engine_core::net::retry::{Fault, first_of};
use engine_core::net::{Client, address};
use html5gum::{Token, Tokenizer};
use serde::Deserialize;
use url::Url;

use self::pip::Pip;
use self::uv::{Uv, UvIndex};
use crate::requirement::normalise;

const ACCEPT: &str =
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01";
const LARGEST_PAGE: usize = 256 << 20;
const SDIST_ENDINGS: [&str; 6] = [".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".tar"];

/// The normalised name of the project that an sdist or wheel belongs to.
pub(crate) fn project_of(file: &str) -> Option<String> {
    if file.len() > 255 || !file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+!".contains(&byte))
    {
        return None;
    }
    let name = if let Some(stem) = file.strip_suffix(".whl") {
        stem.split('-').next().filter(|_| matches!(stem.split('-').count(), 5 | 6))?
    } else {
        // Older sdists have dashes in the name, in the version, or in both.
        let stem = SDIST_ENDINGS.iter().find_map(|ending| file.strip_suffix(ending))?;
        let splits = || stem.match_indices('-').map(|(at, _)| (&stem[..at], &stem[at + 1..]));
        let exact = splits().find(|(_, version)| version.parse::<pep440_rs::Version>().is_ok());
        exact.or_else(|| splits().find(|(_, rest)| rest.starts_with(|first: char| first.is_ascii_digit())))?.0
    };
    normalise(name)
}

pub(crate) fn version_of(file: &str) -> Option<pep440_rs::Version> {
    match file.strip_suffix(".whl") {
        Some(stem) => stem.split('-').nth(1),
        None => file.split(".tar").next()?.trim_end_matches(".zip").rsplit('-').next(),
    }?
    .parse()
    .ok()
}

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

/// A file's name, and its address.
type Link = (String, Url);

/// The fragment that marks the address of a file which its maker has withdrawn. No server gets a fragment.
const YANKED: &str = "yanked";

fn marked(mut url: Url, is_yanked: bool) -> Url {
    if is_yanked {
        url.set_fragment(Some(YANKED));
    }
    url
}

fn named(url: Url) -> Link {
    (address::file_name(&url).unwrap_or_default(), url)
}

fn links(client: &Client, page: &Url) -> Result<Vec<Link>, Fault> {
    let local = Some(page).filter(|page| page.scheme() == "file").and_then(|page| page.to_file_path().ok());
    if let Some(folder) = local.filter(|path| path.is_dir()) {
        let entries = folder.read_dir().map_err(|error| Fault::Lasting(problem!("{error}")))?;
        let mut files: Vec<_> =
            entries.filter_map(|entry| Url::from_file_path(entry.ok()?.path()).ok()).map(named).collect();
        if let Some((_, listing)) = files.iter().find(|(name, _)| name == "index.html").cloned() {
            files.extend(links(client, &listing)?);
        }
        return Ok(files);
    }
    // `find-links` may name a package's file itself.
    if address::file_name(page).is_some_and(|name| project_of(&name).is_some()) {
        return Ok(vec![named(page.clone())]);
    }
    let mut reply = client.get(page, ACCEPT)?;
    reply.read(LARGEST_PAGE)?;
    if reply.body.len() > LARGEST_PAGE {
        return Err(Fault::Lasting(problem!("the page is larger than {} MiB", LARGEST_PAGE >> 20)));
    }
    let (version, links) = if reply.header("content-type").is_some_and(|kind| kind.contains("json")) {
        json_links(&reply.url, &reply.body)
            .map_err(|error| Fault::Lasting(problem!("it is not an index's page: {error}")))?
    } else {
        html_links(&reply.url, &reply.body)
    };
    // PEP 629 has a client fail on a major version that it does not know.
    match version.filter(|it| it.split('.').next().and_then(|major| major.parse::<u32>().ok()) > Some(1)) {
        Some(version) => Err(Fault::Lasting(
            problem!("it has version {version} of the simple API")
                .hint("use a newer engine, or another index"),
        )),
        None => Ok(links),
    }
}

/// Also gives the API's version. A file's address need not end in its name.
fn json_links(page: &Url, body: &[u8]) -> serde_json::Result<(Option<String>, Vec<Link>)> {
    #[derive(Deserialize)]
    struct Project {
        #[serde(default)]
        meta: serde_json::Value,
        files: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        filename: Option<String>,
        url: String,
        #[serde(default)]
        yanked: serde_json::Value,
    }
    let Project { meta, files } = serde_json::from_slice(body)?;
    let link = |File { filename, url, yanked }| {
        let (last, url) = named(address::follow(page, &url)?);
        Some((filename.unwrap_or(last), marked(url, !yanked.is_null() && yanked != false)))
    };
    Ok((meta["api-version"].as_str().map(str::to_owned), files.into_iter().filter_map(link).collect()))
}

/// As [`json_links`].
fn html_links(page: &Url, body: &[u8]) -> (Option<String>, Vec<Link>) {
    let (mut base, mut version, mut links) = (page.clone(), None, Vec::new());
    for token in Tokenizer::new(body).flatten() {
        let Token::StartTag(tag) = token else { continue };
        let value = |name: &str| Some(String::from_utf8_lossy(tag.attributes.get(name.as_bytes())?));
        match (&tag.name[..], value("href").and_then(|href| address::follow(&base, &href))) {
            (b"a", Some(url)) => links.push(named(marked(url, value("data-yanked").is_some()))),
            (b"base", Some(url)) => base = url,
            (b"meta", _) if value("name").is_some_and(|it| it == "pypi:repository-version") => {
                version = value("content").map(String::from);
            }
            _ => {}
        }
    }
    (version, links)
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz() -> engine_base::fuzz::Target {
    let page: Url = "https://me:pw@example.org/simple/a/".parse().unwrap();
    let seeds = [
        r#"<meta name="pypi:repository-version" content="1.0"><base href="/x/"><a href='../a-1&#43;x.zip#sha256=0'>a</a>"#,
        r#"{"meta": {"api-version": "1.1"}, "files": [{"filename": "c-1.zip", "url": "//example.com/c.zip"}]}"#,
        "zope.interface-5.0-1-py3-none-any.whl",
    ];
    engine_base::fuzz::Target::texts(&seeds, move |text| {
        let json = json_links(&page, text.as_bytes()).into_iter().flat_map(|it| it.1);
        for (_, link) in html_links(&page, text.as_bytes()).1.into_iter().chain(json) {
            assert!(
                link.scheme().starts_with("http")
                    && (link.password() != Some("pw") || link.origin() == page.origin())
            );
        }
        assert!(project_of(text).is_none_or(|name| !name.contains('/')));
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_gives_its_project() {
        for (file, project) in [
            ("PyYAML-6.0.1.tar.gz", Some("pyyaml")),
            ("python-dateutil-2.8.2.tar.gz", Some("python-dateutil")),
            ("zope.interface-5.0-1.zip", Some("zope-interface")),
            ("django-2fa-1.0.tar.gz", Some("django-2fa")),
            ("pytz-2004d.tar.bz2", Some("pytz")),
            ("scipy_openblas32-0.3.30+cpu-py3-none-any.whl", Some("scipy-openblas32")),
            ("a-1.whl", None),
            ("-1.0.zip", None),
            ("a.tar.gz", None),
            ("../a-1.0.tar.gz", None),
        ] {
            assert_eq!(project_of(file).as_deref(), project, "{file}");
        }
    }

    #[test]
    fn a_fetch_is_keyed_by_its_file() {
        let ingredients =
            |file| fetch(file, "", false, 0).map(|it| engine_core::model::Recipe::ingredients(&it));
        assert_ne!(ingredients("a-1.zip").unwrap(), ingredients("a-2.zip").unwrap());
        assert!(ingredients("pyyaml").unwrap_err().to_string().contains("not the file name"));
    }

    #[test]
    fn links_are_read_as_a_browser_would() {
        let page = "https://example.org/simple/a/".parse().unwrap();
        let html = r#"<!-- <a href="old"> --><A data-requires-python=">=3 href=no" data-href="no"
            HREF='../../f/a-1&#43;x.zip?p=1&amp;q=2#sha256=0'>a</A><a href="file:///a"></a>
            <base href="/other/"><a href=b.zip>b</a><abbr href="no">"#;
        let links: Vec<String> =
            html_links(&page, html.as_bytes()).1.into_iter().map(|it| it.1.into()).collect();
        assert_eq!(
            links,
            ["https://example.org/f/a-1+x.zip?p=1&q=2#sha256=0", "https://example.org/other/b.zip"]
        );
        let json = br#"{"meta": {"api-version": "1.1"}, "files": [{"filename": "c.zip", "url": "../7"}]}"#;
        let link = ("c.zip".to_owned(), "https://example.org/simple/7".parse().unwrap());
        assert_eq!(json_links(&page, json).unwrap(), (Some("1.1".into()), vec![link]));
        assert_eq!(
            html_links(&page, br#"<meta name="pypi:repository-version" content="2.0">"#).0.unwrap(),
            "2.0"
        );
    }
}
