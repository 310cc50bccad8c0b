//! The stage that holds a project's crates. Its output is a `CARGO_HOME` whose settings lead cargo to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_base::{problem, sha256, text};
use engine_sandbox::layout::{HOME, STAGES};
use toml::{Table, Value};

use super::lockfile::{self, Source, table};
use super::program::Cargo;
use crate::fetch::unpack::extract;
use crate::model::{Job, Recipe};
use crate::tools::pinned::{Crate, Installer};

/// It is one name for all projects, since the path of a crate is in the command that compiles it.
pub const STAGE: &str = "cargo-crates";

/// Goes up whenever the same crates would give another tree.
const RECIPE: &str = "1";

/// The package that needs all crates of a list, so that cargo downloads them.
const ROOT: &str = "engine-crates";

#[derive(Debug)]
pub struct Crates {
    /// One for each workspace. cargo could not hold two in one graph.
    lists: BTreeSet<BTreeSet<Crate>>,
    sources: BTreeMap<Crate, Source>,
    /// The index of each registry that a manifest names.
    registries: BTreeMap<String, String>,
    cargo: Cargo,
}

impl Crates {
    pub(super) fn new(
        lists: BTreeSet<BTreeSet<Crate>>,
        named: &BTreeSet<(String, String)>,
        cargo: Cargo,
    ) -> Result<Self> {
        let sources = lists.iter().flatten().map(|it| Ok((it.clone(), Source::of(it)?)));
        let sources: BTreeMap<_, _> = sources.collect::<Result<_>>()?;
        let registry = |(name, registry): &(String, String)| {
            sources.iter().find_map(|(it, source)| match source {
                Source::Registry(index) if it.name == *name => Some((registry.clone(), index.clone())),
                _ => None,
            })
        };
        Ok(Self { registries: named.iter().filter_map(registry).collect(), lists, sources, cargo })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Crate> {
        self.sources.keys()
    }

    /// Has cargo download a list. Gives the folder of those that come from git, with workspace settings filled in.
    fn download(&self, installer: &Installer, list: &BTreeSet<Crate>, work: &Path) -> Result<PathBuf> {
        let need = |(number, it): (usize, &Crate)| {
            let mut need = self.sources[it].fields("registry-index");
            need.extend(table([("package", it.name.clone()), ("version", format!("={}", it.version))]));
            need.insert("default-features".into(), false.into());
            (format!("crate{number}"), need.into())
        };
        let manifest = table([
            ("package", table([("name", ROOT), ("version", "0.0.0")])),
            ("lib", table([("path", "lib.rs")])),
            ("workspace", Table::new()),
            ("dependencies", list.iter().enumerate().map(need).collect()),
        ]);
        let [path, lock, vendor] = ["Cargo.toml", "Cargo.lock", "vendor"].map(|name| work.join(name));
        fs::write(&path, manifest.to_string())?;
        fs::write(&lock, lockfile::render(list, Some(ROOT)))?;
        if list.iter().all(|it| it.sha256.is_some()) {
            return self.cargo.run(installer, &["fetch"], &path).map(|()| vendor);
        }
        let folder = vendor.to_str().context("the store's path is not UTF-8")?;
        self.cargo.run(
            installer,
            &["vendor", "--versioned-dirs", "--respect-source-config", folder],
            &path,
        )?;
        if let Some(it) = list.difference(&lockfile::parse(&text::read(&lock)?, &lock)?).next() {
            bail!("cargo did not keep to the locked version of the crate `{}`", it.name);
        }
        Ok(vendor)
    }
}

fn folder_name(it: &Crate) -> String {
    format!("{}-{}", it.name, it.version)
}

/// The crate's archive among cargo's downloads. A file with other bytes does not count.
fn archive(caches: &[PathBuf], it: &Crate) -> Result<Option<PathBuf>> {
    for path in caches.iter().map(|cache| cache.join(folder_name(it) + ".crate")).filter(|it| it.is_file()) {
        if Some(sha256::of(&path)?) == it.sha256 {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

impl Recipe for Crates {
    fn kind(&self) -> &'static str {
        "crates"
    }

    fn needs_network(&self) -> bool {
        true
    }

    fn ingredients(&self) -> Vec<(String, String)> {
        let one = |Crate { name, version, source, sha256 }: &Crate| {
            let pin = Vec::from_iter(source.iter().chain(sha256).map(String::as_str)).join(" ");
            (format!("crate {name} {version}"), pin)
        };
        let registries =
            self.registries.iter().map(|(name, index)| (format!("registry {name}"), index.clone()));
        self.all()
            .map(one)
            .chain(registries)
            .chain([("crates recipe".to_owned(), RECIPE.to_owned())])
            .collect()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let Job { store, host, cancel, events, offline, out, .. } = *job;
        let (installer, at) =
            (&Installer { store, host, cancel, events, offline, jobs: 1 }, format!("{STAGES}/{STAGE}"));
        // A name that stays the same when another source comes or goes.
        let folder_of = |source: &Source| match source {
            Source::Default => "registry".to_owned(),
            other => {
                format!("{:.16}", engine_store::Digest::of(other.fields("registry").to_string().as_bytes()))
            }
        };
        for list in &self.lists {
            let (work, caches) = (tempfile::tempdir_in(job.scratch)?, Cargo::caches(installer));
            let mut archives = list.iter().map(|it| archive(&caches, it)).collect::<Result<Vec<_>>>()?;
            let mut vendored = PathBuf::new();
            if archives.contains(&None) {
                vendored = self.download(installer, list, work.path())?;
                let caches = Cargo::caches(installer);
                archives = list.iter().map(|it| archive(&caches, it)).collect::<Result<_>>()?;
            }
            for (it, archive) in list.iter().zip(archives) {
                let folder = out.join(folder_of(&self.sources[it])).join(folder_name(it));
                if folder.exists() {
                    continue;
                }
                fs::create_dir_all(&folder)?;
                let unpack = || match (archive, &it.sha256) {
                    (Some(archive), _) => extract(&archive, &folder, 1, cancel).map(drop),
                    (None, None) => Ok(fs::rename(vendored.join(folder_name(it)), &folder)?),
                    (None, Some(sha256)) => bail!(
                        problem!("cargo has downloaded no file with its checksum, {sha256}")
                            .hint("if your settings for cargo lead to vendored crates, put those in `src`")
                    ),
                };
                unpack().with_context(|| format!("cannot get the crate `{}` {}", it.name, it.version))?;
                // The store checks the files, so cargo need not.
                let sums = serde_json::json!({"files": {}, "package": it.sha256});
                fs::write(folder.join(".cargo-checksum.json"), sums.to_string())?;
            }
        }

        let mut sources = Table::new();
        for source in BTreeSet::from_iter(self.sources.values()) {
            let (folder, mut fields) = (folder_of(source), source.fields("registry"));
            fields.insert("replace-with".into(), format!("engine-{folder}").into());
            sources.insert(
                if *source == Source::Default { "crates-io".into() } else { folder.clone() },
                fields.into(),
            );
            sources
                .insert(format!("engine-{folder}"), table([("directory", format!("{at}/{folder}"))]).into());
        }
        let registries =
            self.registries.iter().map(|(name, index)| (&**name, Value::from(table([("index", &**index)]))));
        let settings = table([
            ("source", sources),
            ("registries", table(registries)),
            ("net", table([("offline", true)])),
            // Its files have random names, so no compile would be kept.
            ("build", table([("incremental", false)])),
            ("install", table([("root", format!("{HOME}/.cargo"))])),
        ]);
        fs::write(out.join("config.toml"), settings.to_string())?;
        ["bin", "etc/engine"].into_iter().try_for_each(|it| fs::create_dir_all(out.join(it)))?;
        fs::write(out.join("etc/engine/variables"), format!("CARGO_HOME={at}\n"))?;
        (job.log)(&format!("fetched {} crates", self.sources.len()));
        Ok(())
    }
}
