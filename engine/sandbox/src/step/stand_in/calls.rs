//! The system calls that name a file: where each has its paths, and what it does with them.

use std::ffi::c_long;

use libc::*;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Look,
    /// It reads a link's target, and has the room for it in the next two arguments.
    ReadLink,
    /// The flags and the mode are in the next two arguments, or where this says.
    Open(Flags),
    /// It changes the file, or asks whether it may.
    Alter,
    Create,
    Remove,
    /// It gives the file another name.
    Share,
    /// It moves a file from or to there.
    Move,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flags {
    InArguments,
    InMemory,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has that call"))]
    OfCreat,
}

/// By the positions of the arguments. With no path, it is the descriptor itself that is meant.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub folder: Option<usize>,
    pub path: Option<usize>,
    pub follows: bool,
    pub purpose: Use,
}

/// What else of the caller's memory a call uses: the position of its address, and its size.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Memory {
    None,
    In(usize, usize),
    Out(usize, usize),
    /// engine cannot make this call for another process.
    Other,
}

pub(super) struct FileCall {
    pub names: Vec<Name>,
    pub memory: Memory,
}

#[expect(non_upper_case_globals, reason = "the names of system calls are the C library's")]
pub(super) fn describe(number: c_long, arguments: [u64; 6]) -> Option<FileCall> {
    use self::Use::{Alter, Create, Look, Move, Open, ReadLink, Remove, Share};

    let has = |at: usize, bit: i32| arguments[at] as i32 & bit != 0;
    let path = |at, follows, purpose| Name { folder: None, path: Some(at), follows, purpose };
    let at = |at: usize, follows, purpose| Name { folder: Some(at), path: Some(at + 1), follows, purpose };
    let own = Name { folder: Some(0), path: None, follows: true, purpose: Alter };
    let follows = |flags| !has(flags, AT_SYMLINK_NOFOLLOW);
    let access = |mode| if has(mode, W_OK) { Alter } else { Look };
    let (plain, status) = (Memory::None, |at| Memory::Out(at, size_of::<stat>()));
    let (names, memory) = match number {
        SYS_openat => (vec![at(0, true, Open(Flags::InArguments))], plain),
        SYS_openat2 => (vec![at(0, true, Open(Flags::InMemory))], plain),
        SYS_newfstatat => (vec![at(0, follows(3), Look)], status(2)),
        SYS_statx => (vec![at(0, follows(2), Look)], Memory::Out(4, 256)),
        SYS_statfs => (vec![path(0, true, Look)], Memory::Out(1, size_of::<statfs>())),
        SYS_faccessat => (vec![at(0, true, access(2))], plain),
        SYS_faccessat2 => (vec![at(0, follows(3), access(2))], plain),
        SYS_readlinkat => (vec![at(0, false, ReadLink)], plain),
        SYS_mkdirat | SYS_mknodat => (vec![at(0, false, Create)], plain),
        SYS_symlinkat => (vec![at(1, false, Create)], Memory::Other),
        SYS_unlinkat => (vec![at(0, false, Remove)], plain),
        SYS_renameat | SYS_renameat2 => (vec![at(0, false, Move), at(2, false, Move)], plain),
        SYS_linkat => (vec![at(0, has(4, AT_SYMLINK_FOLLOW), Share), at(2, false, Create)], plain),
        SYS_truncate => (vec![path(0, true, Alter)], plain),
        SYS_fchmodat => (vec![at(0, true, Alter)], plain),
        SYS_fchmodat2 => (vec![at(0, follows(3), Alter)], plain),
        SYS_fchownat => (vec![at(0, follows(4), Alter)], plain),
        SYS_utimensat => (vec![at(0, follows(3), Alter)], Memory::In(2, 2 * size_of::<timespec>())),
        SYS_fchmod | SYS_fchown | SYS_fsetxattr | SYS_fremovexattr => (vec![own], Memory::Other),
        SYS_getxattr | SYS_listxattr => (vec![path(0, true, Look)], Memory::Other),
        SYS_lgetxattr | SYS_llistxattr => (vec![path(0, false, Look)], Memory::Other),
        SYS_setxattr | SYS_removexattr => (vec![path(0, true, Alter)], Memory::Other),
        SYS_lsetxattr | SYS_lremovexattr => (vec![path(0, false, Alter)], Memory::Other),
        #[cfg(target_arch = "x86_64")]
        number => match number {
            SYS_open => (vec![path(0, true, Open(Flags::InArguments))], plain),
            SYS_creat => (vec![path(0, true, Open(Flags::OfCreat))], plain),
            SYS_stat | SYS_lstat => (vec![path(0, number == SYS_stat, Look)], status(1)),
            SYS_access => (vec![path(0, true, access(1))], plain),
            SYS_readlink => (vec![path(0, false, ReadLink)], plain),
            SYS_mkdir | SYS_mknod => (vec![path(0, false, Create)], plain),
            SYS_symlink => (vec![path(1, false, Create)], Memory::Other),
            SYS_unlink | SYS_rmdir => (vec![path(0, false, Remove)], plain),
            SYS_rename => (vec![path(0, false, Move), path(1, false, Move)], plain),
            SYS_link => (vec![path(0, false, Share), path(1, false, Create)], plain),
            SYS_chmod | SYS_chown | SYS_lchown => (vec![path(0, number != SYS_lchown, Alter)], plain),
            SYS_utime | SYS_utimes => (vec![path(0, true, Alter)], Memory::Other),
            SYS_futimesat => (vec![at(0, true, Alter)], Memory::Other),
            _ => return None,
        },
        #[cfg(target_arch = "aarch64")]
        _ => return None,
    };
    Some(FileCall { names, memory })
}
