//! What a script may download, and the pins that fix each answer.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, bail};
use bincode::{Decode, Encode};
use engine_base::problem;
use engine_store::Digest;
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Ingredients, Kind};

/// Goes up whenever a script would get another answer for the same pins.
const VERSION: &str = "1";

/// The addresses that start so. It has no login, and no `/` at its end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct UrlPrefix(String);

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Downloads {
    pub prefixes: BTreeSet<UrlPrefix>,
    pub pins: BTreeSet<Pin>,
}

/// What a script asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Item {
    pub address: String,
    pub is_git: bool,
}

/// A line of `engine.lock`. A file has one, and a repository has one for each of its refs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Pin {
    pub address: String,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Answer {
    NotFound,
    /// Its SHA-256.
    File(String),
    Ref(GitRef),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct GitRef {
    /// `HEAD` or a whole name. A commit that was asked for by its id has none.
    pub name: Option<String>,
    pub commit: String,
    /// The id of an annotated tag itself.
    pub tag: Option<String>,
}

impl UrlPrefix {
    /// The errors leave out what may be a password.
    pub fn parse(text: &str) -> Result<Self> {
        let example = "write the start of an address, such as \"https://github.com/NVIDIA/cutlass\"";
        let shown = text.rsplit('@').next().unwrap_or(text);
        let url = match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => bail!(problem!("{shown:?} is not an http or https address").hint(example)),
        };
        if !url.username().is_empty() || url.password().is_some() {
            bail!(problem!("the address {shown:?} has a login").hint("put the login in ~/.netrc"));
        }
        if url.query().is_some() || url.fragment().is_some() || text.contains('*') {
            let start = shown.split(['?', '#', '*']).next().unwrap_or_default();
            bail!(problem!("the prefix that starts with {start:?} has a `?`, a `#` or a `*`").hint(example));
        }
        Ok(Self(url.as_str().trim_end_matches('/').to_owned()))
    }

    /// The one to list for an address. It leaves out what a new version would change.
    pub fn around(item: &Item) -> Option<Self> {
        const SECTIONS: [&str; 6] = ["archive", "releases", "raw", "tarball", "zipball", "-"];
        let url = Url::parse(&item.address).ok()?;
        let mut names: Vec<_> = url.path_segments()?.collect();
        if !item.is_git {
            names.pop();
            let is_version = |name: &str| {
                name.as_bytes().windows(3).any(|it| matches!(it, [b'0'..=b'9', b'.', b'0'..=b'9']))
            };
            names = names.into_iter().take_while(|it| !SECTIONS.contains(it) && !is_version(it)).collect();
        }
        let path = names.join("/");
        Self::parse(&format!("{}/{}", url.origin().ascii_serialization(), path.trim_end_matches(".git"))).ok()
    }

    /// What follows the prefix in an address that it covers. That is in the form that [`Url`] gives it.
    pub fn rest_of<'a>(&self, address: &'a str) -> Option<&'a str> {
        let rest = address.strip_prefix(&self.0)?;
        let has_path = self.0.matches('/').count() > 2;
        let end = rest.strip_prefix(".git").filter(|_| has_path).unwrap_or(rest);
        // A server may decode `..%2F` before it follows the path.
        let path = percent_decode_str(rest.split('?').next().unwrap_or(rest)).decode_utf8_lossy();
        let climbs = path.split(['/', '\\', ';']).any(|name| name == "..");
        ((end.is_empty() || end.starts_with(['/', '?'])) && !climbs).then_some(rest)
    }
}

impl fmt::Display for UrlPrefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Downloads {
    pub fn lists(&self, address: &str) -> bool {
        self.prefixes.iter().any(|prefix| prefix.rest_of(address).is_some())
    }

    pub fn items(&self) -> BTreeSet<Item> {
        self.pins.iter().map(Pin::item).collect()
    }

    pub fn answers(&self, item: &Item) -> Vec<Answer> {
        let first = Pin { address: item.address.clone(), answer: Answer::NotFound };
        let pins = self.pins.range(first..).take_while(|pin| pin.address == item.address);
        pins.filter(|pin| pin.item() == *item).map(|pin| pin.answer.clone()).collect()
    }

    /// Names what the script gets for an item, unless that has yet to be pinned.
    pub fn digest(&self, item: &Item) -> Option<Digest> {
        let answers = if self.lists(&item.address) { self.answers(item) } else { vec![Answer::NotFound] };
        (!answers.is_empty()).then(|| Answer::digest(&answers))
    }

    pub(super) fn add_to(&self, all: &mut Ingredients) {
        let prefixes: Vec<_> = self.prefixes.iter().map(|it| it.0.as_str()).collect();
        all.add(Kind::Setting, "downloads", format!("{VERSION} {}", prefixes.join(" ")));
        for Pin { address, answer } in &self.pins {
            all.add(Kind::Setting, format!("download {address}"), answer);
        }
    }
}

impl Pin {
    /// A second pin for one file or one ref.
    pub fn rival_among(pins: &BTreeSet<Self>) -> Option<&Self> {
        let mut seen = BTreeSet::new();
        let what = |it: &'_ GitRef| it.name.clone().unwrap_or_else(|| it.commit.clone());
        pins.iter().find(|pin| !seen.insert((&pin.address, pin.answer.git_ref().map(what))))
    }

    pub fn item(&self) -> Item {
        Item { address: self.address.clone(), is_git: matches!(self.answer, Answer::Ref(_)) }
    }
}

impl Answer {
    pub fn git_ref(&self) -> Option<&GitRef> {
        if let Self::Ref(it) = self { Some(it) } else { None }
    }

    /// Of all that one item has. Stores and caches keep its bytes under this name.
    pub fn digest(all: &[Self]) -> Digest {
        Digest::of_fields("download", all.iter().map(Self::to_string).chain([VERSION.to_owned()]))
    }
}

/// This goes into keys.
impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotFound => f.write_str("not found"),
            Self::File(sha256) => write!(f, "sha256 {sha256}"),
            Self::Ref(GitRef { name, commit, tag }) => {
                write!(f, "{} {commit}", name.as_deref().unwrap_or("commit"))?;
                tag.iter().try_for_each(|tag| write!(f, " tag {tag}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_at_a_slash_or_at_git() {
        let covers = |prefix: &str, address: &str| {
            UrlPrefix::parse(prefix).unwrap().rest_of(Url::parse(address).unwrap().as_str()).is_some()
        };
        for prefix in ["https://example.org/deps", "HTTPS://Example.org:443/deps/"] {
            for rest in ["", "/", "/a/b.tgz", ".git", ".git/info/refs", "?v=1", "/a?b=/../c"] {
                assert!(covers(prefix, &format!("https://example.org/deps{rest}")), "{rest}");
            }
            for rest in ["-other/a", ".github", "/../a", "/%2e%2e/a", "/..%2Fa", "/..;/a", "s"] {
                assert!(!covers(prefix, &format!("https://example.org/deps{rest}")), "{rest}");
            }
        }
        assert!(covers("https://example.org", "https://example.org/a"));
        for other in ["http://example.org/", "https://example.org:8/", "https://example.org.git/"] {
            assert!(!covers("https://example.org", other), "{other}");
        }
    }

    #[test]
    fn a_bad_prefix_is_refused_and_shows_no_password() {
        for (text, fault) in [
            ("github.com/a", "not an http"),
            ("me:secret@example.org:a.git", "not an http"),
            ("https://me:secret@example.org/a", "has a login"),
            ("https://example.org/a?secret", "has a `?`"),
            ("https://example.org/*", "a `*`"),
        ] {
            let message = UrlPrefix::parse(text).unwrap_err().to_string();
            assert!(message.contains(fault) && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn the_prefix_to_add_covers_the_next_version() {
        for (path, is_git, expected) in [
            ("/a/b/archive/refs/tags/v1.2.tar.gz", false, "/a/b"),
            ("/pub/z-1.3/source/z.tgz?x=1", false, "/pub"),
            ("/z.tgz", false, ""),
            ("/a/b.git", true, "/a/b"),
        ] {
            let item = Item { address: format!("https://example.org{path}"), is_git };
            let prefix = UrlPrefix::around(&item).unwrap();
            assert_eq!(prefix.0, format!("https://example.org{expected}"));
            assert!(prefix.rest_of(&item.address).is_some());
        }
    }

    #[test]
    fn the_name_of_an_answer_is_pinned() {
        let tag = GitRef { name: Some("refs/tags/v1".into()), commit: "c".into(), tag: Some("t".into()) };
        let fields = ["not found", "sha256 ab", "refs/tags/v1 c tag t", "1"];
        let answers = [Answer::NotFound, Answer::File("ab".into()), Answer::Ref(tag)];
        assert_eq!(Answer::digest(&answers), Digest::of_fields("download", fields));
    }
}
