//! `compile_commands.json` for editors, which work outside the sandbox.
//!
//! A stage is rehearsed: its script runs with its steps replayed, and its result is dropped. The compilers
//! that it starts give the commands. The headers that only the sandbox has go into one tree for the editor.

mod implied;
mod translate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use engine_store::{Import, Node};
use serde_json::{Value, json};

use self::translate::Translator;
use crate::execute::{self, Rehearsal, Run};
use crate::places::Places;
use crate::sandbox::layout::{BUILD, STAGES};
use crate::{Event, Problem, Session, Stage};

const SOURCES: [&str; 9] = ["c", "cc", "cpp", "cxx", "c++", "C", "cu", "m", "mm"];
const HEADERS: [&str; 12] = ["h", "hh", "hpp", "hxx", "H", "cuh", "inc", "inl", "ipp", "tcc", "def", "pxi"];

pub struct CompileCommands {
    pub entries: Vec<Value>,
    /// In the store. The commands expect a link to it.
    pub headers: PathBuf,
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|it| endings.iter().any(|ending| it == *ending))
}

fn is_for_editors(path: &Path, is_folder: bool) -> bool {
    is_folder || has_ending(path, &HEADERS) || path.iter().any(|it| it == "include")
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
                let mut trees = Vec::from_iter(translator.toolkit()?.map(|tree| (PathBuf::from("/"), tree)));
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
