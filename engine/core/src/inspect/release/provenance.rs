//! An in-toto statement with a SLSA v1 predicate, and the DSSE envelope that signs it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use engine_base::sha256;
use engine_store::Node;
use serde_json::{Value, json};

use crate::cache::SecretKey;
use crate::fetch::Fetch;
use crate::inspect::Inspector;
use crate::keying::Resolver;
use crate::model::{Answer, Package, Pin, Platform, Recipe, Stage, Status, ToolchainKind, Tree};
use crate::realize::StageFailed;
use crate::source::git::{self, git_info};
use crate::tools::cargo::Crates;
use crate::tools::pinned::Crate;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// In a set of digests: that of a tree, as the store computes it.
const TREE: &str = "engineTree";

/// What the user asked for.
pub struct Invocation {
    /// The definition's, with the one that the command line named first.
    pub files: Vec<PathBuf>,
    pub is_release: bool,
    pub began: SystemTime,
}

/// A version, for a package URL.
fn escape(version: &str) -> String {
    version.replace('+', "%2B").replace('!', "%21")
}

/// Its package URL, which names no host.
fn package(Package { name, version, file, sha256 }: &Package) -> Value {
    let uri = match file.split_once('/') {
        Some((subdir, _)) => {
            format!("pkg:conda/{name}@{}?channel=conda-forge&subdir={subdir}", escape(version))
        }
        None => format!("pkg:pypi/{name}@{}", escape(version)),
    };
    json!({"name": file, "uri": uri, "digest": {"sha256": sha256}, "annotations": {"kind": "package"}})
}

fn fetch(stage: &Stage, facts: BTreeMap<String, String>) -> Value {
    let digest = facts
        .get("commit")
        .map_or_else(|| json!({"sha256": facts.get("sha256")}), |it| json!({"gitCommit": it}));
    let mut fetch = json!({"name": facts.get("pypi file").unwrap_or(&stage.name), "digest": digest, "annotations": {"kind": "fetch"}});
    if let Some(uri) = facts.get("url 1").or(facts.get("git url")) {
        fetch["uri"] = uri.as_str().into();
    }
    fetch
}

fn download(Pin { address, answer }: &Pin) -> Option<Value> {
    let (name, digest) = match answer {
        Answer::NotFound => return None,
        Answer::File(sha256) => (address, json!({"sha256": sha256})),
        Answer::Ref(it) => (it.name.as_ref().unwrap_or(address), json!({"gitCommit": it.commit})),
    };
    Some(json!({"name": name, "uri": address, "digest": digest, "annotations": {"kind": "download"}}))
}

fn rust_crate(Crate { name, version, source, sha256 }: &Crate) -> Value {
    let commit = || json!({"gitCommit": source.as_ref().and_then(|it| it.rsplit('#').next())});
    let digest = sha256.as_ref().map_or_else(commit, |it| json!({"sha256": it}));
    let uri = source.clone().unwrap_or_else(|| format!("pkg:cargo/{name}@{}", escape(version)));
    json!({"name": format!("{name}-{version}"), "uri": uri, "digest": digest, "annotations": {"kind": "crate"}})
}

impl Inspector<'_> {
    /// For targets that are realised. With a secret key, it is a signed envelope.
    pub fn provenance(&self, targets: &[Arc<Stage>], invocation: &Invocation) -> Result<String> {
        let statement = self.session.healing(|| {
            self.session.build(targets)?;
            self.statement(targets, invocation)
        })?;
        Ok(match &self.session.settings.sharing.key {
            Some(key) => format!("{}\n", envelope(key, &statement.to_string())),
            None => format!("{statement:#}\n"),
        })
    }

    fn statement(&self, targets: &[Arc<Stage>], invocation: &Invocation) -> Result<Value> {
        let mut subjects = Vec::new();
        for stage in targets {
            let output = self.inputs.output(stage).ok_or(StageFailed)?;
            let (folder, mut leaves) = (self.store.shown(output)?, self.store.leaves(output)?);
            leaves.retain(|(_, node)| matches!(node, Node::File { .. }));
            leaves.sort_by(|a, b| a.0.cmp(&b.0));
            for (path, _) in &leaves {
                let name = if targets.len() > 1 { &Path::new(&stage.name).join(path) } else { path };
                subjects.push(json!({"name": name.to_string_lossy(), "digest": {"sha256": sha256::of(&folder.join(path))?}}));
            }
            subjects.extend(
                leaves.is_empty().then(|| json!({"name": stage.name, "digest": {TREE: output.to_string()}})),
            );
        }
        let outcomes = self.session.outcomes();
        let stages = outcomes.iter().filter_map(|it| {
            let origin = match it.status {
                _ if crate::cache::is_promised(self.store, it.key?.0) => "cache",
                Status::Built(_) => "built",
                Status::Remote(_) => "executor",
                _ => "store",
            };
            let annotations = json!({"key": it.key?.to_string(), "from": origin});
            Some(json!({"name": it.stage.name, "digest": {TREE: it.output()?.to_string()}, "annotations": annotations}))
        });
        let is_weak = outcomes.iter().any(|it| it.is_weak);
        let time = |time| humantime::format_rfc3339_seconds(time).to_string();
        let (definition, dependencies) = self.dependencies(targets, &invocation.files)?;
        Ok(json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": subjects,
            "predicateType": "https://slsa.dev/provenance/v1",
            "predicate": {
                "buildDefinition": {
                    "buildType": "urn:engine:realize:1",
                    "externalParameters": {
                        "definition": definition,
                        "stages": targets.iter().map(|it| &it.name).collect::<Vec<_>>(),
                        "options": *self.session.journal.options.lock().unwrap(),
                    },
                    "internalParameters": {
                        "platform": format!("{}-linux", targets.first().map_or(Platform::HOST, |it| it.platform).arch()),
                        "hermetic": !is_weak,
                        "release": invocation.is_release,
                    },
                    "resolvedDependencies": dependencies,
                },
                "runDetails": {
                    "builder": {
                        "id": if is_weak { "urn:engine:builder:weak" } else { "urn:engine:builder:hermetic" },
                        "version": {"engine": env!("CARGO_PKG_VERSION")},
                    },
                    "metadata": {"startedOn": time(invocation.began), "finishedOn": time(SystemTime::now())},
                    "byproducts": stages.collect::<Vec<_>>(),
                },
            },
        }))
    }

    /// Also gives the definition's name. Paths start at the work tree's top, or else at the definition's folder.
    fn dependencies(&self, targets: &[Arc<Stage>], files: &[PathBuf]) -> Result<(String, Vec<Value>)> {
        let first = files.first().context("there is no definition")?;
        let base = git::work_tree(first).or(first.parent()).unwrap_or(first);
        let name = |path: &Path| match path.strip_prefix(base).unwrap_or(path).to_string_lossy() {
            text if text.is_empty() => ".".to_owned(),
            text => text.into_owned(),
        };
        let entry = |kind: &str, name: String, digest: Value| json!({"name": name, "digest": digest, "annotations": {"kind": kind}});
        let (mut all, sources) = (Vec::new(), self.inputs.seen().sources);
        let paths = sources.iter().map(|it| &it.real).chain(files);
        for top in paths.filter_map(|it| git::work_tree(it)).collect::<BTreeSet<_>>() {
            let Some(info) = git_info(&self.inputs.host, top)? else { continue };
            let annotations = json!({"kind": "commit", "dirty": info.dirty, "tag": info.tag});
            let digest = json!({"gitCommit": info.commit});
            all.push(json!({"name": name(top), "digest": digest, "annotations": annotations}));
        }
        for file in files.iter().chain(Some(&first.with_file_name("engine.lock")).filter(|it| it.exists())) {
            all.push(entry("definition", name(file), json!({"sha256": sha256::of(file)?})));
        }
        let mut rest = Vec::new();
        for source in sources {
            let digest = self.inputs.content(&Tree::Source(source.clone()))?.folder.to_string();
            rest.push(entry("source", name(&source.real), json!({TREE: digest})));
        }
        for stage in self.stages_behind(targets) {
            if let Some(it) = stage.recipe::<Fetch>() {
                rest.push(fetch(&stage, it.ingredients().into_iter().collect()));
            }
            rest.extend(stage.recipe::<Crates>().into_iter().flat_map(Crates::all).map(rust_crate));
            if let Some(prefixes) = stage.script().and_then(|it| it.downloads.as_ref()) {
                rest.extend(
                    self.inputs.pinner().downloads(&stage, prefixes)?.pins.iter().filter_map(download),
                );
            }
            rest.extend(self.inputs.packages_of(&stage)?.iter().map(package));
            for spec in stage.toolchains().map(|it| Some(&**it)).chain(stage.needs_host().then_some(None)) {
                let digest = match spec.map(|it| &it.kind) {
                    Some(ToolchainKind::Pinned(_)) => continue,
                    Some(ToolchainKind::Image(image)) => {
                        let digest = self.inputs.pinner().image_digest(image)?.unwrap_or_default();
                        let digest = json!({"sha256": digest.trim_start_matches("sha256:")});
                        rest.push(entry("image", image.name.clone(), digest));
                        continue;
                    }
                    Some(ToolchainKind::Sdk(place)) => self.inputs.sdk(place)?.content,
                    _ => self.inputs.toolchain(spec)?.root,
                };
                let name = spec.map_or("shell and utilities".to_owned(), |it| it.kind.to_string());
                rest.push(entry("host", name, json!({TREE: digest.to_string()})));
            }
        }
        rest.sort_by_cached_key(Value::to_string);
        rest.dedup();
        Ok((name(first), [all, rest].concat()))
    }
}

fn envelope(key: &SecretKey, payload: &str) -> Value {
    let signed = format!("DSSEv1 {} {PAYLOAD_TYPE} {} {payload}", PAYLOAD_TYPE.len(), payload.len());
    json!({
        "payloadType": PAYLOAD_TYPE,
        "payload": BASE64.encode(payload),
        "signatures": [{"keyid": key.public().to_string(), "sig": BASE64.encode(key.sign(signed.as_bytes()))}],
    })
}
