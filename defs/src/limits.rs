//! Holds a definition to the limits that Starlark would check too late, or not at all.

use std::cell::{Cell, RefCell};

use anyhow::{Result, bail};
use engine_base::{problem, text};
use starlark::codemap::CodeMap;
use starlark::syntax::Dialect;
use starlark_syntax::lexer::{Lexer, Token};

pub(crate) const MAX_HEAP: usize = 1 << 30;
/// Starlark parses and compiles by recursion.
const MAX_NESTING: usize = 10_000;
/// Smaller blocks of memory are not counted here.
const LARGE: usize = 1 << 20;

/// Refuses code that could overflow the stack. Each token since a list's last comma may be one level.
pub(crate) fn check_nesting(name: &str, code: &str, dialect: &Dialect) -> Result<()> {
    if code.len() <= MAX_NESTING {
        return Ok(());
    }
    let (mut outer, mut depth, mut chained) = (Vec::new(), 0, 0);
    let lexer = Lexer::new(code, dialect, CodeMap::new(name.to_owned(), code.to_owned()));
    for (start, token, _) in lexer.map_while(Result::ok) {
        match token {
            Token::OpeningRound | Token::OpeningSquare | Token::OpeningCurly => {
                depth += 1;
                outer.push(depth);
            }
            Token::ClosingRound | Token::ClosingSquare | Token::ClosingCurly => {
                depth = outer.pop().unwrap_or(0)
            }
            Token::Comma | Token::Newline | Token::Semicolon => depth = outer.last().copied().unwrap_or(0),
            // These nest across lines and commas.
            Token::Elif | Token::Lambda => chained += 1,
            _ => depth += 1,
        }
        if depth + chained > MAX_NESTING {
            let line = text::line_at(code, start);
            bail!(
                problem!("{name}:{line} is nested more than {MAX_NESTING} levels deep")
                    .hint("build the value in a loop, or from a list")
            );
        }
    }
    Ok(())
}

pub(crate) fn out_of_memory(name: &str) -> String {
    format!("the definition needs more than 1 GiB of memory, in {name}")
}

pub(crate) const MEMORY_HINT: &str =
    "look for a list or a string that grows without end, and move heavy work into a stage";

thread_local! {
    /// While this thread runs a definition's own code: the bytes of the large blocks that it has taken.
    static TAKEN: Cell<Option<usize>> = const { Cell::new(None) };
    static LAST_WORDS: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Counts the large blocks that the work takes, as the file `name`'s; or, with no name, counts none.
pub(crate) fn counting<T>(name: Option<&str>, work: impl FnOnce() -> T) -> T {
    let words = name.map(|it| format!("error: {}\nhint: {MEMORY_HINT}\n", out_of_memory(it)));
    let words = LAST_WORDS.replace(words.unwrap_or_default());
    let before = TAKEN.replace(name.map(|_| 0));
    let result = work();
    TAKEN.set(before);
    LAST_WORDS.set(words);
    result
}

/// For the allocator: this thread gives up a block of one size, and takes one of another. If that brings a definition
/// well past its limit, it gives the error to end with. Starlark looks at its heap only now and then, so `"x" * n`
/// could take all the machine's memory first.
#[inline]
pub fn count_memory(freed: usize, taken: usize) -> Option<String> {
    let before = (freed.max(taken) >= LARGE).then(|| TAKEN.get())??;
    let now = before.saturating_sub(freed).saturating_add(taken);
    TAKEN.set(Some(now).filter(|now| *now <= MAX_HEAP + MAX_HEAP / 4));
    TAKEN.get().is_none().then(|| LAST_WORDS.take())
}
