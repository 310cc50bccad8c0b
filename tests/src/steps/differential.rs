//! Random changes to a small C project, each built with steps and without.
//!
//! `ENGINE_TEST_SEED` picks the changes, and `ENGINE_TEST_CHANGES` says how many each test makes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use super::Trial;
use crate::support::{Dice, setting};

const MAKEFILE: &str = "\
objects := $(patsubst %.c,%.o,$(sort $(wildcard src/*.c)))
libapp.so: $(objects)
\tcc -shared -nostdlib $^ -o $@
%.o: %.c
\tcc -fPIC -Ifirst -Isecond $(file < flags) -MMD -c $< -o $@
";

/// CMake's checks of the compiler are skipped, since they would take most of a long run's time.
const CMAKE_LISTS: &str = "
    cmake_minimum_required(VERSION 3.18)
    set(CMAKE_C_COMPILER_ID_RUN ON)
    set(CMAKE_C_COMPILER_FORCED ON)
    project(app C)
    file(GLOB sources src/*.c)
    file(STRINGS flags flags)
    add_library(app SHARED ${sources})
    target_include_directories(app PRIVATE first second)
    target_compile_options(app PRIVATE -fPIC ${flags})
    target_link_options(app PRIVATE -nostdlib)
    install(TARGETS app DESTINATION .)
";

const SOURCES: [&str; 4] = ["src/a.c", "src/b.c", "src/c.c", "src/d.c"];
/// These come before `second` in the search for a header.
const SHADOWS: [&str; 3] = ["src/value.h", "first/value.h", "first/linked.h"];
const LINKS: [(&str, &[&str]); 2] = [
    ("second/linked.h", &["../chosen/it.h", "../left/it.h", "../right/it.h"]),
    ("chosen", &["left", "right"]),
];
const FLAGS: [&str; 5] = ["-O0", "-O1", "-g", "-DMORE=1", "-DMORE=2"];

impl Dice {
    /// New text for a file. Often it has the size of the old, and sometimes it is the old.
    fn text_for(&mut self, path: &str) -> String {
        let number = self.below(30);
        if path.ends_with(".h") {
            let name = if path.ends_with("value.h") { "VALUE" } else { "LINKED" };
            return format!("#define {name} {number}\n");
        }
        let (include, name) =
            self.pick(&[("#include \"value.h\"", "VALUE"), ("#include <linked.h>", "LINKED"), ("", "0")]);
        format!(
            "{include}\n#ifndef MORE\n#define MORE 0\n#endif\n\
             __attribute__((used)) static int numbers[] = {{{number}, {name}, MORE}};\n"
        )
    }
}

#[derive(Clone, Default, PartialEq)]
struct State {
    files: BTreeMap<&'static str, String>,
    links: BTreeMap<&'static str, &'static str>,
}

impl State {
    fn first(dice: &mut Dice) -> Self {
        let paths = SOURCES[..3].iter().chain(&["second/value.h", "left/it.h", "right/it.h"]);
        let mut files: BTreeMap<_, _> = paths.map(|path| (*path, dice.text_for(path))).collect();
        files.insert("flags", FLAGS[0].into());
        Self { files, links: LINKS.iter().map(|(path, targets)| (*path, targets[0])).collect() }
    }

    /// Tries one change, which may come to nothing, and says what it was.
    fn change(&mut self, dice: &mut Dice, history: &[Self]) -> String {
        let (present, absent): (Vec<_>, Vec<_>) = SOURCES.iter().partition(|it| self.files.contains_key(*it));
        let headers: Vec<_> = self.files.keys().copied().filter(|path| path.ends_with(".h")).collect();
        let mut write = |dice: &mut Dice, verb: &str, paths: &[&'static str]| {
            let path = dice.pick(paths);
            self.files.insert(path, dice.text_for(path));
            format!("{verb} {path}")
        };
        match dice.below(9) {
            0 => write(dice, "edit", &present),
            1 => write(dice, "edit", &headers),
            2 if !absent.is_empty() => write(dice, "add", &absent),
            3 if present.len() > 2 => {
                let path = dice.pick(&present);
                self.files.remove(path);
                format!("delete {path}")
            }
            4 => {
                let (from, to) = (dice.pick(&present), dice.pick(&SOURCES));
                let text = self.files.remove(from).unwrap();
                self.files.insert(to, text).map(|other| self.files.insert(from, other));
                format!("rename {from} to {to}, or swap them")
            }
            5 => {
                let path = dice.pick(&SHADOWS);
                if self.files.remove(path).is_none() {
                    self.files.insert(path, dice.text_for(path));
                }
                format!("add or delete the shadow {path}")
            }
            6 => {
                let (path, targets) = dice.pick(&LINKS);
                self.links.insert(path, dice.pick(targets));
                format!("point {path} at {}", self.links[path])
            }
            7 => {
                self.files.insert("flags", dice.pick(&FLAGS).into());
                format!("use {}", self.files["flags"])
            }
            8 => {
                let earlier = dice.below(history.len());
                self.clone_from(&history[earlier]);
                format!("go back to state {earlier}")
            }
            _ => String::new(),
        }
    }

    fn write(&self, trial: &Trial) {
        if trial.path("s").exists() {
            fs::remove_dir_all(trial.path("s")).unwrap();
        }
        trial.write("s/Makefile", MAKEFILE);
        trial.write("s/CMakeLists.txt", CMAKE_LISTS);
        for (path, text) in &self.files {
            trial.write_bytes(&format!("s/{path}"), text);
        }
        for (path, target) in &self.links {
            symlink(target, trial.path("s").join(path)).unwrap();
        }
    }
}

fn compare_after_each_change(trial: &Trial, tool: &str) {
    let (seed, changes) = (setting("ENGINE_TEST_SEED", 1), setting("ENGINE_TEST_CHANGES", 12));
    // Each tool gets changes of its own.
    let mut dice = Dice(seed << 8 | tool.len() as u64);
    let mut history = vec![State::first(&mut dice)];
    history[0].write(trial);
    trial.checked();
    let (mut run, mut reused) = (0, 0);
    while history.len() as u64 <= changes {
        let mut state = history.last().unwrap().clone();
        let what = state.change(&mut dice, &history);
        if history.last() == Some(&state) {
            continue;
        }
        println!("{tool}, state {}: {what}", history.len());
        state.write(trial);
        let report = trial.checked();
        let counts = report.steps("app");
        assert!(counts.0 == 0 || !history.contains(&state), "a known state ran steps:\n{}", report.stderr);
        (run, reused) = (run + counts.0, reused + counts.1);
        history.push(state);
    }
    println!("{tool}, seed {seed}: {changes} changes, {run} steps run, {reused} reused");
    assert!(run > 0 && reused >= changes, "{run} steps run, {reused} reused");
}

#[test]
fn under_make() {
    let trial = Trial::new();
    trial.script(&["cc", "make"], "make -j$JOBS; cp libapp.so src/*.d $out");
    compare_after_each_change(&trial, "make");
}

#[test]
fn under_cmake() {
    let trial = Trial::new();
    trial.stage("cmake", &["cc", "cmake", "ninja"], r#"build_type = "None""#);
    compare_after_each_change(&trial, "CMake");
}
