//! A stage's SDKs in its sandbox: their mounts, their set-up scripts, and the check that they held still.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use engine_base::{problem, text};
use engine_sandbox::layout::{BUILD, SCRIPT, SETUP};
use engine_sandbox::setup::Mount;
use engine_sandbox::step::Pending;
use engine_store::{Costless, Digest, Node, Store};

use super::Run;
use crate::model::{Cover, Event, Request, Sdk};

pub(super) struct Sdks<'a> {
    store: &'a Store,
    request: &'a Request,
    all: &'a [Arc<Sdk>],
    pub pending: Arc<Pending>,
}

impl<'a> Sdks<'a> {
    pub fn of(store: &'a Store, request: &'a Request) -> Self {
        let all = &request.sdks;
        let pending = Pending::new(all.iter().flat_map(|sdk| sdk.folder.parts()).collect());
        Self { store, request, all, pending: Arc::new(pending) }
    }

    /// Outer ones first. `root` has their mount points, and `work` is a folder of the run's own.
    pub fn mounts(&self, root: Digest, work: &Path) -> Result<Vec<Mount>> {
        for sdk in self.all {
            if let Some(part) = sdk.folder.parts().into_iter().find(|part| !is_plain(self.store, root, part))
            {
                bail!(
                    problem!(
                        "the SDK `{}` lies at {}, where another tool has a link",
                        sdk.name,
                        part.display()
                    )
                    .hint("put the SDK first in `tools`, or move it")
                    .misuse()
                );
            }
        }
        let covers: BTreeMap<_, _> = self.all.iter().flat_map(|sdk| sdk.folder.covers()).collect();
        let (file, folder) = (work.join("closed-file"), work.join("closed-folder"));
        if covers.values().any(|cover| *cover != Cover::Host) && !folder.exists() {
            let made = OpenOptions::new().write(true).create_new(true).mode(0o000).open(&file);
            made.and_then(|_| DirBuilder::new().mode(0o000).create(&folder))
                .with_context(|| format!("cannot write in {}", work.display()))?;
        }
        let mount = |(at, cover): (PathBuf, Cover)| {
            let from = match cover {
                Cover::Host => &at,
                Cover::ClosedFile => &file,
                Cover::ClosedFolder => &folder,
            };
            Mount { from: from.clone(), at, writable: false }
        };
        Ok(covers.into_iter().map(mount).collect())
    }

    /// `root` as the stage sees it. The store lacks the SDKs' files, so this serves look-ups only.
    pub fn over(&self, root: Digest) -> Result<Digest> {
        let layers: Vec<_> = self.all.iter().map(|sdk| sdk.content).chain([root]).collect();
        Ok(self.store.overlay(&layers)?)
    }

    /// The same with the files, for a sandbox that cannot mount the SDKs.
    pub fn copied_over(&self, root: Digest) -> Result<Digest> {
        let copies = self.all.iter().map(|sdk| sdk.folder.copy(self.store));
        Ok(self.store.overlay(&copies.chain([Ok(root)]).collect::<Result<Vec<_>>>()?)?)
    }

    /// The stage's read-only trees, with the SDKs' folders among them.
    pub fn trees(&self) -> Result<BTreeMap<PathBuf, Digest>> {
        let mut trees = self.request.mounts.clone();
        for sdk in self.all {
            for part in sdk.folder.parts() {
                if let Some(Node::Folder(tree)) = self.store.find(sdk.content, &part, None)? {
                    trees.insert(part, tree);
                }
            }
        }
        Ok(trees)
    }

    /// The stage's script, and the one that sets up its SDKs.
    pub fn scripts(&self, script: &str) -> Vec<(PathBuf, String)> {
        // The first tool's goes last, so that what it puts in front of `PATH` wins.
        let setups: Vec<_> = self.all.iter().rev().filter_map(|sdk| sdk.setup.as_deref()).collect();
        if setups.is_empty() {
            return vec![(SCRIPT.into(), script.to_owned())];
        }
        // Without the trap, an `exit 0` in the vendor's script would pass for the stage's success.
        let source = |path: &&str| {
            let complaint = format!("echo {} >&2; exit 1", text::quote(&format!("{path} ended the shell")));
            format!("set +eu +o pipefail\ntrap {} EXIT\n. {}\n", text::quote(&complaint), text::quote(path))
        };
        let sourced: String = setups.iter().map(source).collect();
        vec![
            (SETUP.into(), format!("{sourced}trap - EXIT\nset --\ncd {BUILD}\nset -euo pipefail\n")),
            // On the script's first line, so that its lines keep their numbers.
            (SCRIPT.into(), format!(". {SETUP}; {script}")),
        ]
    }

    /// Call this when the sandbox has ended, in whatever way. Keeps the steps that were held back.
    pub fn confirm(&self, run: &Run) -> Result<()> {
        let (runner, stage) = (run.runner, &self.request.name);
        for sdk in self.all {
            if let Some(path) = sdk.folder.change() {
                bail!(
                    problem!(
                        "the SDK `{}` changed during the build, at {}, so stage `{stage}` is not kept",
                        sdk.name,
                        path.display()
                    )
                    .hint("run again when nothing writes to the SDK")
                );
            }
        }
        match self.pending.release(&runner.store) {
            Ok(kept) => run.report().note_kept(&kept),
            Err(error) => runner.events.emit(Event::Note(&format!("{stage}: steps are not kept: {error}"))),
        }
        Ok(())
    }
}

/// Whether the tree has something at `path`, with no link on the way: a mount would follow one out of the sandbox.
fn is_plain(store: &Store, root: Digest, path: &Path) -> bool {
    let found = path.iter().skip(1).try_fold(Node::Folder(root), |node, name| match node {
        Node::Folder(folder) => store.tree(folder).or_miss()?.get(name).cloned(),
        _ => None,
    });
    !matches!(found, None | Some(Node::Link(_)))
}
