//! Code that engine puts into a process, so that it can look up some paths without waiting for its listener.
//!
//! A place that makes such a call is made to jump to the stub. If the path lies under
//! one of the given folders, the stub writes it into a log, and makes the call with a mark that the filters let pass.
//! For any other path it goes back, and the call is held as ever. Only x86-64 has it.
//!
//! `realpath` calls `readlink` on each folder of a path. So the stub first tries that call on any absolute path outside
//! `/proc`, and logs it if the answer is that no link is there.
//!
//! It can be given a wider [`Reach`], in which it logs a call on any path by its result, and goes back after any other
//! result. That leaves out `/proc`, `/dev` and paths that start at a descriptor. If it may log no success, it first
//! asks `readlink` whether the path is absent, since an `open` that succeeds could not be made a second time.
//!
//! ```text
//! 0      the folders, each after its length
//! JUMPS  a few instructions for each place
//! PAGE   the stub's own `syscall` ends here, which is half of the mark
//! LOG    where the next entry goes, the limit, how far it has been read, the reach, and the entries
//! ```
//!
//! A forked child gets the log zeroed, so its limit lets it write nothing.

use std::ffi::c_long;
use std::io::{self, ErrorKind};

use super::{Process, Tracee, pairs};

/// The other half: the sixth argument, which none of these calls has.
pub(super) const MARK: u32 = 0x9e37_79b1;

/// In the place of a call's number: `readlink` has said that the path is no link.
const NO_LINK: u16 = u16::MAX;
/// The same: the call has failed, and is made again in the ordinary way.
const VOID: u16 = u16::MAX - 1;
/// Added to a call's number if its path lies under none of the folders.
const ELSEWHERE: u16 = 1 << 15;
/// Added as well if the call has failed because the path is absent.
const ABSENT: u16 = 1 << 14;
const JUMPS: u64 = 1792;
const JUMP_SIZE: u64 = 64;
const MOST_PLACES: usize = 24;
const PAGE: u64 = 4096;
const LOG: u64 = 2 * PAGE;
const HEAD: u64 = 32;
const ROOM: u64 = 4 << 20;
/// An entry has the call's number in two bytes, which are written last; the path's length in two; the flags in four;
/// and the path.
const LONGEST_ENTRY: u64 = 1008;

#[cfg(target_arch = "x86_64")]
mod code {
    // It takes the path in `rcx` and the flags in `r11`, which the call would lose anyway, and changes no other
    // register but `rax`. It sets the carry flag if it has made the call.
    std::arch::global_asm!(
        ".pushsection .rodata",
        ".globl engine_stub, engine_stub_page, engine_stub_end",
        ".hidden engine_stub, engine_stub_page, engine_stub_end",
        "engine_stub:",
        "   test rcx, rcx; jz 29f",
        "   cmp eax, {readlink}; jne 19f; cmp byte ptr [rcx], 47; jne 19f; cmp byte ptr [rcx + 1], 112; je 19f",
        "   push rcx; call 30f; pop rcx; cmp rax, {invalid}; mov eax, {readlink}; jne 19f",
        "   push rsi; push rdi; push rdx; push r8; mov eax, {no_link}; xor edi, edi; jmp 25f",
        "19: cmp eax, {openat}; je 20f; cmp eax, {open}; jne 21f",
        "20: test r11d, {writes}; jnz 29f",
        // An empty path names nothing.
        "21: cmp byte ptr [rcx], 0; je 30f",
        "   push rsi; push rdi; push rdx; push r8",
        "   lea rsi, [rip + 31f - {page}]",
        "22: movzx edx, byte ptr [rsi]; inc rsi; test edx, edx; jz 40f; xor edi, edi",
        "23: mov r8b, [rcx + rdi]; cmp r8b, [rsi + rdi]; jne 24f; inc edi; cmp edi, edx; jb 23b",
        "   mov r8b, [rcx + rdi]; test r8b, r8b; jz 25f; cmp r8b, 47; je 25f",
        "24: add rsi, rdx; jmp 22b",
        // The paths start with `/p` and `/d`. The calls from `openat` on take a descriptor first.
        "40: cmp byte ptr [rip + 31f + {log} - {page} + 24], 0; je 28f",
        "   movzx edx, word ptr [rcx]; cmp edx, 0x702f; je 28f; cmp edx, 0x642f; je 28f",
        "   cmp eax, {openat}; jb 41f; cmp dword ptr [rsp + 16], {here}; jne 28f",
        "41: test byte ptr [rip + 31f + {log} - {page} + 24], 2; jnz 45f",
        "   push rax; push rcx; push r11; push rax; mov rdi, rcx; mov rsi, rsp; mov edx, 1; mov eax, {readlink}",
        "   call 30f; cmp rax, {no_entry}; pop rax; pop r11; pop rcx; pop rax; jne 28f",
        "45: or eax, {elsewhere}; xor edi, edi",
        "25: cmp byte ptr [rcx + rdi], 0; je 26f; inc edi; cmp edi, {longest} - 8; jb 25b; jmp 28f",
        "26: lea edx, [rdi + 8]; lea r8, [rip + 31f + {log} - {page}]",
        "   mov rsi, rdx; lock xadd [r8], rsi; add rdx, rsi; cmp rdx, [r8 + 8]; ja 28f",
        "   lea r8, [r8 + rsi + {head}]; mov [r8 + 4], r11d; mov [r8 + 2], di",
        "27: dec edi; mov dl, [rcx + rdi]; mov [r8 + rdi + 8], dl; jnz 27b",
        "   cmp eax, {no_link}; je 42f; test eax, {elsewhere}; jz 42f",
        // The entry's address and its number wait on the stack for the call's result.
        "   xchg r8, [rsp]; mov rdx, [rsp + 8]; mov rdi, [rsp + 16]; mov rsi, [rsp + 24]; mov [rsp + 8], rax",
        "   and eax, {elsewhere} - 1; call 30f; pop rcx; pop r11; lea rsp, [rsp + 16]",
        "   test rax, rax; jns 46f; cmp rax, {no_entry}; jne 43f",
        "   test byte ptr [rip + 31f + {log} - {page} + 24], 1; jz 43f; or r11d, {absent}",
        "46: mov [rcx], r11w; stc; ret",
        "43: mov word ptr [rcx], {void}; mov eax, r11d; jmp 44f",
        "42: mov [r8], ax",
        "   pop r8; pop rdx; pop rdi; pop rsi; cmp eax, {no_link}; jne 30f; mov rax, {invalid}; stc; ret",
        "28: pop r8; pop rdx; pop rdi; pop rsi; cmp eax, {no_link}; jne 44f; mov eax, {readlink}",
        "44: and eax, {elsewhere} - 1",
        "29: clc; ret",
        "30: push r9; mov r9d, {mark}; syscall",
        "engine_stub_page:",
        "31: pop r9; stc; ret",
        "engine_stub_end:",
        ".popsection",
        readlink = const libc::SYS_readlink,
        invalid = const -libc::EINVAL,
        no_entry = const -libc::ENOENT,
        absent = const super::ABSENT,
        no_link = const super::NO_LINK,
        void = const super::VOID,
        elsewhere = const super::ELSEWHERE,
        here = const libc::AT_FDCWD,
        open = const libc::SYS_open,
        openat = const libc::SYS_openat,
        writes = const libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC | (libc::O_TMPFILE & !libc::O_DIRECTORY),
        page = const super::PAGE,
        log = const super::LOG,
        head = const super::HEAD,
        longest = const super::LONGEST_ENTRY,
        mark = const super::MARK,
    );

    unsafe extern "C" {
        static engine_stub: u8;
        static engine_stub_page: u8;
        static engine_stub_end: u8;
    }

    /// The stub, and how much of it lies before the page's end.
    pub fn stub() -> (&'static [u8], usize) {
        let start = &raw const engine_stub;
        let length = |end: *const u8| end.addr() - start.addr();
        // SAFETY: the labels enclose bytes of this program that never change.
        (
            unsafe { std::slice::from_raw_parts(start, length(&raw const engine_stub_end)) },
            length(&raw const engine_stub_page),
        )
    }

    /// Instructions that put a call's path into `rcx`, and its flags into `r11`.
    #[expect(non_upper_case_globals, reason = "the names of system calls are the C library's")]
    pub fn moves(number: libc::c_long) -> Option<[[u8; 3]; 2]> {
        use libc::*;
        let (first, second) = ([0x48, 0x89, 0xf9], [0x48, 0x89, 0xf1]);
        Some(match number {
            SYS_open | SYS_stat | SYS_lstat | SYS_access | SYS_readlink => [first, [0x49, 0x89, 0xf3]],
            SYS_openat | SYS_faccessat | SYS_readlinkat => [second, [0x49, 0x89, 0xd3]],
            SYS_newfstatat | SYS_faccessat2 => [second, [0x4d, 0x89, 0xd3]],
            _ => return None,
        })
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod code {
    pub fn stub() -> (&'static [u8], usize) {
        (&[], 0)
    }

    pub fn moves(_: libc::c_long) -> Option<[[u8; 3]; 2]> {
        None
    }
}

/// The address of the memory that a process has for all this.
#[derive(Clone, Copy)]
pub struct Stub(u64);

/// Which calls the stub logs on paths that lie under none of the folders.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Reach {
    pub absences: bool,
    pub successes: bool,
}

/// A call that the stub has made.
pub struct Logged<'a> {
    pub number: c_long,
    /// Of a call that has them.
    pub flags: i32,
    pub path: &'a [u8],
    /// Its path lies under none of the folders, and may be relative. It has succeeded, unless the path `is_absent`.
    pub is_elsewhere: bool,
    pub is_absent: bool,
}

impl Logged<'_> {
    /// Whether it only tells that the path, which may lie anywhere, was there and was no link.
    pub fn is_no_link(&self) -> bool {
        self.number == NO_LINK.into()
    }
}

impl Tracee {
    /// At [`super::Stop::Starting`]. It gets the memory, with nothing in it yet.
    pub fn make_room_for_stub(self) -> io::Result<Option<Stub>> {
        if code::stub().0.is_empty()
            || matches!(self.registers(), Err(it) if it.kind() == ErrorKind::Unsupported)
        {
            return Ok(None);
        }
        let access = (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) as u64;
        let kind = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
        // The last two arguments are zero, as all registers are at a program's start.
        self.at_start(|puppet| {
            let Ok(address) =
                u64::try_from(puppet.call(libc::SYS_mmap, &[0, LOG + PAGE + ROOM, access, kind])?)
            else {
                return Ok(None);
            };
            let wiped = puppet
                .call(libc::SYS_madvise, &[address + LOG, PAGE + ROOM, libc::MADV_WIPEONFORK as u64])?;
            Ok((wiped == 0).then_some(Stub(address)))
        })
    }
}

impl Stub {
    pub fn serves(number: c_long) -> bool {
        code::moves(number).is_some()
    }

    /// Do this before the first [`Stub::divert`]. Folders that do not fit are left out.
    pub fn fill(self, process: Process, folders: &[&[u8]]) -> io::Result<()> {
        let ((stub, before), mut bytes) = (code::stub(), Vec::new());
        for folder in folders.iter().filter(|it| (1..256).contains(&it.len())) {
            if bytes.len() + folder.len() + 2 <= JUMPS as usize {
                bytes.extend([folder.len() as u8].iter().chain(*folder));
            }
        }
        bytes.resize(PAGE as usize - before, 0);
        bytes.extend(stub);
        bytes.resize(LOG as usize + 8, 0);
        bytes.extend(ROOM.to_ne_bytes());
        process.write(self.0, &bytes)
    }

    /// Do this after [`Stub::fill`].
    pub fn set_reach(self, process: Process, reach: Reach) -> io::Result<()> {
        process.write(self.0 + LOG + 24, &[u8::from(reach.absences) | u8::from(reach.successes) << 1])
    }

    /// Has the call that ends at the address `end` go through the stub from now on, if its code allows that.
    /// No other thread may be running. `place` counts those that were diverted before.
    pub fn divert(self, process: Process, number: c_long, end: u64, place: usize) -> io::Result<()> {
        let (found, start) = (process.read(end - 8, 8)?, self.0 + JUMPS + JUMP_SIZE * place as u64);
        let (before, [a, b, c, d]) = (&found[1..6], (number as u32).to_le_bytes());
        // `mov eax, NUMBER` or `mov edi, AT_FDCWD`. With a prefix, the same bytes would load another register.
        let is_known = before == [0xb8, a, b, c, d]
            || (number == libc::SYS_openat && before == [0xbf, 0x9c, 0xff, 0xff, 0xff]);
        let is_usual = is_known && found[0] & 0xf0 != 0x40 && found[6..] == [0x0f, 0x05];
        let Some(moves) =
            code::moves(number).filter(|_| is_usual && place < MOST_PLACES && start.abs_diff(end) < 1 << 30)
        else {
            return Ok(());
        };
        let jump = |bytes: &mut Vec<u8>, base: u64, code: &[u8], to: u64| {
            let after = base + (bytes.len() + code.len()) as u64 + 4;
            bytes.extend(code.iter().chain(&(to.wrapping_sub(after) as u32).to_le_bytes()));
        };
        // The instruction that makes way comes first. If the place now makes another call, it goes back at once.
        let mut bytes = [before, &[0x3d, a, b, c, d]].concat();
        jump(&mut bytes, start, &[0x0f, 0x85], end - 2);
        // The stack pointer passes the 128 bytes below it, which a function may use, and comes back.
        bytes.extend([0x48, 0x8d, 0x64, 0x24, 0x80].iter().chain(moves.as_flattened()));
        jump(&mut bytes, start, &[0xe8], self.0 + PAGE - code::stub().1 as u64);
        bytes.extend([0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0]);
        jump(&mut bytes, start, &[0x0f, 0x82], end);
        jump(&mut bytes, start, &[0xe9], end - 2);
        process.write(start, &bytes)?;
        let mut bytes = Vec::new();
        jump(&mut bytes, end - 7, &[0xe9], start);
        process.overwrite(end - 7, &bytes)
    }

    /// Passes on each call that is new in the log. Gives whether that was all: a thread may be writing one.
    pub fn read<E: From<io::Error>>(
        self,
        process: Process,
        mut take: impl FnMut(Logged) -> Result<(), E>,
    ) -> Result<bool, E> {
        let head = Vec::from_iter(pairs(&process.read(self.0 + LOG, HEAD as usize)?));
        let [(next, limit), (start, _)] = head[..] else {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        };
        let end = next.min(limit);
        let copy = || {
            let mut bytes = Vec::new();
            while start + (bytes.len() as u64) < end {
                let at = start + bytes.len() as u64;
                bytes.extend(process.read(self.0 + LOG + HEAD + at, (end - at).min(1 << 20) as usize)?);
            }
            io::Result::Ok(bytes)
        };
        // A copy takes its bytes in no fixed order, so it may have a new entry's number without all that came before.
        let (bytes, again) = (copy()?, copy()?);
        let steady = if bytes == again {
            bytes.len()
        } else {
            bytes.iter().zip(&again).take_while(|(a, b)| a == b).count()
        };
        let mut rest = &bytes[..steady];
        while let Some((&[a, b, c, d, e, f, g, h], tail)) = rest.split_first_chunk()
            && let number @ 1.. = u16::from_ne_bytes([a, b])
            && let Some((path, tail)) = tail.split_at_checked(u16::from_ne_bytes([c, d]).into())
        {
            let (is_elsewhere, flags) =
                ((ELSEWHERE..VOID).contains(&number), i32::from_ne_bytes([e, f, g, h]));
            if number != VOID {
                let is_absent = is_elsewhere && number & ABSENT != 0;
                let number = if is_elsewhere { number & !(ELSEWHERE | ABSENT) } else { number };
                take(Logged { number: number.into(), flags, path, is_elsewhere, is_absent })?;
            }
            rest = tail;
        }
        let taken = steady - rest.len();
        if taken > 0 {
            process.write(self.0 + LOG + 16, &(start + taken as u64).to_ne_bytes())?;
        }
        let rest = &again[taken..];
        // The entry that did not fit has left a gap.
        Ok(rest.is_empty()
            || (next > limit && (rest.len() as u64) < LONGEST_ENTRY && rest.iter().all(|it| *it == 0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stub_starts_after_the_last_place() {
        assert!(JUMPS + JUMP_SIZE * MOST_PLACES as u64 <= PAGE - code::stub().1 as u64);
    }
}
