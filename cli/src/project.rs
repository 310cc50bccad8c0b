//! From a `<def>` on the command line to a definition and its stages.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_base::{Problem, problem};
use engine_core::model::{Stage, Wait};
use engine_core::realize::{Effort, Reader, Session, StageFailed};
use engine_defs::{Definition, Memory, Options};

pub const USUAL_FILE: &str = "engine.star";

pub struct Project<'a> {
    session: &'a Session,
    pub options: Options,
    /// How much may be built so that the stages that are asked for can be defined.
    pub effort: Effort,
    memory: Memory,
    evaluated: Vec<(PathBuf, Rc<Definition>)>,
}

impl<'a> Project<'a> {
    pub fn new(session: &'a Session, set: &[(String, String)]) -> Self {
        let (options, memory) = (Options::new(set.to_vec()), Memory::default());
        Self { session, options, effort: Effort::All, memory, evaluated: Vec::new() }
    }

    /// The definition that `def` points into, and the name in it.
    pub fn open<'d>(&mut self, def: Option<&'d str>) -> Result<(Rc<Definition>, &'d str)> {
        let (file, name) = locate(self.session.inputs.host.folder(), def.unwrap_or_default())?;
        let at = self.evaluated.iter().position(|(known, _)| *known == file).unwrap_or(self.evaluated.len());
        if at == self.evaluated.len() {
            let definition =
                Definition::evaluate(Reader::new(self.session), &self.options, &self.memory, &file)?;
            self.evaluated.push((file, definition.into()));
        }
        Ok((self.evaluated[at].1.clone(), if name.is_empty() { "default" } else { name }))
    }

    /// Lets each definition be evaluated again.
    pub fn forget(&mut self) {
        self.evaluated.clear();
    }

    /// As [`Project::open`], once the stages that `wanted` picks are defined as far as `effort` allows.
    pub fn open_with<'d>(
        &mut self,
        def: Option<&'d str>,
        effort: Effort,
        wanted: impl Fn(&Definition, &str) -> Vec<Arc<Stage>>,
    ) -> Result<(Rc<Definition>, &'d str)> {
        loop {
            let (definition, name) = self.open(def)?;
            if !self.session.settle(&wanted(&definition, name), effort)? {
                return Ok((definition, name));
            }
            self.forget();
        }
    }

    /// The stages that `defs` stand for, each once.
    pub fn stages(&mut self, defs: &[String]) -> Result<Vec<Arc<Stage>>> {
        loop {
            let stages = self.stages_so_far(defs)?;
            if !self.session.settle(&stages, self.effort)? {
                return Ok(stages);
            }
            self.forget();
        }
    }

    fn stages_so_far(&mut self, defs: &[String]) -> Result<Vec<Arc<Stage>>> {
        let (mut stages, mut by_name) = (Vec::new(), HashMap::new());
        for def in defs.iter().map(|def| Some(def.as_str())).chain(defs.is_empty().then_some(None)) {
            self.open_with(def, self.effort, |all, name| all.may_hide(name, |it| it.is_stem_of(name)))?;
            // A stage such as that of the crates has a name of its own.
            let is_plain = |stage: &Stage| stage.wait() != Some(Wait::Release);
            let (definition, name) =
                self.open_with(def, Effort::Nothing, |all, name| all.may_hide(name, is_plain))?;
            for stage in definition.select(name)? {
                match by_name.insert(stage.name.clone(), stage.clone()) {
                    None => stages.push(stage),
                    Some(first) if first.is_same(&stage) => {}
                    Some(first) => bail!(name_clash(&first, &stage)),
                }
            }
        }
        self.options.check_all_known()?;
        Ok(stages)
    }

    /// As [`Project::one_stage`]. If the definition reads a stage that has no result, and so cannot be
    /// evaluated, that stage can still be named.
    pub fn stage_to_debug(&mut self, def: &Option<String>) -> Result<Arc<Stage>> {
        match self.one_stage(def) {
            Err(error) if error.is::<StageFailed>() => {}
            stage => return stage,
        }
        let name = def.as_deref().and_then(|def| def.rsplit(':').next());
        let outcomes = self.session.outcomes();
        if let Some(named) = outcomes.iter().find(|it| Some(it.stage.name.as_str()) == name) {
            return Ok(named.stage.clone());
        }
        let missing = outcomes.iter().find(|it| it.output().is_none()).map_or("", |it| &it.stage.name);
        let problem = problem!("the definition reads stage `{missing}`, which has no result");
        bail!(problem.hint("run `engine realize` first"))
    }

    /// The files of the definitions that have been evaluated. The first that was named comes first.
    pub fn files(&self) -> Vec<PathBuf> {
        let named = self.evaluated.iter().map(|(file, _)| file.canonicalize().unwrap_or(file.clone()));
        let named: Vec<_> = named.collect();
        let loaded = self.evaluated.iter().flat_map(|(_, it)| &it.files).flat_map(|it| it.canonicalize());
        let others: BTreeSet<_> = loaded.filter(|it| !named.contains(it)).collect();
        named.into_iter().chain(others).collect()
    }

    pub fn one_stage(&mut self, def: &Option<String>) -> Result<Arc<Stage>> {
        match <[_; 1]>::try_from(self.stages(def.as_slice())?) {
            Ok([stage]) => Ok(stage),
            Err(stages) => {
                let problem =
                    problem!("`{}` stands for {} stages", def.as_deref().unwrap_or("default"), stages.len());
                bail!(problem.hint("name one of them; `engine list` shows them").misuse())
            }
        }
    }
}

fn name_clash(first: &Stage, second: &Stage) -> Problem {
    let Stage { name, origin, .. } = second;
    problem!("two different stages named `{name}` are asked for, at {} and {origin}", first.origin)
        .hint("outputs and links go by name; rename one, or realise them one after the other")
        .misuse()
}

/// The file, and the name, which is empty if `def` gives none.
fn locate<'d>(here: &Path, def: &'d str) -> Result<(PathBuf, &'d str)> {
    let file_at = |place: &str| {
        let path = here.join(place);
        Some(if place.ends_with(".star") && !path.is_dir() { path } else { path.join(USUAL_FILE) })
            .filter(|file| file.is_file())
    };
    // A path may hold a colon too.
    if let Some(file) = file_at(def) {
        return Ok((file, ""));
    }
    let (place, name) = match def.rsplit_once(':') {
        Some(parts) if !parts.1.contains('/') => parts,
        _ if def.contains('/') || def.ends_with(".star") || matches!(def, "." | "..") => (def, ""),
        _ => ("", def),
    };
    let found = match place {
        "" => here.ancestors().map(|folder| folder.join(USUAL_FILE)).find(|file| file.is_file()),
        place => file_at(place),
    };
    Ok((found.ok_or_else(|| no_definition(here, place).misuse())?, name))
}

fn no_definition(here: &Path, place: &str) -> Problem {
    let remedy = "name a folder that has a definition, or a .star file; `engine init` writes one";
    match place {
        "" => problem!("there is no {USUAL_FILE} in {} or above it", here.display())
            .hint("`engine init` at the project's root writes one; or name a folder or a .star file"),
        _ if place.ends_with(".star") => problem!("there is no file {place}").hint(remedy),
        _ => problem!("there is no {USUAL_FILE} in {place}").hint(remedy),
    }
}
