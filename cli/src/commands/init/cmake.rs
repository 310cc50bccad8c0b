//! The commands that a CMake project runs with its default options, as far as its text tells.

use std::collections::HashMap;
use std::path::Path;

use super::evidence::{Evidence, matches, pattern};

const DEEPEST: usize = 8;
const MOST_FILES: usize = 500;

struct Walk<'a> {
    evidence: &'a Evidence<'a>,
    values: HashMap<String, bool>,
    files: usize,
    commands: Vec<String>,
}

/// Each as `name(arguments)`, in lower case. One under a condition that is not understood is left out. `caller` is the
/// text of whatever starts CMake, and may set options.
pub fn certain_commands(evidence: &Evidence, caller: &str) -> Vec<String> {
    let system = [("UNIX", true), ("LINUX", true), ("WIN32", false), ("APPLE", false), ("MSVC", false)];
    let set = matches(r#"(?:-D|define\.|(?m:^))(\w+)(?::BOOL)? *= *["']?(?:ON|TRUE|true|1)\b"#, caller);
    let values = system
        .map(|(name, value)| (name.to_owned(), value))
        .into_iter()
        .chain(set.into_iter().map(|it| (it, true)));
    let mut walk = Walk { evidence, values: values.collect(), files: 0, commands: Vec::new() };
    if let Some(top) = evidence.ending_in(&["CMakeLists.txt"]).next() {
        walk.read(top, top.parent().unwrap_or(top), 0);
    }
    walk.commands
}

impl Walk<'_> {
    fn read(&mut self, file: &Path, folder: &Path, depth: usize) {
        self.files += 1;
        if depth > DEEPEST || self.files > MOST_FILES {
            return;
        }
        // For each open `if`: whether this branch runs, and whether an earlier one may have.
        let (text, mut open) = (self.evidence.text(file), Vec::<(bool, bool)>::new());
        for found in pattern(r"(?m)^[ \t]*(\w+)[ \t]*\(([^)]*)").captures_iter(&text) {
            let name = found[1].to_lowercase();
            let words: Vec<_> = found[2].split_whitespace().map(|it| it.trim_matches('"')).collect();
            let first = words.first().map_or("", |it| it.rsplit("_DIR}/").next().unwrap_or(it));
            let branch = |has_run: bool, truth: Option<bool>| {
                (!has_run && truth == Some(true), has_run || truth != Some(false))
            };
            match (name.as_str(), open.last().copied()) {
                ("if", _) => open.push(branch(false, self.truth(&words))),
                ("function" | "macro", _) => open.push((false, true)),
                ("endif" | "endfunction" | "endmacro", _) => drop(open.pop()),
                ("elseif" | "else", Some((_, has_run))) => {
                    open.pop();
                    open.push(branch(has_run, if name == "else" { Some(true) } else { self.truth(&words) }));
                }
                _ if open.iter().any(|(runs, _)| !runs) => {}
                ("option", _) => {
                    _ = self.values.entry(first.to_owned()).or_insert(words.last() == Some(&"ON"))
                }
                ("add_subdirectory", _) => {
                    self.read(&folder.join(first).join("CMakeLists.txt"), &folder.join(first), depth + 1)
                }
                ("include", _) => self.read(&folder.join(first), folder, depth + 1),
                _ => self.commands.push(format!("{name}({})", words.join(" ").to_lowercase())),
            }
        }
    }

    fn truth(&self, condition: &[&str]) -> Option<bool> {
        match condition {
            ["NOT", name] => self.values.get(*name).map(|it| !it),
            [name] => self.values.get(*name).copied(),
            _ => None,
        }
    }
}
