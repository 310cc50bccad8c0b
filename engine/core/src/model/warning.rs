//! Every warning of this crate, and its words.

use std::fmt::Display;

use engine_base::{Origin, Problem};

/// Each crate that warns has one type of this kind.
pub trait Warns: Display {}

impl Warns for Warning<'_> {}

#[derive(Debug, thiserror::Error)]
pub enum Warning<'a> {
    /// What a definition has passed to `warn`.
    #[error("{0}")]
    Said(&'a str),
    #[error("{0}; making it again")]
    Damage(String),

    #[error(
        "stage `{stage}` left `$out` empty\n  --> {origin}\nhint: if that is meant, give the stage `without = [\"output\"]`"
    )]
    EmptyOutput { stage: &'a str, origin: &'a Origin },
    #[error(
        "stage `{stage}` {what}, and went on without it\n  --> {origin}\nhint: {how}\n\
         hint: if it is left out on purpose, give the stage `without = {without:?}`"
    )]
    Missed { stage: &'a str, origin: &'a Origin, what: String, how: String, without: Vec<String> },
    #[error("stage `{stage}`: {text}\nhint: if that is meant, give the stage `without = {without:?}`")]
    Gap { stage: &'a str, text: &'a str, without: Vec<String> },
    /// What a built-in action has said of its output.
    #[error("stage `{stage}`: {text}")]
    Caveat { stage: &'a str, text: &'a str },
    #[error(
        "stage `{0}` uses `-march=native` or a flag like it, or reads /proc/cpuinfo, so its output may not run on \
         another CPU, and is reused only on this model"
    )]
    Native(&'a str),
    #[error(
        "stage `{0}` uses `-march=native` or a flag like it, and the executor has another CPU, so it is built here"
    )]
    NativeOnExecutor(&'a str),
    #[error("the executor did not cancel stage `{0}`, which may go on running there")]
    NotCancelled(&'a str),
    #[error("steps run here for a while, since the executor does not run them: {}", .0.with_hints())]
    StepsStay(Problem),
    #[error(
        "a step of stage `{0}` was killed for lack of memory, so the stage starts again with fewer at a \
         time; those that had finished are replayed"
    )]
    Crowded(&'a str),
    #[error("commands of stage `{0}` may be missing: {1}")]
    CommandsMissing(&'a str, &'static str),

    #[error("building without steps, so a changed stage is redone whole: {}", .0.with_hints())]
    NoSteps(&'a engine_base::Problem),
    #[error("stages see folders in the file system's own order, which may shape their outputs: {0}")]
    NoOrder(&'a engine_base::Problem),
    #[error(
        "the weak sandbox is in use, so results are not hermetic: a stage can read this machine's programs, \
         libraries and headers, and is not rebuilt when one that it did not name changes"
    )]
    WeakSandbox,
    #[error(
        "this kernel has no Landlock, so a stage can also read and change your files, and use the network"
    )]
    NoLandlock,
    #[error("what comes from the weak sandbox is not pushed")]
    WeakNotPushed,

    #[error("the conda package `{package}` has a {moment} script, which is not run")]
    PackageScript { package: &'a str, moment: &'a str },
    #[error(
        "`{toolchain}` has the build of `{name}` that is for the CPU alone\n\
         hint: write \"{name}={version}=*cuda*\" for a CUDA build, or \"{name}=*=*cpu*\" to end this warning"
    )]
    CpuBuild { toolchain: &'a str, name: &'a str, version: String },

    #[error("the cache {0} {1}")]
    Cache(&'a str, Complaint<'a>),
}

/// Finishes "the cache …".
#[derive(Debug, thiserror::Error)]
pub enum Complaint<'a> {
    #[error("has a damaged file, {0}, so what it holds is built here\nhint: delete it there, and push again")]
    Damaged(&'a str),
    #[error("has lost {0}, so what it held is built here")]
    Lost(&'a str),
    #[error(
        "has {what}, but signed by {signer}, which you do not trust\n\
         hint: if you know whose key that is, add it with `--trust`"
    )]
    Stranger { what: &'a str, signer: String },
    #[error(
        "has stage `{stage}`, but built with other tools than this machine's: {tools}\n  --> {origin}\n\
         hint: `pinned_tools` with conda packages gives every machine the same compiler and shell"
    )]
    OtherTools { stage: &'a str, origin: &'a Origin, tools: String },
    #[error("is not used: {}", .0.with_hints())]
    Unusable(Problem),
    #[error("may be refusing to let you read: {}", .0.with_hints())]
    Doubtful(Problem),
    #[error("did not take stage `{stage}`: {}", .problem.with_hints())]
    Refused { stage: &'a str, problem: Problem },
}
