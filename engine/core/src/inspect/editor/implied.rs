//! What a stage's compiler knows without being told, and the editor's Clang does not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_sandbox::layout::STAGES;
use engine_store::{Digest, Node};

use super::translate::Translator;
use crate::model::NATIVE;

/// Beside the sandbox's folders: a toolkit, as Clang expects one.
const TOOLKIT: &str = "cuda";
/// Clang's prelude includes these, though CUDA 12 has dropped the one and cuRAND need not be installed.
const MISSING: [&str; 2] = ["texture_fetch_functions.h", "curand_mtgp32_kernel.h"];
const SEARCH_PATHS: [&str; 3] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];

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
        let Some(home) = self.request.variables.get("CUDA_HOME") else { return Ok(None) };
        let store = self.store;
        let include = Path::new(home).join("include");
        let include = match self.entries(home.as_ref()).into_iter().find(|(path, _)| *path == include) {
            Some((_, Node::Link(target))) => Path::new(home).join(target),
            _ => include,
        };
        let (top, empty) = (Path::new(TOOLKIT), store.put_file(b"", false)?);
        let mut layers =
            vec![store.nest(&top.join("include"), Node::Link(self.outside(&include).concat().into()))?];
        let missing = MISSING.map(|it| top.join("missing").join(it));
        for path in missing.into_iter().chain([top.join("bin/.keep"), top.join("lib/.keep")]) {
            layers.push(store.nest(&path, empty.clone())?);
        }
        Ok(Some(store.overlay(&layers)?))
    }

    pub fn implied(&self, compiler: &Path, is_cuda: bool) -> Vec<String> {
        let (mut flags, target) = (Vec::new(), format!("{}-conda-linux-gnu", self.request.platform.arch()));
        let mut add = |flag: &str, path: &Path| flags.extend([flag.to_owned(), self.outside(path).concat()]);
        let is_meant = |at: &&PathBuf| at.starts_with(STAGES) && (is_cuda || compiler.starts_with(at));
        let sysroot = |prefix: &Path| prefix.join(&target).join("sysroot");
        let mut prefixes =
            self.request.mounts.keys().filter(is_meant).flat_map(|at| [at.clone(), at.join(NATIVE)]);
        if let Some(prefix) = &prefixes.find(|at| self.find(&sysroot(at)).is_some()) {
            add("--sysroot", &sysroot(prefix));
            add("-idirafter", &prefix.join("include"));
            // conda's GCC has had its C++ headers in both places.
            let inside = |folder: PathBuf| self.entries(&folder).into_iter().map(|(path, _)| path);
            let newer = inside(prefix.join("lib/gcc").join(&target)).map(|it| it.join("include/c++"));
            let older = inside(prefix.join(&target).join("include/c++"));
            for folder in newer.chain(older).filter(|it| self.find(it).is_some()) {
                add("-stdlib++-isystem", &folder);
                add("-stdlib++-isystem", &folder.join(&target));
            }
        }
        let lists = SEARCH_PATHS.iter().filter_map(|it| self.request.variables.get(*it));
        let folders: BTreeSet<_> =
            lists.flat_map(std::env::split_paths).flat_map(|it| self.outside(&it)).collect();
        flags.extend(folders.into_iter().flat_map(|it| ["-idirafter".to_owned(), it]));
        if is_cuda {
            let toolkit = self.copies.join(TOOLKIT).to_string_lossy().into_owned();
            flags.push(format!("--cuda-path={toolkit}"));
            flags.extend(["-idirafter".to_owned(), format!("{toolkit}/missing")]);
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
