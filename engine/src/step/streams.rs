//! A step's descriptors: it may inherit no input, and what it prints is captured on its way.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::sync::{Arc, Mutex};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::command::Command;
use super::kernel::{Listener, Notice, Process};
use super::{Uncached, uncached};

const MOST_KEPT: usize = 256 << 20;
/// How `/proc` names the file that stands in for the one to which a step's output was sent.
const STAND_IN: &str = "/memfd:engine-output-";

pub(super) struct Streams {
    /// One for standard output and one for standard error, or one for both; none for `/dev/null`.
    outlets: Vec<Arc<Mutex<Outlet>>>,
    /// Those that are files. Unlike a pipe's, their locks are never held for long.
    files: Vec<Arc<Mutex<Outlet>>>,
    description: String,
    /// Further descriptors that a compiler inherits, as `configure` leaves them. It must not use them.
    pub spare: Vec<i32>,
}

/// A place to which the step prints. The step sees a pipe for a pipe, and a file for a file.
struct Outlet {
    numbers: Vec<i32>,
    /// Closed when the step is done with it, since its reader may be waiting for the end.
    original: Option<File>,
    /// If it is a file: its device and inode.
    file: Option<(u64, u64)>,
    was_empty: bool,
    capture: Option<Arc<File>>,
    forwarded: u64,
    /// `None` once the copy cannot be whole.
    kept: Option<Vec<u8>>,
}

pub(super) struct Captures {
    /// What the step gets instead of its descriptors with these numbers.
    pub files: Vec<(i32, File)>,
    pub last_words: Option<LastWords>,
}

/// Lets the tracer pass on what a step printed to files, if a signal kills it.
pub(super) struct LastWords(Vec<Arc<Mutex<Outlet>>>);

impl LastWords {
    pub fn flush(&self) {
        self.0.iter().for_each(|outlet| outlet.lock().unwrap().forward());
    }
}

impl Streams {
    pub fn inspect(process: &Process, command: &Command) -> Result<Self, Uncached> {
        let mut numbers = process.descriptors()?;
        numbers.retain(|number| *number < 3 || !command.jobserver.contains(number));
        let spare = numbers.extract_if(.., |number| *number > 2 && command.is_plain_compiler).collect();
        match numbers.iter().find(|number| **number > 2) {
            Some(number) => return Err(uncached!("it inherits descriptor {number}")),
            None if numbers.len() < 3 => return Err(uncached!("one of its standard streams is closed")),
            None if !is_empty(&process.descriptor(0)?)? => {
                return Err(uncached!("its standard input is not empty"));
            }
            None => {}
        }
        let (mut outlets, mut description, mut last) = (Vec::<Outlet>::new(), String::new(), None);
        for number in [1, 2] {
            let original = process.descriptor(number)?;
            let found = original.metadata()?;
            let identity = Some((found.dev(), found.ino()));
            match outlets.last_mut() {
                _ if is_null(&found) => description.push_str("null,"),
                Some(outlet) if last == identity => {
                    outlet.numbers.push(number);
                    description.push_str("merged,");
                }
                _ if found.is_file() || found.file_type().is_fifo() => {
                    description.push_str(if found.is_file() { "file," } else { "pipe," });
                    outlets.push(Outlet {
                        numbers: vec![number],
                        original: Some(original),
                        file: identity.filter(|_| found.is_file()),
                        was_empty: found.len() == 0,
                        capture: None,
                        forwarded: 0,
                        kept: Some(Vec::new()),
                    });
                }
                _ => return Err(uncached!("it prints to something other than a pipe or a file")),
            }
            last = identity;
        }
        let outlets: Vec<_> = outlets.into_iter().map(|outlet| Arc::new(Mutex::new(outlet))).collect();
        let files = outlets.iter().filter(|outlet| outlet.lock().unwrap().file.is_some()).cloned().collect();
        Ok(Self { outlets, files, description, spare })
    }

    /// For the step's key.
    pub fn describe(&self) -> &str {
        &self.description
    }

    pub fn are_all_empty(&self) -> bool {
        self.files.iter().all(|outlet| outlet.lock().unwrap().was_empty)
    }

    /// Prints what an earlier run printed. A reader that has gone away is no fault of the step's.
    pub fn replay(&mut self, printed: &[Vec<u8>]) -> io::Result<()> {
        self.files.clear();
        for (outlet, bytes) in std::mem::take(&mut self.outlets).iter().zip(printed) {
            match outlet.lock().unwrap().original.as_ref().map(|file| write_all(file, bytes)) {
                Some(Err(error)) if error.kind() != ErrorKind::BrokenPipe => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn capture(&self) -> io::Result<Captures> {
        let mut theirs = Vec::new();
        for shared in &self.outlets {
            let mut outlet = shared.lock().unwrap();
            let (ours, end): (OwnedFd, OwnedFd) = if outlet.file.is_some() {
                let name = format!("{}{}", &STAND_IN["/memfd:".len()..], outlet.numbers[0]);
                let file = memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC)?;
                if let Some(original) = &outlet.original {
                    let flags = OFlag::from_bits_truncate(fcntl(original, FcntlArg::F_GETFL)?);
                    fcntl(&file, FcntlArg::F_SETFL(flags & OFlag::O_APPEND))?;
                }
                (file.try_clone()?, file)
            } else {
                let (reader, writer) = io::pipe()?;
                fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
                (reader.into(), writer.into())
            };
            outlet.capture = Some(Arc::new(ours.into()));
            for number in &outlet.numbers {
                theirs.push((*number, end.try_clone()?.into()));
            }
        }
        Ok(Captures {
            files: theirs,
            last_words: (!self.files.is_empty()).then(|| LastWords(self.files.clone())),
        })
    }

    /// The work of passing on what comes through pipes. It ends when the step has.
    pub fn pump(&self) -> Option<impl FnOnce() + Send + use<>> {
        let mut outlets = self.outlets.clone();
        outlets.retain(|outlet| outlet.lock().unwrap().file.is_none());
        let open = |shared: &Arc<Mutex<Outlet>>| {
            let outlet = shared.lock().unwrap();
            outlet.capture.clone().filter(|_| outlet.original.is_some())
        };
        (!outlets.is_empty()).then_some(move || {
            loop {
                let pipes: Vec<_> = outlets.iter().filter_map(open).collect();
                if pipes.is_empty() {
                    break;
                }
                let mut waits: Vec<_> =
                    pipes.iter().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
                let _ = poll(&mut waits, PollTimeout::NONE);
                outlets.iter().for_each(|outlet| outlet.lock().unwrap().forward());
            }
        })
    }

    pub fn flush(&self) {
        self.outlets.iter().for_each(|outlet| outlet.lock().unwrap().forward());
    }

    /// Closes the originals, and gives all that was printed. The step must have no more to print.
    pub fn close(&self) -> Result<Vec<Vec<u8>>, Uncached> {
        let close = |outlet: &Arc<Mutex<Outlet>>| {
            let mut outlet = outlet.lock().unwrap();
            outlet.forward();
            outlet.original = None;
            outlet.kept.take()
        };
        let kept: Vec<_> = self.outlets.iter().map(close).collect();
        kept.into_iter()
            .collect::<Option<_>>()
            .ok_or(uncached!("it printed more than was read, or than 256 MiB"))
    }

    /// Whether a path from `/proc` names a stand-in for a file.
    pub fn is_stand_in(path: &[u8]) -> bool {
        path.starts_with(STAND_IN.as_bytes())
    }

    pub fn prints_to(&self, file: (u64, u64)) -> bool {
        self.files.iter().any(|outlet| outlet.lock().unwrap().file == Some(file))
    }

    /// Gives the calling process its real files back, for a call that could tell them from the stand-ins.
    pub fn restore(&self, listener: &Listener, notice: &Notice) {
        for outlet in &self.files {
            let mut outlet = outlet.lock().unwrap();
            outlet.forward();
            let name = format!("{STAND_IN}{}", outlet.numbers[0]);
            for number in [1, 2] {
                let is_ours = notice
                    .thread
                    .link(&format!("fd/{number}"))
                    .is_ok_and(|it| it.starts_with(name.as_bytes()));
                if let (true, Some(original)) = (is_ours, &outlet.original) {
                    let _ = listener.replace(notice, number, original.as_raw_fd());
                }
            }
        }
    }
}

impl Outlet {
    /// Passes on all that has been captured so far.
    fn forward(&mut self) {
        let mut buffer = [0; 32 << 10];
        while let (Some(capture), Some(original)) = (&self.capture, &self.original) {
            let read = match self.file {
                Some(_) => capture.read_at(&mut buffer, self.forwarded),
                None => (&**capture).read(&mut buffer),
            };
            match read {
                Ok(0) if self.file.is_some() => return,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok(0) => (self.capture, self.original) = (None, None),
                Ok(count) if write_all(original, &buffer[..count]).is_ok() => {
                    self.forwarded += count as u64;
                    self.kept.take_if(|kept| kept.len() > MOST_KEPT);
                    self.kept.iter_mut().for_each(|kept| kept.extend(&buffer[..count]));
                }
                // Closing a pipe tells the step that its reader has gone.
                _ => (self.capture, self.original, self.kept) = (None, None, None),
            }
        }
    }
}

fn is_null(found: &Metadata) -> bool {
    found.file_type().is_char_device() && found.rdev() == libc::makedev(1, 3)
}

/// Whether reading gives nothing, now and ever.
fn is_empty(mut input: &File) -> io::Result<bool> {
    let found = input.metadata()?;
    if found.file_type().is_fifo() {
        let mut wait = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
        // A caller with nothing to say, such as Meson, closes its end only once the program has started.
        poll(&mut wait, PollTimeout::from(200_u8))?;
        return Ok(wait[0].revents() == Some(PollFlags::POLLHUP));
    }
    Ok(is_null(&found) || (found.is_file() && found.len() == 0 && input.stream_position()? == 0))
}

/// Its owner may have made the descriptor non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
