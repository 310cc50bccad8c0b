//! `compile_commands.json` for editors, which work outside the sandbox.
//!
//! A stage is rehearsed: its script runs with its steps replayed, and its result is dropped. The compilers
//! that it starts give the commands. The headers that only the sandbox has go into one tree for the editor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use engine_store::{Digest, Import, Node};
use serde_json::{Value, json};

use crate::execute::{self, Rehearsal, Run};
use crate::places::Places;
use crate::sandbox::layout::{BUILD, INPUTS, STAGES};
use crate::tree::without_dots;
use crate::{Event, Problem, Session, Stage};

const SOURCES: [&str; 9] = ["c", "cc", "cpp", "cxx", "c++", "C", "cu", "m", "mm"];
const HEADERS: [&str; 12] = ["h", "hh", "hpp", "hxx", "H", "cuh", "inc", "inl", "ipp", "tcc", "def", "pxi"];
/// Each takes a path, in the same word or the next.
const PATH_FLAGS: [&str; 8] =
    ["-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "--sysroot", "-isysroot"];
/// With the word after them, these only say where results go.
const OUTPUT_FLAGS: [&str; 4] = ["-o", "-MF", "-MT", "-MQ"];

pub struct CompileCommands {
    pub entries: Vec<Value>,
    /// In the store. The commands expect a link to it.
    pub headers: PathBuf,
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|it| endings.iter().any(|ending| it == *ending))
}

/// Clang finds a GCC's C++ headers by its `crtbegin.o`.
fn is_for_editors(path: &Path, is_folder: bool) -> bool {
    is_folder
        || has_ending(path, &HEADERS)
        || path.iter().any(|it| it == "include")
        || path.ends_with("crtbegin.o")
        || has_ending(path, &["bc"])
}

impl Session {
    /// For each of the user's C, C++ and CUDA files that the targets compile. `link` will point at the headers.
    pub fn compile_commands(&self, targets: &[Arc<Stage>], link: &Path) -> Result<CompileCommands> {
        self.healing(|| {
            let (mut entries, mut layers) = (BTreeMap::new(), vec![self.store.put_tree(Default::default())?]);
            for stage in Stage::closure(targets) {
                let Some(script) = stage.script() else { continue };
                self.prepare([stage].into_iter())?;
                let places = Places::new(self, stage);
                if !places.files().any(|(_, real)| has_ending(real, &SOURCES)) {
                    continue;
                }
                let warn = |why: &str| self.emit(Event::Warning(&format!("commands of stage `{}` may be missing: {why}", stage.name)));
                if script.steps.is_none() {
                    warn("it has no steps, so engine does not see its compilers");
                    continue;
                }
                let task = match self.prepared(stage) {
                    Err(error) if error.is::<crate::StageFailed>() && !self.cancel.is_set() => {
                        warn("a stage that it needs failed");
                        continue;
                    }
                    task => task?,
                };
                let mut run = Run::new(self, stage, &task.request, None);
                run.rehearsal = Some(Mutex::default());
                let has_failed = execute::rehearse(&run, script).map_err(|it| Problem::of(&it).at(&stage.origin))?;
                let Some(Rehearsal { compiles, work: Some(work) }) = run.rehearsal.take().map(|it| it.into_inner().unwrap()) else { continue };
                let out = Path::new(STAGES).join(&stage.name);
                let written = [(Path::new(BUILD), "build"), ("/tmp".as_ref(), "tmp"), (&out, "out")].map(|(at, name)| (at, work.path().join(name)));
                let translator = Translator { places: &places, written: &written, copies: link.join(&stage.name), mounts: &task.request.mounts, session: self, variables: &task.request.variables };
                let before = entries.len();
                for (folder, words) in compiles {
                    for (file, arguments) in translator.commands(&folder, &words) {
                        let entry = json!({"directory": self.host.folder().to_string_lossy(), "file": file, "arguments": arguments});
                        entries.entry(file).or_insert(entry);
                    }
                }
let count = entries.len() - before;
                self.emit(Event::Tools { verb: "listed", name: &stage.name, detail: &format!("{count} file{}", if count == 1 { "" } else { "s" }) });
                if has_failed {
                    warn("its script failed");
                }
                let mut trees = Vec::new();
                for (at, folder) in &written {
                    let is_made = |path: &Path, is_folder| {
                        let is_plain = || folder.join(path).symlink_metadata().is_ok_and(|it| it.is_file() || it.is_symlink());
                        is_folder || (is_for_editors(path, false) && is_plain() && places.real(&at.join(path)).is_empty())
                    };
                    let how = Import { admit: Some(&is_made), drop_if_empty: Some(&|_| true), ..Import::default() };
                    trees.push((at.to_path_buf(), self.store.import(folder, how)?));
                }
                for (at, tree) in &task.request.mounts {
                    trees.push((at.clone(), self.store.filter(*tree, &is_for_editors, &|_| true)?));
                }
                for (at, tree) in trees {
                    layers.push(self.store.nest(&Path::new(&stage.name).join(at.strip_prefix("/")?), Node::Folder(tree))?);
                }
            }
            let headers = self.store.shown(self.store.overlay(&layers)?)?;
            Ok(CompileCommands { entries: entries.into_values().collect(), headers })
        })
    }
}

/// Turns one stage's commands into ones that work outside.
struct Translator<'a> {
    session: &'a Session,
    places: &'a Places<'a>,
    /// The folders that the script could write to, and where the rehearsal's lie.
    written: &'a [(&'a Path, PathBuf)],
    /// Where the editor finds the stage's headers, under their paths in the sandbox.
    copies: PathBuf,
    mounts: &'a BTreeMap<PathBuf, Digest>,
    variables: &'a BTreeMap<String, String>,
}

impl Translator<'_> {
    fn as_written(&self, path: &Path) -> Option<PathBuf> {
        self.written
            .iter()
            .find_map(|(at, folder)| Some(folder.join(path.strip_prefix(at).ok()?)))
            .filter(|it| it.exists())
    }

    /// The user's own first, and then the copy of what the stage made or was given there.
    fn outside(&self, path: &Path) -> Vec<String> {
        let mut all = self.places.real(path);
        if !all.first().is_some_and(|it| it.is_file()) {
            let is_inside = [BUILD, INPUTS, STAGES].iter().any(|top| path.starts_with(top))
                || self.as_written(path).is_some();
            all.push(if is_inside {
                self.copies.join(path.strip_prefix("/").unwrap_or(path))
            } else {
                path.to_owned()
            });
        }
        all.iter().map(|it| it.to_string_lossy().into_owned()).collect()
    }

    /// With the content of response files in their place.
    fn expanded(&self, folder: &Path, words: &[String]) -> Vec<String> {
        let (mut all, mut words) = (Vec::new(), words.iter());
        while let Some(word) = words.next() {
            let named = if word == "--options-file" {
                words.next().map(String::as_str)
            } else {
                word.strip_prefix('@')
            };
            let read =
                |name| std::fs::read_to_string(self.as_written(&without_dots(&folder.join(name)))?).ok();
            all.extend(named.map_or(vec![word.clone()], |name| {
                read(name).and_then(|it| shlex::split(&it)).unwrap_or_default()
            }));
        }
        all
    }

    /// What a pinned compiler knows without being told: where its headers are.
    fn implied(&self, compiler: &Path, is_cuda: bool) -> Vec<String> {
        let (store, mut flags) = (&self.session.store, Vec::new());
        for (at, tree) in self.mounts.iter().filter(|(at, _)| at.starts_with(STAGES)) {
            let has = |path: &str| store.find(*tree, path.as_ref(), Some(at)).is_ok_and(|it| it.is_some());
            let (copy, arch) = (self.outside(at).concat(), std::env::consts::ARCH);
            let sysroot = format!("{arch}-conda-linux-gnu/sysroot");
            if has(&sysroot) && (is_cuda || compiler.starts_with(at)) {
                flags.extend([
                    format!("--target={arch}-conda-linux-gnu"),
                    format!("--sysroot={copy}/{sysroot}"),
                    format!("--gcc-toolchain={copy}"),
                ]);
                flags.extend(["-idirafter".to_owned(), format!("{copy}/include")]);
            }
            let toolkit =
                [format!("targets/{}-linux/include", arch.replace("aarch64", "sbsa")), "include".to_owned()];
            let toolkit = toolkit.iter().find(|it| is_cuda && has(&format!("{it}/cuda_runtime.h")));
            flags.extend(toolkit.into_iter().flat_map(|it| ["-isystem".to_owned(), format!("{copy}/{it}")]));
        }
        if is_cuda {
            // Clang's own CUDA headers fit only the toolkits that it knows.
            flags.extend(
                [
                    "-xcuda",
                    "--cuda-host-only",
                    "-nocudainc",
                    "-nocudalib",
                    "-D__CUDACC__",
                    "-include",
                    "cuda_runtime.h",
                ]
                .map(String::from),
            );
        }
        let lists =
            ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"].iter().filter_map(|it| self.variables.get(*it));
        let folders: BTreeSet<_> =
            lists.flat_map(std::env::split_paths).flat_map(|it| self.outside(&it)).collect();
        flags.extend(folders.into_iter().flat_map(|it| ["-idirafter".to_owned(), it]));
        flags
    }

    /// Each of the user's files that the command compiles, with a command for it alone.
    fn commands(&self, folder: &Path, words: &[String]) -> Vec<(String, Vec<String>)> {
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
            if let Some((flag, rest)) =
                PATH_FLAGS.iter().find_map(|flag| Some((flag, word.strip_prefix(flag)?)))
            {
                let path = if rest.is_empty() {
                    words.next().map_or("", String::as_str)
                } else {
                    rest.trim_start_matches('=')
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
                flags.extend(
                    words
                        .next()
                        .filter(|_| !is_cuda || word != "-x")
                        .into_iter()
                        .flat_map(|it| [word.clone(), it.clone()]),
                );
            } else if is_kept(word, is_cuda) {
                flags.push(word.clone());
            }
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
    match is_cuda {
        true => starts(&["-D", "-U", "-std=", "--std="]),
        false => {
            word.starts_with('-')
                && !starts(&["-M", "-l", "-L", "-Wl,", "-shared", "-ffile-prefix-map"])
                && word != "-c"
        }
    }
}
