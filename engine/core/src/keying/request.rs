//! Makes the request of a stage: what is mounted where, and which programs and variables it has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use engine_base::{problem, text};
use engine_sandbox::layout::{HOME, INPUTS, OVERRIDES, STAGES, SYSTEM_PATH, USER};
use engine_store::{Digest, FIXED_TIME, Node, Store};

use super::libraries;
use crate::model::{
    Action, Base, Builtin, Content, Identity, Request, Sdk, SdkPlace, Stage, Tool, Toolchain, ToolchainKind,
    ToolchainSpec, Tree, is_variable_name,
};
use crate::tools::pinned::conda::{self, FOR_HOST_COMPILERS};

/// The file in which a tree that is a tool lists variables for the stages that use it.
const TOOL_VARIABLES: &str = "etc/engine/variables";

/// Gives the content of the trees and toolchains that a stage names.
pub trait Resolver {
    fn store(&self) -> &Store;
    fn content(&self, tree: &Tree) -> Result<Content>;
    fn sdk(&self, place: &SdkPlace) -> Result<Arc<Sdk>>;
    /// `None` asks for the utilities that every stage has.
    fn toolchain(&self, spec: Option<&ToolchainSpec>) -> Result<Arc<Toolchain>>;
    /// Refuses toolchains that do not work together in one request.
    fn check_together(&self, _toolchains: &[Arc<Toolchain>], _request: &Request) -> Result<()> {
        Ok(())
    }
}

/// All of the request but its GPU and its downloads.
pub(crate) fn resolve(stage: &Stage, resolver: &impl Resolver) -> Result<Request> {
    let request =
        Request { uses_host: stage.needs_host(), ..Request::new(stage.name.clone(), stage.platform) };
    let mut builder =
        Builder { resolver, request, parts: BTreeMap::new(), paths: BTreeMap::new(), base: None };
    match &stage.action {
        Action::Builtin { recipe, contents: trees, tools } => {
            let contents =
                trees.iter().map(|tree| Ok(resolver.content(tree)?.folder)).collect::<Result<_>>()?;
            if !tools.is_empty() {
                builder.add_sandbox(stage, &BTreeMap::new())?;
            }
            let libraries = libraries::resolve(stage, &builder.request, recipe.bundles(), resolver)?;
            builder.request.builtin = Some(Builtin { recipe: recipe.clone(), contents, libraries });
        }
        Action::Script(script) => {
            let nest = |(folder, tree): &(PathBuf, Tree)| {
                Ok(resolver.store().nest(folder, Node::Folder(resolver.content(tree)?.folder))?)
            };
            if !script.src.is_empty() {
                let trees = script.src.iter().map(nest).collect::<Result<Vec<_>>>()?;
                builder.request.build =
                    Some(resolver.store().merge(&trees).context("the trees in `src` overlap")?);
            }
            builder.add_sandbox(stage, &script.inputs)?;
            builder.request.variables.extend(script.env.clone());
            builder.request.command = script.command.clone();
        }
    }
    Ok(builder.request)
}

struct Builder<'a, R> {
    resolver: &'a R,
    request: Request,
    /// The parts that are mounted of each stage's output.
    parts: BTreeMap<PathBuf, Vec<Digest>>,
    /// Variables that list folders.
    paths: BTreeMap<String, Vec<String>>,
    /// Of those that pinned tools bring, the one that can run them all.
    base: Option<Base>,
}

impl<R: Resolver> Builder<'_, R> {
    fn add_sandbox(&mut self, stage: &Stage, inputs: &BTreeMap<String, Tree>) -> Result<()> {
        let runtime = stage.runtime();
        let tools = || stage.tools().iter().chain(runtime.iter().copied());
        let neighbours: Vec<&Tree> = inputs.values().chain(tools().filter_map(Tool::tree)).collect();

        for (rank, tool) in tools().enumerate() {
            let is_on_path = rank < stage.tools().len();
            match tool {
                Tool::Toolchain(spec) => {
                    self.add_toolchain(&*self.resolver.toolchain(Some(spec))?, is_on_path);
                    if let ToolchainKind::Sdk(place) = &spec.kind {
                        let sdk = self.resolver.sdk(place)?;
                        if !self.request.sdks.iter().any(|known| Arc::ptr_eq(known, &sdk)) {
                            self.request.sdks.push(sdk);
                        }
                    }
                }
                Tool::Tree(tree) => {
                    let path = self.mount(tree, &format!(".tool{}", rank + 1), &neighbours)?;
                    if is_on_path {
                        self.add_programs(tree, &path)?;
                        self.add_variables(tree)?;
                    }
                }
            }
        }
        let own = stage.tools().iter().filter_map(|tool| match tool {
            Tool::Toolchain(spec) => Some(self.resolver.toolchain(Some(spec))),
            Tool::Tree(_) => None,
        });
        self.resolver
            .check_together(&own.collect::<Result<Vec<_>>>()?, &self.request)
            .with_context(|| format!("stage `{}`", stage.name))?;
        self.add_system(stage)?;
        self.show_pinned_libraries(stage)?;
        let keeps_order = stage.image().is_some();
        self.paths
            .entry("PATH".to_owned())
            .or_default()
            .retain(|folder| keeps_order || !SYSTEM_PATH.contains(&folder.as_str()));

        for (name, mut folders) in std::mem::take(&mut self.paths) {
            if name == "PATH" {
                folders.insert(0, OVERRIDES.to_owned());
                let missing = SYSTEM_PATH.map(str::to_owned).into_iter().filter(|it| !folders.contains(it));
                folders.extend(Vec::from_iter(missing));
            }
            self.request.variables.insert(name, folders.join(":"));
        }
        let fixed = [
            ("out", &*format!("{STAGES}/{}", stage.name)),
            ("HOME", HOME),
            ("USER", USER),
            ("LOGNAME", USER),
            ("SHELL", "/bin/bash"),
            ("TMPDIR", "/tmp"),
            ("LANG", "C.UTF-8"),
            ("TZ", "UTC"),
            ("SOURCE_DATE_EPOCH", &*FIXED_TIME.to_string()),
            ("PYTHONHASHSEED", "0"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        self.request.variables.extend(fixed);

        for (name, tree) in inputs {
            let path = self.mount(tree, name, &neighbours)?;
            self.request.variables.insert(name.clone(), path.to_string_lossy().into_owned());
        }
        for (path, parts) in std::mem::take(&mut self.parts) {
            self.request.mounts.insert(path, self.resolver.store().overlay(&parts)?);
        }
        Ok(())
    }

    /// The shell, the utilities and the C library.
    fn add_system(&mut self, stage: &Stage) -> Result<()> {
        let resolve = |spec: &Arc<ToolchainSpec>| self.resolver.toolchain(Some(spec));
        let (image, emulator) =
            (stage.image().map(resolve).transpose()?, stage.emulator.as_ref().map(resolve).transpose()?);
        let (base, emulator) = (self.base.take(), emulator.as_ref().and_then(|it| it.prefix.as_ref()));
        if let Some(emulator) = emulator {
            self.request.mounts.insert(emulator.at.clone().into(), emulator.tree);
            self.request.pinned.push(emulator.at.clone().into());
            for (name, value) in conda::emulator_variables(stage.platform) {
                self.request.variables.entry(name.to_owned()).or_insert(value);
            }
        }
        if let Some(image) = image {
            let native = emulator.map(|it| conda::under_image(self.resolver.store(), it, image.root));
            self.request.roots.extend(native.transpose()?);
            return Ok(());
        }
        self.request.roots.extend(base.as_ref().map(|base| base.utilities));
        // There is one place for the loader. Pinned programs run with the host's, but not the other way round.
        match base.filter(|_| !self.request.uses_host) {
            Some(base) => self.request.roots.push(base.libraries),
            None => self.add_toolchain(&*self.resolver.toolchain(None)?, true),
        }
        Ok(())
    }

    /// A pinned compiler knows its own folder, but one of the host looks only in the system's.
    fn show_pinned_libraries(&mut self, stage: &Stage) -> Result<()> {
        if !stage
            .toolchains()
            .any(|spec| matches!(&spec.kind, ToolchainKind::Host(tools) if tools.has_compiler()))
        {
            return Ok(());
        }
        for spec in stage.toolchains().filter(|spec| spec.pinned().is_some()) {
            let Some(prefix) = &self.resolver.toolchain(Some(spec))?.prefix else { continue };
            if let Some(Node::Folder(links)) =
                self.resolver.store().find(prefix.tree, FOR_HOST_COMPILERS.as_ref(), None)?
            {
                self.request.roots.push(links);
            }
        }
        Ok(())
    }

    fn add_toolchain(&mut self, toolchain: &Toolchain, is_on_path: bool) {
        if !self.request.roots.contains(&toolchain.root) {
            self.request.roots.push(toolchain.root);
        }
        if let Some(prefix) = &toolchain.prefix {
            self.request.mounts.insert(prefix.at.clone().into(), prefix.tree);
            self.request.pinned.push(prefix.at.clone().into());
            if prefix.base.as_ref().map(|it| &it.glibc) > self.base.as_ref().map(|it| &it.glibc) {
                self.base.clone_from(&prefix.base);
            }
        }
        // Only an image sets this variable. Its folders keep their order, those with no program too.
        for folder in toolchain
            .variables
            .get("PATH")
            .iter()
            .filter(|_| toolchain.prefix.is_none())
            .flat_map(|it| it.split(':'))
        {
            self.add_to_path("PATH", folder);
        }
        for (name, path) in toolchain.programs.iter().filter(|_| is_on_path) {
            self.add_program(name, path);
        }
        for (name, folders) in &toolchain.search_paths {
            folders.iter().for_each(|folder| self.add_to_path(name, folder));
        }
        for (name, value) in &toolchain.variables {
            self.request.variables.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    fn add_programs(&mut self, tree: &Tree, path: &Path) -> Result<()> {
        let store = self.resolver.store();
        let Some(Node::Folder(bin)) =
            store.find(self.resolver.content(tree)?.folder, "bin".as_ref(), Some(path))?
        else {
            bail!(
                problem!("{} is in `tools`, but has no `bin` folder", tree.describe())
                    .hint("pass it in `inputs` instead")
                    .misuse()
            );
        };
        for name in store.tree(bin)?.keys().filter_map(|name| name.to_str()) {
            self.add_program(name, &format!("{}/bin/{name}", path.display()));
        }
        Ok(())
    }

    fn add_variables(&mut self, tree: &Tree) -> Result<()> {
        let (store, folder) = (self.resolver.store(), self.resolver.content(tree)?.folder);
        let Some(Node::File { digest, .. }) = store.find(folder, TOOL_VARIABLES.as_ref(), None)? else {
            return Ok(());
        };
        let place = format!("{TOOL_VARIABLES} in {}", tree.describe());
        for line in text::decode(&store.read(digest)?, place.as_ref())?.lines().filter(|it| !it.is_empty()) {
            let Some((name, value)) =
                line.split_once('=').filter(|(name, value)| is_variable_name(name) && !value.contains('\0'))
            else {
                bail!(
                    problem!("{place} has the line {line:?}").hint("write NAME=value on each line").misuse()
                );
            };
            self.request.variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        Ok(())
    }

    fn add_program(&mut self, name: &str, path: &str) {
        self.request.programs.entry(name.to_owned()).or_insert_with(|| path.to_owned());
        // `PATH` cannot hold a colon; such a program is reached through its override.
        if let Some((folder, _)) = path.rsplit_once('/').filter(|(folder, _)| !folder.contains(':')) {
            self.add_to_path("PATH", folder);
        }
    }

    fn add_to_path(&mut self, variable: &str, folder: &str) {
        let folders = self.paths.entry(variable.to_owned()).or_default();
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.to_owned());
        }
    }

    /// Gives the tree's path. A stage's output lies where it was built, so that paths inside it
    /// stay true. All else lies under `/inputs`, as does a filtered part that would be mixed with another.
    fn mount(&mut self, tree: &Tree, name: &str, neighbours: &[&Tree]) -> Result<PathBuf> {
        let content = self.resolver.content(tree)?;
        let (position, is_filtered) = tree.position();
        let overlaps = |stage: &Stage, other: &Tree| {
            let theirs = other.position().0;
            other.stage().is_some_and(|it| it.is_same(stage))
                && Identity::of(other) != Identity::of(tree)
                && (theirs.starts_with(&position) || position.starts_with(&theirs))
        };
        let mut path;
        match tree.stage() {
            Some(stage) if !(is_filtered && neighbours.iter().any(|other| overlaps(stage, other))) => {
                path = stage.mount_point();
                let folder =
                    if content.file.is_some() { position.parent().unwrap_or(&position) } else { &position };
                let part = self.resolver.store().nest(folder, Node::Folder(content.folder))?;
                // The whole comes first: where a part was reached through a link, the link wins.
                let parts = self.parts.entry(path.clone()).or_default();
                parts.insert(if position.as_os_str().is_empty() { 0 } else { parts.len() }, part);
                path.extend(&position);
            }
            _ => {
                path = Path::new(INPUTS).join(name);
                self.request.mounts.insert(path.clone(), content.folder);
                path.extend(&content.file);
            }
        }
        Ok(path)
    }
}
