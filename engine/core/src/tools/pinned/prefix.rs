//! What a stage needs in order to use a folder of installed packages: its programs and search paths.

use std::collections::BTreeMap;

use anyhow::Result;
use engine_store::{Node, Store};

use crate::model::{Prefix, Toolchain};

pub fn toolchain(store: &Store, prefix: Prefix) -> Result<Toolchain> {
    let at = &prefix.at;
    let find = |path: &str| store.find(prefix.tree, path.as_ref(), Some(at.as_ref()));
    let list = |folder: &str| -> Result<Vec<String>> {
        let Some(Node::Folder(folder)) = find(folder)? else { return Ok(Vec::new()) };
        Ok(store.tree(folder)?.keys().filter_map(|name| Some(name.to_str()?.to_owned())).collect())
    };
    let mut toolchain = Toolchain::of(store.put_tree(Default::default())?);
    for name in list("bin")?.into_iter().filter(|name| !name.starts_with('.')) {
        if let Some(Node::File { executable: true, .. }) = find(&format!("bin/{name}"))? {
            toolchain.programs.push((name.clone(), format!("{at}/bin/{name}")));
        }
    }

    let mut searched = vec![("PKG_CONFIG_PATH", "lib/pkgconfig"), ("PKG_CONFIG_PATH", "share/pkgconfig")];
    // conda's gcc looks in its prefix if it has this file.
    let mut has_specs = false;
    for target in list("lib/gcc")? {
        for version in list(&format!("lib/gcc/{target}"))? {
            has_specs |= find(&format!("lib/gcc/{target}/{version}/conda.specs"))?.is_some();
        }
    }
    if find("bin/gcc")?.is_some() && !has_specs {
        searched.extend([("C_INCLUDE_PATH", "include"), ("CPLUS_INCLUDE_PATH", "include")]);
        searched.push(("LIBRARY_PATH", "lib"));
    }
    for (variable, folder) in searched {
        if find(folder)?.is_some() {
            toolchain.search_paths.entry(variable.to_owned()).or_default().push(format!("{at}/{folder}"));
        }
    }
    toolchain.search_paths.insert("CMAKE_PREFIX_PATH".to_owned(), vec![at.clone()]);

    if prefix.base.is_some() {
        for name in list("etc/conda/env_vars.d")? {
            if let Some(Node::File { digest, .. }) = find(&format!("etc/conda/env_vars.d/{name}"))? {
                let variables = serde_json::from_slice::<BTreeMap<String, String>>(&store.read(digest)?);
                toolchain.variables.extend(variables.unwrap_or_default());
            }
        }
        toolchain.variables.insert("CONDA_PREFIX".to_owned(), at.clone());
    }
    toolchain.prefix = Some(prefix);
    Ok(toolchain)
}

/// The script of a Python package's command.
pub fn entry_point(python: &str, module: &str, function: &str) -> String {
    let first = function.split('.').next().unwrap_or(function);
    format!(
        "#!{python}\nimport sys\n\nfrom {module} import {first}\n\nif __name__ == \"__main__\":\n    sys.exit({function}())\n"
    )
}
