//! What a stage's compiler knows without being told, and the editor's Clang does not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_sandbox::layout::STAGES;
use engine_store::{Digest, Node};

use super::translate::Translator;

/// Beside the sandbox's folders: a toolkit, as Clang expects one.
const TOOLKIT: &str = "cuda";
/// Clang's prelude includes these, though CUDA 12 has dropped the one and cuRAND need not be installed.
const MISSING: [&str; 2] = ["texture_fetch_functions.h", "curand_mtgp32_kernel.h"];

impl Translator<'_> {
    fn find(&self, path: &Path) -> Option<Node> {
        let (at, tree) = self.request.mounts.iter().find(|(at, _)| path.starts_with(at))?;
        self.store.find(*tree, path.strip_prefix(at).ok()?, Some(at)).ok()?
    }

    fn entries(&self, folder: &Path) -> Vec<(PathBuf, Node)> {
        let Some(Node::Folder(tree)) = self.find(folder) else { return Vec::new() };
        let entries = self.store.tree(tree).unwrap_or_default();
        entries.iter().map(|(name, node)| (folder.join(name), node.clone())).collect()
    }

    /// The tree to lay beside the stage's headers, if it has a CUDA toolkit.
    pub fn toolkit(&self) -> Result<Option<Digest>> {
        let (store, Some(home)) = (self.store, self.request.variables.get("CUDA_HOME")) else {
            return Ok(None);
        };
        let include = Path::new(home).join("include");
        let include = match self.entries(home.as_ref()).into_iter().find(|(path, _)| *path == include) {
            Some((_, Node::Link(target))) => Path::new(home).join(target),
            _ => include,
        };
        let (top, empty) = (Path::new(TOOLKIT), store.put_file(b"", false)?);
        let mut layers =
            vec![store.nest(&top.join("include"), Node::Link(self.outside(&include).concat().into()))?];
        for path in MISSING
            .map(|it| format!("missing/{it}"))
            .into_iter()
            .chain(["bin/.keep", "lib/.keep"].map(String::from))
        {
            layers.push(store.nest(&top.join(path), empty.clone())?);
        }
        Ok(Some(store.overlay(&layers)?))
    }

    pub fn implied(&self, compiler: &Path, is_cuda: bool) -> Vec<String> {
        let (mut flags, target) = (Vec::new(), format!("{}-conda-linux-gnu", self.request.platform.arch()));
        let mut add = |flag: &str, path: &Path| flags.extend([flag.to_owned(), self.outside(path).concat()]);
        let is_meant = |at: &&PathBuf| at.starts_with(STAGES) && (is_cuda || compiler.starts_with(at));
        if let Some(prefix) = self
            .request
            .mounts
            .keys()
            .filter(is_meant)
            .find(|at| self.find(&at.join(&target).join("sysroot")).is_some())
        {
            add("--sysroot", &prefix.join(&target).join("sysroot"));
            add("-idirafter", &prefix.join("include"));
            // conda's GCC has had its C++ headers in both places.
            let newer = self
                .entries(&prefix.join("lib/gcc").join(&target))
                .into_iter()
                .map(|(it, _)| it.join("include/c++"));
            let older = self.entries(&prefix.join(&target).join("include/c++")).into_iter().map(|(it, _)| it);
            for folder in newer.chain(older).filter(|it| self.find(it).is_some()) {
                [folder.join(&target), folder].iter().rev().for_each(|it| add("-stdlib++-isystem", it));
            }
        }
        let lists = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"]
            .iter()
            .filter_map(|it| self.request.variables.get(*it));
        let folders: BTreeSet<_> =
            lists.flat_map(std::env::split_paths).flat_map(|it| self.outside(&it)).collect();
        flags.extend(folders.into_iter().flat_map(|it| ["-idirafter".to_owned(), it]));
        if is_cuda {
            let toolkit = self.copies.join(TOOLKIT).to_string_lossy().into_owned();
            flags.extend([
                format!("--cuda-path={toolkit}"),
                "-idirafter".to_owned(),
                format!("{toolkit}/missing"),
            ]);
            // The last leaves out the texture references of an older Clang, which CUDA 12 has dropped too.
            let fixed = [
                "-xcuda",
                "--cuda-host-only",
                "-nocudalib",
                "-Wno-unknown-cuda-version",
                "-D__CLANG_CUDA_TEXTURE_INTRINSICS_H__",
            ];
            flags.extend(fixed.map(String::from));
        }
        flags
    }
}
