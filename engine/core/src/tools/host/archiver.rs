//! Makes the host's `ar` leave times and owners out of archives.
//!
//! Debian builds binutils so that this is the default. Other distributions, and builds from source, may not.

use std::path::Path;

use anyhow::Result;
use engine_base::{Host, text};
use engine_store::{Digest, Node, Store};

use super::ask::overhear;

/// Layers that move each such program aside, and put a script that adds `-D` in its place.
pub(super) fn wrappers(store: &Store, host: &Host, imported: Digest) -> Result<Vec<Digest>> {
    let mut layers = Vec::new();
    for (path, node) in store.leaves(imported)? {
        let tool = path.file_name().and_then(|name| name.to_str()?.rsplit('-').next());
        let (Some("ar" | "ranlib"), Node::File { executable: true, .. }) = (tool, &node) else { continue };
        let real = Path::new("/").join(&path);
        let [help, _] = overhear(host.command(&real).arg("--help").env("LC_ALL", "C"))?;
        if help.lines().any(|line| line.contains("actual") && line.contains("(default)")) {
            let moved = format!("{}.real", real.display());
            let script = format!("#!/bin/sh\nexec {} \"$@\" -D\n", text::quote(&moved));
            layers.push(store.nest(&real, store.put_file(script.as_bytes(), true)?)?);
            layers.push(store.nest(moved.as_ref(), node)?);
        }
    }
    Ok(layers)
}
