//! Logins from the user's `.netrc`.

use engine_base::{Host, text};
use url::Url;

use super::address;

/// The address's own login, or else its machine's. As for curl and pip, a file that cannot be read holds none.
pub fn login(host: &Host, url: &Url) -> Option<(String, String)> {
    address::login(url).or_else(|| {
        let path = host.path(host.folder(), host.variable("NETRC").unwrap_or("~/.netrc".as_ref()));
        find(&text::lossy(&std::fs::read(path).ok()?), url.host_str()?)
    })
}

fn find(text: &str, machine: &str) -> Option<(String, String)> {
    let mut words = words(text).into_iter();
    let mut found: Option<(String, String)> = None;
    while let Some(word) = words.next() {
        match word.as_str() {
            "machine" | "default" if found.is_some() => break,
            "machine" => found = words.next()?.eq_ignore_ascii_case(machine).then(Default::default),
            "default" => found = Some(Default::default()),
            "login" | "user" | "password" | "account" => match (&mut found, word.as_str(), words.next()) {
                (Some((_, password)), "password", Some(value)) => *password = value,
                (Some((user, _)), "login" | "user", Some(value)) => *user = value,
                _ => {}
            },
            _ => {}
        }
    }
    found
}

/// The file's words, less comments and macros.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let mut letters = line.chars();
        while let Some(first) = letters.find(|letter| !letter.is_whitespace()) {
            let is_value = words.last().is_some_and(|last| matches!(&**last, "login" | "user" | "password"));
            if first == '#' && !is_value {
                break;
            }
            let quoted = first == '"';
            let mut word = if quoted { String::new() } else { first.to_string() };
            while let Some(letter) = letters.next() {
                match letter {
                    '"' if quoted => break,
                    '\\' if quoted => word.extend(letters.next()),
                    _ if !quoted && letter.is_whitespace() => break,
                    _ => word.push(letter),
                }
            }
            if word == "macdef" && !is_value {
                lines.find(|line| line.trim().is_empty());
                break;
            }
            words.push(word);
        }
    }
    words
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let seed = "# note\nmachine a login ann password \"#\\\"1\"\nmacdef m\nx\n\ndefault user b account c";
    engine_base::fuzz::Target::texts(&[seed], |text| {
        assert!(find(text, "a").is_none_or(|(user, password)| user.len() + password.len() < text.len()));
    })
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn finds_a_machine_or_the_default() {
        let text = "# machine b login no\r\nmachine a login ann password #1\r\nmacdef m\nmachine b login no\n\n\
                    machine B\n  login bob\n  password \"two \\\"words\"\ndefault login guest password x";
        let login = |machine| find(text, machine).map(|(user, password)| format!("{user}:{password}"));
        assert_eq!(login("a").unwrap(), "ann:#1");
        assert_eq!(login("b").unwrap(), "bob:two \"words");
        assert_eq!(login("c").unwrap(), "guest:x");
        assert_eq!(find("machine a login ann", "b"), None);
    }
}
