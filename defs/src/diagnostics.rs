//! Turns Starlark's errors into problems that name a line of the user's and a remedy.

use engine_base::{Problem, text};
use engine_core::realize::StageFailed;
use starlark::ErrorKind;
use starlark::codemap::FileSpan;
use starlark::docs::{DocItem, DocMember};

use crate::context::{Context, TIME_LIMIT};
use crate::limits::{MEMORY_HINT, out_of_memory};
use crate::loader::{GLOBALS, STD};

/// `file` is the one that was being evaluated.
pub(crate) fn explain(context: &Context, file: &str, error: starlark::Error) -> anyhow::Error {
    let calls = error.call_stack().frames.iter().rev();
    let spans = error.span().into_iter().chain(calls.filter_map(|call| call.location.as_ref()));
    let mut spans: Vec<_> = spans.filter(|span| context.locate(span).is_some()).cloned().collect();
    spans.dedup();
    let functions: Vec<String> = error.call_stack().frames.iter().map(|call| call.name.clone()).collect();
    let message = error.without_diagnostic().to_string();

    let mut names_file = false;
    let mut problem = match error.into_kind() {
        ErrorKind::Native(cause) if cause.is::<StageFailed>() => return cause,
        // A failed stage cancels the run, and Starlark then reports that in place of the cause.
        _ if context.reader.inputs.cancel.is_set() => return StageFailed.into(),
        _ if context.is_overdue() => {
            Problem::new(format!("the definition ran out of time after {} s", TIME_LIMIT.as_secs()))
                .hint("look for a loop that never ends, and move heavy work into a stage")
        }
        ErrorKind::Other(_) if message.to_lowercase().contains("heap") => {
            names_file = true;
            Problem::new(out_of_memory(file)).hint(MEMORY_HINT)
        }
        ErrorKind::Native(cause) => Problem::of(&cause),
        ErrorKind::Parser(_) => {
            let mut problem = Problem::new(message);
            let odd_space = |at: &FileSpan| text::odd_space(at.file.source(), at.span.begin().get() as usize);
            problem.hints.extend(spans.first().and_then(odd_space));
            problem
        }
        ErrorKind::Fail(_) => Problem::new(message.trim_start_matches("fail:").trim()),
        _ => with_suggestion(message, spans.first(), &functions),
    };
    if let Some(first) = spans.first() {
        problem = quote(context, problem, first);
    } else if problem.origin.is_none() && !names_file {
        problem.message += &format!(", in {file}");
    }
    for caller in spans.iter().skip(1).take(5).filter_map(|span| context.locate(span)) {
        problem = problem.hint(format!("called from {caller}"));
    }
    problem.misuse().into()
}

/// Gives an error the place of `span`, unless it has one.
pub(crate) fn place(context: &Context, error: anyhow::Error, span: &FileSpan) -> anyhow::Error {
    if error.is::<StageFailed>() { error } else { quote(context, Problem::of(&error), span).misuse().into() }
}

fn quote(context: &Context, mut problem: Problem, span: &FileSpan) -> Problem {
    let Some(origin) = context.locate(span).filter(|_| problem.origin.is_none()) else { return problem };
    let line = span.file.source_line(origin.line - 1).trim_end();
    if problem.excerpt.is_empty() && line.len() < 400 {
        let at = span.resolve_span();
        let end = if at.end.line == at.begin.line { at.end.column } else { line.chars().count() };
        let marks = "^".repeat(end.saturating_sub(at.begin.column).max(1));
        problem.excerpt = vec![line.to_owned(), format!("{}{marks}", " ".repeat(at.begin.column))];
    }
    problem.at(&origin)
}

/// Starlark suggests near names for variables that it knows of, but none for arguments.
fn with_suggestion(message: String, span: Option<&FileSpan>, functions: &[String]) -> Problem {
    if let Some(name) = message.strip_prefix("Variable `").and_then(|rest| rest.strip_suffix("` not found")) {
        return Problem::new(&message).suggest(name, STD.iter().flat_map(|(_, _, names)| *names));
    }
    let (Some(call), Some(function)) = (span, functions.last()) else { return Problem::new(message) };
    if !message.contains("extra named") && !message.starts_with("Missing") {
        return Problem::new(message);
    }
    let documented = GLOBALS.documentation();
    let Some(DocItem::Member(DocMember::Function(native))) = documented.members.get(function) else {
        return Problem::new(message);
    };
    let mut known: Vec<&str> =
        native.params.regular_params().map(|parameter| parameter.name.as_str()).collect();
    // A function of the library passes on the arguments that it does not know.
    let wrappers =
        STD.iter().filter(|(_, _, names)| names.iter().any(|name| functions.iter().any(|it| it == name)));
    let lines = wrappers.flat_map(|(_, code, _)| code.lines());
    known.extend(lines.filter_map(|line| Some(line.strip_prefix("        ")?.split_once(": ")?.0)));
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let before_equals = call.source_span().split('=').rev().skip(1);
    let given = before_equals.filter_map(|text| text.trim_end().rsplit(|c| !is_name(c)).next());
    for name in given.filter(|name| !name.is_empty() && !known.contains(name)) {
        let problem = Problem::new(format!("`{function}` has no argument `{name}`")).suggest(name, &known);
        let may_be_cause = message.starts_with("Missing") || message.contains(name);
        if message.contains(&format!("`{name}`")) || (may_be_cause && !problem.hints.is_empty()) {
            return problem;
        }
    }
    Problem::new(message)
}
