//! The `python_release` that goes beside a Python project's `default`. It takes from conda what that has from the host.

use engine_core::realize::conda_package;

/// Each program, and its conda packages where those have other names. A release has the rest anyway, or cannot use them.
const PROGRAMS: [(&str, &[&str]); 8] = [
    ("autoreconf", &["autoconf", "automake", "libtool"]),
    ("cc", &[]),
    ("c++", &[]),
    ("lex", &["flex"]),
    ("make", &[]),
    ("pkg-config", &[]),
    ("python3", &[]),
    ("yacc", &["bison"]),
];

/// The packages for these programs and libraries of the host, and those of them for which none is known.
pub fn packages(programs: &[String], libraries: &[String]) -> (Vec<String>, Vec<String>) {
    let (mut found, mut unknown) = (Vec::new(), Vec::new());
    for name in programs.iter().chain(libraries) {
        match (PROGRAMS.iter().find(|it| it.0 == name), conda_package(name)) {
            (Some((_, packages)), _) => found.extend(packages.iter().map(|it| (*it).to_owned())),
            (_, Some(package)) => found.push(package.to_owned()),
            _ if programs.contains(name) && !name.ends_with("config") => found.push(name.clone()),
            _ => unknown.push(name.clone()),
        }
    }
    found.sort();
    found.dedup();
    (found, unknown)
}
