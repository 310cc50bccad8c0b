//! From a command in the sandbox to one that works outside.

use std::path::{Path, PathBuf};

use engine_base::paths::without_dots;
use engine_sandbox::layout::{BUILD, INPUTS, STAGES};
use engine_store::Store;

use super::{SOURCES, has_ending};
use crate::keying::Places;
use crate::model::Request;

/// Each takes a path, in the same word or the next.
const PATH_FLAGS: [&str; 8] =
    ["-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "--sysroot", "-isysroot"];
/// With the word after them, these only say where results go.
const OUTPUT_FLAGS: [&str; 4] = ["-o", "-MF", "-MT", "-MQ"];

pub(super) struct Translator<'a> {
    pub store: &'a Store,
    pub request: &'a Request,
    pub places: &'a Places<'a>,
    /// The folders that the script could write to, and where the rehearsal's lie.
    pub written: &'a [(PathBuf, PathBuf)],
    /// Where the editor finds the stage's headers, under their paths in the sandbox.
    pub copies: PathBuf,
}

impl Translator<'_> {
    fn as_written(&self, path: &Path) -> Option<PathBuf> {
        let real =
            self.written.iter().find_map(|(at, folder)| Some(folder.join(path.strip_prefix(at).ok()?)));
        real.filter(|it| it.exists())
    }

    /// The user's own first, and then the copy of what the stage made or was given there.
    pub fn outside(&self, path: &Path) -> Vec<String> {
        let mut all = self.places.real(path);
        if !all.first().is_some_and(|it| it.is_file()) {
            let is_inside = [BUILD, INPUTS, STAGES].iter().any(|top| path.starts_with(top))
                || self.as_written(path).is_some();
            let copy = self.copies.join(path.strip_prefix("/").unwrap_or(path));
            all.push(if is_inside { copy } else { path.to_owned() });
        }
        all.iter().map(|it| it.to_string_lossy().into_owned()).collect()
    }

    /// With the content of response files in their place.
    fn expanded(&self, folder: &Path, words: &[String]) -> Vec<String> {
        let read = |name| std::fs::read_to_string(self.as_written(&without_dots(&folder.join(name)))?).ok();
        let (mut all, mut words) = (Vec::new(), words.iter());
        while let Some(word) = words.next() {
            let named = match word.as_str() {
                "--options-file" => words.next().map(String::as_str),
                word => word.strip_prefix('@'),
            };
            match named {
                Some(name) => all.extend(read(name).and_then(|it| shlex::split(&it)).unwrap_or_default()),
                None => all.push(word.clone()),
            }
        }
        all
    }

    /// Each of the user's files that the command compiles, with a command for it alone.
    pub fn commands(&self, folder: &Path, words: &[String]) -> Vec<(String, Vec<String>)> {
        let words = self.expanded(folder, words);
        let Some((compiler, words)) = words.split_first() else { return Vec::new() };
        let (compiler, whole) = (Path::new(compiler), |path: &str| without_dots(&folder.join(path)));
        let is_cuda = compiler.ends_with("nvcc");
        // No copy of a pinned compiler is kept. Clang takes the language from the name.
        let name = compiler.file_name().filter(|_| compiler.starts_with(STAGES)).map_or(compiler, Path::new);
        let mut flags =
            vec![if is_cuda { "clang++".to_owned() } else { name.to_string_lossy().into_owned() }];
        let (mut words, mut files) = (words.iter(), Vec::new());
        while let Some(word) = words.next() {
            let path_flag = PATH_FLAGS.iter().find_map(|flag| Some((flag, word.strip_prefix(flag)?)));
            if let Some((flag, rest)) = path_flag {
                let path = match rest {
                    "" => words.next().map_or("", String::as_str),
                    rest => rest.trim_start_matches('='),
                };
                let is_searched =
                    *flag == "-include" && !path.contains('/') && self.places.real(&whole(path)).is_empty();
                let paths = if is_searched { vec![path.to_owned()] } else { self.outside(&whole(path)) };
                flags.extend(paths.into_iter().flat_map(|path| [(*flag).to_owned(), path]));
            } else if OUTPUT_FLAGS.contains(&word.as_str()) {
                words.next();
            } else if !word.starts_with('-') && has_ending(word.as_ref(), &SOURCES) {
                files.push(whole(word));
            } else if ["-D", "-U", "-x", "-Xclang", "-target"].contains(&word.as_str()) {
                if let Some(value) = words.next().filter(|_| !is_cuda || word != "-x") {
                    flags.extend([word.clone(), value.clone()]);
                }
            } else if is_kept(word, is_cuda) {
                flags.push(word.clone());
            }
        }
        if is_cuda {
            // nvcc's default. A flag of the command's own comes later, and wins.
            flags.insert(1, "-std=c++17".to_owned());
        }
        flags.extend(self.implied(compiler, is_cuda));
        let command = |path: PathBuf| {
            let file = self.places.real(&path).first()?.to_string_lossy().into_owned();
            // A quoted include finds what the stage made beside the file.
            let beside = self.outside(path.parent()?).into_iter().flat_map(|it| ["-iquote".to_owned(), it]);
            Some((file.clone(), flags.iter().cloned().chain(beside).chain(["-c".to_owned(), file]).collect()))
        };
        files.into_iter().filter_map(command).collect()
    }
}

/// Whether a flag may shape how a file is read. Clang knows few of nvcc's.
fn is_kept(word: &str, is_cuda: bool) -> bool {
    let starts = |all: &[&str]| all.iter().any(|it| word.starts_with(it));
    if is_cuda {
        return starts(&["-D", "-U", "-std=", "--std="]);
    }
    word.starts_with('-')
        && word != "-c"
        && !starts(&["-M", "-l", "-L", "-Wl,", "-shared", "-ffile-prefix-map"])
}
