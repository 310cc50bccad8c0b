//! What a finished command printed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Child;

use serde_json::Value;

pub struct Done {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    #[track_caller]
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let done =
            Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) };
        assert!(!done.stderr.contains("panicked at"), "{}", done.stderr);
        done
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn saying(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in:\n{}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn report(self) -> Report {
        Report { json: serde_json::from_str(&self.stdout).unwrap(), stderr: self.stderr }
    }
}

/// What `realize --json` printed.
pub struct Report {
    pub json: Value,
    pub stderr: String,
}

impl Report {
    /// The one output.
    #[track_caller]
    pub fn path(&self) -> PathBuf {
        let outputs = self.json["outputs"].as_object().unwrap();
        assert_eq!(outputs.len(), 1, "{outputs:?}");
        outputs.values().next().unwrap().as_str().unwrap().into()
    }

    /// A file of the one output, trimmed.
    #[track_caller]
    pub fn text(&self, file: &str) -> String {
        std::fs::read_to_string(self.path().join(file))
            .unwrap_or_else(|error| panic!("{file}: {error}"))
            .trim()
            .to_owned()
    }

    /// The sorted names at the top of the one output.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .path()
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// The sorted names of the stages with this status.
    pub fn having(&self, status: &str) -> Vec<String> {
        self.field("status").into_iter().filter(|(_, found)| found == status).map(|(name, _)| name).collect()
    }

    pub fn built(&self) -> Vec<String> {
        self.having("built")
    }

    /// How many of a stage's steps were run, and how many reused.
    #[track_caller]
    pub fn steps(&self, stage: &str) -> (u64, u64) {
        let counts = &self.field("steps")[stage];
        (counts["run"].as_u64().unwrap(), counts["reused"].as_u64().unwrap())
    }

    /// One field of each stage, by the stage's name.
    pub fn field(&self, field: &str) -> BTreeMap<String, Value> {
        let stages = self.json["stages"].as_array().unwrap();
        stages
            .iter()
            .map(|stage| (stage["name"].as_str().unwrap().to_owned(), stage[field].clone()))
            .collect()
    }
}

/// For comparing with [`Report::built`].
pub const NOTHING: [&str; 0] = [];
