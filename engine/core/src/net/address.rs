//! Addresses, and keeping the credentials in them out of sight.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::Url;

/// The address with no user, password or fragment.
pub fn public(url: &Url) -> Url {
    let mut url = url.clone();
    let _ = url.set_password(None);
    let _ = url.set_username("");
    url.set_fragment(None);
    url
}

/// The address for a log or an error. The query goes too, since signed addresses hold their token there.
pub fn shown(url: &Url) -> String {
    let mut url = public(url);
    url.set_query(None);
    url.into()
}

/// Removes credentials from each address in a text, whether or not the address is well formed.
pub fn scrub(text: &str) -> String {
    let word = |word: &str| match (word.find("://"), word.rfind('@')) {
        (Some(scheme), Some(at)) if scheme < at => format!("{}{}", &word[..scheme + 3], &word[at + 1..]),
        _ => word.to_owned(),
    };
    text.split_inclusive(char::is_whitespace).map(word).collect()
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The user and password in an address.
pub(crate) fn login(url: &Url) -> Option<(String, String)> {
    let is_there = !url.username().is_empty() || url.password().is_some();
    is_there.then(|| (decode(url.username()), decode(url.password().unwrap_or_default())))
}

/// The `Authorization` header for a login.
pub(crate) fn basic((user, password): &(String, String)) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// The last part of the path, if it can be a file's name.
pub fn file_name(url: &Url) -> Option<String> {
    let name = decode(url.path_segments()?.next_back()?);
    (!matches!(&*name, "" | "." | "..") && name.len() <= 255 && !name.contains(['/', '\0'])).then_some(name)
}

/// Where a link or a redirect leads. Credentials go along only to the same scheme, host and port.
pub fn follow(from: &Url, link: &str) -> Option<Url> {
    let mut to = from.join(link).ok()?;
    if to.origin() == from.origin() && to.username().is_empty() && to.password().is_none() {
        let _ = to.set_username(from.username());
        let _ = to.set_password(from.password());
    }
    // A server has no business naming the user's files.
    (matches!(to.scheme(), "http" | "https") || (to.scheme(), from.scheme()) == ("file", "file"))
        .then_some(to)
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    engine_base::fuzz::Target::texts(
        &["https://me:secret@example.org:8/a/caf%C3%A9.tgz?t=1#p", "file:///a%2Fb/c"],
        move |text| {
            scrub(text);
            let Ok(address) = text.parse::<Url>() else { return };
            assert!(shown(&address).parse::<Url>().unwrap().password().is_none());
            assert!(
                file_name(&address)
                    .is_none_or(|name| std::path::Path::new(&name).file_name() == Some(name.as_ref()))
            );
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn credentials_are_hidden() {
        let address = url("https://me:secret@example.org/a.tgz?token=secret#part");
        assert_eq!(public(&address).as_str(), "https://example.org/a.tgz?token=secret");
        assert_eq!(shown(&address), "https://example.org/a.tgz");
        assert_eq!(
            scrub("no 'https://me:se/cr@t@example.org/x' for a@b"),
            "no 'https://example.org/x' for a@b"
        );
    }

    #[test]
    fn credentials_stay_with_their_server() {
        let from = url("https://me:p%40ss@example.org/simple/x/");
        let to = |link| follow(&from, link).map(String::from);
        assert_eq!(to("../../f").unwrap(), "https://me:p%40ss@example.org/f");
        assert_eq!(to("https://example.org/f").unwrap(), "https://me:p%40ss@example.org/f");
        assert_eq!(to("http://example.org/f").unwrap(), "http://example.org/f");
        assert_eq!(to("//example.com/f").unwrap(), "https://example.com/f");
        assert_eq!(to("file:///home/me/notes"), None);
    }

    #[test]
    fn a_file_name_is_one_component() {
        assert_eq!(file_name(&url("http://example.org/x/caf%C3%A9%201.zip?a=b")).unwrap(), "café 1.zip");
        assert_eq!(file_name(&url("http://example.org/..%2Fup")), None);
        assert_eq!(file_name(&url("http://example.org/x/")), None);
    }
}
