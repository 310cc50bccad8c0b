//! The files of the project that change, and the changes. Those that stay are in `tests/differential`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Dice, Project};

/// The first of each folder is always there.
const SOURCES: [[&str; 3]; 3] = [
    ["src/a.c", "src/b.c", "src/c.c"],
    ["parts/a.c", "parts/b.c", "parts/c.c"],
    ["extra/a.c", "extra/b.c", "extra/c.c"],
];
const HEADERS: [&str; 4] = ["second/value.h", "second/option.h", "left/it.h", "right/it.h"];
/// These come before `second` in the search for a header.
const SHADOWS: [&str; 4] = ["src/value.h", "first/value.h", "first/linked.h", "first/option.h"];
const DATA: [&str; 4] = ["notes", "specs/a", "specs/b", "specs/c"];
const LINKS: [(&str, &[&str]); 2] = [
    ("second/linked.h", &["../chosen/it.h", "../left/it.h", "../right/it.h"]),
    ("chosen", &["left", "right"]),
];
const FLAGS: [&str; 6] = ["-O0", "-O1", "-g", "-DMORE=1", "-O1 -flto", "-O2 -flto -DMORE=2"];

/// A compiler reads only the second of these.
const VARIABLES: [&str; 4] = [
    "BUILD_NUMBER=1 C_INCLUDE_PATH=/build/left",
    "BUILD_NUMBER=2 C_INCLUDE_PATH=/build/left",
    "BUILD_NUMBER=2 C_INCLUDE_PATH=/build/right",
    "JOB_NAME=a C_INCLUDE_PATH=/build/right",
];

/// Often it has the size of the old text, and sometimes it is the old text.
fn text_for(dice: &mut Dice, path: &str) -> String {
    let number = dice.below(30);
    match path.rsplit('/').next().unwrap() {
        "value.h" => format!("#define VALUE {number}\n"),
        "option.h" => format!("#define OPTION {number}\n"),
        "it.h" | "linked.h" => format!("#define LINKED {number}\n"),
        name if name.ends_with(".c") => {
            let (include, name) = dice.pick(&[
                ("#include \"value.h\"", "VALUE"),
                ("#include <linked.h>", "LINKED"),
                ("#include <it.h>", "LINKED"),
                ("", "MADE"),
            ]);
            let given = |name| format!("#ifndef {name}\n#define {name} 0\n#endif\n");
            format!(
                "{include}\n{}__attribute__((used)) static int numbers[] = {{{number}, {name}, MORE, HAS_STDDEF + 0}};\n",
                [name, "MORE", "HAS_STDDEF"].map(given).concat()
            )
        }
        _ => "x".repeat(number),
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    files: BTreeMap<&'static str, String>,
    links: BTreeMap<&'static str, &'static str>,
}

impl State {
    pub fn first(dice: &mut Dice) -> Self {
        let paths = SOURCES.iter().map(|it| &it[0]).chain(&HEADERS).chain(&DATA[..2]);
        let mut files: BTreeMap<_, _> = paths.map(|path| (*path, text_for(dice, path))).collect();
        files.insert("variables", VARIABLES[0].into());
        files.extend([("flags", FLAGS[0].into()), ("compiler", dice.pick(&["gcc", "clang"]).into())]);
        Self { files, links: LINKS.iter().map(|(path, targets)| (*path, targets[0])).collect() }
    }

    /// Tries one change, which may come to nothing. Gives its kind and its object.
    pub fn change(&mut self, dice: &mut Dice, history: &[Self]) -> (&'static str, String) {
        let sources = dice.pick(&SOURCES);
        let (kind, path) = match dice.below(16) {
            0 | 1 => ("write a source", dice.pick(&sources)),
            2 | 3 => ("write a header", dice.pick(&HEADERS)),
            4 => ("write data", dice.pick(&DATA)),
            5 | 6 => {
                let present =
                    self.files.keys().copied().filter(|it| !["flags", "compiler", "variables"].contains(it));
                let path = dice.pick(&present.collect::<Vec<_>>());
                self.files.insert(path, String::new());
                return ("empty a file", path.into());
            }
            7 => {
                let path = dice.pick(&[sources[1], sources[2], DATA[2], DATA[3]]);
                self.files.remove(path);
                return ("delete a file", path.into());
            }
            8 => {
                let (from, to) = (dice.pick(&sources[1..]), dice.pick(&sources));
                let text = self.files.remove(from);
                let other = text.and_then(|text| self.files.insert(to, text));
                self.files.extend(other.map(|other| (from, other)));
                return ("rename or swap sources", format!("{from} and {to}"));
            }
            9 => {
                let path = dice.pick(&SHADOWS);
                if self.files.remove(path).is_some() {
                    return ("delete a shadowing header", path.into());
                }
                ("add a shadowing header", path)
            }
            10 => {
                let (path, targets) = dice.pick(&LINKS);
                self.links.insert(path, dice.pick(targets));
                return ("point a link elsewhere", path.into());
            }
            11 => return ("change the flags", self.choose(dice, "flags", &FLAGS)),
            12 => return ("change the compiler", self.choose(dice, "compiler", &["gcc", "clang"])),
            13 | 14 => return ("change the variables", self.choose(dice, "variables", &VARIABLES)),
            _ => {
                let earlier = dice.below(history.len());
                self.clone_from(&history[earlier]);
                return ("go back", format!("to state {earlier}"));
            }
        };
        self.files.insert(path, text_for(dice, path));
        (kind, path.into())
    }

    fn choose(&mut self, dice: &mut Dice, path: &'static str, choices: &[&str]) -> String {
        self.files.insert(path, dice.pick(choices).into());
        self.files[path].clone()
    }

    /// Edits the project's current folder, which holds `before`. Other files there stay.
    pub fn write(&self, before: &Self, project: &Project) {
        let gone = before.files.keys().filter(|path| !self.files.contains_key(*path));
        gone.chain(before.links.keys()).for_each(|path| fs::remove_file(project.path(path)).unwrap());
        // A clean copy has no empty folder, and Clang's debug information shows whether that of an `-I` exists.
        if fs::read_dir(project.path("first")).is_ok_and(|mut entries| entries.next().is_none()) {
            fs::remove_dir(project.path("first")).unwrap();
        }
        for (path, text) in self.files.iter().filter(|(path, text)| before.files.get(*path) != Some(text)) {
            project.write_bytes(path, text);
        }
        for (path, target) in &self.links {
            symlink(target, project.path(path)).unwrap();
        }
    }
}
