//! Lists the calls that make a sandbox. The list is made first, because the process that makes them may not allocate.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use libc::{MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_PRIVATE, MS_RDONLY, MS_REC, MS_REMOUNT, c_ulong};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{getegid, geteuid};

use super::{Emulator, Mount, Sandbox, Start};
use crate::layout::{BUILD, DEVICES, ID, INPUTS, OVERRIDES, STAGES};

pub(super) struct Plan {
    pub network: bool,
    pub calls: Vec<Call>,
    pub file: CString,
    pub arguments: Vec<CString>,
    pub variables: Vec<CString>,
    pub streams: Option<[RawFd; 3]>,
    pub owns_terminal: bool,
}

impl Plan {
    pub fn is_chroot(&self) -> bool {
        matches!(self.calls.first(), Some(Call::Chroot(_)))
    }
}

/// After the first `Enter`, relative paths lie in the new root.
pub(super) enum Call {
    Write {
        path: CString,
        bytes: Vec<u8>,
    },
    Folder(CString),
    Link {
        path: CString,
        target: CString,
    },
    Mount {
        from: CString,
        at: CString,
        kind: &'static CStr,
        flags: c_ulong,
        options: &'static CStr,
    },
    /// Makes a mount read-only, with those under it. `flags` are for a kernel before 5.12, which
    /// can change only the one mount.
    ReadOnly {
        at: CString,
        flags: c_ulong,
    },
    /// Mounts `/proc`, with the sandbox's first process hidden: its command line is engine's own.
    Proc {
        may_borrow: bool,
        is_writable: bool,
    },
    /// Gives a folder the time that all inputs have.
    Date(CString),
    Enter(CString),
    Pivot,
    Chroot(CString),
    /// Mounts a table of interpreters that is the sandbox's own, and writes this line into it.
    Interpreter(Vec<u8>),
    /// Enters a further user namespace, with these maps. The mounts stay, and can no longer be changed.
    Nest(Vec<u8>),
    HostName,
    Loopback,
}

const USER_MAP: &str = "/proc/self/uid_map";
pub(super) const INTERPRETERS: &CStr = c"proc/sys/fs/binfmt_misc";

impl Call {
    pub fn maps_user(&self) -> bool {
        matches!(self, Self::Write { path, .. } if path.as_bytes() == USER_MAP.as_bytes())
    }

    pub fn is_for_emulator(&self) -> bool {
        matches!(self, Self::Interpreter(_))
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Write { path, .. } | Self::Link { path, .. } | Self::Folder(path) | Self::Date(path) => {
                format!("write {}", path.to_string_lossy())
            }
            Self::Mount { at, .. } | Self::ReadOnly { at, .. } => format!("mount {}", at.to_string_lossy()),
            Self::Proc { .. } => "mount /proc".to_owned(),
            Self::Enter(path) => format!("enter {}", path.to_string_lossy()),
            Self::Pivot | Self::Chroot(_) => "change the root".to_owned(),
            Self::Interpreter(_) => "register the emulator".to_owned(),
            Self::Nest(_) => "create a second user namespace".to_owned(),
            Self::HostName => "set the host name".to_owned(),
            Self::Loopback => "start the loopback interface".to_owned(),
        }
    }
}

/// `mounts` are all that the sandbox has, in order.
pub(super) fn for_namespaces(sandbox: &Sandbox, root: &Path, mounts: &[Mount]) -> Result<Plan> {
    let mut calls = Calls(Vec::new());
    calls.write("/proc/self/setgroups", "deny")?;
    // The table of interpreters belongs to a namespace's root, so there must be one at first.
    let id = if sandbox.emulator.is_some() { 0 } else { ID };
    calls.write(USER_MAP, &format!("{id} {} 1", geteuid()))?;
    calls.write("/proc/self/gid_map", &format!("{id} {} 1", getegid()))?;
    calls.mount("", "/", c"", MS_REC | MS_PRIVATE, c"")?;
    calls.bind(root, root, false)?;
    calls.0.push(Call::Enter(c_path(root)?));

    for name in DEVICES {
        calls.bind(&Path::new("/dev").join(name), &Path::new("dev").join(name), false)?;
    }
    calls.mount("tmpfs", "dev/shm", c"tmpfs", MS_NOSUID | MS_NODEV, c"mode=1777")?;
    calls.mount(
        "devpts",
        "dev/pts",
        c"devpts",
        MS_NOSUID | MS_NOEXEC,
        c"newinstance,ptmxmode=0666,mode=0620",
    )?;
    calls.0.push(Call::Proc { may_borrow: sandbox.may_borrow_proc, is_writable: sandbox.may_write_proc });
    let settings =
        ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"].map(|name| Path::new("proc").join(name));
    for path in settings.iter().filter(|path| sandbox.may_write_proc && Path::new("/").join(path).exists()) {
        calls.mount(path, path, c"", MS_BIND | MS_REC, c"")?;
        calls.mount(
            "",
            path,
            c"",
            MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
            c"",
        )?;
    }

    calls.0.extend(sandbox.emulator.iter().map(|it| Call::Interpreter(rule(it).into())));
    let holders = [STAGES, INPUTS].map(inside);
    for holder in holders {
        calls.mount("tmpfs", holder, c"tmpfs", MS_NOSUID | MS_NODEV, c"mode=755")?;
    }
    if sandbox.files.iter().any(|(path, _)| path.starts_with(OVERRIDES)) {
        calls.0.push(Call::Folder(c_path(inside(OVERRIDES))?));
    }
    for (path, text) in &sandbox.files {
        calls.write(inside(path), text)?;
    }
    let mut made = BTreeSet::new();
    for mount in mounts {
        let at = inside(&mount.at);
        // A mount would follow the link, on the host.
        if let Ok(target) = mount.from.read_link() {
            calls.0.push(Call::Link { path: c_path(at)?, target: c_path(target)? });
            continue;
        }
        let mut folders: Vec<_> = at.ancestors().skip(usize::from(!mount.from.is_dir())).collect();
        folders.retain(|folder| folder.iter().count() > 1 && made.insert(*folder));
        for folder in folders.into_iter().rev() {
            calls.0.push(Call::Folder(c_path(folder)?));
        }
        if !mount.from.is_dir() {
            calls.write(at, "")?;
        }
        calls.bind(&mount.from, at, mount.writable)?;
    }
    for cover in &sandbox.covers {
        calls.bind(&cover.from, inside(&cover.at), cover.writable)?;
    }
    for holder in holders {
        calls.0.push(Call::Date(c_path(holder)?));
        calls.mount("", holder, c"", MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV, c"")?;
    }

    calls.0.extend([Call::Pivot, enter(sandbox)?, Call::HostName]);
    calls.0.extend((!sandbox.network).then_some(Call::Loopback));
    calls.0.extend(sandbox.emulator.iter().map(|_| Call::Nest(format!("{ID} 0 1").into())));
    finish(sandbox, calls.0)
}

pub(super) fn for_chroot(sandbox: &Sandbox, root: &Path) -> Result<Plan> {
    finish(sandbox, vec![Call::Chroot(c_path(root)?), enter(sandbox)?])
}

fn enter(sandbox: &Sandbox) -> Result<Call> {
    Ok(Call::Enter(CString::new(sandbox.start.as_ref().map_or(BUILD.as_bytes(), |it| &it.folder))?))
}

fn finish(sandbox: &Sandbox, calls: Vec<Call>) -> Result<Plan> {
    let Start { file, arguments, variables, .. } = sandbox.start.clone().unwrap_or_else(|| {
        let arguments: Vec<_> = sandbox.arguments.iter().map(|it| it.as_bytes().to_vec()).collect();
        let variables =
            sandbox.variables.iter().map(|(name, value)| format!("{name}={value}").into()).collect();
        Start {
            file: arguments.first().cloned().unwrap_or_default(),
            arguments,
            variables,
            folder: BUILD.into(),
        }
    });
    Ok(Plan {
        network: sandbox.network,
        calls,
        file: CString::new(file)?,
        arguments: arguments.into_iter().map(CString::new).collect::<Result<_, _>>()?,
        streams: sandbox.streams.as_ref().map(|it| it.files.each_ref().map(AsRawFd::as_raw_fd)),
        owns_terminal: sandbox.streams.as_ref().is_some_and(|it| it.is_own_terminal),
        variables: variables.into_iter().map(CString::new).collect::<Result<_, _>>()?,
    })
}

/// It matches 64-bit, little-endian programs of any ABI. With `P`, the emulator gets the program's path and then
/// all of its arguments.
fn rule(Emulator { path, machine }: &Emulator) -> String {
    let ([low, high], zeros, ones) = (machine.to_le_bytes(), r"\x00".repeat(9), r"\xff".repeat(7));
    let magic = format!(r"\x7fELF\x02\x01\x01{zeros}\x02\x00\x{low:02x}\x{high:02x}");
    format!(r":engine:M::{magic}:{ones}{zeros}\xfe\xff\xff\xff:{path}:P")
}

struct Calls(Vec<Call>);

impl Calls {
    fn write(&mut self, path: impl AsRef<Path>, text: &str) -> Result<()> {
        self.0.push(Call::Write { path: c_path(path)?, bytes: text.into() });
        Ok(())
    }

    fn mount(
        &mut self,
        from: impl AsRef<Path>,
        at: impl AsRef<Path>,
        kind: &'static CStr,
        flags: c_ulong,
        options: &'static CStr,
    ) -> Result<()> {
        self.0.push(Call::Mount { from: c_path(from)?, at: c_path(at)?, kind, flags, options });
        Ok(())
    }

    fn bind(&mut self, from: &Path, at: &Path, writable: bool) -> Result<()> {
        self.mount(from, at, c"", MS_BIND | MS_REC, c"")?;
        if writable {
            return Ok(());
        }
        // A user namespace may not drop the restrictions that a mount came with.
        let inherited = statvfs(from).with_context(|| format!("cannot open {}", from.display()))?.flags();
        let kept = [(FsFlags::ST_NODEV, MS_NODEV), (FsFlags::ST_NOEXEC, MS_NOEXEC)];
        let flags = kept
            .iter()
            .filter(|(flag, _)| inherited.contains(*flag))
            .fold(MS_NOSUID, |all, (_, flag)| all | flag);
        self.0.push(Call::ReadOnly { at: c_path(at)?, flags: MS_REMOUNT | MS_BIND | MS_RDONLY | flags });
        Ok(())
    }
}

pub(super) fn inside(path: &(impl AsRef<Path> + ?Sized)) -> &Path {
    if let Ok(rest) = path.as_ref().strip_prefix("/") { rest } else { path.as_ref() }
}

fn c_path(path: impl AsRef<Path>) -> Result<CString> {
    Ok(CString::new(path.as_ref().as_os_str().as_bytes())?)
}
