//! Where each file of a wheel goes in a toolchain's folder, as "Binary distribution format" has it.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, bail};
use engine_base::text;
use engine_core::tools::pinned::prefix;
use engine_store::{Digest, Node, Store, Tree};

use crate::requirement::normalise;
use crate::wheel::{check_format, record_rows, text_of};

pub(super) struct Layout<'a> {
    pub store: &'a Store,
    /// The interpreter's path in a stage.
    pub python: String,
    /// Where each project's headers get a folder.
    pub include: String,
}

impl Layout<'_> {
    /// Sorts a wheel's files into those for `site-packages`, and those for the toolchain's folder itself.
    pub fn spread(&self, project: &str, wheel: Digest) -> Result<(Digest, Digest)> {
        let store = self.store;
        let mut top = (*store.tree(wheel)?).clone();
        let (info_name, info) =
            take_folder(&mut top, ".dist-info", None).context("it has no .dist-info folder")?;
        let data = take_folder(&mut top, ".data", Some(project));
        let mut info = (*store.tree(info)?).clone();
        let text = |name: &str| text_of(store, info.get(OsStr::new(name)));
        check_format(&text("WHEEL")?)?;

        let headers = format!("{}/{project}", self.include);
        let (mut modules, mut rest) = (vec![store.put_tree(top)?], Vec::new());
        let commands = self.commands(&text("entry_points.txt")?)?;
        let mut added: Vec<_> =
            commands.keys().map(|name| format!("../../../bin/{}", name.display())).collect();
        rest.push(store.nest("bin".as_ref(), Node::Folder(store.put_tree(commands)?))?);
        let schemes = data.as_ref().map(|(_, data)| store.tree(*data)).transpose()?.unwrap_or_default();
        for (scheme, node) in schemes.iter() {
            match (scheme.to_str(), node) {
                (Some("purelib" | "platlib"), Node::Folder(folder)) => modules.push(*folder),
                (Some("data"), Node::Folder(folder)) => rest.push(*folder),
                (Some("headers"), Node::Folder(_)) => rest.push(store.nest(headers.as_ref(), node.clone())?),
                (Some("scripts"), Node::Folder(folder)) => {
                    rest.push(store.nest("bin".as_ref(), self.scripts(*folder)?)?)
                }
                _ => bail!("its .data folder holds `{}`, which has no place to go", scheme.display()),
            }
        }

        added.push(format!("{info_name}/INSTALLER"));
        let record = record(&text("RECORD")?, data.as_ref().map(|(name, _)| &**name), &headers, &added)?;
        info.insert("RECORD".into(), store.put_file(&record, false)?);
        info.insert("INSTALLER".into(), store.put_file(b"engine\n", false)?);
        modules.push(store.nest(Path::new(&info_name), Node::Folder(store.put_tree(info)?))?);
        Ok((store.overlay(&modules)?, store.overlay(&rest)?))
    }

    /// Makes each file a program, and points `#!python` at the toolchain's interpreter.
    fn scripts(&self, folder: Digest) -> Result<Node> {
        let mut scripts = (*self.store.tree(folder)?).clone();
        for node in scripts.values_mut() {
            *node = match *node {
                Node::Folder(inner) => self.scripts(inner)?,
                Node::File { digest, size, .. } => match self.store.read(digest)?.strip_prefix(b"#!python") {
                    Some(rest) => {
                        let end = rest.iter().position(|byte| *byte == b'\n').unwrap_or(rest.len());
                        let script = [b"#!", self.python.as_bytes(), &rest[end..]].concat();
                        self.store.put_file(&script, true)?
                    }
                    None => Node::File { digest, size, executable: true },
                },
                Node::Link(_) => continue,
            };
        }
        Ok(Node::Folder(self.store.put_tree(scripts)?))
    }

    /// A program for each command in `entry_points.txt`.
    fn commands(&self, entry_points: &str) -> Result<Tree> {
        let mut commands = Tree::new();
        let mut groups = text::ini(&text::lossy(entry_points.as_bytes()), &['='], false);
        groups.retain(|(group, _)| matches!(&**group, "console_scripts" | "gui_scripts"));
        for (name, target) in groups.into_iter().flat_map(|(_, entries)| entries) {
            let line = target.map_or(name.clone(), |target| format!("{name} = {target}"));
            let (name, module, function) = command(&line)
                .with_context(|| format!("its entry point `{line}` is not `name = module:function`"))?;
            let script = prefix::entry_point(&self.python, module, function);
            commands.insert(name.into(), self.store.put_file(script.as_bytes(), true)?);
        }
        Ok(commands)
    }
}

/// Takes out the folder `NAME-VERSION` with this ending.
fn take_folder(top: &mut Tree, ending: &str, project: Option<&str>) -> Option<(String, Digest)> {
    let (name, folder) = top.iter().find_map(|(name, node)| {
        let (Some(name), Node::Folder(folder)) = (name.to_str(), node) else { return None };
        let (owner, _) = name.strip_suffix(ending)?.rsplit_once('-')?;
        (project.is_none() || normalise(owner).as_deref() == project).then(|| (name.to_owned(), *folder))
    })?;
    top.remove(OsStr::new(&name));
    Some((name, folder))
}

/// The parts of `name = module:function [extras]`.
fn command(line: &str) -> Option<(&str, &str, &str)> {
    let (name, target) = line.split_once('=')?;
    let (module, function) = target.split('[').next()?.split_once(':')?;
    let (name, module, function) = (name.trim(), module.trim(), function.trim());
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_file_name = !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']);
    (is_file_name && module.split('.').chain(function.split('.')).all(is_word))
        .then_some((name, module, function))
}

/// `RECORD` with each file where it now is, since packages find their own programs through it.
fn record(old: &str, data: Option<&str>, headers: &str, added: &[String]) -> Result<Vec<u8>> {
    let mut new = csv::Writer::from_writer(Vec::new());
    for row in record_rows(old) {
        let row = row.context("cannot read its RECORD")?;
        let [path, hash, size] = [0, 1, 2].map(|column| row.get(column).unwrap_or_default());
        let moved = data.and_then(|data| path.strip_prefix(data)?.strip_prefix('/')?.split_once('/'));
        match moved {
            Some(("scripts", path)) => new.write_record([&format!("../../../bin/{path}"), "", ""]),
            Some(("headers", path)) => new.write_record([&format!("../../../{headers}/{path}"), hash, size]),
            Some(("data", path)) => new.write_record([&format!("../../../{path}"), hash, size]),
            Some((_, path)) => new.write_record([path, hash, size]),
            None => new.write_record([path, hash, size]),
        }?;
    }
    added.iter().try_for_each(|path| new.write_record([path, "", ""]))?;
    Ok(new.into_inner()?)
}
