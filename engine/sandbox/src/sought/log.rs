//! What a stage's log says that it looked for in vain.

use regex_lite::Regex;

use super::{Sought, Wants, shapes_a_build};

/// Of each kind of message.
const MOST_LINES: usize = 2000;
const LONGEST_LINE: usize = 2000;

type Meaning = fn(String) -> Option<Sought>;

const HEADER: Meaning = |name| Some(Sought::Header(name));
const LIBRARY: Meaning = |name| Some(Sought::Library(name));
const PACKAGE: Meaning = |name| Some(Sought::Package(name));
const PROGRAM: Meaning = |name| match name.as_str() {
    // Adding one of these would only move the failure.
    "curl" | "wget" => Some(Sought::Network),
    _ => Some(Sought::Program(name)),
};
const OPTIONAL_PROGRAM: Meaning = |name| shapes_a_build(&name).then_some(Sought::Program(name));
const CMAKE_PACKAGE: Meaning = |name| match name.to_lowercase().as_str() {
    "pkgconfig" => Some(Sought::Program("pkg-config".to_owned())),
    "cudatoolkit" | "cuda" => Some(Sought::Program("nvcc".to_owned())),
    program if shapes_a_build(program) => Some(Sought::Program(program.to_owned())),
    _ => Some(Sought::Package(name)),
};

/// Words to find a line by, since logs are long; the pattern, whose group is the name; and what that names.
const MESSAGES: &[(&str, &str, Meaning)] = &[
    ("fatal error", r"fatal error: '?([\w./+-]+)(?:: No such file|' file not found)", HEADER),
    ("cannot find -l", r"cannot find -l([\w.+-]+)", LIBRARY),
    ("unable to find library", r"unable to find library -l([\w.+-]+)", LIBRARY),
    ("using the following names", r"Could not find \w+ using the following names: ([\w.+-]+)", LIBRARY),
    ("No package '", r"No package '([\w.+-]+)' found", PACKAGE),
    ("not found", r"Package '([\w.+-]+)', required by .* not found", PACKAGE),
    ("in the pkg-config search", r"Package ([\w.+-]+) was not found in the pkg-config search", PACKAGE),
    ("Could NOT find", r"Could NOT find ([\w.+-]+)", CMAKE_PACKAGE),
    ("configuration file provided by", r#"file provided by "([\w.+-]+)""#, CMAKE_PACKAGE),
    (" found: NO", r"dependency ([\w.+-]+) found: NO", PACKAGE),
    (" found: NO", r"Library ([\w.+-]+) found: NO", LIBRARY),
    (" found: NO", r"Program ([\w.+-]+) found: NO", OPTIONAL_PROGRAM),
    (".h... no", r"^checking for ([\w./+-]+\.h)\.\.\. no$", HEADER),
    ("... no", r"^checking for ([\w+-]+)\.\.\. no$", OPTIONAL_PROGRAM),
    ("pkg-config... no", r"^checking for (pkg-config)\.\.\. no$", PROGRAM),
    ("not found", r"(?:^|: )([\w.+-]+): (?:command )?not found$", PROGRAM),
    (
        ": No such file",
        r"^(?:/usr/bin/env|env|g?make(?:\[\d+\])?): ['‘]?([\w.+-]+)['’]?: No such file",
        PROGRAM,
    ),
    ("' failed: No such file", r"command '([\w.+-]+)' failed: No such file", PROGRAM),
    ("could not find git for clone", r"could not find (git) for clone", |_| Some(Sought::Network)),
    ("cannot download", r"(Git) program not found, cannot download", |_| Some(Sought::Network)),
];

/// These may be about something else, or are routine, so they count only when the stage has failed.
const LAST_WORDS: &[(&str, &str, Meaning)] = &[
    ("No such file or directory: '", r"\[Errno 2\] No such file or directory: '([\w+-]+)'$", PROGRAM),
    ("Could NOT find", r"^  Could NOT find ([\w.+-]+)", |name| match name.to_lowercase().as_str() {
        "python" | "pythoninterp" => Some(Sought::Program("python3".to_owned())),
        name => Some(Sought::Program(name.to_owned())),
    }),
    ("using the following names", r"Could not find \w+ using the following names: ([\w.+-]+)", PROGRAM),
    ("CMAKE_Fortran_COMPILER", r"No (CMAKE_Fortran_COMPILER) could", |_| {
        Some(Sought::Program("gfortran".to_owned()))
    }),
];

pub fn in_log(log: &[u8], has_failed: bool) -> Wants {
    let mut wants = Wants::new();
    for (words, pattern, meaning) in MESSAGES.iter().chain(LAST_WORDS.iter().filter(|_| has_failed)) {
        let mut compiled = None;
        for at in memchr::memmem::rfind_iter(log, words).take(MOST_LINES) {
            let (before, after) =
                (&log[at.saturating_sub(LONGEST_LINE)..at], &log[at..log.len().min(at + LONGEST_LINE)]);
            let start = at - before.len() + memchr::memrchr(b'\n', before).map_or(0, |end| end + 1);
            let line = String::from_utf8_lossy(
                &log[start..at + memchr::memchr(b'\n', after).unwrap_or(after.len())],
            );
            let pattern =
                compiled.get_or_insert_with(|| Regex::new(pattern).expect("the patterns are valid"));
            wants.extend(pattern.captures(line.trim_end()).and_then(|found| meaning(found[1].to_owned())));
        }
    }
    // A source has no `.git` for a version script to ask, and libtool only tries `file`.
    if !has_failed {
        wants.retain(|sought| !matches!(sought, Sought::Program(name) if name == "git" || name == "file"));
    }
    wants
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_checks_do_not_count() {
        let log = "checking for mt... no\nchecking for nasm... no\nchecking for a/b.h... no\nsh: 1: git: not found\n\
                   Run-time dependency zlib found: NO (tried pkgconfig)\n-- Looking for x.h - not found\n\
                   FileNotFoundError: [Errno 2] No such file or directory: 'cmake'";
        let names = |has_failed| {
            in_log(log.as_bytes(), has_failed).iter().map(Sought::name).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names(false), "a/b.h zlib nasm");
        assert_eq!(names(true), "a/b.h zlib cmake git nasm");
        for (_, pattern, _) in MESSAGES.iter().chain(LAST_WORDS) {
            assert_eq!(Regex::new(pattern).unwrap().captures_len(), 2, "{pattern}");
        }
    }
}
