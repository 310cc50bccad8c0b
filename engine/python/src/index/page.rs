//! Reads the links on a project's page: the simple API, as HTML (PEP 503) or JSON (PEP 691).

use engine_base::problem;
use engine_core::net::retry::Fault;
use engine_core::net::{Client, address};
use html5gum::{Token, Tokenizer};
use serde::Deserialize;
use url::Url;

use crate::file_name::project_of;

const ACCEPT: &str =
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01";
const LARGEST_PAGE: usize = 256 << 20;

/// A file's name, and its address.
type Link = (String, Url);

/// The fragment that marks the address of a file which its maker has withdrawn. No server gets a fragment.
pub(super) const YANKED: &str = "yanked";

fn marked(mut url: Url, is_yanked: bool) -> Url {
    if is_yanked {
        url.set_fragment(Some(YANKED));
    }
    url
}

fn named(url: Url) -> Link {
    (address::file_name(&url).unwrap_or_default(), url)
}

pub(super) fn links(client: &Client, page: &Url) -> Result<Vec<Link>, Fault> {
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
