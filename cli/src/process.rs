//! Settles what this process has inherited, before it does any work.

use nix::sys::personality::{self, Persona};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::report;

/// Starlark parses and evaluates by recursion. Only the part that is used costs memory.
const STACK: u64 = 1 << 30;

/// Call this while no other thread runs.
pub fn prepare() {
    // Under `linux32` or `setarch`, stages would see another machine than their keys say.
    // A container may refuse the call, but then it has refused that one too.
    let _ = personality::set(Persona::empty());

    // If the caller ignores it, no child can be waited for.
    // SAFETY: the default action runs no code of this process.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };

    #[cfg(target_env = "gnu")]
    {
        // By default, glibc asks the kernel for each few pages and gives them back at once: a seventh of a short run.
        let sizes = [(libc::M_TOP_PAD, 4 << 20), (libc::M_MMAP_THRESHOLD, 4 << 20)];
        // It also sets 64 MiB of addresses aside for each thread.
        let arenas = engine_base::limits::address_space().map(|_| (libc::M_ARENA_MAX, 1));
        for (setting, value) in sizes.into_iter().chain(arenas) {
            // SAFETY: the call takes two numbers, and no other thread runs yet.
            unsafe { libc::mallopt(setting, value) };
        }
    }

    // The standard library and rayon panic when they get no thread.
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(text) if text.contains("failed to spawn thread") || text.contains("ThreadPoolBuildError") => {
            report::to_stderr(&report::problem(&engine_base::limits::no_thread(&"the system refuses one")));
            std::process::exit(1)
        }
        _ => usual(panic),
    }));
}

/// For the thread that evaluates definitions.
pub fn stack_size() -> usize {
    engine_base::limits::address_space().map_or(STACK, |limit| STACK.min(limit / 4)) as usize
}
