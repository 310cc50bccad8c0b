//! Source distributions: a project's files and its definition, packed to the same bytes every time.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_base::{problem, text};
use engine_core::keying::{Inputs, Resolver};
use engine_core::model::Source;
use engine_core::source::git::git_info;
use engine_core::source::record::{self, Record};
use engine_store::{Digest, FIXED_TIME, Node};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::{WheelFile, leads_out};
use crate::warning::Warning;
use crate::wheel::Headers;

/// The keys of `[project]` that installers choose packages by, and their fields.
const DYNAMIC: [(&str, &str); 3] = [
    ("dependencies", "Requires-Dist"),
    ("optional-dependencies", "Provides-Extra Requires-Dist"),
    ("requires-python", "Requires-Python"),
];

/// An sdist of the current folder.
pub struct Sdist<'a> {
    inputs: &'a Inputs,
    root: PathBuf,
    record: Record,
}

impl<'a> Sdist<'a> {
    /// Call this before the definition is evaluated: writing `engine.lock` changes what git says.
    pub fn start(inputs: &'a Inputs) -> Result<Self> {
        let root = inputs.host.folder().canonicalize()?;
        let mut record = Record::read(&root)?.unwrap_or_else(Record::new);
        record.git.insert(PathBuf::new(), git_info(&inputs.host, &root)?);
        Ok(Self { inputs, root, record })
    }

    /// Writes it into `out`, once `wheel` is realised. `definition` lists the files that were
    /// evaluated, with their lock file.
    pub fn write(mut self, wheel: &WheelFile, definition: &[PathBuf], out: &Path) -> Result<PathBuf> {
        let (inputs, stem) = (self.inputs, wheel.stem());
        let store = &inputs.store;
        let (usual, files) = self.files(&stem, definition, &out.canonicalize()?)?;
        self.note_repositories(files, Path::new(""))?;
        for (folder, history) in &inputs.seen().histories {
            let inner = self.inner(folder, "the source")?.components().collect();
            self.record.histories.insert(inner, history.clone());
        }
        let file = |name: &str, bytes: &[u8]| store.nest(name.as_ref(), store.put_file(bytes, false)?);
        let files = store.overlay(&[file("PKG-INFO", &self.about(wheel)?)?, files])?;
        self.record.added = [record::NAME.into()].into();
        self.note_added(usual, files, Path::new(""))?;
        let all = store.overlay(&[file(record::NAME, &serde_json::to_vec_pretty(&self.record)?)?, files])?;

        let path = out.join(format!("{stem}.tar.gz"));
        let write = || {
            let file = BufWriter::new(File::create(&path)?);
            let mut archive = Builder::new(GzEncoder::new(file, Compression::default()));
            self.pack(&mut archive, stem.as_ref(), &Node::Folder(all))?;
            anyhow::Ok(archive.into_inner()?.finish()?.flush()?)
        };
        write()
            .inspect_err(|_| drop(std::fs::remove_file(&path)))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// The wheel's metadata. An installer may trust a field of it without building, unless it is marked as dynamic.
    fn about(&self, wheel: &WheelFile) -> Result<Vec<u8>> {
        let (mut metadata, path) = (wheel.metadata()?, self.root.join("pyproject.toml"));
        let document: toml::Table =
            if path.is_file() { text::read(&path)?.parse()? } else { Default::default() };
        let dynamic = document.get("project").map(|it| it.get("dynamic").and_then(toml::Value::as_array));
        // With no [project] table, all is up to the build.
        let is_dynamic =
            |key: &str| dynamic.is_none_or(|all| all.is_some_and(|all| all.contains(&key.into())));
        let headers = Headers::read(&String::from_utf8_lossy(&metadata));
        // Before 2.2, no field can be trusted or marked.
        let has_marks =
            headers.first("Metadata-Version").is_some_and(|it| !matches!(it, "1.0" | "1.1" | "1.2" | "2.1"));
        let fields =
            DYNAMIC.iter().filter(|(key, _)| has_marks && is_dynamic(key)).flat_map(|(_, it)| it.split(' '));
        let unmarked =
            fields.filter(|field| !headers.all("Dynamic").any(|it| it.eq_ignore_ascii_case(field)));
        let lines: String =
            BTreeSet::from_iter(unmarked).iter().map(|field| format!("Dynamic: {field}\n")).collect();
        let second_line = metadata.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        metadata.splice(second_line..second_line, lines.bytes());
        Ok(metadata)
    }

    /// What `source(".")` would hold; and that with all else that has been read, even if git ignores it.
    fn files(&self, stem: &str, definition: &[PathBuf], out: &Path) -> Result<(Digest, Digest)> {
        let (inputs, store) = (self.inputs, &self.inputs.store);
        let own = format!("{}-", stem.split('-').next().unwrap_or(stem));
        let is_out = |folder: &Path| folder == Path::new("dist") || self.root.join(folder) == out;
        let admit = |path: &Path, is_folder: bool| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if is_folder {
                return name != "__pycache__" && !self.root.join(path).join("pyvenv.cfg").exists();
            }
            let folder = path.parent().unwrap_or(path);
            let is_archive = name.starts_with(&own) && (name.ends_with(".whl") || name.ends_with(".tar.gz"));
            // uv puts a .gitignore beside what it builds.
            !(is_out(folder) && (is_archive || name == ".gitignore" && folder != Path::new("")))
        };

        let mut layers = Vec::new();
        for file in definition.iter().filter(|file| file.is_file()) {
            let inner = self.inner(file, "the definition's file")?;
            layers.push(store.nest(inner, store.import_file(&file.canonicalize()?)?)?);
        }
        let (written, real, (file_name, filter, origin)) =
            (".".to_owned(), self.root.clone(), Default::default());
        let usual = inputs.import(&Source { written, file_name, real, filter, origin }, &admit)?.folder;
        layers.push(usual);
        let sources = inputs.seen().sources;
        for source in sources {
            let inner = self.inner(&source.real, "the source").map_err(|it| it.at(&source.origin))?;
            let content = inputs.content(&engine_core::model::Tree::Source(source.clone()))?;
            layers.push(match content.file {
                Some(_) => store.nest(inner, store.import_file(&source.real)?)?,
                None => store.nest(inner, Node::Folder(content.folder))?,
            });
        }
        Ok((usual, store.filter(store.overlay(&layers)?, &admit, &is_out)?))
    }

    fn inner<'p>(&self, path: &'p Path, kind: &str) -> Result<&'p Path, engine_base::Problem> {
        path.strip_prefix(&self.root).map_err(|_| {
            problem!("{kind} {} is outside the project's folder, so no sdist can hold it", path.display())
                .hint("move it under the folder of pyproject.toml, or build only the wheel, with `--wheel`")
                .misuse()
        })
    }

    fn note_added(&mut self, usual: Digest, all: Digest, at: &Path) -> Result<()> {
        let (usual, all) = (self.inputs.store.tree(usual)?, self.inputs.store.tree(all)?);
        for (name, node) in all.iter() {
            match (usual.get(name), node) {
                (None, _) => drop(self.record.added.insert(at.join(name))),
                (Some(Node::Folder(usual)), Node::Folder(all)) => {
                    self.note_added(*usual, *all, &at.join(name))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn note_repositories(&mut self, tree: Digest, at: &Path) -> Result<()> {
        for (name, node) in self.inputs.store.tree(tree)?.iter() {
            let Node::Folder(inner) = node else { continue };
            let (path, real) = (at.join(name), self.root.join(at).join(name));
            if real.join(".git").exists() {
                self.record.git.insert(path.clone(), git_info(&self.inputs.host, &real)?);
            }
            self.note_repositories(*inner, &path)?;
        }
        Ok(())
    }

    /// In the pax format, as the specification of sdists asks. `path` starts with the sdist's top folder.
    fn pack(&self, archive: &mut Builder<impl Write>, path: &Path, node: &Node) -> Result<()> {
        let store = &self.inputs.store;
        self.inputs.cancel.check()?;
        let mut long = vec![("path", path.as_os_str().as_bytes())];
        let (kind, mode, bytes) = match node {
            Node::Folder(_) => (EntryType::Directory, 0o755, Vec::new()),
            Node::File { size, .. } if *size >= 8 << 30 => bail!("{} has 8 GiB or more", path.display()),
            Node::File { digest, executable, .. } => {
                (EntryType::Regular, if *executable { 0o755 } else { 0o644 }, store.read(*digest)?)
            }
            // Installers refuse a whole archive for such a link.
            Node::Link(target) if leads_out(&PathBuf::from_iter(path.iter().skip(1)), target) => {
                self.inputs.events.warn(Warning::LinkNotInSdist(path));
                return Ok(());
            }
            Node::Link(target) => {
                long.push(("linkpath", target.as_os_str().as_bytes()));
                (EntryType::Symlink, 0o777, Vec::new())
            }
        };
        let mut header = Header::new_ustar();
        let old = header.as_old_mut();
        for (field, (_, text)) in [&mut old.name, &mut old.linkname].into_iter().zip(&long) {
            field.iter_mut().zip(*text).for_each(|(to, from)| *to = *from);
        }
        long.retain(|(_, text)| text.len() > 100 || !text.is_ascii());
        archive.append_pax_extensions(long)?;
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(FIXED_TIME as u64);
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        archive.append(&header, bytes.as_slice())?;
        if let Node::Folder(folder) = node {
            for (name, node) in store.tree(*folder)?.iter() {
                self.pack(archive, &path.join(name), node)?;
            }
        }
        Ok(())
    }
}
