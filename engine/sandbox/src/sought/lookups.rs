//! The headers, libraries and packages that a step searched for, and found in no folder.

use std::collections::{BTreeMap, HashSet};

use super::{Sought, Wants, shapes_a_build};

/// The C and C++ libraries, and common headers, ask for these with `__has_include` on every compile.
const IDLE_HEADERS: [&str; 5] = ["c++/", "tbb/", "oneapi/", "valgrind/", "sys/sdt.h"];

#[derive(Default)]
pub struct Lookups {
    /// Each with the name of the file that would end the search.
    missed: BTreeMap<Sought, String>,
    found: HashSet<String>,
}

impl Lookups {
    /// `path` is as the program spelt it.
    pub fn note(&mut self, path: &[u8], exists: bool) {
        let Some((folder, file)) = str::from_utf8(path).ok().and_then(|path| path.rsplit_once('/')) else {
            return;
        };
        let (stem, end) = file.rsplit_once('.').unwrap_or((file, ""));
        let is_header = matches!(end, "h" | "hh" | "hpp" | "hxx");
        // A static library ends the search for a shared one.
        let file = if matches!(end, "so" | "a") { stem } else { file };
        if exists {
            if !self.found.contains(file) {
                self.found.insert(file.to_owned());
            }
            return;
        }
        // Elsewhere lie the project's own files, and those that it is about to make.
        if !["/usr/", "/lib", "/opt/"].iter().any(|top| folder.starts_with(top)) {
            return;
        }
        let sought = match end {
            _ if is_header => header(folder, file).map(Sought::Header),
            "so" | "a" => stem.strip_prefix("lib").map(|name| Sought::Library(name.to_owned())),
            "pc" if !stem.ends_with("-uninstalled") => Some(Sought::Package(stem.to_owned())),
            _ => shapes_a_build(file).then(|| Sought::Program(file.to_owned())),
        };
        if let Some(sought) = sought {
            self.missed.entry(sought).or_insert_with(|| file.to_owned());
        }
    }

    /// CMake finds libraries and packages by listing folders, so only its cache tells what it wanted.
    pub fn note_cmake_cache(&mut self, cache: &str) {
        const ENDS: [&str; 6] =
            ["_INCLUDE_DIR", "_DIR", "_LIBRARY_RELEASE", "_LIBRARY", "_LIBRARIES", "_LIB"];
        for (entry, value) in cache.lines().filter_map(|line| line.split_once('=')) {
            let Some((variable, "PATH" | "FILEPATH")) = entry.split_once(':') else { continue };
            let Some(name) = ENDS.iter().find_map(|end| variable.strip_suffix(end)) else { continue };
            // A module may find what the search for a configuration file did not. No file's name has a slash.
            let answer = format!("/{}", name.to_lowercase());
            if value.ends_with("-NOTFOUND") {
                self.missed.insert(Sought::Package(name.to_owned()), answer);
            } else {
                self.found.insert(answer);
            }
        }
    }

    pub fn finish(self) -> Wants {
        self.missed
            .into_iter()
            .filter(|(_, file)| !self.found.contains(file))
            .map(|(sought, _)| sought)
            .collect()
    }
}

/// Every search for a header passes through `/usr/include`, so other folders would only repeat it.
fn header(folder: &str, file: &str) -> Option<String> {
    let name = format!("{folder}/{file}").strip_prefix("/usr/include/")?.to_owned();
    let is_plain = !name.contains("-linux-") && !name.contains("..") && !name.starts_with('/');
    (is_plain && !IDLE_HEADERS.iter().any(|start| name.starts_with(start))).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_counts_only_if_it_ends_with_nothing() {
        let mut lookups = Lookups::default();
        let missed = "/usr/include/a/b.h /usr/include/c.h /usr/include/tbb/tbb.h /usr/lib/libd.so /usr/lib/libe.so \
                      /build/libf.a /usr/lib/libg.so.1 /usr/lib/pkgconfig/h-0.1.pc /usr/bin/nasm /usr/bin/objdump";
        missed.split(' ').for_each(|path| lookups.note(path.as_bytes(), false));
        ["/build/c.h", "/engine/e/libe.a"].iter().for_each(|path| lookups.note(path.as_bytes(), true));
        lookups.note_cmake_cache(
            "I_DIR:PATH=I_DIR-NOTFOUND\nI_LIBRARY:FILEPATH=/i\nJ_DIR:PATH=J_DIR-NOTFOUND\n",
        );
        assert_eq!(
            lookups.finish().iter().map(Sought::name).collect::<Vec<_>>(),
            ["a/b.h", "d", "J", "h-0.1", "nasm"]
        );
    }
}
