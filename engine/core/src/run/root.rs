//! The tree that is a stage's `/`, and the programs that must come first on its `PATH`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::{Host, problem, text};
use engine_sandbox::layout::{self, BUILD, HOME, INPUTS, OVERRIDES, STAGES};
use engine_store::{Digest, Node, Store};

use super::downloads;
use crate::model::Request;
use crate::net::CERTIFICATES;
use crate::tools::host::is_python;

const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];

pub(super) fn compose(store: &Store, request: &Request, network: Option<&Host>) -> Result<Digest> {
    let tools = store.overlay(&request.roots)?;
    for taken in [BUILD, STAGES, INPUTS, HOME] {
        if store.find(tools, taken.as_ref(), Some("/".as_ref()))?.is_some() {
            bail!(
                problem!("a host tool lies under {taken}, which the sandbox needs for itself")
                    .hint("move that tool")
                    .misuse()
            );
        }
    }
    let mut layers = Vec::new();
    // None of this is in the key: such a stage's output is fixed by its `output_hash`.
    if let Some(host) = network {
        let named = host.variable("SSL_CERT_FILE").map(Path::new);
        let roots = named.into_iter().chain(CERTIFICATES.map(Path::new)).find(|path| path.exists());
        let same = ["/etc/resolv.conf", "/etc/hosts", "/etc/services"].map(|path| (Path::new(path), path));
        for (from, to) in same.into_iter().chain(roots.map(|path| (path, CERTIFICATES[0]))) {
            if let Ok(bytes) = std::fs::read(from) {
                layers.push(store.nest(to.as_ref(), store.put_file(&bytes, false)?)?);
            }
        }
    }
    if request.downloads.is_some() {
        let certificate = store.put_file(downloads::certificate()?.as_bytes(), false)?;
        for path in CERTIFICATES {
            layers.push(store.nest(path.as_ref(), certificate.clone())?);
        }
    }
    for mount in request.gpu.iter().flat_map(|gpu| &gpu.devices) {
        let node = if mount.is_dir() {
            Node::Folder(store.put_tree(Default::default())?)
        } else {
            store.put_file(b"", false)?
        };
        layers.push(store.nest(mount, node)?);
    }
    layers.extend([layout::skeleton(store)?, tools]);
    Ok(store.overlay(&layers)?)
}

pub(super) fn network_variables(host: &Host) -> Vec<(String, String)> {
    let names = PROXIES.iter().flat_map(|name| [(*name).to_owned(), name.to_uppercase()]);
    let proxies = names.filter_map(|name| Some((name.clone(), host.variable(&name)?.to_str()?.to_owned())));
    let roots = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"];
    proxies.chain(roots.map(|name| (name.to_owned(), CERTIFICATES[0].to_owned()))).collect()
}

/// A forwarding script for each program that a search of `PATH` would otherwise not find first.
/// Tools share folders such as `/usr/bin`, so no order of folders alone makes earlier tools win.
pub(super) fn overrides(store: &Store, request: &Request, root: Digest) -> Result<Vec<(PathBuf, String)>> {
    let exists = |path: &Path| {
        let (at, tree) = request.tree_at(path, root);
        let (Some(folder), Some(name)) = (path.strip_prefix(at)?.parent(), path.file_name()) else {
            return Ok(false);
        };
        anyhow::Ok(match store.find(tree, folder, Some(at))? {
            Some(Node::Folder(folder)) => store.tree(folder)?.contains_key(name),
            _ => false,
        })
    };
    let mut scripts = Vec::new();
    for (name, path) in &request.programs {
        let mut found = None;
        for folder in request.variables.get("PATH").into_iter().flat_map(|path| path.split(':')) {
            let candidate = Path::new(folder).join(name);
            if candidate.is_absolute() && exists(&candidate)? {
                found = Some(candidate);
                break;
            }
        }
        // `/bin` is often a link to `/usr/bin`.
        let node = |path: &Path| store.find(root, path.parent().unwrap_or(path), Some("/".as_ref()));
        let is_right = match found {
            Some(found) if found == Path::new(path) => true,
            Some(found) => {
                path.ends_with(&format!("/{name}"))
                    && node(&found)?.is_some()
                    && node(&found)? == node(path.as_ref())?
            }
            None => false,
        };
        if !is_right {
            scripts.push((
                Path::new(OVERRIDES).join(name),
                format!("#!/bin/sh\nexec {} \"$@\"\n", text::quote(path)),
            ));
        }
    }
    Ok(scripts)
}

/// The folders on `PATH` that have nothing but a Python of the host. It differs inside and outside a venv.
pub(super) fn interpreter_folders(store: &Store, request: &Request, root: Digest) -> Result<Vec<String>> {
    let mut folders = Vec::new();
    for folder in request.variables.get("PATH").into_iter().flat_map(|path| path.split(':')) {
        let is_python = |name: &OsString| is_python(name.to_string_lossy().trim_end_matches("-config"));
        if let Some(Node::Folder(entries)) = store.find(root, folder.as_ref(), Some("/".as_ref()))?
            && store.tree(entries).map(|it| !it.is_empty() && it.keys().all(is_python))?
        {
            folders.push(folder.to_owned());
        }
    }
    Ok(folders)
}
