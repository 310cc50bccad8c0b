//! What stands in for the sandbox where namespaces are denied: the machine's own `/build`, `/engine`
//! and `/inputs`, for one stage at a time, and Landlock where the kernel has it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, problem};
use engine_store::{Costless, remove_all};
use landlock::{
    ABI, Access, AccessFs, AccessNet, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{AccessFlags, Pid, access};

use crate::layout::{BUILD, INPUTS, RUN_SCRIPT, STAGES};
use crate::setup::Exit;

const FOLDERS: [&str; 3] = [BUILD, INPUTS, STAGES];
/// While this exists, what the folders hold is engine's. It outlasts only a run that was killed.
const MARK: &str = "/engine/.weak";
pub const HOME: &str = "/engine/.home";
pub const TEMPORARY: &str = "/engine/.tmp";
/// Whole folders, since a compiler gives up at a file that it can see but not open.
pub const SYSTEM: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/proc",
    "/sys",
    "/run/systemd/resolve",
];

/// The three folders, empty and this thread's until it is dropped.
pub struct Room {
    _lock: File,
}

impl Room {
    /// None of `precious` may lie in them.
    pub fn enter(precious: &[&Path], cancel: &Cancel) -> Result<Self> {
        for folder in FOLDERS {
            if let Some(path) = precious.iter().find(|path| path.starts_with(folder)) {
                bail!(
                    problem!("the weak sandbox needs {folder} for itself, but {} lies there", path.display())
                        .hint("move it")
                        .misuse()
                );
            }
            fs::create_dir(folder).or_do_without();
            if access(folder, AccessFlags::W_OK).is_err() || !fs::symlink_metadata(folder)?.is_dir() {
                bail!(
                    problem!("the weak sandbox needs {folder} as a real folder that you can write to")
                        .hint(format!("run `sudo install -d -o $(id -u) {}`", FOLDERS.join(" ")))
                        .misuse()
                );
            }
        }
        let lock = File::open(STAGES)?;
        while let Err(error) = lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(error).with_context(|| format!("cannot lock {STAGES}"));
            }
            cancel.sleep(Duration::from_millis(20))?;
        }
        let is_used = |folder: &&str| !matches!(fs::read_dir(folder).map(|mut it| it.next()), Ok(None));
        if let Some(folder) = FOLDERS.into_iter().find(is_used).filter(|_| !Path::new(MARK).exists()) {
            bail!(
                problem!("the weak sandbox needs {folder} empty, but it holds files that are not engine's")
                    .hint("move them")
                    .misuse()
            );
        }
        File::create(MARK).with_context(|| format!("cannot create {MARK}"))?;
        clear()?;
        [HOME, TEMPORARY].into_iter().try_for_each(fs::create_dir)?;
        Ok(Self { _lock: lock })
    }

    /// Runs the script. It may read what lies under `readable`, and write only to `writable`. It is killed when
    /// `stop` is set.
    pub fn run(
        &self,
        limits: &Limits,
        cancel: &Cancel,
        stop: &AtomicBool,
        print: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<Exit> {
        // Landlock binds a thread for good, and all that it starts.
        std::thread::scope(|scope| {
            let confined = scope.spawn(|| {
                limits
                    .confine()
                    .context("cannot set up Landlock")
                    .and_then(|()| limits.run(cancel, stop, print))
            });
            confined.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        clear().and_then(|()| Ok(fs::remove_file(MARK)?)).or_do_without();
    }
}

fn clear() -> Result<()> {
    for folder in FOLDERS {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path != Path::new(MARK) {
                remove_all(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
    }
    Ok(())
}

/// The version of Landlock that the kernel has. Before the second, it forbids moving a file to another folder.
pub fn landlock() -> Option<i64> {
    // SAFETY: with this flag the call takes no memory, and only gives the version.
    Some(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1_usize) })
        .filter(|it| *it >= 2)
}

pub struct Limits {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub network: bool,
    /// The one port that it may connect to even so.
    pub proxy_port: Option<u16>,
    pub variables: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
}

impl Limits {
    fn confine(&self) -> Result<()> {
        if landlock().is_none() {
            return Ok(());
        }
        let (read, all) = (AccessFs::from_read(ABI::V3), AccessFs::from_all(ABI::V3));
        let mut rules = Ruleset::default().handle_access(all)?;
        if !self.network {
            rules = rules.handle_access(AccessNet::ConnectTcp)?;
        }
        let rules = rules.create()?.add_rules(path_beneath_rules(&self.readable, read))?;
        let proxy = self.proxy_port.map(|port| anyhow::Ok(NetPort::new(port, AccessNet::ConnectTcp)));
        let rules = rules.add_rules(proxy)?;
        rules.add_rules(path_beneath_rules(&self.writable, all))?.restrict_self()?;
        Ok(())
    }

    fn run(&self, cancel: &Cancel, stop: &AtomicBool, print: &dyn Fn(&[u8])) -> Result<Exit> {
        let (mut output, writer) = std::io::pipe()?;
        let mut command = Command::new(RUN_SCRIPT[0]);
        command.args(&RUN_SCRIPT[1..]).env_clear().envs(&self.variables).current_dir(BUILD);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer.try_clone()?);
        // SAFETY: between `fork` and `exec`, this makes system calls and nothing else.
        unsafe {
            command.pre_exec(|| {
                libc::umask(0o022);
                libc::setsid();
                (1..=64).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        let (mut child, began) = (command.spawn().context("cannot start /bin/bash")?, Instant::now());
        let (group, mut buffer) = (Pid::from_raw(child.id() as i32), vec![0; 64 << 10]);
        let mut pass_on = |milliseconds: u8| {
            let is_ready = poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1);
            is_ready && output.read(&mut buffer).map(|count| print(&buffer[..count])).is_ok()
        };
        // Until it is waited for, its id cannot pass to another group.
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let overdue = || self.timeout.filter(|limit| began.elapsed() > *limit);
        while waitid(Id::Pid(group), peek) == Ok(WaitStatus::StillAlive)
            && !cancel.is_set()
            && !stop.load(Ordering::SeqCst)
            && overdue().is_none()
        {
            pass_on(5);
        }
        let (timed_out, _) = (overdue(), killpg(group, Signal::SIGKILL));
        let status = child.wait()?;
        // A process that left the group may print for ever.
        (0..64).take_while(|_| pass_on(0)).for_each(drop);
        cancel.check()?;
        Ok(timed_out.map_or(
            Exit::Status(status.code().unwrap_or(128 + status.signal().unwrap_or(0))),
            Exit::TimedOut,
        ))
    }
}
