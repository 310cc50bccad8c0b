//! The addresses from which a project's build files download.

use std::collections::BTreeSet;

use engine_core::model::{Item, UrlPrefix};

use super::evidence::{Evidence, matches, pattern};

const ADDRESS: &str = r#"(https?://[^\s"'()<>;,]+)"#;
/// What a script calls if it downloads anything.
const CLIENT: &str = r"\b(?:urlretrieve|urlopen|requests\.get|curl|wget|git\b.{0,8}\bclone)\b";
/// An address in a script that is more than a home page: an archive's, or one with a part to fill in.
const OF_A_FILE: &str = r"(?i)\.(?:tar|tgz|tbz2?|txz|gz|xz|bz2|zst|zip|whl|git|h|hpp|c|bin|txt|json)\b|[{%$]|/(?:archive|releases/download)\b";

#[derive(Default)]
pub struct Downloads {
    pub prefixes: BTreeSet<UrlPrefix>,
    /// The programs that fetch them.
    pub programs: BTreeSet<&'static str>,
}

/// `scripts` is the text of the build files, apart from those of CMake and Meson.
pub fn spelt_out(evidence: &Evidence, scripts: &str, has_cmake: bool, has_meson: bool) -> Downloads {
    let mut found = Downloads::default();
    if has_cmake {
        let text = evidence.scripts(&["CMakeLists.txt", ".cmake"]);
        let fetching = r"(?i)\b(?:(?:FetchContent_\w+|ExternalProject_Add|CPM\w+Package)\s*\(|file\s*\(\s*DOWNLOAD)([^)]*)";
        for call in matches(fetching, &text) {
            // The address is often in a variable.
            let set = |name: &String| matches(&format!(r"(?i)\bset\s*\(\s*{name}\s([^)]*)"), &text);
            let values = matches(r#"(?:^|URL|REPOSITORY)\s+"?\$\{(\w+)\}"#, &call)
                .iter()
                .flat_map(set)
                .collect::<Vec<_>>()
                .join(" ");
            for address in matches(ADDRESS, &format!("{call} {values}")) {
                found.add(&address, call.contains("GIT_REPOSITORY"));
            }
            for name in matches(r#"(?:\bgh:|GITHUB_REPOSITORY\s+"?)([\w.-]+/[\w.-]+)"#, &call) {
                found.add(&format!("https://github.com/{name}"), true);
            }
        }
    }
    for wrap in evidence.ending_in(&[".wrap"]).filter(|_| has_meson) {
        let text = evidence.text(wrap);
        let folder = matches(r"(?m)^directory *= *(\S+)", &text).pop();
        let folder = folder.map_or_else(|| wrap.with_extension(""), |it| wrap.with_file_name(it));
        // An sdist brings its subprojects along.
        if !evidence.host.folder().join(folder).join("meson.build").exists() {
            matches(ADDRESS, &text)
                .iter()
                .for_each(|address| found.add(address, text.contains("[wrap-git]")));
        }
    }
    let (client, of_a_file) = (pattern(CLIENT), pattern(OF_A_FILE));
    if client.is_match(scripts) {
        for line in scripts.lines() {
            let named = matches(ADDRESS, line).into_iter();
            for address in named.filter(|it| client.is_match(line) || of_a_file.is_match(it)) {
                found.add(&address, line.contains("clone") || address.ends_with(".git"));
            }
        }
        let is_run = |program: &&str| {
            !found.prefixes.is_empty() && pattern(&format!(r"\b{program}\b")).is_match(scripts)
        };
        let programs: Vec<_> = ["curl", "wget"].into_iter().filter(is_run).collect();
        found.programs.extend(programs);
    }
    found
}

impl Downloads {
    fn add(&mut self, address: &str, is_git: bool) {
        // What follows a part that is filled in is not known, so the rest is taken for a file's name.
        let known = address.split(['$', '{', '%', '@']).next().unwrap_or_default();
        // A whole server would be too much to allow on a guess.
        if known != address && known.matches('/').count() < 4 {
            return;
        }
        self.prefixes.extend(UrlPrefix::around(&Item {
            address: known.to_owned(),
            is_git: is_git && known == address,
        }));
        self.programs.extend(is_git.then_some("git"));
    }
}
