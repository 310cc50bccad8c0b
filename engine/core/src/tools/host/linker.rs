//! The files that the linker reads for one `-l` option.

use std::fs;
use std::path::{Path, PathBuf};

use engine_base::elf::Elf;

use super::closure::Closure;
use super::{folder_of, loader};

/// Longer files are not linker scripts.
const MAX_SCRIPT: u64 = 4096;

/// Takes the files that `-lNAME` may mean, and gives their paths.
pub(super) fn add_linked(closure: &Closure, folders: &[PathBuf], name: &str) -> Vec<PathBuf> {
    let files = ["so", "a"].iter().filter_map(|end| closure.add_first(folders, &format!("lib{name}.{end}")));
    files.inspect(|file| add_binary(closure, folders, file)).collect()
}

/// Takes an archive, a shared library under the name that programs load it by, or a linker script.
pub(super) fn add_binary(closure: &Closure, folders: &[PathBuf], path: &Path) {
    let Some(real) = closure.add(path).filter(|_| closure.is_new("linked", path)) else { return };
    if let Some(elf) = Elf::read(&real) {
        loader::add_needs(closure, &real);
        let Some(soname) = elf.soname else { return };
        let near = [folder_of(path), folder_of(&real)].map(|folder| folder.join(&soname));
        for path in near.iter().filter(|path| closure.add(path).is_some()) {
            closure.add_whole(path);
        }
    } else if real.metadata().is_ok_and(|file| file.len() <= MAX_SCRIPT) {
        let near: Vec<_> = [folder_of(path).to_owned()].into_iter().chain(folders.iter().cloned()).collect();
        for input in script_inputs(&fs::read_to_string(&real).unwrap_or_default()) {
            if let Some(name) = input.strip_prefix("-l") {
                add_linked(closure, folders, name);
            } else if let Some(inside) = input.strip_prefix('/') {
                // In a sysroot, the linker reads an absolute path as being inside it.
                for root in real.ancestors().skip(1) {
                    add_binary(closure, folders, &root.join(inside));
                }
            } else if let Some(file) = closure.add_first(&near, &input) {
                add_binary(closure, folders, &file);
            }
        }
    }
}

fn script_inputs(text: &str) -> Vec<String> {
    let code = text.split("/*").enumerate().map(|(at, piece)| match at {
        0 => piece,
        _ => piece.split_once("*/").map_or("", |(_, after)| after),
    });
    let words = code.flat_map(|code| code.split(|c: char| c.is_whitespace() || "(),\"".contains(c)));
    let inputs = words.skip_while(|word| !matches!(*word, "GROUP" | "INPUT"));
    inputs.filter(|word| word.starts_with("-l") || word.contains('.')).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linker_script_names_its_inputs() {
        let text =
            "/* Use a.so */\nOUTPUT_FORMAT(elf64-x86-64)\nGROUP ( /lib/libc.so.6 -lgcc AS_NEEDED(ld.so) )";
        assert_eq!(script_inputs(text), ["/lib/libc.so.6", "-lgcc", "ld.so"]);
    }
}
