//! After each random change to a C project, engine must give the bytes of a clean build with the plain tools.
//!
//! `ENGINE_TEST_SEED` picks the changes, and `ENGINE_TEST_CHANGES` says how many each test makes.

mod site;
mod state;

use std::collections::BTreeMap;

use self::site::Site;
use self::state::State;
use crate::support::{Dice, Done, Project, repository, setting};

/// Objects name the paths at which they were built, so the plain tools get those that a stage has.
const PLAIN: &str = r#"
    rm -rf ../expected; mkdir ../expected
    bwrap --ro-bind /usr /usr --ro-bind /etc /etc --ro-bind /bin /bin --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 \
        --dev /dev --tmpfs /tmp --bind . /build --bind ../expected /engine/app --chdir /build \
        env -i PATH=/usr/bin:/bin $(cat variables) bash -ec "$SCRIPT" > /dev/null"#;

struct Builder {
    /// The function, and the tools beside the compilers.
    definition: (&'static str, &'static str),
    /// Builds and installs the project without engine.
    plain: String,
    /// Builds it in its own folder, as a user might between two runs of engine.
    in_place: &'static str,
}

struct Comparison {
    project: Project,
    site: Site,
    builder: Builder,
    tally: BTreeMap<&'static str, u64>,
}

impl Comparison {
    fn new(builder: Builder) -> Self {
        let (project, (function, tools)) = (Project::new().with_path("/usr/bin"), builder.definition);
        project.define(&format!(
            "env = dict([it.split('=') for it in read(source('s/variables')).split(' ')])\n\
             default = {function}('app', source('s'), env = env, steps = ['gen'], tools = host_tools('gcc', 'clang', {tools}))"
        ));
        Self { site: Site::new(&project), project, builder, tally: BTreeMap::new() }
    }

    fn lay_out(&self, state: &State, folder: &str) -> Project {
        let project = self.project.with_variable("FROM", repository().join("tests/differential"));
        project.sh(&format!(r#"rm -rf {folder}; cp -R "$FROM" {folder}"#));
        state.write(&State::default(), &project.within(folder));
        project.within(folder)
    }

    fn count(&mut self, what: &'static str, times: u64) {
        *self.tally.entry(what).or_default() += times;
    }

    /// A build that meets with an accident may fail, but must not succeed with other bytes.
    fn check(&mut self, state: &State, dice: &mut Dice, is_first: bool) {
        self.lay_out(state, "../clean").with_variable("SCRIPT", &self.builder.plain).sh(PLAIN);
        let accident = match dice.below(8) {
            0 if !is_first => self.site.kill_a_compiler(dice).map(|done| ("with a killed compiler", done)),
            1 if !is_first => self.site.fill_the_disk(dice).map(|done| ("with a briefly full disk", done)),
            _ => None,
        };
        if let Some((what, done)) = accident {
            println!("{what}: status {:?}", done.status);
            self.count(what, 1);
            match done.status {
                Some(0) => self.assert_same(&done.stderr),
                status => assert!(matches!(status, Some(1 | 2)), "{status:?}: {}", done.stderr),
            }
        }
        let report = Done::of(self.site.start()).expect(0).report();
        self.assert_same(&report.stderr);
        if !report.built().is_empty() {
            let (run, reused) = report.steps("app");
            self.count("steps run", run);
            self.count("steps reused", reused);
        }
    }

    fn assert_same(&self, said: &str) {
        let difference = self.project.sh("test -s ../expected/app; diff -r ../expected ../got || true");
        assert!(difference.is_empty(), "{difference}\n{said}");
    }
}

fn compare_after_each_change(name: &str, builder: Builder) {
    let (seed, changes) = (setting("ENGINE_TEST_SEED", 1), setting("ENGINE_TEST_CHANGES", 10));
    // Each builder gets changes of its own.
    let (mut dice, mut comparison) = (Dice(seed << 8 | name.len() as u64), Comparison::new(builder));
    let mut history = vec![State::first(&mut dice)];
    let folder = comparison.lay_out(&history[0], "s");
    comparison.check(&history[0], &mut dice, true);
    while history.len() as u64 <= changes {
        let before = history.last().unwrap();
        let mut state = before.clone();
        let (kind, object) = state.change(&mut dice, &history);
        if state == *before {
            continue;
        }
        match dice.below(10) {
            0 => {
                comparison
                    .lay_out(before, "s")
                    .with_variable("C_INCLUDE_PATH", folder.path("left"))
                    .sh(comparison.builder.in_place);
                comparison.count("after a build in place", 1);
            }
            1 => drop(comparison.lay_out(before, "s")),
            _ => {}
        }
        println!("{name}, state {}: {kind}: {object}", history.len());
        state.write(before, &folder);
        comparison.count(kind, 1);
        comparison.check(&state, &mut dice, false);
        history.push(state);
    }
    println!("{name}, seed {seed}: {changes} changes, no difference: {:#?}", comparison.tally);
    assert!(comparison.tally["steps reused"] >= changes);
}

fn cmake(generator: &str, tools: &'static str, in_place: &'static str) -> Builder {
    let plain = format!(
        "cmake -S /build -B /tmp/engine.cmake -G '{generator}' -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=/engine/app
        cmake --build /tmp/engine.cmake; cmake --install /tmp/engine.cmake"
    );
    Builder { definition: ("cmake", tools), plain, in_place }
}

#[test]
fn under_make() {
    let plain = "make install PREFIX=/engine/app".to_owned();
    let builder = Builder { definition: ("make_project", "'make'"), plain, in_place: "make app notes.out" };
    compare_after_each_change("make", builder);
}

#[test]
fn under_cmake_with_make() {
    compare_after_each_change("CMake with make", cmake("Unix Makefiles", "'cmake', 'make'", "cmake .; make"));
}

#[test]
fn under_cmake_with_ninja() {
    compare_after_each_change(
        "CMake with ninja",
        cmake("Ninja", "'cmake', 'ninja'", "cmake -GNinja .; ninja"),
    );
}
