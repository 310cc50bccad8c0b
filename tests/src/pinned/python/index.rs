//! A Python package index on loopback, with wheels that the test makes.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::sync::{Arc, Mutex};

use crate::fetching::servers::{Server, answer};
use crate::fetching::{LOGIN, project, sha256};
use crate::support::Project;

/// It wants the login `ann:sesame`.
pub struct Index {
    pub server: Server,
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Index {
    pub fn new() -> Self {
        Self::start(true)
    }

    /// It serves metadata on its own (PEP 658), so pip need not download a wheel either.
    pub fn without_hashes() -> Self {
        Self::start(false)
    }

    fn start(has_hashes: bool) -> Self {
        let files = Arc::new(Mutex::new(BTreeMap::<String, Vec<u8>>::new()));
        let served = files.clone();
        let server = Server::new(move |request| {
            let files = served.lock().unwrap();
            let link = |(file, bytes): (&String, &Vec<u8>)| match has_hashes {
                true => format!(r#"<a href="/files/{file}#sha256={}">{file}</a>"#, sha256(bytes)),
                false => format!(r#"<a href="/files/{file}" data-dist-info-metadata="true">{file}</a>"#),
            };
            match request.path.trim_matches('/').split_once('/') {
                _ if request.header("authorization") != Some(LOGIN) => answer(401, "", ""),
                Some(("simple", project)) => {
                    let is_own =
                        |file: &str| file.starts_with(&format!("{project}-")) && !file.ends_with(".metadata");
                    let links: String = files.iter().filter(|(file, _)| is_own(file)).map(link).collect();
                    let status = if links.is_empty() { 404 } else { 200 };
                    answer(status, "Content-Type: text/html\r\n", format!("<!DOCTYPE html>{links}"))
                }
                Some(("files", file)) if files.contains_key(file) => answer(200, "", &files[file]),
                _ => answer(404, "", ""),
            }
        });
        Self { server, files }
    }

    /// A project whose pip uses this index alone.
    pub fn project(&self) -> Project {
        project()
            .with_variable("PIP_INDEX_URL", format!("http://ann:sesame@{}/simple", self.server.host))
            .with_variable("PIP_NO_CACHE_DIR", "1")
    }

    pub fn put(&self, file: &str, bytes: &[u8]) {
        self.files.lock().unwrap().insert(file.into(), bytes.into());
    }

    /// A wheel for any Python, whose one module holds `VERSION`.
    pub fn add(&self, name: &str, version: &str, requires: &[&str]) {
        let module = format!("VERSION = '{version}'\n");
        self.add_wheel(
            &format!("{name}-{version}-py3-none-any"),
            requires,
            &[(&format!("{name}.py"), &module)],
        );
    }

    /// In a file's name, `INFO` and `DATA` stand for the wheel's `.dist-info` and `.data` folders.
    pub fn add_wheel(&self, stem: &str, requires: &[&str], files: &[(&str, &str)]) {
        let [name, version, tag] = stem.splitn(3, '-').collect::<Vec<_>>()[..] else { panic!("{stem}") };
        let requires: String = requires.iter().map(|it| format!("Requires-Dist: {it}\n")).collect();
        let metadata = format!(
            "Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: more\n{requires}"
        );
        let about = format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n");
        let place = |path: &str| {
            path.replace("INFO", &format!("{name}-{version}.dist-info"))
                .replace("DATA/", &format!("{name}-{version}.data/"))
        };
        let mut files = [files, &[("INFO/METADATA", &metadata), ("INFO/WHEEL", &about)]].concat();
        let record: String = files.iter().map(|(path, _)| format!("{},,\n", place(path))).collect();
        files.push(("INFO/RECORD", &record));
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (path, text) in files {
            zip.start_file(place(path), zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(text.as_bytes()).unwrap();
        }
        self.put(&format!("{stem}.whl"), &zip.finish().unwrap().into_inner());
        self.put(&format!("{stem}.whl.metadata"), metadata.as_bytes());
    }

    pub fn hash(&self, file: &str) -> String {
        sha256(&self.files.lock().unwrap()[file])
    }
}
