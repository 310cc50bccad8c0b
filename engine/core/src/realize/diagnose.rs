//! Turns the end of a failed stage's log into a cause and a hint.

use engine_base::{Problem, problem};
use engine_sandbox::setup::Exit;
use engine_sandbox::sought::{self, Sought};
use engine_store::Costless;
use nix::sys::signal::Signal;
use regex_lite::Regex;

use super::Session;
use super::advice::{self, Advice, advise};
use crate::keying::{Inputs, Places};
use crate::model::{Request, Stage};
use crate::run::{Run, Runner, ScriptFailed};

const SHOWN_LINES: usize = 20;
const SEARCHED_LINES: usize = 400;
const MOST_HIDDEN: usize = 8;

const SILENT: &str = "it printed nothing; start the script with `set -x` to see each command";

/// How compilers, shells and make report a child that got `SIGKILL`.
const KILLED: &str = r"\bKilled\b(?: signal|$|  )|signal 9\b|Error 137$";
const OUT_OF_MEMORY: &str =
    r"(?i)out of memory|memory exhausted|std::bad_alloc|^MemoryError|Cannot allocate memory";
const OFFLINE: &str = r"Could not resolve host|Temporary failure in name resolution|Network is unreachable|Name or service not known";

/// A pattern in a log, and a hint in which `$1` stands for what the pattern's group matched.
const HINTS_OF_HOST_TOOLS: &[(&str, &str)] = &[
    (
        r"([\w.+-]+): (?:command )?not found$",
        "`$1` is not among this stage's tools; add host_tools(\"$1\") to `tools`",
    ),
    (
        r"^(?:/usr/bin/env|env|make(?:\[\d+\])?): ['‘]?([\w.+-]+)['’]?: No such file or directory$",
        "`$1` is not among this stage's tools; add host_tools(\"$1\") to `tools`",
    ),
    (r"No CMAKE_C_COMPILER could be found", "the stage has no C compiler; add host_tools(\"cc\") to `tools`"),
    (
        r"No CMAKE_CXX_COMPILER could be found",
        "the stage has no C++ compiler; add host_tools(\"c++\") to `tools`",
    ),
    (
        r"CMake was unable to find a build program",
        "the stage has neither ninja nor make; add host_tools(\"ninja\") to `tools`",
    ),
    (
        r"cannot find -l([\w.+-]+)",
        "the library `$1` is not in the sandbox; if the host has it, add `libraries = [\"$1\"]` to host_tools",
    ),
    (
        r"fatal error: '?([\w./+-]+\.h(?:pp)?)(?:: No such file|' file not found)",
        "`$1` is not in the sandbox; add it to `src` or `inputs`, or take its library from host_tools(…, libraries = […]) or pinned_tools(…, conda = […])",
    ),
    (
        r"(lib[\w.+-]+): cannot open shared object file",
        "`$1` is not in the sandbox, or not on a run path; if the host has it, add `libraries = [\":$1\"]` to host_tools",
    ),
];

/// The same, for what no change to `host_tools` mends.
const OTHER_HINTS: &[(&str, &str)] = &[
    (
        r"CUDA_HOME environment variable is not set|No CMAKE_CUDA_COMPILER could|Failed to find nvcc",
        "the stage has no CUDA toolkit; put cuda_tools() in `tools`",
    ),
    (
        r"Read-only file system",
        "a stage writes only to /build, $$out, /tmp and $$HOME; a tree in `src` is writable",
    ),
    (
        r"does not work under ptrace|(?i:ptrace|PTRACE_\w+).*Operation not permitted",
        "engine traces a stage to reuse its steps, and a process can have one tracer; set `steps = False`",
    ),
    (r"\b(?:OUT|Out): unbound variable$", "the output folder is `$$out`, in lower case"),
    (
        r"/engine/[\w.+-]+: Is a directory$",
        "`$$out` is a folder; write to a file in it, such as `$$out/name`",
    ),
    (
        r"\b([^O\W]\w*|O\w{3,}): unbound variable$",
        "the caller's variables are not visible; pass `$1` in `env`, for instance from an `option`",
    ),
    (r"\$'[^']*\\r'|\^M: bad interpreter", "a script has Windows line ends; save it with LF"),
];

/// What the host has and the sandbox hid. That which the log complains of comes first.
fn hidden(inputs: &Inputs, stage: &Stage, run: &Run, log: &[u8], is_offline: bool) -> Vec<Advice> {
    let mut said = sought::in_log(log, true);
    said.extend(is_offline.then_some(Sought::Network));
    let wants = &said | &run.report().wants;
    let mut advice = advise(inputs, stage, run.request, &wants);
    let is_answered = |sought: &&Sought| advice.iter().any(|it| it.sought.contains(sought));
    let lacking = said.iter().filter(|it| !is_answered(it)).filter_map(|it| advice::lacking(stage, it));
    advice.extend(Vec::from_iter(lacking));
    advice.sort_by_key(|advice| !advice.sought.iter().any(|sought| said.contains(sought)));
    advice.truncate(MOST_HIDDEN);
    advice
}

/// For the error of a run.
pub(crate) fn failure(
    session: &Session,
    runner: &Runner,
    stage: &Stage,
    run: &Run,
    error: &anyhow::Error,
) -> Problem {
    let inputs = &session.inputs;
    let Some(&ScriptFailed(exit)) = error.downcast_ref() else { return Problem::of(error).at(&stage.origin) };
    let (places, log, memory_ran_out) =
        (Places::new(inputs, stage), run.log.bytes(), runner.room.has_run_out());
    let name = &stage.name;
    let mut problem = match exit {
        Exit::Status(status) => {
            let signal = Signal::try_from(status - 128)
                .or_miss()
                .map_or(String::new(), |signal| format!(" ({signal})"));
            problem!("stage `{name}` failed with exit status {status}{signal}")
        }
        Exit::TimedOut(limit) => problem!("stage `{name}` timed out after {} s", limit.as_secs_f64())
            .hint("raise its `timeout`, or find what it waits for"),
    };
    let text = String::from_utf8_lossy(&log);
    let mut lines: Vec<&str> = text.trim_end().lines().rev().take(SEARCHED_LINES).collect();
    lines.reverse();
    let says = |pattern: &str| {
        let pattern = Regex::new(pattern).expect("the patterns are valid");
        lines.iter().any(|line| pattern.is_match(line))
    };
    let was_killed = exit == Exit::Status(128 + libc::SIGKILL) || says(KILLED);
    if was_killed || says(OUT_OF_MEMORY) {
        problem.message += match (was_killed, memory_ran_out) {
            (true, true) => ": the kernel killed a process of it for lack of memory",
            (true, false) => ": a process of it was killed, most likely for lack of memory",
            (false, _) => ": it ran out of memory",
        };
        problem = problem.hint(
            "set or raise its `memory_per_job`, as in \"4G\", so that fewer jobs run at once; or lower `-j`",
        );
    }
    if run.request.weak.is_some() && says("Permission denied") {
        problem = problem.hint("the weak sandbox closes /tmp and your own files; write to $TMPDIR, and name what the stage reads");
    }
    let mut hidden = hidden(inputs, stage, run, &log, says(OFFLINE));
    let unlisted = run.unlisted.lock().unwrap();
    if !unlisted.is_empty() {
        hidden.retain(|it| it.sought != [Sought::Network]);
        let (addresses, line) =
            (advice::addresses(&unlisted), advice::downloads_line(run.request, &unlisted));
        problem = problem
            .hint(format!("it tried to download {addresses}; to allow and pin that, give the stage {line}"));
    }
    problem.hints.extend(hidden.iter().map(Advice::hint));
    let is_answered = |name: &str| hidden.iter().flat_map(|it| &it.sought).any(|it| it.name() == name);
    problem.hints.extend((session.plugins.hint)(&lines));
    let mut needs_host = hidden.iter().any(|it| it.is_of_host);
    for row @ (pattern, hint) in HINTS_OF_HOST_TOOLS.iter().chain(OTHER_HINTS) {
        let pattern = Regex::new(pattern).expect("the patterns are valid");
        if let Some(found) = lines.iter().rev().find_map(|line| pattern.captures(line))
            && !found.get(1).is_some_and(|name| is_answered(name.as_str()))
        {
            let mut text = String::new();
            found.expand(hint, &mut text);
            problem = problem.hint(text);
            needs_host |= HINTS_OF_HOST_TOOLS.contains(row);
        }
    }
    if let Some(tools) = advice::conda_of(stage)
        && needs_host
    {
        problem =
            problem.hint(format!("or, to keep it pinned, add its package to `conda` in `{}`", tools.name));
    }
    let shorten = |line: &&str| match line.char_indices().nth(400) {
        Some((end, _)) => format!("{}…", places.in_line(&line[..end])),
        None => places.in_line(line).into_owned(),
    };
    // Parallel builds and long template traces push the first error out of the last lines.
    let tail = lines.len().saturating_sub(SHOWN_LINES);
    let is_error = |line: &&str| line.contains("error:") || line.starts_with("CMake Error");
    if let Some(first) = lines.iter().position(is_error).filter(|first| *first < tail) {
        let end = tail.min(first + 5);
        problem
            .excerpt
            .extend(lines[first..end].iter().map(shorten).chain((end < tail).then(|| "…".to_owned())));
    }
    problem.excerpt.extend(lines[tail..].iter().map(shorten));
    // What the recipe was doing, if the script was one of its own.
    let doing = error.chain().take_while(|it| !it.is::<ScriptFailed>()).map(|it| format!("{it}: "));
    problem.message = doing.chain([problem.message]).collect();
    problem.hints.extend(lines.is_empty().then(|| where_to_look(stage, run.request, Some(SILENT))));
    problem.at(&stage.origin)
}

/// The last hint for a script that has failed. With no `advice`, it names the log.
pub(super) fn where_to_look(stage: &Stage, request: &Request, advice: Option<&str>) -> String {
    let address = stage.address();
    let log = advice.map_or_else(|| format!("`engine log {address}` shows the whole log"), str::to_owned);
    let has_sandbox = request.builtin.is_none() && request.weak.is_none();
    if has_sandbox { format!("{log}; `engine shell {address}` opens its sandbox") } else { log }
}
