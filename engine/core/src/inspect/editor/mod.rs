//! `compile_commands.json` for editors, which work outside the sandbox.
//!
//! A stage is rehearsed: its script runs with its steps replayed, and its result is dropped. The compilers
//! that it starts give the commands. The headers that only the sandbox has go into one tree for the editor.

mod implied;
mod translate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use engine_base::Problem;
use engine_sandbox::layout::BUILD;
use engine_sandbox::setup::Exit;
use engine_store::{Digest, Import, Node};
use serde_json::{Value, json};

use self::translate::Translator;
use super::Inspector;
use crate::model::{Event, Stage, Warning};
use crate::realize::{Narrator, StageFailed};
use crate::run::{Manner, Run};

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

impl Inspector<'_> {
    /// For each of the user's C, C++ and CUDA files that the targets compile. `link` will point at the headers.
    pub fn compile_commands(&self, targets: &[Arc<Stage>], link: &Path) -> Result<CompileCommands> {
        self.session.healing(|| {
            let (mut entries, mut layers) = (BTreeMap::new(), vec![self.store.put_tree(Default::default())?]);
            for stage in Stage::closure(targets).into_iter().filter(|it| it.script().is_some()) {
                for (at, tree) in self.rehearse(stage, link, &mut entries)? {
                    let path = Path::new(&stage.name).join(at.strip_prefix("/")?);
                    layers.push(self.store.nest(&path, Node::Folder(tree))?);
                }
            }
            let headers = self.store.shown(self.store.overlay(&layers)?)?;
            Ok(CompileCommands { entries: entries.into_values().collect(), headers })
        })
    }

    /// Adds the stage's entries, by file. Gives its headers, by where they lie in the sandbox.
    fn rehearse(
        &self,
        stage: &Arc<Stage>,
        link: &Path,
        entries: &mut BTreeMap<String, Value>,
    ) -> Result<Vec<(PathBuf, Digest)>> {
        let Self { session, inputs, store } = *self;
        inputs.prepare([stage].into_iter())?;
        let narrator = Narrator::new(inputs, stage);
        let warn = |why| inputs.events.warn(Warning::CommandsMissing(&stage.name, why));
        let places = &narrator.places;
        if !places.files().any(|(_, real)| has_ending(real, &SOURCES)) {
            return Ok(Vec::new());
        } else if stage.script().is_some_and(|it| it.command.steps.is_none()) {
            warn("it has no steps, so engine does not see its compilers");
            return Ok(Vec::new());
        }
        let request = &match session.prepared(stage) {
            Err(error) if error.is::<StageFailed>() && !inputs.cancel.is_set() => {
                warn("a stage that it needs failed");
                return Ok(Vec::new());
            }
            request => request?,
        };
        let manner = Manner { place: Some(stage.place()), lists_compiles: true, ..Manner::default() };
        let run = Run::new(&session.runner, request, &narrator, manner);
        let (exit, work) = run.rehearse().map_err(|it| Problem::of(&it).at(&stage.origin))?;
        let written = [(BUILD.into(), "build"), ("/tmp".into(), "tmp"), (request.out(), "out")]
            .map(|(at, name)| (at, work.path().join(name)));
        let translator =
            Translator { store, request, places, written: &written, copies: link.join(&stage.name) };
        let (before, directory) = (entries.len(), inputs.host.folder().to_string_lossy());
        for (folder, words) in &run.report().compiles {
            for (file, arguments) in translator.commands(folder, words) {
                let entry = json!({"directory": directory, "file": file, "arguments": arguments});
                entries.entry(file).or_insert(entry);
            }
        }
        let count = entries.len() - before;
        let detail = &format!("{count} file{}", if count == 1 { "" } else { "s" });
        inputs.events.emit(Event::Tools { verb: "listed", name: &stage.name, detail });
        if exit != Exit::Status(0) {
            warn("its script failed");
        }
        let mut trees = Vec::from_iter(translator.toolkit()?.map(|tree| (PathBuf::from("/"), tree)));
        for (at, folder) in &written {
            let is_made = |path: &Path, is_folder| {
                let is_plain =
                    || folder.join(path).symlink_metadata().is_ok_and(|it| it.is_file() || it.is_symlink());
                is_folder
                    || (is_for_editors(path, false) && is_plain() && places.real(&at.join(path)).is_empty())
            };
            let how = Import { admit: Some(&is_made), drop_if_empty: Some(&|_| true), ..Import::default() };
            trees.push((at.clone(), store.import(folder, how)?));
        }
        for (at, tree) in &request.mounts {
            trees.push((at.clone(), store.filter(*tree, &is_for_editors, &|_| true)?));
        }
        Ok(trees)
    }
}
