//! Connects the user's terminal to a sandbox.
//!
//! The sandbox gets a terminal of its own, for job control and Ctrl-C, and so cannot type into the user's.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::Result;
use engine_sandbox::setup::Streams;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{OpenptyResult, Winsize, openpty};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// Passes bytes both ways until it is dropped, and then puts the user's terminal back as it was.
pub struct Relay {
    before: Termios,
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

pub fn connect() -> Result<(Streams, Option<Relay>)> {
    let own =
        [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()].map(|it| it.try_clone_to_owned());
    let [input, output, errors] = own;
    let mut files = [input?, output?, errors?];
    if !files[0].is_terminal() || !files[1].is_terminal() {
        return Ok((Streams { files, is_own_terminal: false }, None));
    }
    let before = tcgetattr(io::stdin())?;
    let OpenptyResult { master, slave } = openpty(&size(), &before)?;
    let keyboard = File::from(files[0].try_clone()?);
    for file in files.iter_mut().filter(|it| it.is_terminal()) {
        *file = slave.try_clone()?;
    }
    let (mut raw, is_over) = (before.clone(), Arc::new(AtomicBool::new(false)));
    cfmakeraw(&mut raw);
    tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
    let flag = is_over.clone();
    let thread = Some(std::thread::spawn(move || drop(pass(keyboard, master.into(), &flag))));
    Ok((Streams { files, is_own_terminal: true }, Some(Relay { before, is_over, thread })))
}

fn size() -> Winsize {
    let mut size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the kernel writes one `winsize` to a live local.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &raw mut size) };
    size
}

fn pass(mut keyboard: File, mut master: File, is_over: &AtomicBool) -> io::Result<()> {
    let (mut buffer, mut can_type) = ([0; 4096], true);
    loop {
        // SAFETY: the kernel reads one live `winsize`. It signals the sandbox only if that is a new size.
        unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size()) };
        let was_over = is_over.load(Ordering::SeqCst);
        let mut waits = [master.as_fd(), keyboard.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ =
            poll(&mut waits[..if can_type && !was_over { 2 } else { 1 }], if was_over { 0 } else { 100_u8 });
        let [has_output, has_input] = waits.map(|it| it.any() == Some(true));
        if has_output {
            // When the sandbox has ended, and all is read, this fails.
            let count = master.read(&mut buffer)?;
            io::stdout().write_all(&buffer[..count]).and_then(|()| io::stdout().flush())?;
        } else if was_over {
            return Ok(());
        } else if has_input {
            let count = keyboard.read(&mut buffer)?;
            can_type = count > 0;
            master.write_all(&buffer[..count])?;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        self.thread.take().map(JoinHandle::join);
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.before);
    }
}
