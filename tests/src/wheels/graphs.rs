//! Random graphs of libraries. Each call must give from the installed wheel what the plain loader gave where
//! the files were built.
//!
//! `ENGINE_TEST_GRAPHS` sets their number, and `ENGINE_TEST_SEED` chooses others.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Wheel, package};
use crate::support::{Dice, setting};

const GRAPHS_IN_A_WHEEL: u64 = 10;
/// The wheel holds the first two.
const FOLDERS: [&str; 5] = ["in", "in/sub", "a", "b", "c/lib"];

/// Loads each library that it is given in turn, and calls the function of the last argument in it.
const CALLER: &str = r#"
    #include <dlfcn.h>
    #include <stdio.h>
    int main(int count, char **words) {
        for (int at = 1; at < count - 1; at++) {
            void *library = dlopen(words[at], RTLD_NOW);
            if (!library) return puts("fails"), 0;
            printf("%u ", ((unsigned (*)(void))dlsym(library, words[count - 1]))());
        }
        puts("");
    }
"#;

/// Puts code straight after the program headers, as `ld --rosegment` does.
const CODE_FIRST: &str =
    "SECTIONS { .init : { KEEP(*(SORT_NONE(.init))) } } INSERT AFTER .note.gnu.build-id;";
const LINKERS: [&str; 6] = [
    "-fuse-ld=bfd",
    "-fuse-ld=gold",
    "-fuse-ld=lld",
    "-Wl,-z,noseparate-code -Wl,-T,/build/code-first.ld",
    "-Wl,--hash-style=sysv,--build-id=none -Wl,-z,max-page-size=65536",
    "-fuse-ld=lld -Wl,--no-rosegment,-z,now",
];

/// What all libraries of one name share. One needs only later names, so there is no circle.
struct Name {
    function: String,
    has_soname: bool,
    has_versions: bool,
    folders: Vec<&'static str>,
}

struct Graph<'a> {
    dice: &'a mut Dice,
    top: String,
    names: Vec<Name>,
    /// Whether libraries may count on the run path of the first file, which then needs all that the wheel holds.
    inherits: bool,
    script: String,
    /// Each a command, in the folder `in`.
    calls: Vec<String>,
}

fn is_held(folder: &str) -> bool {
    folder.starts_with("in")
}

impl<'a> Graph<'a> {
    fn new(dice: &'a mut Dice, number: u64) -> Self {
        let inherits = dice.below(2) == 0;
        let mut names = Vec::new();
        for rank in 0..3 + dice.below(4) {
            let mut folders = vec![if rank == 0 { "in" } else { dice.pick(&FOLDERS) }];
            let twin = dice.pick(&FOLDERS);
            let may_have_twin =
                rank > 0 && twin != folders[0] && !(inherits && (is_held(twin) || is_held(folders[0])));
            folders.extend((may_have_twin && dice.below(2) == 0).then_some(twin));
            let (has_soname, has_versions) = (dice.below(3) > 0, dice.below(3) == 0);
            names.push(Name { function: format!("g{number}n{rank}"), has_soname, has_versions, folders });
        }
        let mut graph = Self {
            dice,
            top: format!("g{number}"),
            names,
            inherits,
            script: String::new(),
            calls: Vec::new(),
        };
        for rank in (0..graph.names.len()).rev() {
            graph.names[rank].folders.clone().into_iter().for_each(|folder| graph.library(rank, folder));
        }
        graph.program();
        graph
    }

    /// The code that calls some later libraries, and the flags that link them.
    fn needs(&mut self, rank: usize, folder: &str) -> (String, String) {
        let (mut sum, mut flags, mut run_path) = (String::new(), String::new(), Vec::new());
        let counts_on_first = self.inherits && rank > 0 && self.dice.below(2) == 0;
        let passes_on = self.inherits && rank == 0;
        for name in &self.names[rank + 1..] {
            let other = self.dice.pick(&name.folders);
            if self.dice.below(2) == 0 || (passes_on && is_held(other)) {
                write!(sum, "unsigned {0}(void); sum = sum * 31 + {0}(); ", name.function).unwrap();
                write!(flags, " -L$out/{}/{other} -l{}", self.top, name.function).unwrap();
                run_path.extend((!counts_on_first).then_some(other));
            }
        }
        run_path.extend(FOLDERS.iter().filter(|_| passes_on));
        for _ in 0..run_path.len() {
            let other = run_path.swap_remove(self.dice.below(run_path.len()));
            let up = "/..".repeat(folder.split('/').count());
            match self.dice.below(3) {
                0 => write!(flags, " -Wl,-rpath,$out/{}/{other}", self.top),
                1 => write!(flags, " -Wl,-rpath,'$ORIGIN{up}/{other}'"),
                _ => write!(flags, " -Wl,-rpath,/nowhere:'${{ORIGIN}}{up}/{other}/'"),
            }
            .unwrap();
        }
        let is_inherited = passes_on || counts_on_first || self.dice.below(2) == 0;
        let kind = if is_inherited { "--disable-new-dtags" } else { "--enable-new-dtags" };
        (
            sum,
            format!(
                "-Wl,--no-as-needed,--allow-shlib-undefined,{kind}{flags} {}",
                self.dice.pick(&["", "-g", "-s"])
            ),
        )
    }

    fn library(&mut self, rank: usize, folder: &str) {
        let (sum, flags) = self.needs(rank, folder);
        let Name { function, has_soname, has_versions, .. } = &self.names[rank];
        // The count shows a library that is loaded twice.
        let code = format!(
            "unsigned {function}(void) {{ static unsigned calls; unsigned sum = {} + calls++; {sum}return sum; }}",
            self.dice.below(1 << 20)
        );
        let (at, plain) = (format!("$out/{}/{folder}", self.top), format!("lib{function}.so"));
        let (mut own, mut names) = (String::new(), vec![plain.clone()]);
        if *has_soname {
            own += &format!(" -Wl,-soname,{plain}.1");
            names.push(format!("{plain}.1"));
            names.extend((self.dice.below(2) == 0).then(|| format!("{plain}.1.2")));
        }
        if *has_versions {
            writeln!(self.script, "echo 'V_{function} {{ global: {function}; local: *; }};' > versions")
                .unwrap();
            own += " -Wl,--version-script,versions";
        }
        let (real, linker) = (names.last().unwrap(), self.dice.pick(&LINKERS));
        writeln!(self.script, "mkdir -p {at}; echo '{code}' | cc -xc - -xnone -shared -fPIC {linker}{own} {flags} -o {at}/{real}").unwrap();
        for pair in names.windows(2) {
            writeln!(self.script, "ln -s {} {at}/{}", pair[1], pair[0]).unwrap();
        }
        if is_held(folder) {
            let paths: Vec<_> = names.iter().map(|name| format!(".{}/{name}", &folder[2..])).collect();
            self.calls.push(format!("$CALL {} {function}", paths.join(" ")));
        }
    }

    fn program(&mut self) {
        let (sum, flags) = self.needs(0, "in");
        let kind =
            self.dice.pick(&["-pie -fPIE", "-no-pie", "-no-pie -fuse-ld=gold", "-pie -fPIE -fuse-ld=lld"]);
        let code = format!(
            r#"int printf(const char *, ...); int main() {{ unsigned sum = 1; {sum}printf("%u\n", sum); }}"#
        );
        writeln!(self.script, "echo '{code}' | cc -xc - -xnone {kind} {flags} -o $out/{}/in/tool", self.top)
            .unwrap();
        self.calls.push("./tool".into());
    }
}

#[test]
fn each_call_gives_the_same_answer_before_repair_and_from_the_wheel() {
    let (seed, count) =
        (setting("ENGINE_TEST_SEED", 1), setting("ENGINE_TEST_GRAPHS", 2 * GRAPHS_IN_A_WHEEL));
    let project = package("");
    project.write("build/caller.c", CALLER);
    project.write("build/code-first.ld", CODE_FIRST);
    project.sh("cc build/caller.c -o ../caller -ldl");
    let (mut compared, mut excused) = (0, 0);
    for first in (0..count).step_by(GRAPHS_IN_A_WHEEL as usize) {
        let dice = &mut Dice(seed << 32 | first);
        let (mut script, mut calls, mut contents) = (String::new(), String::new(), String::new());
        for number in first..count.min(first + GRAPHS_IN_A_WHEEL) {
            let graph = Graph::new(dice, number);
            script += &graph.script;
            for call in &graph.calls {
                writeln!(
                    calls,
                    r#"echo "g{number} {}: $(cd "$1"/g{number}/in; {call} 2>&1)""#,
                    call.replace("$CALL ", "")
                )
                .unwrap();
            }
            write!(contents, "'ops/g{number}/in': pick(built, 'g{number}/in'), ").unwrap();
        }
        project.write("build/make.sh", &script);
        project.write("build/calls.sh", &calls);
        project.define(&format!(
            "built = derivation('built', src = source('build'), tools = host_tools('cc', 'ld.gold', 'ld.lld'), steps = False,
                 script = 'bash -e make.sh; cc caller.c -o caller -ldl; CALL=$PWD/caller bash calls.sh $out > $out/answers')\n\
             default = wheel('wheel', {{{contents}}}, strip = {})",
            dice.pick(&["True", "False"])
        ));
        let answers = |text: String| -> BTreeMap<_, _> {
            text.lines()
                .map(|line| line.split_once(": ").unwrap())
                .map(|(a, b)| (a.to_owned(), b.trim().to_owned()))
                .collect()
        };
        let before = answers(project.realize(&["built"]).text("answers") + " ");
        let (warnings, wheel) = (project.realize(&[]).stderr, Wheel::of(&project));
        let after = answers(project.with_variable("WHEEL", &wheel.path).sh(
            r#"rm -rf ../site; python3 -m pip install -q --no-index --target ../site "$WHEEL" 2> /dev/null
               CALL=$PWD/../caller bash build/calls.sh ../site/ops"#,
        ));
        // A library that counts on another's run path did not load by itself before.
        for (call, answer) in before.iter().filter(|(_, answer)| *answer != "fails") {
            let graph = format!("ops/{}/", call.split(' ').next().unwrap());
            let is_said = warnings.lines().any(|line| line.starts_with("warning") && line.contains(&graph));
            assert!(answer.starts_with(char::is_numeric), "{call}: {answer}");
            assert!(
                after[call] == *answer || is_said,
                "seed {seed}, {call}: {answer}, then {}\n{script}",
                after[call]
            );
            (compared, excused) = (compared + 1, excused + u64::from(after[call] != *answer));
        }
    }
    eprintln!("{count} graphs, {compared} calls, {excused} with another answer and a warning");
    assert!(compared >= 2 * count && excused * 50 <= compared, "{compared} calls, {excused} excused");
}
