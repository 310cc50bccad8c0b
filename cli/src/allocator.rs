//! Ends the process with a clear error when memory runs out, since an allocator can return none.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

struct Guard;

#[global_allocator]
static GUARD: Guard = Guard;

fn count(freed: usize, taken: usize) {
    if let Some(words) = engine_defs::count_memory(freed, taken) {
        let _ = std::io::stderr().write_all(words.as_bytes());
        std::process::exit(2);
    }
}

/// Rust would abort, and name neither the limit nor the remedy.
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let (mut words, limit) = (std::io::Cursor::new([0; 160]), engine_base::limits::address_space());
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
