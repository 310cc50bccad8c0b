//! The folder of a release: every wheel and the sdist, side by side.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_core::model::{Job, Recipe};

#[derive(Debug)]
pub struct Folder {
    /// One for each of the stage's trees.
    pub parts: Vec<Part>,
}

#[derive(Debug)]
pub struct Part {
    /// The build's identifier and variant, or `sdist`.
    pub label: String,
    /// What the summary says of its tests if they pass.
    pub test: String,
}

impl Recipe for Folder {
    fn kind(&self) -> &'static str {
        "release"
    }

    fn ingredients(&self) -> Vec<(String, String)> {
        vec![("recipe".into(), "1".into())]
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut makers = HashMap::new();
        for (part, tree) in self.parts.iter().zip(job.trees) {
            for entry in fs::read_dir(tree)? {
                let (from, name) = entry.map(|it| (it.path(), it.file_name()))?;
                let to = job.out.join(&name);
                let Some(first) = makers.insert(name.clone(), &part.label) else {
                    fs::copy(&from, &to).with_context(|| format!("cannot write {}", name.display()))?;
                    continue;
                };
                if job.store.hash_file(&from)?.0 != job.store.hash_file(&to)?.0 {
                    bail!(
                        problem!("{first} and {} give different files named {}", part.label, name.display())
                            .hint("one wheel serves both Pythons, so leave one of them out of `builds`")
                    );
                }
            }
        }
        Ok(())
    }
}
