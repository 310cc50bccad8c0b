//! Holds a definition to the limits that Starlark would check too late, or not at all.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::io::Write;

use anyhow::{Result, bail};
use engine_core::problem;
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
    for (start, token, _) in
        Lexer::new(code, dialect, CodeMap::new(name.to_owned(), code.to_owned())).map_while(Result::ok)
    {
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
            let line = 1 + code.bytes().take(start).filter(|it| *it == b'\n').count();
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
    let words = LAST_WORDS.replace(
        name.map(|it| format!("error: {}\nhint: {MEMORY_HINT}\n", out_of_memory(it))).unwrap_or_default(),
    );
    let before = TAKEN.replace(name.map(|_| 0));
    let result = work();
    TAKEN.set(before);
    LAST_WORDS.set(words);
    result
}

/// Starlark looks at its heap only now and then, so `"x" * n` could take all the machine's memory first.
/// An allocator can return no error, so this one ends the process.
struct Guard;

#[global_allocator]
static GUARD: Guard = Guard;

fn count(freed: usize, taken: usize) {
    if freed.max(taken) >= LARGE
        && let Some(before) = TAKEN.get()
    {
        let now = before.saturating_sub(freed).saturating_add(taken);
        TAKEN.set(Some(now).filter(|now| *now <= MAX_HEAP + MAX_HEAP / 4));
        if TAKEN.get().is_none() {
            LAST_WORDS.with_borrow(|words| drop(std::io::stderr().write_all(words.as_bytes())));
            std::process::exit(2);
        }
    }
}

/// Rust would abort, and name neither the limit nor the remedy.
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let (mut words, limit) = (std::io::Cursor::new([0; 160]), engine_core::address_space());
        let _ = writeln!(words, "error: engine has run out of memory").and_then(|()| match limit {
            Some(limit) => {
                writeln!(words, "hint: `ulimit -v` allows only {} MiB; raise it, or lower `-j`", limit >> 20)
            }
            None => writeln!(words, "hint: lower `-j`"),
        });
        let _ = std::io::stderr().write_all(&words.get_ref()[..words.position() as usize]);
        std::process::exit(1);
    }
    block
}

// SAFETY: each call goes to the system's allocator as it is, and nothing here allocates or unwinds.
unsafe impl GlobalAlloc for Guard {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
