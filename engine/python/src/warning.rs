//! Every warning of this crate, and its words.

use std::path::Path;

use engine_base::text::some_of;
use engine_core::model::Warns;

impl Warns for Warning<'_> {}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Warning<'a> {
    #[error("the wheel is tagged {tag}, but {file} uses what the stable ABI of Python 3.{oldest} lacks: {}\n\
             hint: compile it with -DPy_LIMITED_API=0x03{oldest:02X}0000, or claim a later Python or no abi3", some_of(.symbols))]
    NotStable { tag: String, file: &'a str, oldest: u32, symbols: &'a [String] },
    #[error("the wheel needs {title} for {}, which is never bundled, but does not depend on it\n\
             hint: add `{package}` to the project's dependencies, with the version that it was built for\n\
             hint: if it is left out on purpose, pass `external = {libraries:?}`", .libraries.join(", "))]
    UndeclaredFramework { title: &'a str, package: &'a str, libraries: &'a [&'a str] },
    #[error(
        "{file} reaches two libraries named {name}, and in the wheel it gets the other one first\n\
             hint: give each of the two a name of its own"
    )]
    Namesakes { file: &'a str, name: &'a str },
    #[error(
        "{file} gets one {name} when {first} loads it, and another when {other} does, but in the wheel always the first\n\
             hint: link it with a run path of its own"
    )]
    DependsOnLoader { file: &'a str, name: &'a str, first: &'a str, other: &'a str },
    #[error("a program in the wheel needs {} to start, so that is bundled, but not Python's standard library\n\
             hint: the program must find that of the same version of Python, as through PYTHONHOME", .0.display())]
    BundledPython(&'a Path),
    #[error("{} asked for an executable stack, which glibc 2.41 and later refuse; engine found no code that needs one, \
             and cleared the request\nhint: if that is right, link it with -Wl,-z,noexecstack", .0.display())]
    StackCleared(&'a Path),
    #[error("{} asks for an executable stack, so it cannot be loaded under glibc 2.41 or later\n\
             hint: pass no nested function by its address, and link it with -Wl,-z,noexecstack", .0.display())]
    ExecutableStack(&'a Path),
    #[error(
        "engine knows no manylinux policy for {0}, so the wheel is tagged linux_{0}, which PyPI does not accept"
    )]
    NoPolicy(&'a str),
    #[error(
        "{file} needs {what}, which no manylinux promises, so the wheel is tagged linux_{machine}, which PyPI does not accept"
    )]
    NoManylinux { file: &'a str, what: &'a str, machine: &'a str },
    #[error(
        "pip on this machine would refuse {wheel}, since its glibc is 2.{glibc}\n\
             hint: pass `manylinux = \"2_28\"`, and the error names the symbols that raise the tag"
    )]
    TooNew { wheel: String, glibc: u32 },

    #[error(
        "PyPI would refuse the wheel, since the label {0:?} has over {1} characters\nhint: shorten it in the project's `urls`"
    )]
    LongLabel(&'a str, usize),
    #[error(
        "PyPI would refuse the wheel, since its summary has over {0} characters\nhint: shorten the project's `description`"
    )]
    LongSummary(usize),
    #[error(
        "PyPI would refuse the wheel, since it has a script named {0:?}\nhint: use only letters, digits and `._-`"
    )]
    ScriptName(&'a str),
    #[error("the wheel holds Git LFS pointers in the place of {}\nhint: run `git lfs pull`", some_of(.0))]
    PointersInWheel(&'a [String]),
    #[error(
        "the wheel's version is {0}, as when a build finds no version\n\
             hint: if it comes from git, build in a clone with its tags, or from an sdist; else state it in the project"
    )]
    UnknownVersion(&'a str),

    #[error("a compile failed and the build went on, so the wheel may lack a module{0}")]
    FailedCompile(&'a str),
    #[error("a link leaves the source, so the wheel may lack what it leads to: {}\n\
             hint: make `src` a folder that holds both ends, and name the project's with `directory`", some_of(.0))]
    LinksOut(&'a [String]),
    #[error("the source holds Git LFS pointers in the place of files: {}\nhint: run `git lfs pull`", some_of(.0))]
    PointersInSource(&'a [String]),
    #[error("{} is left out: it is a link to outside the project", .0.display())]
    LinkNotInSdist(&'a Path),
    #[error(
        "`tool.uv.sources` takes `{name}` from a repository, a file or a folder, but engine pins {file} from an index\n\
             hint: if that is another package, put the wheel of yours in a folder that PIP_FIND_LINKS names"
    )]
    SourceElsewhere { name: &'a str, file: &'a str },
}
