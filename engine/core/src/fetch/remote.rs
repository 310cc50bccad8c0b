//! The address of a git repository.

use std::fmt;

use anyhow::{Result, bail};
use engine_base::problem;
use url::Url;

use crate::net::address;

/// An address that git reads as one, never as an option or a helper program. It displays with no credentials.
pub(super) struct Remote(String);

impl Remote {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let is_known = match text.split_once("://") {
            _ if text.starts_with('/') => true,
            Some(("https" | "http", _)) => Url::parse(text).is_ok(),
            Some((scheme, _)) => matches!(scheme, "ssh" | "git" | "file"),
            // The short form of ssh: `user@host:path`.
            None => text.split_once(':').is_some_and(|(host, path)| {
                !host.is_empty() && !host.contains('/') && !path.is_empty() && !path.starts_with(':')
            }),
        };
        if !is_known || text.starts_with('-') || text.contains(char::is_control) {
            let shown = address::scrub(text);
            bail!(
                problem!("`{}` is not the address of a git repository", shown.escape_debug()).hint(
                    "use https://, http://, ssh://, git://, file://, USER@HOST:PATH or an absolute path"
                )
            );
        }
        Ok(Self(text.to_owned()))
    }

    pub(super) fn with_credentials(&self) -> &str {
        &self.0
    }

    pub(super) fn is_local(&self) -> bool {
        self.0.starts_with('/') || self.0.starts_with("file://")
    }

    /// The repository that a line of this one's `.gitmodules` names.
    pub(super) fn submodule(&self, url: &str) -> Result<Self> {
        let remote = match url.starts_with("./") || url.starts_with("../") {
            true => self.join(url)?,
            false => Self::parse(url)?,
        };
        if remote.is_local() && !self.is_local() {
            bail!("a repository on a server may not take a submodule from this machine's `{remote}`");
        }
        Ok(remote)
    }

    fn join(&self, relative: &str) -> Result<Self> {
        let server = match self.0.split_once("://") {
            _ if self.0.starts_with('/') => 0,
            Some((scheme, rest)) => scheme.len() + 3 + rest.find('/').unwrap_or(rest.len()),
            None => self.0.find(':').map_or(0, |colon| colon + 1),
        };
        let (server, path) = self.0.split_at(server);
        let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part != ".." {
                parts.push(part);
            } else if parts.pop().is_none() {
                bail!("`{relative}` leads above the top of {self}");
            }
        }
        let root = if server.ends_with(':') && !path.starts_with('/') { "" } else { "/" };
        Self::parse(&format!("{server}{root}{}", parts.join("/")))
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((scheme, rest)) = self.0.split_once("://") else { return f.write_str(&self.0) };
        let server = &rest[..rest.find('/').unwrap_or(rest.len())];
        write!(f, "{scheme}://{}", &rest[server.rfind('@').map_or(0, |at| at + 1)..])
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    engine_base::fuzz::Target::texts(
        &["https://me:pw@example.org/a/b.git|../c", "git@example.org:a/b|./c/../d", "/srv/a|ssh://h/b"],
        move |text| {
            let (parent, child) = text.split_once('|').unwrap_or((text, "./a"));
            let Ok(parent) = Remote::parse(parent) else { return };
            for remote in parent.submodule(child).iter().chain([&parent]) {
                assert!(!remote.to_string().starts_with('-') && (parent.is_local() || !remote.is_local()));
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::Remote;

    #[test]
    fn submodules_are_relative_to_their_repository() {
        for (parent, url, expected) in [
            ("https://me:pw@example.org/a/b.git/", "../c.git", Some("https://me:pw@example.org/a/c.git")),
            ("git@example.org:a/b.git", "../../c/d", Some("git@example.org:c/d")),
            ("/srv/a", "./b", Some("/srv/a/b")),
            ("file:///srv/a", "../b", Some("file:///srv/b")),
            ("/srv/a", "/srv/b", Some("/srv/b")),
            ("https://example.org/a", "../../example.com/b", None),
            ("https://example.org/a", "/srv/b", None),
            ("/srv/a", "ext::program", None),
            ("/srv/a", "--upload-pack=a:b", None),
            ("/srv/a", "b", None),
        ] {
            let found = Remote::parse(parent).unwrap().submodule(url).ok();
            assert_eq!(found.as_ref().map(Remote::with_credentials), expected, "{parent} {url}");
        }
    }
}
