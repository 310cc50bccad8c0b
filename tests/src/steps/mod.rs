//! Steps inside a stage are reused when they may be, and the result is always that of `steps = False`.

use std::cell::Cell;
use std::ops::Deref;

use crate::support::{Project, Report};

mod accidents;
mod cmake;
mod compilers;
mod configure;
mod differential;
mod exceptions;
mod head_start;
mod meson;
mod room;
mod scripts;
mod sharing;
mod shortcut;
mod tracing;
mod unkept;

/// A project whose one stage, `app`, is built from the folder `s`.
struct Trial {
    project: Project,
    builds: Cell<u32>,
}

impl Deref for Trial {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Trial {
    fn new() -> Self {
        Self { project: Project::new(), builds: Cell::new(0) }
    }

    /// `gen` and `gen.py` are steps, beside the usual ones.
    fn stage(&self, function: &str, tools: &[&str], arguments: &str) {
        let tools = if tools.is_empty() { String::new() } else { format!("host_tools(*{tools:?})") };
        self.define(&format!(
            r#"
            steps = ["gen", "gen.py"] if option("steps", True) else False
            default = {function}(name = "app", src = source("s"), tools = [{tools}], steps = steps, {arguments})
            "#
        ));
    }

    fn script(&self, tools: &[&str], script: &str) {
        self.stage("derivation", tools, &format!("script = {script:?}"));
    }

    /// The step `./gen`.
    fn generator(&self, body: &str) {
        self.write_program("s/gen", &format!("#!/bin/bash\n{body}\n"));
    }

    /// Gives the stage a new key, through a file that no step reads and whose size stays the same.
    fn unsettle(&self) {
        self.builds.set(self.builds.get() + 1);
        self.write("s/serial", &format!("{:08}", self.builds.get()));
    }

    #[track_caller]
    fn build(&self, flags: &[&str]) -> Report {
        self.unsettle();
        let report = self.realize(&[&["-v", "--no-link"], flags].concat());
        assert_eq!(report.built(), ["app"]);
        report
    }

    #[track_caller]
    fn reference(&self) -> Report {
        let report = self.build(&["--set", "steps=false"]);
        assert_eq!(report.steps("app"), (0, 0));
        report
    }

    /// Builds with steps, which must give what a build without them gives.
    #[track_caller]
    fn checked(&self) -> Report {
        let report = self.build(&[]);
        self.assert_same(&report, &self.reference());
        report
    }

    /// As [`Self::checked`], with so many steps run and so many reused.
    #[track_caller]
    fn expect(&self, run: u64, reused: u64) -> Report {
        let report = self.checked();
        assert_eq!(report.steps("app"), (run, reused), "{}{}", report.stderr, self.read("engine.star"));
        report
    }

    /// The stage's one step is run twice in a row, for this reason.
    #[track_caller]
    fn never_kept(&self, reason: &str) {
        let reference = self.reference();
        for _ in 0..2 {
            let report = self.build(&[]);
            self.assert_same(&report, &reference);
            assert_eq!(report.steps("app"), (1, 0), "{reason}: {}", report.stderr);
            let says_why = |line: &str| line.contains("is not kept") && line.contains(reason);
            assert!(report.stderr.lines().any(says_why), "{reason:?} is not in:\n{}", report.stderr);
        }
    }

    /// A CMake project with no language, whose configure run is its only step.
    fn lists(&self, body: &str) {
        self.write(
            "s/CMakeLists.txt",
            &format!("cmake_minimum_required(VERSION 3.18)\nproject(app NONE)\n{body}\n"),
        );
        self.script(&["cmake", "ninja"], "cmake -GNinja -S . -B /tmp/b; cp /tmp/b/o $out");
    }

    #[track_caller]
    fn assert_same(&self, report: &Report, reference: &Report) {
        if report.field("digest") != reference.field("digest") {
            let paths = self.with_variable("A", report.path()).with_variable("B", reference.path());
            let difference = paths.sh(r#"diff -r --no-dereference "$A" "$B" || true"#);
            panic!("steps changed the output:\n{difference}\n{}{}", report.stderr, self.read("engine.star"));
        }
    }
}
