//! The files of gcc and clang. `ldd` knows few of them, so the compiler itself is asked.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;

use super::closure::Closure;
use super::{folder_of, headers, linker, name_of, program, script};

const DRIVERS: [&str; 9] = ["cc", "gcc", "clang", "c++", "g++", "clang++", "gfortran", "f95", "f77"];

/// In `gcc-ar` or `clang-format`, these show that it is no compiler.
const OTHER_TOOLS: [&str; 8] = ["ar", "nm", "ranlib", "format", "tidy", "scan", "query", "check"];

const GCC_HELPERS: [&str; 6] = ["cc1", "cc1plus", "collect2", "lto-wrapper", "lto1", "liblto_plugin.so"];

const BINUTILS: &str =
    "as ld ld.bfd ld.gold ar ranlib strip nm objcopy objdump readelf addr2line c++filt size strings";

/// What some option brings into a link, besides libraries.
const LINKED_FILES: &str = "crt1.o Scrt1.o rcrt1.o gcrt1.o grcrt1.o crti.o crtn.o crtbegin.o crtbeginS.o \
    crtbeginT.o crtend.o crtendS.o crtfastmath.o crtprec32.o crtprec64.o crtprec80.o crtoffloadbegin.o \
    crtoffloadend.o crtoffloadtable.o";

const GCC_LINKED_FILES: &str =
    "specs libgomp.spec libitm.spec libsanitizer.spec libasan_preinit.o liblsan_preinit.o libtsan_preinit.o";

const LIBRARIES: &str = "c m dl rt pthread util resolv anl mvec c_nonshared ssp_nonshared \
    gcc gcc_s gcc_eh atomic gomp quadmath stdc++ stdc++fs stdc++exp supc++";

const GCC_LIBRARIES: &str = "gcov itm asan ubsan tsan lsan hwasan";

/// Clang's defaults depend on the distribution, which it learns from these.
const DISTRIBUTION: [&str; 4] =
    ["/etc/os-release", "/etc/lsb-release", "/etc/debian_version", "/etc/redhat-release"];

/// `x86_64-linux-gnu-gcc-12` gives `x86_64-linux-gnu-`, `gcc` and `-12`.
fn split_name(name: &str) -> Option<(&str, &'static str, &str)> {
    let mut start = 0;
    let mut found = None;
    for part in name.split(['-', '_']) {
        let is_version = |rest: &str| part != "cc1" && rest.chars().all(|c| c.is_ascii_digit() || c == '.');
        if let Some(driver) =
            DRIVERS.iter().find(|driver| part.strip_prefix(**driver).is_some_and(is_version))
        {
            found = Some((&name[..start], *driver, &name[start + driver.len()..]));
        } else if OTHER_TOOLS.contains(&part) {
            found = None;
        }
        start += part.len() + 1;
    }
    found
}

/// A tool's name with and without each part that [`split_name`] gave.
fn spellings(prefix: &str, tool: &str, suffix: &str) -> [String; 4] {
    [("", ""), ("", suffix), (prefix, ""), (prefix, suffix)].map(|(a, z)| format!("{a}{tool}{z}"))
}

pub(super) fn is_named(name: &str) -> bool {
    split_name(name).is_some()
}

struct Compiler<'a> {
    closure: &'a Closure<'a>,
    path: &'a Path,
}

pub(super) fn add_files(closure: &Closure, path: &Path) -> Result<()> {
    if !closure.is_new("compiler", path) {
        return Ok(());
    }
    let compiler = Compiler { closure, path };
    let questions: [&[&str]; 5] = [
        &["-###", "-x", "c", "/dev/null"],
        &["-###", "-x", "c", "/dev/null", "-flto", "-fopenmp"],
        &["-print-search-dirs"],
        &["-v", "-E", "-x", "c", "/dev/null"],
        &["-v", "-E", "-x", "c++", "/dev/null"],
    ];
    let answers: Vec<_> = questions.par_iter().map(|question| compiler.ask(question)).collect();
    let (plan, folders) = (&answers[0], &answers[2]);
    let is_clang = plan.contains("clang version");
    if !is_clang && !plan.contains("gcc version") {
        return Ok(());
    }
    let programs = search_list(folders, "programs: ");
    let mut libraries = search_list(folders, "libraries: ");
    let mut named = compiler.add_planned(&format!("{plan}\n{}", answers[1]), &mut libraries);

    // A wrapper's name says less than that of the driver which it runs.
    let driver = field(plan, "COLLECT_GCC=").filter(|driver| Path::new(driver) != path);
    let driver =
        driver.and_then(|driver| program::add_if_there(closure, driver)).unwrap_or_else(|| path.into());
    let real = driver.canonicalize()?;
    let real_name = name_of(&real);
    let (prefix, kind, suffix) = split_name(&real_name).unwrap_or(("", "cc", ""));
    let is_fortran = matches!(kind, "gfortran" | "f95" | "f77");
    // Makefiles say `gcc` where a definition says `cc`, and the other way round.
    program::add_aliases(closure, path, DRIVERS.into_iter().flat_map(|kind| spellings(prefix, kind, suffix)));

    let (mut files, mut names) = (vec![LINKED_FILES], vec![LIBRARIES]);
    if is_clang {
        compiler.add_clang(plan, &real);
    } else {
        files.push(GCC_LINKED_FILES);
        names.push(GCC_LIBRARIES);
        compiler.add_gcc(&programs, &real, (prefix, suffix), is_fortran);
    }
    if is_fortran {
        files.push("libgfortran.spec finclude");
        names.push("gfortran caf_single");
    }
    closure.add_each(&libraries, files.into_iter().flat_map(str::split_whitespace));
    named.extend(names.into_iter().flat_map(str::split_whitespace).map(str::to_owned));
    named.par_iter().for_each(|name| drop(linker::add_linked(closure, &libraries, name)));

    BINUTILS.par_split_whitespace().for_each(|name| {
        let own = closure.add_first(&programs, name);
        let prefixed = (!prefix.is_empty()).then(|| real.with_file_name(format!("{prefix}{name}")));
        own.iter().chain(&prefixed).for_each(|path| program::add_helper(closure, path));
        program::add_if_there(closure, name);
    });
    for listing in &answers[3..] {
        headers::add_standard(closure, &include_folders(listing), folder_of(folder_of(&real)));
    }
    Ok(())
}

impl Compiler<'_> {
    /// All that it prints, even if it fails: it may lack a language or an option.
    fn ask(&self, question: &[&str]) -> String {
        self.closure.overhear(self.closure.command(self.path).args(question)).concat()
    }

    /// Takes the programs and files in the commands that `-###` shows. Gives the libraries in them.
    fn add_planned(&self, plan: &str, folders: &mut Vec<PathBuf>) -> Vec<String> {
        let (mut libraries, mut searched) = (Vec::new(), Vec::new());
        for line in plan.lines() {
            if let Some(file) = field(line, "Reading specs from ").or(field(line, "Configuration file: ")) {
                self.closure.add(file.as_ref());
            }
            let words = script::words(line);
            let Some(command) = words.first().filter(|word| line.starts_with(' ') && !word.starts_with('('))
            else {
                continue;
            };
            // Clang runs itself, and need not be asked twice.
            if Path::new(command).canonicalize().ok() != self.path.canonicalize().ok() {
                program::add_if_there(self.closure, command);
            }
            // The names of temporary files differ on each run, and there are no such files.
            let outputs: Vec<_> =
                words.windows(2).filter(|pair| pair[0] == "-o").map(|pair| &pair[1]).collect();
            for word in words[1..].iter().filter(|word| !outputs.contains(word)) {
                if let Some(folder) = word.strip_prefix("-L") {
                    searched.push(PathBuf::from(folder));
                } else if let Some(name) = word.strip_prefix("-l") {
                    libraries.push(name.to_owned());
                } else if word.starts_with('/') && Path::new(word).is_file() {
                    self.closure.add_whole(word.as_ref());
                }
            }
        }
        folders.retain(|folder| !searched.contains(folder));
        for folder in searched.into_iter().rev() {
            if !folders.contains(&folder) {
                folders.insert(0, folder);
            }
        }
        libraries
    }

    fn add_gcc(&self, programs: &[PathBuf], real: &Path, (prefix, suffix): (&str, &str), is_fortran: bool) {
        self.closure.add_each(programs, GCC_HELPERS.into_iter().chain(is_fortran.then_some("f951")));
        for tool in ["gcc-ar", "gcc-nm", "gcc-ranlib", "gcov", "cpp"] {
            for name in spellings(prefix, tool, suffix) {
                self.closure.add_whole(&real.with_file_name(name));
            }
        }
        // Plain `ar` and `nm` read the objects of `-flto` through this.
        self.closure.add_whole("/usr/lib/bfd-plugins/liblto_plugin.so".as_ref());
        if is_fortran {
            let plan = self.ask(&["-###", "-c", "-x", "f95", "/dev/null"]);
            for word in plan.lines().flat_map(script::words) {
                if let Some(header) = word.strip_prefix("-fpre-include=") {
                    self.closure.add(header.as_ref());
                }
            }
        }
    }

    fn add_clang(&self, plan: &str, real: &Path) {
        let words: Vec<_> = plan.lines().flat_map(script::words).collect();
        if let Some(pair) = words.windows(2).find(|pair| pair[0] == "-resource-dir") {
            let resources = Path::new(&pair[1]);
            self.closure.add_whole(&resources.join("share"));
            let is_32_bit = field(plan, "Target: ").is_some_and(|target| target.starts_with('i'));
            for folder in self.closure.list(&resources.join("lib")) {
                self.closure.add_some(&folder, |name| is_32_bit || !name.contains("i386"));
            }
        }
        // It links with the newest gcc that it finds.
        for start in words.iter().map(Path::new).filter(|word| name_of(word).starts_with("crtbegin")) {
            for version in self.closure.list(folder_of(folder_of(start))) {
                self.closure.watch(&version.join("crtbegin.o"));
            }
        }
        // CMake wants these for link-time optimisation, and to scan C++20 sources for modules.
        for tool in ["llvm-ar", "llvm-ranlib", "clang-scan-deps"] {
            self.closure.add_whole(&real.with_file_name(tool));
        }
        // Without its plugin, plain `ar` leaves the objects of `-flto` out of an archive's index, and says nothing.
        for plugin in self.closure.list("/usr/lib/bfd-plugins".as_ref()) {
            let Ok(target) = plugin.canonicalize() else { continue };
            if target.starts_with(folder_of(folder_of(real))) && name_of(&target).starts_with("LLVMgold") {
                self.closure.add_whole(&plugin);
            }
        }
        for file in DISTRIBUTION {
            self.closure.add(file.as_ref());
        }
    }
}

fn field<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(start))
}

fn search_list(text: &str, start: &str) -> Vec<PathBuf> {
    let list = field(text, start).unwrap_or_default().trim_start_matches('=');
    list.split(':').filter(|folder| folder.starts_with('/')).map(PathBuf::from).collect()
}

fn include_folders(listing: &str) -> Vec<PathBuf> {
    let lines = listing.lines().skip_while(|line| !line.ends_with("search starts here:"));
    let lines = lines.take_while(|line| *line != "End of search list.");
    lines.filter(|line| line.starts_with(" /")).map(|line| PathBuf::from(&line[1..])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compilers_are_known_under_any_prefix_and_suffix() {
        assert_eq!(split_name("x86_64-linux-gnu-g++-12"), Some(("x86_64-linux-gnu-", "g++", "-12")));
        assert_eq!(split_name("gcc48"), Some(("", "gcc", "48")));
        assert_eq!(split_name("clang++"), Some(("", "clang++", "")));
        for other in ["gcc-ar-12", "clang-format", "c++filt", "ccache", "cc1plus"] {
            assert_eq!(split_name(other), None, "{other}");
        }
    }
}
