//! All that a step's facts leave out on purpose, and why that is sound.
//!
//! The facts are complete unless [`TABLE`] says otherwise. A step has a [`Kind`] other than `Other` only if
//! `genuine` has found it to be the real program. Each row has a test in `tests/src/steps/exceptions.rs`.
//! The parts of nvcc's work have more: `holes`, [`is_for_nvcc_alone`], and the folder in `record::parts`.

use self::Kind::{Compiler, Configure, Other, Rustc, Setup, Steered};
use super::kernel::Image;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A compiler, an assembler, a linker or one of their kin.
    Compiler,
    /// One that is told where to find its helpers, which may be the user's own programs.
    Steered,
    /// CMake's configure run.
    Configure,
    /// Meson's.
    Setup,
    Rustc,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exception {
    /// The variable `out`, and those that lead to engine's proxy, are not in the key. They are taken from the step,
    /// which so cannot depend on them.
    Out,
    /// Folders that hold only an interpreter are taken from its `PATH`, so it cannot depend on which one the stage has.
    Interpreters,
    /// A variable counts only if it is one of [`FIRM_VARIABLES`], or if its name occurs in a program, a library or a
    /// file of settings that the step read: a program must have a name in order to ask for it. That ends when it starts
    /// a script, a program of the stage's, or one of [`READ_ANY_VARIABLE`].
    UnreadVariables,
    /// It may inherit further descriptors. It reaches one only by a path in `/proc`, or by starting a script
    /// or a program of the stage's, and then it is not kept.
    SpareDescriptors,
    /// The order of age of the stage's own files does not count. That ends when it starts a script or a program
    /// of the stage's. `times` finds a time in its output, and the pragmas under which it compares two.
    Ages,
    /// Under ninja, a replay does not wait for the clock's next tick. Ninja takes an output as old as its
    /// input for up to date, just like a newer one.
    TiedTimes,
    /// It may read [`MACHINE_SIZE`], to choose how many threads to start. Its code depends on the processor
    /// only under a flag that `processor` knows.
    MachineSize,
    /// A run that ends with status 1 is kept too, as an answer to its inputs. A compiler that fails for another reason
    /// says so in one of [`MISHAPS`], or is killed. It is kept only if the stage then succeeds, and so took it for an answer.
    Failures,
    /// The size of a file that CMake itself only passes to `stat` does not count, so an edit does not configure
    /// again. CMake compares two sizes only before it reads or copies the files, unless both are empty, so an
    /// empty file's size counts. All sizes count if its code may call `file(SIZE)`. The same holds for Meson and
    /// `fs.size`, but not for Python's modules, whose sizes decide whether their bytecode is used.
    Sizes,
    /// CMake itself may list processes once it has sent a signal. That is how it ends a child that could not start.
    ProcessList,
    /// CMake itself may survey `/proc/cpuinfo` and `/proc/meminfo`, as a newer one does in every run. A project
    /// learns the result only from `cmake_host_system_information`, so this holds only if no call in the code
    /// that CMake read could ask for it.
    HostInformation,
    /// Its outputs may hold the times of its other outputs. Those are in logs that nothing reads back, and in
    /// ninja's, where a time that does not match makes ninja do more.
    OwnTimes,
    /// The names in a folder that it is given as `-L dependency=` do not count, since each crate that is compiled
    /// meanwhile adds some. rustc looks there only for a crate whose hash it knows, and the file that it takes is an input.
    CrateFolders,
    /// `-j` and the jobserver are taken from [`JOB_FLAGS`], so it cannot depend on them.
    JobFlags,
    /// The job counts that engine sets are not compared. They are in no stage's key either.
    JobCounts,
    /// It may read [`KERNEL_FILES`] and its own files in `/proc`. Libraries do so when they start, and learn
    /// what system calls would tell them too.
    KernelFiles,
}

const ALL: &[Kind] = &[Compiler, Steered, Configure, Setup, Rustc, Other];

const TABLE: [(Exception, &[Kind]); 16] = [
    (Exception::Out, &[Compiler]),
    (Exception::Interpreters, &[Compiler]),
    (Exception::UnreadVariables, &[Compiler]),
    (Exception::SpareDescriptors, &[Compiler]),
    (Exception::Ages, &[Compiler, Steered, Rustc]),
    (Exception::TiedTimes, &[Compiler]),
    (Exception::MachineSize, &[Compiler, Steered, Rustc]),
    (Exception::Failures, &[Compiler]),
    (Exception::Sizes, &[Configure, Setup]),
    (Exception::ProcessList, &[Configure]),
    (Exception::HostInformation, &[Configure]),
    (Exception::OwnTimes, &[Configure]),
    (Exception::CrateFolders, &[Rustc]),
    (Exception::JobFlags, ALL),
    (Exception::JobCounts, ALL),
    (Exception::KernelFiles, ALL),
];

/// How the names start that a loader, a C library or a compiler may put together from parts, or keep in code.
pub(super) const FIRM_VARIABLES: &str =
    "LD_ LC_ GLIBC MALLOC GCC COLLECT CLANG CCC_ LLVM OMP_ GOMP_ CUDA NV LIBNV PTX CICC OCG HIP ROCM __";

/// Whether a variable may list architectures for nvcc or a build tool. A part does not get it, and so cannot depend on it.
pub(super) fn is_for_nvcc_alone(name: &[u8]) -> bool {
    let has = |word: &[u8]| memchr::memmem::find(name, word).is_some();
    (name.starts_with(b"CUDA") || name.starts_with(b"NVCC")) && (has(b"ARCH") || has(b"FLAGS"))
}

/// Parts of what compilers and the C library say when the machine, and not the input, is at fault.
pub(super) const MISHAPS: &[&str] = &[
    "of memory",
    "allocate",
    "memory exhausted",
    "bad_alloc",
    "temporarily unavailable",
    "Too many open files",
    "Input/output error",
    "I/O error",
    "Stale file handle",
    "Text file busy",
    "Interrupted system call",
    "internal compiler error",
    "internal error",
    "with signal",
    "to signal",
    "signal terminated",
    "Broken pipe",
    "icense",
];

/// A source can make these assemblers read any variable.
pub(super) const READ_ANY_VARIABLE: [&[u8]; 2] = [b"nasm", b"yasm"];

/// The variables in which build tools pass their job limit on.
pub(super) const JOB_FLAGS: &[&[u8]] = &[b"MAKEFLAGS", b"MFLAGS", b"CARGO_MAKEFLAGS"];

/// In `/proc`.
pub(super) const MACHINE_SIZE: &[&[u8]] = &[b"cpuinfo", b"meminfo"];

/// In `/proc`.
pub(super) const KERNEL_FILES: &[&[u8]] = &[
    b"filesystems",
    b"mounts",
    b"stat",
    b"sys/crypto/fips_enabled",
    b"sys/kernel/cap_last_cap",
    b"sys/kernel/ngroups_max",
    b"sys/vm/mmap_min_addr",
    b"sys/vm/overcommit_memory",
    b"version_signature",
];

impl Kind {
    pub fn has(self, exception: Exception) -> bool {
        TABLE.iter().any(|(row, kinds)| *row == exception && kinds.contains(&self))
    }

    /// Of a real compiler that is started so.
    pub fn of_compiler(Image { arguments, variables, .. }: &Image) -> Self {
        let has_flag = |flags: &[&str]| {
            let mut words = arguments.iter().flat_map(|argument| argument.split(|byte| *byte == b' '));
            words.any(|word| flags.iter().any(|flag| word.starts_with(flag.as_bytes())))
        };
        if has_flag(&["-wrapper", "-fplugin", "-fpass-plugin", "-load"]) {
            Other
        } else if has_flag(&["-B", "-specs", "--specs", "--ld-path", "-fuse-ld=/"])
            || variables
                .iter()
                .any(|it| it.starts_with(b"COMPILER_PATH=") || it.starts_with(b"GCC_EXEC_PREFIX="))
        {
            Steered
        } else {
            Compiler
        }
    }
}
