//! The commands in cibuildwheel's options that install something. A stage has no network, so engine pins what they
//! name, and takes them out of the script.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

/// What may stand before a command, and its variables.
const START: &str = r"(^|[;&|({\n]|\b(?:then|else|do)\s)(\s*(?:\w+=[\w./-]* +)*)";
/// All up to the end of a simple command.
const ARGUMENTS: &str = r#"((?:"[^"]*"|'[^']*'|\\\n|>&|[^;&|\n"')])*)"#;

fn command(program: &str) -> Regex {
    Regex::new(&format!("{START}({program}{ARGUMENTS})")).expect("it is a pattern")
}

/// The script with `:` for each such command, and each command with its arguments.
fn take(pattern: &Regex, script: &str) -> (String, Vec<(String, String)>) {
    let mut taken = Vec::new();
    let rest = pattern.replace_all(script, |found: &Captures| {
        taken.push((found[3].trim().to_owned(), found[4].to_owned()));
        format!("{}{}: ", &found[1], &found[2])
    });
    (rest.into_owned(), taken)
}

pub(super) fn take_pip(script: &str) -> (String, Vec<(String, String)>) {
    static PIP: LazyLock<Regex> =
        LazyLock::new(|| command(r"(?:python[\d.]* +(?:-I +)?-I?m *|uv +)?pip3? +install\b"));
    take(&PIP, script)
}

pub(super) fn take_package_managers(script: &str) -> (String, Vec<(String, String)>) {
    static MANAGER: LazyLock<Regex> =
        LazyLock::new(|| command(r"(?:sudo +)?(?:yum|dnf|microdnf|apt|apt-get|apk|zypper) +"));
    take(&MANAGER, script)
}

pub(super) fn take_rustup(script: &str) -> (String, Vec<(String, String)>) {
    static RUSTUP: LazyLock<Regex> =
        LazyLock::new(|| command(r"(?:curl [^|\n]*rustup[^|\n]*\| *(?:ba)?sh\b|rustup +)"));
    take(&RUSTUP, script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_commands_are_taken() {
        let (rest, taken) =
            take_pip("python -m pip install 'a>1;b' c && make; echo pip install d\nA= pip3 install e");
        assert_eq!(rest, ": && make; echo pip install d\nA= : ");
        assert_eq!([&taken[0].1, &taken[1].1], [" 'a>1;b' c ", " e"]);
        let (rest, taken) =
            take_package_managers("if [ -x /bin/yum ]; then yum install -y a; fi || apk add b");
        assert_eq!((&*rest, &*taken[0].0), ("if [ -x /bin/yum ]; then : ; fi || : ", "yum install -y a"));
        assert_eq!(take_rustup("curl --proto '=https' https://sh.rustup.example | sh -s -- -y").0, ": ");
    }
}
