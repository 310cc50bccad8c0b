//! A CycloneDX list of the libraries that a wheel bundles, for the place that PEP 770 gives it.
//!
//! It has no date and no serial number, so it is the same in every build.

use std::collections::BTreeSet;

use anyhow::Result;
use engine_base::sha256;
use engine_core::model::Job;
use engine_core::tools::pinned::{Installer, conda};
use engine_store::Digest;
use serde_json::{Value, json};

use super::needs::Member;
use super::owners::{Distribution, Owners};
use super::repair::Repaired;

/// In the `.dist-info` folder.
pub(super) const PATH: &str = "sboms/engine.cdx.json";

/// `stem` is the wheel's name and version.
pub(super) fn write(stem: &str, Repaired { members, owners, .. }: &Repaired, job: &Job) -> Result<String> {
    let mut parts = stem.split('-');
    let name = parts.next().unwrap_or_default().to_lowercase().replace(['_', '.'], "-");
    let version = parts.next().unwrap_or_default();
    let purl = package_url("pypi", &name, version);
    let needs = |of: &mut dyn Iterator<Item = &Member>| -> BTreeSet<_> {
        let needed = of.flat_map(Member::links).map(|(_, at)| &members[at]);
        needed.filter(|it| it.bundled.is_some()).map(|it| &it.name).collect()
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
        add_package(&mut component, from.digest, owners, job)?;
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

/// Names the pinned package that a library comes from, if there is one.
fn add_package(component: &mut Value, library: Digest, owners: &Owners, job: &Job) -> Result<()> {
    let (url, version, licence) = if let Some(package) = owners.conda(library) {
        let (subdir, file) = package.file.split_once('/').unwrap_or_default();
        let (stem, kind) = file
            .strip_suffix(".conda")
            .map_or((file.trim_end_matches(".tar.bz2"), "tar.bz2"), |it| (it, "conda"));
        let (url, build) =
            (package_url("conda", &package.name, &package.version), stem.rsplit('-').next().unwrap_or(stem));
        let url = format!("{url}?build={build}&channel=conda-forge&subdir={subdir}&type={kind}");
        let Job { store, host, cancel, events, offline, .. } = *job;
        let licence = conda::licence(&Installer { store, host, cancel, events, offline, jobs: 1 }, package)?;
        (url, &package.version, licence)
    } else if let Some((Distribution { name, version, about, .. }, _)) = owners.python(library).next() {
        let classified =
            about.all("Classifier").filter_map(|it| it.strip_prefix("License ::")?.rsplit(":: ").next());
        let stated = ["License-Expression", "License"].into_iter().filter_map(|name| about.first(name));
        let licence = stated.chain(classified).map(str::trim).find(|it| !matches!(*it, "" | "UNKNOWN"));
        (package_url("pypi", name, version), version, licence.map(str::to_owned))
    } else {
        return Ok(());
    };
    (component["purl"], component["version"]) = (url.into(), version.as_str().into());
    component["licenses"] = match licence {
        Some(text) if spdx::Expression::parse(&text).is_ok() => json!([{"expression": text}]),
        Some(text) => json!([{"license": {"name": text}}]),
        None => return Ok(()),
    };
    Ok(())
}

fn package_url(kind: &str, name: &str, version: &str) -> String {
    format!("pkg:{kind}/{name}@{}", version.replace('+', "%2B").replace('!', "%21"))
}
