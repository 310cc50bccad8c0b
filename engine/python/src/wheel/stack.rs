//! Libraries that ask for an executable stack, which glibc 2.41 and later refuse to load into Python.
//!
//! Most ask by accident, through an assembly file with no `.note.GNU-stack` section.

use std::fs;
use std::path::Path;

use anyhow::Result;
use memchr::memmem;
use object::elf::EM_X86_64;

use super::needs::Member;
use crate::warning::Warning;

/// The end of what GCC writes onto the stack of an x86-64 in order to call a nested function: `jmp *%r11; nop`.
const TRAMPOLINE: [u8; 4] = [0x49, 0xff, 0xe3, 0x90];

/// The kernel still gives a program the stack that it asks for.
pub(super) fn is_in_the_way(member: &Member) -> bool {
    !member.is_program && member.elf.wants_executable_stack()
}

/// Clears the request in `copy`, unless its code may run on the stack. Gives what the user must know.
pub(super) fn settle<'a>(member: &'a Member, copy: &Path) -> Result<Warning<'a>> {
    let may_need_it =
        member.elf.machine.0 != EM_X86_64 || memmem::find(&fs::read(copy)?, &TRAMPOLINE).is_some();
    let name = member.bundled.as_ref().map_or(member.name.as_ref(), |from| from.origin.as_path());
    let file = fs::OpenOptions::new().write(true).open(copy)?;
    let is_cleared = !may_need_it && member.elf.clear_executable_stack(&file)?;
    Ok(if is_cleared { Warning::StackCleared(name) } else { Warning::ExecutableStack(name) })
}
