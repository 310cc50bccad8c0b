//! A small conda channel that a test builds, and serves on loopback.

use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::fetching::servers::{Server, file};
use crate::support::Project;

pub const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux-aarch64" } else { "linux-64" };

/// What a package's files say in place of its prefix.
pub const PLACEHOLDER: &str = "/opt/placeholder_placeholder_placeholder";

/// These are empty here, so a stage that is to run also needs `host_tools`.
const BASE: &str =
    "bash bzip2 coreutils diffutils findutils gawk grep gzip libstdcxx patch sed tar which xz-tools";

pub struct Channel {
    /// Its conda settings name this channel and nothing else.
    pub project: Project,
    pub server: Server,
    /// Holds `conda-forge`.
    pub folder: PathBuf,
}

impl Channel {
    /// It has `greet` 1.0, which needs `words` 1.0, and `other` 1.0.
    pub fn new() -> Self {
        let project = Project::new();
        let folder = project.root().join("served");
        let served = folder.clone();
        let server = Server::new(move |request| file(&served, request));
        let project = project.without_variables("CONDA").with_variable("HOME", project.root().join("home"));
        let channel = Self { project: project.with_variable("no_proxy", "127.0.0.1"), server, folder };
        channel.configure(&format!("channel_alias: {}", channel.server.address));
        for name in BASE.split(' ') {
            channel.publish(name, "1", json!({}), "");
        }
        channel.publish(&format!("sysroot_{PLATFORM}"), "2.28", json!({"noarch": "generic"}), "");
        channel.publish_words("1.0");
        let greet = format!(
            "mkdir bin; printf '#!/bin/sh\\ncat {PLACEHOLDER}/share/words\\n' > bin/greet; chmod +x bin/greet
             echo '{PLACEHOLDER} text bin/greet' > info/has_prefix"
        );
        channel.publish("greet", "1.0", json!({"depends": ["words"]}), &greet);
        channel.publish("other", "1.0", json!({}), "echo other > other");
        channel
    }

    pub fn configure(&self, condarc: &str) {
        self.project.write("../home/.condarc", condarc);
    }

    /// A stage that runs `greet` with these packages, in the toolchain `kit`.
    pub fn define(&self, packages: &[&str]) {
        self.define_running(packages, "greet > $out/said");
    }

    pub fn define_running(&self, packages: &[&str], script: &str) {
        self.project.define(&format!(
            "tools = [pinned_tools('kit', conda = {packages:?}), host_tools('cat')]\n\
             default = derivation(name = 'use', tools = tools, script = {script:?})\n"
        ));
    }

    pub fn publish_words(&self, version: &str) {
        self.publish(
            "words",
            version,
            json!({}),
            &format!("mkdir share; echo hello {version} > share/words"),
        );
    }

    /// `script` makes the files. `index` adds to `index.json`. Packages with no files get the older format.
    pub fn publish(&self, name: &str, version: &str, mut index: Value, script: &str) {
        let subdir = if index.get("noarch").is_some() { "noarch" } else { PLATFORM };
        let usual =
            json!({"name": name, "version": version, "build": "0", "build_number": 0, "subdir": subdir});
        index.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
        let (end, section, pack) = match script {
            "" => ("tar.bz2", "packages", r#"tar -cjf "$TO" info"#),
            _ => (
                "conda",
                "packages.conda",
                r#"tar --zstd -cf ../info-x.tar.zst info; rm -r info; tar --zstd -cf ../pkg-x.tar.zst .
                   cd ..; zip -q0 "$TO" info-x.tar.zst pkg-x.tar.zst"#,
            ),
        };
        let (file, folder) =
            (format!("{name}-{version}-0.{end}"), self.folder.join("conda-forge").join(subdir));
        std::fs::create_dir_all(&folder).unwrap();
        self.project.with_variable("INDEX", index.to_string()).with_variable("TO", folder.join(&file)).sh(
            &format!(
                r#"cd "$(mktemp -d -p ..)"; mkdir -p root/info; cd root; echo "$INDEX" > info/index.json
               {script}
               find . -path ./info -prune -o ! -type d -printf '%P\n' > info/files
               {pack}"#
            ),
        );

        index["sha256"] = hex::encode(Sha256::digest(std::fs::read(folder.join(&file)).unwrap())).into();
        let listing = folder.join("repodata.json");
        let mut all = std::fs::read(&listing).map_or(json!({}), |it| serde_json::from_slice(&it).unwrap());
        all[section][file] = index;
        std::fs::write(listing, all.to_string()).unwrap();
    }

    pub fn lock(&self) -> String {
        self.project.read("engine.lock")
    }

    pub fn said(&self, arguments: &[&str]) -> String {
        self.project.realize(arguments).text("said")
    }

    /// How often the server was asked for a file whose path holds this.
    pub fn requests_for(&self, part: &str) -> usize {
        self.server.paths().iter().filter(|path| path.contains(part)).count()
    }
}
