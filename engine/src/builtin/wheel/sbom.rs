//! A CycloneDX list of the libraries that a wheel bundles, for the place that PEP 770 gives it.
//!
//! It has no date and no serial number, so it is the same in every build.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::needs::Member;
use crate::sha256;

/// In the `.dist-info` folder.
pub(super) const PATH: &str = "sboms/engine.cdx.json";

/// `stem` is the wheel's name and version. The members have their places, and their files are still the originals.
pub(super) fn write(stem: &str, members: &[Member]) -> Result<String> {
    let mut parts = stem.split('-');
    let (name, version) = (
        parts.next().unwrap_or_default().to_lowercase().replace(['_', '.'], "-"),
        parts.next().unwrap_or_default(),
    );
    let purl = format!("pkg:pypi/{name}@{}", version.replace('+', "%2B").replace('!', "%21"));
    let needs = |of: &mut dyn Iterator<Item = &Member>| -> BTreeSet<_> {
        of.flat_map(Member::links)
            .map(|at| &members[at])
            .filter(|it| it.bundled.is_some())
            .map(|it| &it.name)
            .collect()
    };
    let mut dependencies =
        vec![json!({"ref": purl, "dependsOn": needs(&mut members.iter().filter(|it| it.bundled.is_none()))})];
    let mut components = Vec::<Value>::new();
    for (member, from) in members.iter().filter_map(|it| Some((it, it.bundled.as_ref()?))) {
        let file = from.origin.file_name().unwrap_or_default().to_string_lossy();
        let (name, version) = file.split_once(".so").unwrap_or((&file, ""));
        let mut component = json!({
            "type": "library",
            "bom-ref": member.name,
            "name": name,
            "hashes": [{"alg": "SHA-256", "content": sha256::of(&member.file.source)?}],
            "evidence": {"occurrences": [{"location": member.name}]},
            "properties": [{"name": "engine:origin", "value": from.origin.to_string_lossy()}],
        });
        if let Some(version) = version.strip_prefix('.') {
            component["version"] = version.into();
        }
        components.push(component);
        dependencies.push(json!({"ref": member.name, "dependsOn": needs(&mut [member].into_iter())}));
    }
    let bom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "engine"}]},
            "component": {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl},
        },
        "components": components,
        "dependencies": dependencies,
    });
    Ok(format!("{bom:#}\n"))
}
