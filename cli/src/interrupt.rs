//! Ctrl-C, and the signals that mean the same.

use std::io::Read;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use engine_base::Cancel;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

pub const STATUS: u8 = 130;

/// Work that cannot be cancelled gets this long. Leaving it is safe: nothing half-made is ever published.
const GRACE: Duration = Duration::from_secs(2);

static HAPPENED: AtomicBool = AtomicBool::new(false);
static PIPE: AtomicI32 = AtomicI32::new(-1);

pub fn happened() -> bool {
    HAPPENED.load(Ordering::SeqCst)
}

/// A later call takes the place of an earlier one.
pub fn cancel_on_signal(flags: [Arc<Cancel>; 2]) -> Result<()> {
    static FLAGS: Mutex<Option<[Arc<Cancel>; 2]>> = Mutex::new(None);
    let cancel = || FLAGS.lock().unwrap().iter().flatten().for_each(|flag| flag.set());
    if FLAGS.lock().unwrap().replace(flags).is_some() {
        if happened() {
            cancel();
        }
        return Ok(());
    }
    let (mut reader, writer) = std::io::pipe()?;
    PIPE.store(writer.into_raw_fd(), Ordering::SeqCst);
    std::thread::Builder::new().spawn(move || {
        if reader.read_exact(&mut [0]).is_ok() {
            cancel();
            std::thread::sleep(GRACE);
            std::process::exit(STATUS.into());
        }
    })?;
    let action = SigAction::new(SigHandler::Handler(on_signal), SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler uses only atomics and `write`, which may be called from a handler.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(())
}

extern "C" fn on_signal(_: i32) {
    if !HAPPENED.swap(true, Ordering::SeqCst) {
        // SAFETY: the descriptor is never closed, and the byte is static.
        unsafe { libc::write(PIPE.load(Ordering::SeqCst), c"!".as_ptr().cast(), 1) };
    }
}
