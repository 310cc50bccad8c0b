//! The libraries and `*-config` programs of this machine that a project names.

use std::collections::BTreeSet;

use anyhow::Result;
use engine_core::tools::host::{Sought, libraries_for};
use engine_store::Store;

use super::evidence::{Evidence, matches, words};

/// These describe a Python or a compiler, which the stage gets in other ways.
const OTHER_CONFIGS: [&str; 5] = ["pkg-config", "python", "llvm", "pybind11", "numpy"];

/// Such as `pg_config` and `xml2-config`.
pub fn config_programs(evidence: &Evidence, scripts: &str) -> BTreeSet<String> {
    let is_config = |word: &String| {
        (word.ends_with("-config") || word.ends_with("_config"))
            && !OTHER_CONFIGS.iter().any(|other| word.starts_with(other))
    };
    words(scripts).into_iter().filter(is_config).filter(|it| evidence.host.has_program(it)).collect()
}

/// As `host_tools` names them. `scripts` is the text of all build files.
pub fn of_the_host(
    store: &Store,
    evidence: &Evidence,
    scripts: &str,
    configs: &BTreeSet<String>,
) -> Result<Vec<String>> {
    let mut flags = scripts.to_owned();
    // PostgreSQL's tells what its own server was linked with.
    for program in configs.iter().filter(|it| *it != "pg_config") {
        let said =
            evidence.host.command(program).arg("--libs").output().map(|it| it.stdout).unwrap_or_default();
        flags += &format!("\n{}", String::from_utf8_lossy(&said));
    }
    let quoted = |lists: Vec<String>| {
        lists.iter().flat_map(|list| matches(r#"["']([\w.+-]+)["' ]"#, list)).collect::<Vec<_>>()
    };
    let mut libraries = matches(r#"(?:^|[\s"'=])-l([\w.+-]+)"#, &flags);
    libraries.extend(quoted(matches(
        r"(?i)(?:libraries|libs|find_library\w*)\b[^\n\[(]{0,12}[\[(]([^\])]{0,400})",
        scripts,
    )));
    libraries.extend(matches(
        r"(?i)\bAC_CHECK_LIB\(\[?([\w.+-]+)|\bfind_library\s*\(\s*\w+\s+(?:NAMES\s+)?([\w.+-]+)",
        scripts,
    ));
    let mut packages =
        matches(r"(?i)\bfind_package\s*\(\s*([\w.+-]+)|\bdependency\s*\(\s*'([\w.+-]+)", scripts);
    let asked =
        matches(r"(?i)\bpkg_(?:check_modules|search_module)\s*\(([^)]*)|pkg-config( [^\n)`]*)", scripts);
    packages.extend(asked.iter().flat_map(|it| matches(r"[\s\[]([a-z][\w.+-]*)", it)));
    if scripts.contains("pkg-config") || scripts.contains("pkgconfig") {
        packages.extend(quoted(matches(
            r"(?i)(?:pkg_?config\w*|packages?|modules?)\b[^\n\[(]{0,12}[\[(]([^\])]{0,400})",
            scripts,
        )));
    }
    // By cargo's custom, the crate `NAME-sys` links the library of that name.
    packages.extend(matches(r#"(?m)^name = "([\w-]+)-sys""#, &evidence.scripts(&["Cargo.lock"])));
    let headers = evidence.headers.keys().cloned().map(Sought::Header);
    let wants = headers
        .chain(libraries.into_iter().map(Sought::Library))
        .chain(packages.into_iter().map(Sought::Package));
    libraries_for(store, evidence.host, &wants.collect())
}
