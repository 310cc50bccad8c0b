//! What a manylinux system promises, and so the lowest tag that is true of some files.
//!
//! The facts are those of auditwheel 6.8's policy. A *level* is the N of `manylinux_2_N`.

use anyhow::{Result, bail};
use engine_base::elf::Elf;
use engine_base::problem;
use engine_base::text::some_of;
use engine_core::model::{Job, Platform};

use super::contents::leaf;
use super::native;
use super::needs::{Member, Need};
use crate::warning::Warning;

/// The libraries that every system has, from a level on.
const LIBRARIES: [(u32, &str); 3] = [
    (
        5,
        "libc.so.6 libm.so.6 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 libanl.so.1 libnsl.so.1 \
         libresolv.so.2 libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libGL.so.1 libX11.so.6 \
         libXext.so.6 libXrender.so.1 libICE.so.6 libSM.so.6 libglib-2.0.so.0 libgobject-2.0.so.0 \
         libgthread-2.0.so.0",
    ),
    (12, "libexpat.so.1"),
    (24, "libmvec.so.1"),
];

/// Symbols that some systems lack in spite of their version: the libraries, and the level from which all have them.
const SYMBOLS: [(&str, Option<u32>, &str); 5] = [
    (
        "libc.so.6 libm.so.6 libpthread.so.0",
        Some(24),
        "__cxa_thread_atexit_impl __issignaling __issignalingf __issignalingl pthread_getattr_default_np \
         pthread_setattr_default_np",
    ),
    ("libz.so.1", Some(34), "uncompress2"),
    (
        "libz.so.1",
        Some(36),
        "bi_windup crc_fold_512to32 crc_fold_copy crc_fold_init deflate_medium fill_window flush_pending \
         longest_match slide_hash_sse static_ltree x86_check_features x86_cpu_has_pclmul x86_cpu_has_sse2 \
         x86_cpu_has_sse42",
    ),
    ("libz.so.1", Some(37), "crc32_combine_gen crc32_combine_gen64 crc32_combine_op"),
    (
        "libz.so.1",
        None,
        "_dist_code _length_code _tr_align _tr_flush_block _tr_init _tr_stored_block _tr_tally adler32_default \
         crc32_acle crc32_le_vgfm_16 crc32_neon crc32_vpmsum crc32_z_default deflate_copyright gzflags \
         inflate_copyright inflate_fast inflate_table sse2_slide_hash z_errmsg z_vstring zcalloc zcfree",
    ),
];

fn lists(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

fn library_level(name: &str) -> Option<u32> {
    LIBRARIES.iter().find(|(_, list)| lists(list, name)).map(|(level, _)| *level)
}

pub(super) fn is_allowed(name: &str) -> bool {
    library_level(name).is_some()
}

pub(super) fn is_python(name: &str) -> bool {
    name.strip_prefix("libpython").is_some_and(|rest| rest.starts_with(['2', '3']))
}

pub(super) fn is_loader(name: &str) -> bool {
    ["ld-linux", "ld64.so."].iter().any(|start| name.starts_with(start))
}

pub(super) fn is_musl(name: &str) -> bool {
    name == "libc.so" || ["libc.musl-", "ld-musl-"].iter().any(|start| name.starts_with(start))
}

/// The loader, musl, and the GPU's driver, which must be the one that fits the kernel.
pub(super) fn is_never_bundled(name: &str) -> bool {
    let drivers = ["libcuda.so", "libcudadebugger.so", "libnvidia-", "libnvcuvid.so", "libnvoptix.so"];
    is_loader(name) || is_musl(name) || drivers.iter().any(|start| name.starts_with(start))
}

pub(super) fn loader(machine: &str) -> Option<&'static str> {
    Platform::ALL.into_iter().find(|it| it.arch() == machine).map(Platform::loader)
}

/// The value of `manylinux`, as a level.
pub(super) fn level(text: &str) -> Result<u32> {
    match text.strip_prefix("2_").and_then(|minor| minor.parse().ok()) {
        Some(level @ 5..) => Ok(level),
        _ => bail!(
            problem!("`manylinux` is {text:?}, which is no version of manylinux")
                .hint("write the end of the tag, such as \"2_28\"; manylinux2014 is \"2_17\"")
                .misuse()
        ),
    }
}

/// Something that a file asks of the system.
struct Demand<'a> {
    file: &'a str,
    what: String,
    /// The level that has it, if any does.
    level: Option<u32>,
    /// For a symbol version, the symbols.
    symbols: Vec<String>,
}

/// The platform tag. If no manylinux tag is true, it is `linux_*`, and a warning says why.
pub(super) fn platform(members: &[Member], machine: &str, most: Option<u32>, job: &Job) -> Result<String> {
    let plain = |why: Warning| {
        (job.warn)(&why);
        Ok(format!("linux_{machine}"))
    };
    let (lowest, platform) = match (machine, most) {
        ("x86_64", _) => (5, Platform::X86_64),
        ("aarch64", _) => (17, Platform::Aarch64),
        (_, None) => return plain(Warning::NoPolicy(machine)),
        (_, Some(_)) => {
            bail!(problem!("engine knows no manylinux policy for {machine}").hint("leave out `manylinux`"))
        }
    };
    let all: Vec<_> = members.iter().flat_map(|member| demands(member, platform)).collect();
    if let Some(most) = most {
        if most < lowest {
            bail!(
                problem!("there is no manylinux_2_{most} for {machine}")
                    .hint(format!("the oldest is \"2_{lowest}\""))
            );
        }
        check(&all, platform, most)?;
    }
    if let Some(Demand { file, what, .. }) = all.iter().find(|demand| demand.level.is_none()) {
        return plain(Warning::NoManylinux { file, what, machine });
    }
    let cause = all.iter().rev().max_by_key(|demand| demand.level).filter(|it| it.level > Some(lowest));
    let level = cause.and_then(|it| it.level).unwrap_or(lowest);
    if let Some(Demand { file, what, .. }) = cause {
        (job.log)(&format!("manylinux_2_{level}, since {file} needs {what}"));
    }
    Ok(format!("manylinux_2_{level}_{machine}"))
}

fn check(all: &[Demand], platform: Platform, most: u32) -> Result<()> {
    const MOST_LINES: usize = 20;
    let beyond: Vec<_> = all.iter().filter(|demand| demand.level.is_none_or(|level| level > most)).collect();
    if beyond.is_empty() {
        return Ok(());
    }
    let mut problem = problem!("the wheel needs more than manylinux_2_{most} promises");
    let line = |Demand { file, what, symbols, .. }: &Demand| match symbols.is_empty() {
        true => format!("{file} needs {what}"),
        false => format!("{file} needs {what}, for {}", some_of(symbols)),
    };
    problem.excerpt = beyond.iter().take(MOST_LINES).map(|it| line(it)).collect();
    if beyond.len() > MOST_LINES {
        problem.excerpt.push(format!("and {} more", beyond.len() - MOST_LINES));
    }
    let needs =
        |starts: &[&str]| beyond.iter().any(|it| starts.iter().any(|start| it.what.starts_with(start)));
    let is_cxx = needs(&["GLIBCXX_", "CXXABI_", "GCC_"]);
    if needs(&["GLIBC_"]) || is_cxx {
        let subdir = platform.subdir();
        let sysroot = [34, 28].into_iter().find(|it| *it <= most).unwrap_or(17);
        problem = problem.hint(format!(
            "build with pinned_tools(\"cxx\", conda = [\"gxx\", \"sysroot_{subdir}=2.{sysroot}\"])"
        ));
    }
    if is_cxx && most < 27 {
        problem = problem.hint("below 2_28, also link C++ with -static-libstdc++ -Wl,--exclude-libs,ALL");
    }
    if beyond.iter().any(|it| it.file.contains(".libs/")) {
        problem =
            problem.hint("a bundled library counts too: build it with those tools, or take an older one");
    }
    bail!(problem.hint("or raise `manylinux`"))
}

fn demands<'a>(member: &'a Member, platform: Platform) -> Vec<Demand<'a>> {
    let (path, mut all) = (&member.file.source, Vec::new());
    let imports = native::symbols(path);
    let mut add = |level, what: String| {
        let versioned = imports.iter().filter(|symbol| symbol.version.as_deref() == Some(what.as_bytes()));
        let symbols = versioned.map(|symbol| String::from_utf8_lossy(&symbol.name).into_owned()).collect();
        all.push(Demand { file: &member.name, what, level, symbols });
    };
    let outside = member.needs.iter().filter(|(_, need)| matches!(need, Need::Outside(_)));
    let outside: Vec<_> = outside.map(|(name, _)| leaf(name)).collect();
    for name in &outside {
        if is_musl(name) || is_python(name) || is_allowed(name) {
            add(library_level(name), (*name).to_owned());
        }
    }
    // A copy in the wheel does not help if the process has loaded the system's before.
    for (library, version) in Elf::versions(path).unwrap_or_default() {
        let library = leaf(&library);
        if is_allowed(library) || is_loader(library) {
            add(platform.level_with(&version), version);
        }
    }
    let required = || imports.iter().filter(|symbol| symbol.is_required).map(|symbol| &symbol.name);
    for (libraries, level, symbols) in SYMBOLS {
        if outside.iter().any(|name| lists(libraries, name)) {
            let used = symbols.split_whitespace().filter(|name| required().any(|it| it == name.as_bytes()));
            used.for_each(|name| add(level, name.to_owned()));
        }
    }
    if required().any(|name| name.starts_with(b"PyFPE_")) {
        add(None, "a Python that was built with fpectl".into());
    }
    if let Some(level) = native::x86_level(path) {
        add(None, format!("an x86-64-v{level} processor"));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_needs_the_first_level_that_has_it() {
        for (version, on_x86, on_arm) in [
            ("GLIBC_2.14", Some(17), Some(17)),
            ("GLIBC_2.29", Some(31), Some(31)),
            ("GLIBC_2.50", Some(50), Some(50)),
            ("GLIBC_PRIVATE", None, None),
            ("GLIBC_ABI_DT_RELR", Some(36), Some(36)),
            ("GLIBCXX_3.4", Some(5), Some(17)),
            ("GLIBCXX_3.4.23", Some(27), Some(26)),
            ("GLIBCXX_3.4.34", None, None),
            ("CXXABI_1.3.10", Some(24), Some(24)),
            ("GCC_14.0", Some(39), Some(39)),
            ("ZLIB_1.2.0", Some(12), Some(17)),
        ] {
            assert_eq!(
                [Platform::X86_64, Platform::Aarch64].map(|it| it.level_with(version)),
                [on_x86, on_arm],
                "{version}"
            );
        }
    }
}
