//! What the tracer and the listeners of one run of a stage share, and what they do for every process.

use std::ffi::c_long;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};

use engine_base::{Problem, problem};

use super::census::{Census, Family, PATIENCE};
use super::concern::{Concern, Victims};
use super::disk::Disk;
use super::gate::Ticket;
use super::kernel::{Gift, Listener, Notice, Process, RESTART, Tracee, is_gone, signal_name};
use super::stand_in::{Question, Verdict};
use super::{Spec, order};
use crate::setup::Started;

/// The sandbox's first process ignores this signal, but it stops for it, which wakes its tracer.
pub(super) const WAKE: i32 = libc::SIGURG;

pub(super) struct Watch<'a> {
    pub spec: &'a Spec<'a>,
    pub sandbox: &'a Started<'a>,
    pub census: Census,
    pub disk: Disk,
    pub folders: order::Order,
    /// Only the thread that attached can move a stopped process, so the others send it orders.
    pub orders: Sender<(Tracee, Order)>,
    /// What went wrong in a way that the stage cannot survive.
    pub fault: OnceLock<anyhow::Error>,
    /// The signal that a process got from outside.
    pub killing: OnceLock<i32>,
    pub was_full: AtomicBool,
}

pub(super) enum Order {
    /// The step runs, and is not recorded.
    Release,
    /// It is no step, and goes on.
    Resume,
    /// It exits at once, with this status.
    Finish(u8),
    /// For a thread that is not stopped: its sleep ends now.
    Wake,
    Admit(Ticket),
    /// The step gets the family's filter, and these files as the descriptors with those numbers.
    Confine(Arc<Family>, Vec<(i32, File)>, Sender<Listener>),
    /// The sender gets a copy of this descriptor, and the process stays stopped.
    Share(i32, Sender<io::Result<File>>),
    /// The sender gets a word when the thread has been interrupted, and is dropped when it has no tracer.
    LetGo(Sender<()>),
}

/// A process that is stopped at its start. If this is dropped, the process runs as it would without engine.
pub(super) struct Held<'a> {
    tracee: Tracee,
    watch: Option<&'a Watch<'a>>,
}

impl<'a> Held<'a> {
    pub fn new(tracee: Tracee, watch: &'a Watch<'a>) -> Self {
        Self { tracee, watch: Some(watch) }
    }

    pub fn process(&self) -> &Process {
        &self.tracee.0
    }

    /// A copy of one of its descriptors. That of a file shares its position.
    pub fn stream(&self, number: i32) -> io::Result<File> {
        let file = self.process().descriptor(number)?;
        let Some(watch) = self.watch.filter(|it| it.sandbox.chroot().is_some()) else { return Ok(file) };
        if !file.metadata()?.is_file() {
            return Ok(file);
        }
        let (reply, answer) = mpsc::channel();
        watch.send(self.tracee, Order::Share(number, reply));
        answer.recv().map_err(|_| io::Error::other("a file to which it prints is out of reach"))?
    }

    pub fn send(&mut self, order: Order) {
        if let Some(watch) = self.watch.take() {
            watch.send(self.tracee, order);
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(watch) = self.watch.filter(|_| std::thread::panicking()) {
            watch.sandbox.signal(libc::SIGKILL);
        }
        self.send(Order::Release);
    }
}

impl Watch<'_> {
    /// Ends the stage.
    pub fn fail(&self, error: anyhow::Error) {
        self.fault.get_or_init(|| error);
        self.sandbox.signal(libc::SIGKILL);
    }

    /// Ends the stage, unless all that went wrong is that the process has ended.
    pub fn fail_unless_gone(&self, process: Process, error: io::Error) {
        if !is_gone(&error) && !matches!(process.is_alive(), Ok(false)) {
            self.fail(anyhow::Error::from(error).context("cannot follow a process of the stage"));
        }
    }

    /// Call this wherever room may be about to come free.
    pub fn check_room(&self) -> io::Result<()> {
        if !self.was_full() {
            self.was_full.fetch_or(self.disk.is_full()?, Ordering::SeqCst);
        }
        Ok(())
    }

    pub fn was_full(&self) -> bool {
        self.was_full.load(Ordering::SeqCst)
    }

    pub fn note_killing(&self, signal: i32) {
        self.killing.get_or_init(|| signal);
    }

    /// What befell the stage from outside. Its script may have succeeded all the same, with a wrong result.
    pub fn accident(&self) -> Option<Problem> {
        let (name, store) = (self.spec.name, self.spec.store.root().display());
        if self.was_full() {
            return Some(
                problem!("stage `{name}` failed: the disk was full while it ran, so a file may be cut short")
                    .hint(format!("make room in {store}, for instance with `engine gc`")),
            );
        }
        let signal = signal_name(*self.killing.get()?);
        Some(
            problem!(
                "stage `{name}` failed: a process of it got {signal} from outside, so its output may be wrong"
            )
            .hint("run it again; the steps that had finished are kept")
            .hint("if memory ran out, set or raise its `memory_per_job`, as in \"4G\"; or lower `-j`"),
        )
    }

    pub fn excuse(&self, victims: &Victims, caller: Process) -> io::Result<()> {
        for thread in self.census.find(None, |thread| victims.include(thread, caller))? {
            self.census.change(thread, |member| member.may_be_killed = true);
        }
        Ok(())
    }

    /// Returns when no process has the listener's filter any more.
    pub fn listen(&self, listener: &Listener, mut hear: impl FnMut(&Notice) -> io::Result<()>) {
        loop {
            match listener.next() {
                Ok(Some(notice)) => {
                    if let Err(error) = hear(&notice) {
                        self.fail_unless_gone(notice.thread, error);
                        // If the thread lives after all, it must not wait for ever.
                        if let Err(error) = listener.answer(&notice, -i64::from(libc::EIO)) {
                            self.fail_unless_gone(notice.thread, error);
                        }
                    }
                }
                Ok(None) => return,
                Err(error) => {
                    return self.fail(anyhow::Error::from(error).context("cannot follow the stage"));
                }
            }
        }
    }

    /// What becomes of a call, as far as a chroot has a say.
    pub fn judge(&self, thread: Process, number: c_long, arguments: [u64; 6]) -> io::Result<Verdict> {
        let (census, counters) = (&self.census, &self.sandbox.counters);
        let ask = |chroot| Question { chroot, census, counters, thread, number, arguments }.judge();
        self.sandbox.chroot().map_or(Ok(Verdict::Pass), ask)
    }

    /// Answers a call or lets it happen. Gives whether the kernel goes on to make it.
    pub fn serve(&self, listener: &Listener, notice: &Notice) -> io::Result<bool> {
        let Notice { thread, arguments, .. } = *notice;
        let result = match notice.number.map_or(Ok(Verdict::Pass), |it| self.judge(thread, it, arguments))? {
            Verdict::Pass => None,
            Verdict::Answer(result) => Some(result),
            Verdict::Give(gift) => Some(match listener.give(notice, &gift) {
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => -i64::from(libc::EMFILE),
                given => given?.filter(|_| gift.number.is_none()).unwrap_or(0),
            }),
        };
        if let Some(result) = result {
            return listener.answer(notice, result).map(|_| false);
        }
        match notice.number.and_then(|number| Concern::of(number, arguments)) {
            Some(Concern::Listing(call)) => {
                let reply = |result, moved: Option<&File>| {
                    if let Some(folder) = moved {
                        let number = arguments[0] as i32;
                        let closes_on_exec = thread.descriptor_state(number)?.1 & libc::O_CLOEXEC != 0;
                        listener.give(
                            notice,
                            &Gift { file: folder.try_clone()?, number: Some(number), closes_on_exec },
                        )?;
                    }
                    listener.answer(notice, result)
                };
                if self.folders.list(thread, call, arguments, || listener.is_waiting(notice), reply)? {
                    return Ok(false);
                }
            }
            Some(Concern::Kill(victims)) => self.excuse(&victims, thread)?,
            // It can stop for the tracer only on its way out of this call, which it then makes again.
            Some(Concern::BeTraced)
                if self.census.member(thread).is_some()
                    && self.let_go(thread).recv_timeout(PATIENCE).is_ok() =>
            {
                return listener.answer(notice, RESTART).map(|_| false);
            }
            Some(Concern::Trace(id)) if id != 1 => {
                for target in self.census.find(None, |it| Ok(it.inner_thread_id()? == id))? {
                    let words = self.let_go(target);
                    while words.recv_timeout(PATIENCE).is_ok() {}
                }
            }
            _ => {}
        }
        listener.proceed(notice)
    }

    fn let_go(&self, thread: Process) -> mpsc::Receiver<()> {
        let (sender, words) = mpsc::channel();
        self.send(Tracee(thread), Order::LetGo(sender));
        words
    }

    /// With no tracer, the stage has ended.
    pub fn send(&self, tracee: Tracee, order: Order) {
        if self.orders.send((tracee, order)).is_ok() {
            self.sandbox.signal(WAKE);
        }
    }
}
