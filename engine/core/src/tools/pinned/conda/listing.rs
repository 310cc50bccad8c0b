//! The packages that a channel offers.
//!
//! A listing has hundreds of megabytes, of which a solution needs a thousandth. So it is cut up by
//! package name when it arrives, and only the parts that a request leads to are ever parsed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use bincode::{Decode, Encode};
use engine_base::parallel::in_parallel;
use engine_base::problem;
use engine_store::{Digest, Table};
use rattler_conda_types::{PackageName, PackageRecord, RepoDataRecord};
use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

use super::channel::Channel;
use super::condarc::CHANNEL;
use crate::model::{Event, Platform};
use crate::net::retry::Fault;
use crate::tools::pinned::Installer;

/// By the mirrors and the folder.
const FOLDERS: Table<Folder> = Table::new("conda-listing-1");

#[derive(Encode, Decode)]
struct Folder {
    name: String,
    /// In nanoseconds.
    fetched: u128,
    /// For each name, a JSON map from files to their records, compressed.
    packages: HashMap<String, Vec<u8>>,
}

pub(super) struct Listing {
    pub platform: Platform,
    folders: Vec<Folder>,
}

impl Listing {
    /// One that was fetched after `since`; or any, if this run is offline.
    pub fn load(installer: &Installer, label: &str, platform: Platform, since: SystemTime) -> Result<Self> {
        let channel = Channel::open(installer)?;
        let folders = in_parallel(&[platform.subdir(), "noarch"], 2, |_, &name| {
            let key = Digest::of_fields("listing", [channel.identity().as_ref(), name.as_bytes()]);
            let is_fresh = |known: &Folder| (time(since)..=time(SystemTime::now())).contains(&known.fetched);
            if let Some(known) = installer.store.get(&FOLDERS, key)
                && (installer.offline || is_fresh(&known))
            {
                return Ok(known);
            }
            let what = format!("the list of {CHANNEL}'s {name} packages");
            let progress = |done, total| {
                if name != "noarch" {
                    installer.events.emit(Event::Progress(label, done, total));
                }
            };
            let packages =
                channel.fetch(&what, |mirror| split(&mirror.listing(name, progress)?).map_err(no_list))?;
            let folder = Folder { name: name.to_owned(), fetched: time(SystemTime::now()), packages };
            installer.store.set(&FOLDERS, key, &folder)?;
            Ok(folder)
        })?;
        Ok(Self { platform, folders })
    }

    pub fn is_older_than(&self, moment: SystemTime) -> bool {
        self.folders.iter().any(|folder| folder.fetched < time(moment))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.folders.iter().flat_map(|folder| folder.packages.keys())
    }

    pub fn has(&self, name: &str) -> bool {
        self.folders.iter().any(|folder| folder.packages.contains_key(name))
    }

    /// Every build of these packages, and of all that they may depend on.
    pub fn candidates(&self, names: impl IntoIterator<Item = String>) -> Result<Vec<RepoDataRecord>> {
        let mut seen: BTreeSet<String> = names.into_iter().collect();
        let mut pending: Vec<_> = seen.iter().cloned().collect();
        let mut records = Vec::new();
        while let Some(name) = pending.pop() {
            for folder in &self.folders {
                for record in folder.records(&name)? {
                    for needed in &record.package_record.depends {
                        let needed = PackageName::normalized_name_from_matchspec_str(needed);
                        if !seen.contains(&*needed) {
                            seen.insert(needed.to_string());
                            pending.push(needed.into_owned());
                        }
                    }
                    records.push(record);
                }
            }
        }
        Ok(records)
    }
}

impl Folder {
    /// Leaves out what cannot be read or has no hash to pin it by.
    fn records(&self, name: &str) -> Result<Vec<RepoDataRecord>> {
        let Some(packed) = self.packages.get(name) else { return Ok(Vec::new()) };
        let json = zstd::decode_all(&packed[..])?;
        let files: BTreeMap<String, &RawValue> = serde_json::from_slice(&json)?;
        let record = |(file, json): (&String, &&RawValue)| {
            let has_successor = |stem| files.contains_key(&format!("{stem}.conda"));
            if file.strip_suffix(".tar.bz2").is_some_and(has_successor) {
                return None;
            }
            let mut package_record: PackageRecord = serde_json::from_str(json.get()).ok()?;
            package_record.subdir.clone_from(&self.name);
            package_record.sha256.is_some().then_some(RepoDataRecord {
                package_record,
                identifier: file.parse().ok()?,
                // The solver only tells records apart by this. A mirror's address may hold a password.
                url: Url::parse(&format!("conda:/{}/{file}", self.name)).ok()?,
                channel: Some(CHANNEL.to_owned()),
            })
        };
        Ok(files.iter().filter_map(record).collect())
    }
}

fn time(moment: SystemTime) -> u128 {
    moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
}

fn no_list(error: anyhow::Error) -> Fault {
    let problem = problem!("what it sent is not a list of packages: {error:#}");
    Fault::Lasting(problem.hint("check the mirror's address and login in your conda settings"))
}

fn split(json: &[u8]) -> Result<HashMap<String, Vec<u8>>> {
    #[derive(Deserialize)]
    struct Repodata<'a> {
        #[serde(borrow)]
        packages: Option<HashMap<String, &'a RawValue>>,
        #[serde(borrow, rename = "packages.conda")]
        newer: Option<HashMap<String, &'a RawValue>>,
    }
    let json = if json.trim_ascii().is_empty() { b"{}" } else { json };
    let Repodata { packages, newer } = serde_json::from_slice(json)?;
    if packages.is_none() && newer.is_none() {
        // CEP 36 makes every key optional, but a server's error must not pass for an empty folder.
        let keys: HashMap<String, &RawValue> = serde_json::from_slice(json)?;
        let is_listing = |key: &String| matches!(&**key, "info" | "removed" | "repodata_version");
        anyhow::ensure!(keys.is_empty() || keys.keys().any(is_listing), "it has no `packages`");
    }
    let mut by_name = HashMap::<&str, Vec<_>>::new();
    for (file, record) in packages.iter().chain(&newer).flatten() {
        // A file is named NAME-VERSION-BUILD, and only the name may hold a dash.
        if let Some(name) = file.rsplitn(3, '-').nth(2).filter(|_| !file.contains('/')) {
            by_name.entry(name).or_default().push((file, record));
        }
    }
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    let pack = |(name, files): (&str, Vec<_>)| {
        let json = serde_json::to_vec(&HashMap::<_, _>::from_iter(files))?;
        Ok((name.to_owned(), compressor.compress(&json).context("cannot compress it")?))
    };
    by_name.into_iter().map(pack).collect()
}
