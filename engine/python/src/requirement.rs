//! Requirements as PEP 508 writes them.

use anyhow::{Result, bail};
use engine_base::problem;
use engine_core::net::address;
use pep508_rs::VersionOrUrl;

pub(crate) use engine_core::tools::pinned::inventory::normalise;

/// The marker (PEP 508) that holds wherever engine runs.
pub(crate) const LINUX: &str =
    "sys_platform == 'linux' and platform_system == 'Linux' and os_name == 'posix'";

/// Accepts a requirement by name (PEP 508). `place` is where it was written.
pub(crate) fn check(text: &str, place: &str) -> Result<()> {
    let bad = |cause: &str| problem!("{:?} in {place} {cause}", without_secrets(text)).misuse();
    let by_address = || {
        bad("names an address or a file, and the lock holds only names and hashes")
            .hint("give the package's name, and its folder or index in PIP_FIND_LINKS or PIP_EXTRA_INDEX_URL")
    };
    if text.contains("://") || text.ends_with(".whl") || text.ends_with(".tar.gz") {
        bail!(by_address());
    }
    let form = "write one requirement in each string, such as \"numpy>=2,<3\" or \"cython==3.1.*\"";
    match parse(text) {
        Ok(parsed) if matches!(parsed.version_or_url, Some(VersionOrUrl::Url(_))) => bail!(by_address()),
        Ok(_) => Ok(()),
        Err(error) => bail!(bad(&format!("is not a requirement: {error}")).hint(form)),
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// The name that the text starts with, and the rest.
pub(crate) fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len()))
}

/// The parser's default type of address would expand variables of the environment.
pub(crate) fn parse(text: &str) -> Result<pep508_rs::Requirement<url::Url>, String> {
    if text.len() > 16 << 10 {
        return Err("it is longer than 16 KiB".to_owned());
    }
    // The parser panics on a name or an extra that ends in a mark.
    let (name, rest) = split_name(text.trim_start());
    let extras = rest.trim_start().strip_prefix('[').and_then(|it| it.split(']').next()).unwrap_or_default();
    if let Some(word) =
        extras.split(|it| !is_in_name(it)).chain([name]).find(|it| it.ends_with(['.', '_', '-']))
    {
        return Err(format!("the name `{word}` must end in a letter or a digit"));
    }
    // It may also panic on a fault in text that is not ASCII. Like such a letter, `%` may stand only
    // in an address or between quotes. The parser's default type of address would expand variables.
    let parse =
        |text: &str| text.parse::<pep508_rs::Requirement<url::Url>>().map_err(|it| it.message.to_string());
    match parse(&text.replace(|it: char| !it.is_ascii(), "%")) {
        Ok(_) if !text.is_ascii() => parse(text),
        Err(_) if !text.is_ascii() => Err("it has a fault, or a letter that is not ASCII".to_owned()),
        outcome => outcome,
    }
}

/// The text with no login and no query in any address.
pub(crate) fn without_secrets(text: &str) -> String {
    let text = address::scrub(text);
    let word = |word: &str| match word.split_once('?') {
        Some((place, query)) if place.contains('/') => format!("{place}{}", &query[query.trim_end().len()..]),
        _ => word.to_owned(),
    };
    text.split_inclusive(char::is_whitespace).map(word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_requirements_by_name_pass() {
        for good in ["a", " A.b[c,d] >=1,<2 ; python_version < '3.9' ", "a==1.*"] {
            check(good, "`pypi`").unwrap();
        }
        for (bad, expected) in [
            ("", "not a requirement"),
            ("a=1", "not a requirement"),
            ("--pre", "not a requirement"),
            ("a b", "not a requirement"),
            ("a @ file:a", "an address"),
            ("a-1-py3-none-any.whl", "an address"),
            ("a @ https://me:secret@example.org/a?t=secret", "\"a @ https://example.org/a\" in"),
        ] {
            let message = check(bad, "`pypi`").unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
