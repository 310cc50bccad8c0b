//! Whatever a stage can see is in its key, and nothing else is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use engine_base::Origin;
use engine_store::{Digest, Store};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::model::{
    Action, Command, Content, HostTools, Key, Script, Sdk, SdkPlace, Stage, Tool, Toolchain, ToolchainKind,
    ToolchainSpec, Tree,
};

/// One text for each thing that a stage can see.
#[derive(Clone, Copy)]
enum Part {
    Name,
    Script,
    SrcFolder,
    SrcContent,
    InputName,
    InputContent,
    RuntimeContent,
    ToolContent,
    VariableName,
    VariableValue,
    OutputHash,
    ToolchainFiles,
    ToolchainProgram,
    ToolchainVariable,
    ToolchainSearchPath,
    BaseFiles,
}

const PARTS: usize = Part::BaseFiles as usize + 1;

struct World<'a> {
    store: &'a Store,
    parts: &'a [String],
}

impl World<'_> {
    fn part(&self, part: Part) -> String {
        self.parts[part as usize].clone()
    }

    fn tree_of(&self, part: Part) -> Result<Digest> {
        Ok(self.store.nest(
            format!("bin/{}", part as usize).as_ref(),
            self.store.put_file(self.part(part).as_bytes(), true)?,
        )?)
    }

    fn key(&self, adjust: impl Fn(&mut Script)) -> Key {
        let stage = |name: &str, script| Stage::new(name, Origin::default(), Action::Script(script)).unwrap();
        let output = |name: &str, runtime| Tree::Output(stage(name, Script { runtime, ..Script::default() }));
        let host = HostTools::default();
        let toolchain =
            Arc::new(ToolchainSpec { kind: ToolchainKind::Host(host), origin: Origin::default() });
        let mut script = Script {
            command: Command {
                script: self.part(Part::Script),
                output_hash: Some(self.part(Part::OutputHash)),
                ..Command::default()
            },
            src: vec![(self.part(Part::SrcFolder).into(), output("src", Vec::new()))],
            inputs: [(
                format!("I{}", self.part(Part::InputName)),
                output("input", vec![Tool::Tree(output("runtime", Vec::new()))]),
            )]
            .into(),
            tools: vec![Tool::Toolchain(toolchain), Tool::Tree(output("tool", Vec::new()))],
            env: [(format!("V{}", self.part(Part::VariableName)), self.part(Part::VariableValue))].into(),
            ..Script::default()
        };
        adjust(&mut script);
        let stage = stage(&self.part(Part::Name), script);
        resolve(&stage, self).unwrap().ingredients().key()
    }
}

impl Resolver for World<'_> {
    fn store(&self) -> &Store {
        self.store
    }

    fn content(&self, tree: &Tree) -> Result<Content> {
        let part = match tree.stage().unwrap().name.as_str() {
            "src" => Part::SrcContent,
            "input" => Part::InputContent,
            "runtime" => Part::RuntimeContent,
            _ => Part::ToolContent,
        };
        self.tree_of(part).map(Content::folder)
    }

    fn sdk(&self, place: &SdkPlace) -> Result<Arc<Sdk>> {
        bail!("these stages have no SDK, such as {}", place.name)
    }

    fn toolchain(&self, spec: Option<&ToolchainSpec>) -> Result<Arc<Toolchain>> {
        let mut toolchain = Toolchain::of(self.tree_of(if spec.is_some() {
            Part::ToolchainFiles
        } else {
            Part::BaseFiles
        })?);
        if spec.is_some() {
            toolchain
                .programs
                .push(("cc".to_owned(), format!("/usr/bin/{}", self.part(Part::ToolchainProgram))));
            toolchain.variables.insert("CC".to_owned(), self.part(Part::ToolchainVariable));
            toolchain.search_paths.insert("CPATH".to_owned(), vec![self.part(Part::ToolchainSearchPath)]);
        }
        Ok(Arc::new(toolchain))
    }
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn changing_any_ingredient_changes_the_key(parts in prop::collection::vec("[ab]{1,3}", PARTS), more in "[ab]{1,2}") {
        let root = tempfile::tempdir().unwrap();
        let store = Store::open(root.path()).unwrap();
        let world = World { store: &store, parts: &parts };
        let mut keys = vec![world.key(|_| {}), world.key(|it| it.command.network = true)];
        for at in 0..PARTS {
            let mut changed = parts.clone();
            changed[at] += &more;
            keys.push(World { parts: &changed, ..world }.key(|_| {}));
        }
        prop_assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>().len(), keys.len());

        let limits = |it: &mut Script| (it.command.timeout, it.command.memory_per_job, it.command.steps) = (Some(Duration::from_secs(1)), Some(1), Some(Vec::new()));
        prop_assert_eq!(world.key(limits), keys[0]);
    }
}
