//! What a script runs: its interpreter and, for a wrapper, the program that gets its arguments.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::problem;

use super::closure::Closure;
use super::locate::{LAUNCHERS, locate};
use super::{folder_of, name_of, program, python};

/// Only the start of a longer script is read: an installer may carry an archive after it.
const MAX_TEXT: u64 = 64 * 1024;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];

/// The start of a file, if it is a script.
pub(super) fn text(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_TEXT).read_to_end(&mut bytes).ok()?;
    bytes.starts_with(b"#!").then(|| String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn add_needs(closure: &Closure, path: &Path, real: &Path) -> Result<()> {
    let Some(text) = text(real) else { return Ok(()) };
    let mut shebang = text[2..].lines().next().unwrap_or_default().split_whitespace();
    let missing = |name: &str| {
        problem!("the script `{}` needs the interpreter `{name}`, which is not installed", path.display())
            .hint("install it, or correct the script's first line")
    };
    let Some(first) = shebang.next() else { return Ok(()) };
    let mut interpreter = PathBuf::from(first);
    if closure.add(&interpreter).is_none() {
        return Err(missing(first).into());
    }
    program::add(closure, &interpreter)?;
    if interpreter.ends_with("env")
        && let Some(name) = shebang.find(|word| !word.starts_with('-') && !word.contains('='))
    {
        interpreter = locate(closure, name)?.ok_or_else(|| missing(name))?;
        program::add(closure, &interpreter)?;
        closure.search("PATH", folder_of(&interpreter));
    }

    if python::is_named(&name_of(&interpreter)) {
        return python::add_imports(closure, &interpreter, real);
    }
    if SHELLS.contains(&name_of(&interpreter).as_str()) {
        for name in wrapped(&text, folder_of(path), folder_of(real)) {
            // It may lie in a branch that this machine never takes.
            if let Some(inner) = program::add_if_there(closure, &name)
                && python::is_named(&name_of(&inner))
                && text.contains("'''exec'")
            {
                // pip starts a Python script so when the interpreter's path is long or has a space.
                python::add_imports(closure, &inner, real)?;
            }
        }
    }
    Ok(())
}

/// The commands to which a shell script hands all of its arguments.
fn wrapped(text: &str, folder: &Path, real_folder: &Path) -> Vec<String> {
    let mut text = text.replace("\\\n", " ");
    for (spelling, folder) in [
        (r#"$(dirname "$(readlink -f "$0")")"#, real_folder),
        (r#"$(dirname "$(realpath "$0")")"#, real_folder),
        (r#"$(cd "$(dirname "$0")" && pwd)"#, folder),
        (r#"$(dirname "$0")"#, folder),
        ("$(dirname $0)", folder),
        ("`dirname $0`", folder),
        ("${0%/*}", folder),
    ] {
        text = text.replace(spelling, &folder.to_string_lossy().replace(' ', "\0"));
    }
    let (mut variables, mut commands) = (Vec::<(String, String)>::new(), Vec::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let mut rest = words(line).into_iter().map(|word| {
            let expand = |word: String, (name, value): &(String, String)| {
                word.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
            };
            variables.iter().rev().fold(word, expand)
        });
        let is_prefix = |word: &str| ["exec", "env", "export", "then", "else"].contains(&word);
        if line.contains("$@") || line.contains("$*") {
            for word in rest.filter(|word| !is_prefix(word) && !word.contains('=')) {
                let goes_on = LAUNCHERS.contains(&name_of(word.as_ref()).as_str());
                if word.starts_with('/') || word.chars().all(|c| c.is_alphanumeric() || "+-._".contains(c)) {
                    commands.push(word.replace('\0', " "));
                }
                if !goes_on {
                    break;
                }
            }
        } else if let Some(word) = rest.find(|word| !is_prefix(word))
            && let Some((name, value)) = word.split_once('=')
        {
            variables.push((name.to_owned(), value.to_owned()));
        }
    }
    commands
}

/// Splits a line at blanks outside quotes, and removes the quotes. Nothing is expanded.
pub(super) fn words(line: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', None | Some('"')) => word.extend(characters.next()),
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            (' ' | '\t', None) => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapper_names_what_it_wraps() {
        let inner = |text| wrapped(text, "/my tools".as_ref(), "/real".as_ref());
        assert_eq!(inner("#!/bin/sh\n# old \"$@\"\nA=1 exec gcc -O2 \\\n \"$@\"\n"), ["gcc"]);
        assert_eq!(inner("exec ccache /usr/bin/g++ \"$@\""), ["ccache", "/usr/bin/g++"]);
        assert_eq!(inner("here=$(dirname \"$0\")\n\"${here}/cc.real\" \"$@\""), ["/my tools/cc.real"]);
        assert_eq!(inner("'''exec' \"/a b/python\" \"$0\" \"$@\""), ["/a b/python"]);
        assert!(inner("exec $UNKNOWN \"$@\"").is_empty());
    }
}
