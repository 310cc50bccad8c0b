//! The root of a sandbox that has no mounts: a folder into which all that it shows is moved.
//!
//! Its files belong to the stage's user, as they seem to in a user namespace. So nothing here keeps the stage from
//! changing its inputs or from using the network. The supervisor does, and `step::stand_in` says how.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_store::{Costless, Digest, FIXED_TIME, Import, Loan, Node, Scratch, Store, hand_over};

use super::plan::inside;
use super::trees::PRIVATE;
use super::{Mount, Sandbox};
use crate::layout::{BUILD, DEVICES, HOME, ID, INPUTS, STAGES};

/// What the supervisor must know to make the folder pass for a sandbox.
pub(crate) struct Chroot {
    pub folder: PathBuf,
    /// The same folder. A path costs less from here than from the machine's root.
    pub opened: File,
    /// Where a sandbox of namespaces has a mount, and whether that is writable.
    pub mounts: Vec<(PathBuf, bool)>,
    /// The paths that stand for the same ones of the machine.
    pub windows: Vec<PathBuf>,
    pub network: bool,
    pub may_write_proc: bool,
    /// The port that the stage knows engine's proxy by, and its real address.
    proxy: OnceLock<(u16, SocketAddr)>,
    /// This side's address of each connection that was made for the stage.
    callers: Mutex<HashSet<SocketAddr>>,
}

/// When it is dropped, all that was moved into it goes back.
pub(super) struct Root<'a> {
    pub chroot: Chroot,
    store: &'a Store,
    loans: Vec<Loan<'a>>,
    /// The writable folders. Each has left a link in its place.
    moved: Vec<Mount>,
    /// The folders that were made for it.
    own: Vec<PathBuf>,
    _folder: Scratch,
}

impl<'a> Root<'a> {
    pub fn new(store: &'a Store, tree: Digest) -> Result<Self> {
        let (folder, loans, moved, own) = (store.scratch()?, Vec::new(), Vec::new(), Vec::new());
        let (path, opened) = (folder.path().to_owned(), File::open(folder.path())?);
        let (mounts, windows, network, may_write_proc, proxy, callers) = Default::default();
        let chroot =
            Chroot { folder: path, opened, mounts, windows, network, may_write_proc, proxy, callers };
        let (mut root, mut lent) = (Self { chroot, store, loans, moved, own, _folder: folder }, Vec::new());
        store.checkout(root.frame("/".as_ref(), tree, &mut lent)?, &root.chroot.folder)?;
        hand_over(&root.chroot.folder, ID)?;
        lent.into_iter().try_for_each(|(at, tree)| root.borrow(&at, tree, None))?;
        Ok(root)
    }

    /// The tree with each folder emptied that nothing is put into. Those go to `lent`.
    fn frame(&mut self, at: &Path, tree: Digest, lent: &mut Vec<(PathBuf, Digest)>) -> Result<Digest> {
        self.own.push(at.to_owned());
        let (mut entries, empty) =
            ((*self.store.tree(tree)?).clone(), self.store.put_tree(Default::default())?);
        for (name, node) in &mut entries {
            let path = at.join(name);
            if PRIVATE.iter().any(|it| at == Path::new(it)) {
                self.chroot.mounts.push((path.clone(), false));
            }
            let Node::Folder(inner) = node else { continue };
            if [BUILD, STAGES, INPUTS, HOME].iter().chain(&PRIVATE).any(|it| Path::new(it).starts_with(&path))
            {
                *inner = self.frame(&path, *inner, lent)?;
            } else if *inner != empty {
                lent.push((path, std::mem::replace(inner, empty)));
            }
        }
        Ok(self.store.put_tree(entries)?)
    }

    fn real(&self, at: &Path) -> PathBuf {
        self.chroot.folder.join(inside(at))
    }

    fn borrow(&mut self, at: &Path, tree: Digest, role: Option<Digest>) -> Result<()> {
        self.loans.push(self.store.lend(tree, role, ID, &self.real(at))?);
        Ok(())
    }

    fn make_folder(&self, at: &Path) -> io::Result<()> {
        let real = self.real(at);
        if real.symlink_metadata().is_err() {
            at.parent().into_iter().try_for_each(|parent| self.make_folder(parent))?;
            fs::create_dir(&real)?;
            settle(&real, 0o755)?;
        }
        Ok(())
    }

    pub fn show(&mut self, at: &Path, tree: Digest, role: Option<Digest>) -> Result<()> {
        self.make_folder(at).with_context(|| format!("cannot create {}", self.real(at).display()))?;
        self.chroot.mounts.push((at.to_owned(), false));
        self.borrow(at, tree, role)
    }

    /// Puts in all that is no tree.
    pub fn furnish(
        &mut self,
        Sandbox { mounts, covers, files, network, may_write_proc, .. }: &Sandbox,
    ) -> Result<()> {
        for (path, text) in files {
            let (real, folder) = (self.real(path), path.parent().unwrap_or(path));
            self.make_folder(folder)
                .and_then(|()| fs::write(&real, text))
                .and_then(|()| settle(&real, 0o755))?;
            engine_store::wait_until_runnable(File::open(&real)?, &real)?;
        }
        for mount in mounts {
            self.put(mount)
                .with_context(|| format!("cannot put {} into the sandbox", mount.from.display()))?;
        }
        let time = UNIX_EPOCH + Duration::from_secs(FIXED_TIME as u64);
        for at in self.own.iter().filter(|at| mounts.iter().all(|it| it.at != **at)) {
            File::open(self.real(at))?.set_modified(time)?;
        }
        let shared = self.real(PRIVATE[1].as_ref());
        settle(&shared, 0o1777)
            .and_then(|()| File::open(&shared)?.set_modified(std::time::SystemTime::now()))?;

        let chroot = &mut self.chroot;
        chroot.mounts.push((PRIVATE[1].into(), true));
        chroot.windows.extend(DEVICES.iter().chain(&["pts"]).map(|name| Path::new("/dev").join(name)));
        chroot.windows.extend(covers.iter().map(|it| it.at.clone()));
        (chroot.network, chroot.may_write_proc) = (*network, *may_write_proc);
        Ok(())
    }

    fn put(&mut self, mount: &Mount) -> Result<()> {
        let (Mount { from, at, writable }, real) = (mount, self.real(&mount.at));
        let kind = from.symlink_metadata()?.file_type();
        self.make_folder(at.parent().unwrap_or(at))?;
        if *writable {
            if !from.starts_with(self.store.root()) {
                bail!(
                    problem!("it takes a mount, and this machine denies namespaces")
                        .hint("run the program from the `result` link instead, or in `engine shell`")
                        .misuse()
                );
            }
            hand_over(from, ID)?;
            for entry in fs::read_dir(&real).into_iter().flatten() {
                entry.and_then(|it| fs::rename(it.path(), from.join(it.file_name())))?;
            }
            fs::rename(from, &real)?;
            self.moved.push(mount.clone());
            symlink(&real, from)?;
        } else if kind.is_dir() {
            return self.show(at, self.store.import(from, Import::default())?, None);
        } else if kind.is_symlink() {
            symlink(from.read_link()?, &real)?;
        } else if kind.is_fifo() {
            fs::hard_link(from, &real).and_then(|()| settle(&real, 0o600))?;
        } else {
            fs::copy(from, &real).and_then(|_| lchown(&real, Some(ID), Some(ID)))?;
        }
        self.chroot.mounts.push((at.clone(), *writable));
        Ok(())
    }
}

impl Drop for Root<'_> {
    fn drop(&mut self) {
        self.loans.clear();
        // If this fails, the link leads nowhere, and whoever wants the folder gets an error.
        for Mount { from, at, .. } in &self.moved {
            fs::remove_file(from).and_then(|()| fs::rename(self.real(at), from)).or_do_without();
        }
    }
}

fn settle(path: &Path, mode: u32) -> io::Result<()> {
    lchown(path, Some(ID), Some(ID)).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
}

impl Chroot {
    /// The listener has a free port of the machine's loopback, which the stage knows as `port`.
    pub(super) fn listen(&self, port: u16) -> io::Result<TcpListener> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        self.proxy.get_or_init(|| (port, address));
        Ok(listener)
    }

    /// A connection to that listener, if it has this port.
    pub fn connect(&self, port: u16) -> io::Result<Option<TcpStream>> {
        let Some((_, address)) = self.proxy.get().filter(|it| it.0 == port) else { return Ok(None) };
        let mut callers = self.callers.lock().unwrap();
        let stream = TcpStream::connect(address)?;
        callers.insert(stream.local_addr()?);
        Ok(Some(stream))
    }

    /// Whether the listener has this connection from the stage, and not from another program of the machine.
    pub(super) fn admits(&self, stream: &TcpStream) -> bool {
        stream.peer_addr().or_miss().is_some_and(|it| self.callers.lock().unwrap().remove(&it))
    }
}
