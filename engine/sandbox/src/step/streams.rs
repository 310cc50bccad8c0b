//! A step's descriptors: it may inherit no input, and what it prints is captured on its way.
//!
//! For a pipe the step gets one of engine's, which is passed on. A file it keeps, so that it learns of a
//! write that fails; `printed` follows what it writes there.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, PipeReader, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::command::Command;
use super::exceptions::Exception;
use super::kernel::Process;
use super::printed::{MOST_KEPT, PrintedFile};
use super::watch::Held;
use super::world::World;
use super::{Uncached, uncached};

pub(super) struct Streams {
    /// One for standard output and one for standard error, or one for both; none for `/dev/null`.
    outlets: Vec<Outlet>,
    description: String,
    /// Further descriptors that a compiler inherits, as `configure` leaves them. It must not use them.
    pub spare: Vec<i32>,
}

enum Outlet {
    Pipe(Vec<i32>, Arc<Mutex<Pipe>>),
    File(PrintedFile),
}

struct Pipe {
    /// Closed when the step is done with it, since its reader may be waiting for the end.
    original: Option<File>,
    capture: Option<Arc<PipeReader>>,
    /// `None` once the copy cannot be whole.
    kept: Option<Vec<u8>>,
}

impl Streams {
    pub fn inspect(held: &Held, command: &Command) -> Result<Self, Uncached> {
        let process = *held.process();
        let mut numbers = process.descriptors()?;
        numbers.retain(|number| *number < 3 || !command.jobserver.contains(number));
        let may_inherit = command.kind.has(Exception::SpareDescriptors);
        let spare = numbers.extract_if(.., |number| *number > 2 && may_inherit).collect();
        match numbers.iter().find(|number| **number > 2) {
            Some(number) => return Err(uncached!("it inherits descriptor {number}")),
            None if numbers.len() < 3 => return Err(uncached!("one of its standard streams is closed")),
            None if !is_empty(&process.descriptor(0)?)? => {
                return Err(uncached!("its standard input is not empty"));
            }
            None => {}
        }
        let (mut outlets, mut description, mut last) = (Vec::new(), String::new(), None);
        for number in [1, 2] {
            let original = held.stream(number)?;
            let found = original.metadata()?;
            let is_again = last.replace((found.dev(), found.ino())) == last;
            description.push_str(match outlets.last_mut() {
                _ if is_null(&found) => "null,",
                Some(Outlet::Pipe(numbers, _)) if is_again => {
                    numbers.push(number);
                    "merged,"
                }
                Some(Outlet::File(file)) if is_again => match file.is_written_like(&original)? {
                    true => "merged,",
                    false => return Err(uncached!("it prints to one file at two positions")),
                },
                _ if found.is_file() => {
                    outlets.push(Outlet::File(PrintedFile::new(original, &found)?));
                    "file,"
                }
                _ if found.file_type().is_fifo() => {
                    let pipe = Pipe { original: Some(original), capture: None, kept: Some(Vec::new()) };
                    outlets.push(Outlet::Pipe(vec![number], Arc::new(Mutex::new(pipe))));
                    "pipe,"
                }
                _ => return Err(uncached!("it prints to something other than a pipe or a file")),
            });
        }
        Ok(Self { outlets, description, spare })
    }

    /// Those that ninja gives a command, for a replay that prints nothing.
    pub fn of_ninja() -> Self {
        Self { outlets: Vec::new(), description: "pipe,merged,".to_owned(), spare: Vec::new() }
    }

    /// For the step's key.
    pub fn describe(&self) -> &str {
        &self.description
    }

    /// Whether what it prints to standard error is seen.
    pub fn has_errors(&self) -> bool {
        !self.description.ends_with("null,")
    }

    pub fn files(&self) -> impl Iterator<Item = &PrintedFile> {
        self.outlets.iter().filter_map(|it| if let Outlet::File(file) = it { Some(file) } else { None })
    }

    /// The file, if it is one of them, on which a descriptor of the step's is open.
    pub fn file_at(&mut self, thread: Process, number: i32) -> io::Result<Option<&mut PrintedFile>> {
        Ok(thread.opened(number)?.and_then(|found| self.file((found.dev(), found.ino()))))
    }

    pub fn file(&mut self, identity: (u64, u64)) -> Option<&mut PrintedFile> {
        self.outlets.iter_mut().find_map(|outlet| match outlet {
            Outlet::File(file) if file.identity == identity => Some(file),
            _ => None,
        })
    }

    /// For a step whose writes are not held: its files are read back instead.
    pub fn lose_sight(&mut self, world: &World, root: Process) -> io::Result<()> {
        self.outlets.iter_mut().try_for_each(|outlet| match outlet {
            Outlet::File(file) => file.lose_sight(world, root),
            Outlet::Pipe(..) => Ok(()),
        })
    }

    /// Those of a replay's bytes that go to files, each with the file's device and inode.
    pub fn to_files(&self, printed: &[Vec<u8>]) -> Vec<((u64, u64), Vec<u8>)> {
        let to_file = |(outlet, bytes): (&Outlet, &Vec<u8>)| match outlet {
            Outlet::File(file) => Some((file.identity, bytes.clone())),
            Outlet::Pipe(..) => None,
        };
        self.outlets.iter().zip(printed).filter_map(to_file).collect()
    }

    pub fn are_all_empty(&self) -> bool {
        self.files().all(|file| file.was_empty)
    }

    /// Prints what an earlier run printed. A reader that has gone away is no fault of the step's.
    pub fn replay(&mut self, printed: &[Vec<u8>]) -> io::Result<()> {
        for (outlet, bytes) in self.outlets.drain(..).zip(printed) {
            let original = match outlet {
                Outlet::Pipe(_, pipe) => pipe.lock().unwrap().original.take(),
                Outlet::File(file) => Some(file.original),
            };
            match original.map(|file| write_all(&file, bytes)) {
                Some(Err(error)) if error.kind() != ErrorKind::BrokenPipe => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// What the step gets instead of its descriptors with these numbers.
    pub fn capture(&self) -> io::Result<Vec<(i32, File)>> {
        let mut theirs = Vec::new();
        for (numbers, pipe) in self.pipes() {
            let (reader, writer) = io::pipe()?;
            fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            pipe.lock().unwrap().capture = Some(reader.into());
            for number in numbers {
                theirs.push((*number, OwnedFd::from(writer.try_clone()?).into()));
            }
        }
        Ok(theirs)
    }

    /// The work of passing on what comes through pipes. It ends when the step has.
    pub fn pump(&self) -> Option<impl FnOnce() -> io::Result<()> + Send + use<>> {
        let pipes: Vec<_> = self.pipes().map(|(_, pipe)| pipe.clone()).collect();
        let open = |shared: &Arc<Mutex<Pipe>>| {
            let pipe = shared.lock().unwrap();
            pipe.capture.clone().filter(|_| pipe.original.is_some())
        };
        (!pipes.is_empty()).then_some(move || {
            loop {
                let readers: Vec<_> = pipes.iter().filter_map(open).collect();
                if readers.is_empty() {
                    return Ok(());
                }
                wait(&mut Vec::from_iter(
                    readers.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)),
                ))?;
                pipes.iter().try_for_each(|pipe| pipe.lock().unwrap().forward())?;
            }
        })
    }

    pub fn flush(&self) -> io::Result<()> {
        self.pipes().try_for_each(|(_, pipe)| pipe.lock().unwrap().forward())
    }

    /// Closes the original pipes, and gives all that was printed. The step must have no more to print.
    pub fn close(&mut self, world: &World, root: Process) -> Result<Vec<Vec<u8>>, Uncached> {
        self.flush()?;
        let close = |outlet: &mut Outlet| match outlet {
            Outlet::File(file) => file.finish(world, root),
            Outlet::Pipe(_, pipe) => {
                let mut pipe = pipe.lock().unwrap();
                pipe.original = None;
                pipe.kept.take().ok_or(uncached!("it printed more than was read, or than 256 MiB"))
            }
        };
        self.outlets.iter_mut().map(close).collect()
    }

    fn pipes(&self) -> impl Iterator<Item = (&Vec<i32>, &Arc<Mutex<Pipe>>)> {
        self.outlets
            .iter()
            .filter_map(|it| if let Outlet::Pipe(numbers, pipe) = it { Some((numbers, pipe)) } else { None })
    }
}

impl Pipe {
    /// Passes on all that has been captured so far.
    fn forward(&mut self) -> io::Result<()> {
        let mut buffer = [0; 32 << 10];
        while let (Some(capture), Some(original)) = (&self.capture, &self.original) {
            let bytes = match (&**capture).read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                count => &buffer[..count?],
            };
            match write_all(original, bytes) {
                // Closing a pipe tells the step that its reader has gone.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    (self.capture, self.original, self.kept) = (None, None, None)
                }
                Ok(()) if bytes.is_empty() => (self.capture, self.original) = (None, None),
                outcome => {
                    outcome?;
                    self.kept.take_if(|kept| kept.len() > MOST_KEPT);
                    self.kept.iter_mut().for_each(|kept| kept.extend(bytes));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn is_null(found: &Metadata) -> bool {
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
                wait(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)])?
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn wait(waits: &mut [PollFd]) -> io::Result<()> {
    match poll(waits, PollTimeout::NONE) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
