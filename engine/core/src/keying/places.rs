//! From a path in a stage's sandbox back to the user's file, or to the stage that made it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use engine_base::paths::without_dots;
use engine_sandbox::layout::{BUILD, INPUTS, STAGES};

use super::{Inputs, Resolver};
use crate::model::{Action, Stage, Tree};

/// How many words a path in a message may have.
const MOST_WORDS: usize = 8;

pub(crate) struct Places<'a> {
    inputs: &'a Inputs,
    stage: &'a Stage,
    /// The user's files, by their name and then by their path in the sandbox.
    files: OnceLock<HashMap<String, Vec<(String, PathBuf)>>>,
}

impl<'a> Places<'a> {
    pub fn new(inputs: &'a Inputs, stage: &'a Stage) -> Self {
        Self { inputs, stage, files: OnceLock::new() }
    }

    /// Each tree, with the folder that holds its files. A recipe's are named as its ingredients are.
    fn trees(&self) -> Vec<(PathBuf, &'a Tree)> {
        match &self.stage.action {
            Action::Script(script) => {
                let src = script.src.iter().map(|(folder, tree)| (Path::new(BUILD).join(folder), tree));
                src.chain(script.inputs.iter().map(|(name, tree)| (Path::new(INPUTS).join(name), tree)))
                    .collect()
            }
            Action::Builtin { contents, .. } => {
                (1..).zip(contents).map(|(rank, tree)| (format!("contents {rank}").into(), tree)).collect()
            }
        }
    }

    /// The trees that may hold `path`, each with the path in it. Those that do hold it come first.
    fn owners<'p>(&self, path: &'p Path) -> Vec<(bool, &'a Tree, &'p Path)> {
        let holds = |tree: &Tree, rest: &Path| {
            let found =
                self.inputs.content(tree).and_then(|it| Ok(self.inputs.store.find(it.folder, rest, None)?));
            found.is_ok_and(|it| it.is_some())
        };
        let inside =
            self.trees().into_iter().filter_map(|(at, tree)| Some((tree, path.strip_prefix(at).ok()?)));
        let mut owners: Vec<_> = inside.map(|(tree, rest)| (holds(tree, rest), tree, rest)).collect();
        owners.sort_by_key(|(holds, _, rest)| (!holds, rest.as_os_str().len()));
        owners
    }

    /// Where `rest` lies in the source or the stage that the tree is a part of.
    fn whole_path(&self, tree: &Tree, rest: &Path) -> PathBuf {
        let mut path = match tree.whole() {
            Tree::Source(source) => source.real.clone(),
            whole => whole.stage().map(|it| PathBuf::from(&it.name)).unwrap_or_default(),
        };
        path.extend(&tree.position().0);
        match self.inputs.content(tree).is_ok_and(|it| it.file.is_some()) {
            true if rest.as_os_str().is_empty() => drop(path.pop()),
            true => {}
            false => path.extend(rest),
        }
        path
    }

    /// The user's files or folders that lie at `path`. Several trees may share a folder.
    pub fn real(&self, path: &Path) -> Vec<PathBuf> {
        let own = self.owners(path).into_iter().filter(|(holds, tree, _)| *holds && tree.stage().is_none());
        own.map(|(_, tree, rest)| self.whole_path(tree, rest)).collect()
    }

    /// The stage in whose output `path` lies.
    pub fn maker(&self, path: &Path) -> Option<String> {
        let mounted = || {
            let name = path.strip_prefix(STAGES).ok()?.iter().next()?;
            self.stage.dependencies().into_iter().find(|it| name == &*it.name)
        };
        let stage = self.owners(path).first().map_or_else(mounted, |(_, tree, _)| tree.stage());
        stage.map(|it| it.name.clone())
    }

    /// For messages: a user's file from the current folder, and a stage's as `NAME/path`.
    pub fn shown(&self, path: &Path) -> String {
        let whole = self.owners(path).first().map(|(_, tree, rest)| self.whole_path(tree, rest));
        self.near(whole.as_deref().unwrap_or(path.strip_prefix(STAGES).unwrap_or(path)))
    }

    /// As [`Places::shown`], for a path that the script may have made itself.
    pub fn shown_if_given(&self, path: &Path) -> String {
        match self.owners(path).first() {
            Some((false, ..)) => self.near(path.strip_prefix(BUILD).unwrap_or(path)),
            _ => self.shown(path),
        }
    }

    fn near(&self, path: &Path) -> String {
        let near = path.strip_prefix(self.inputs.host.folder()).unwrap_or(path);
        if near.as_os_str().is_empty() { ".".to_owned() } else { near.to_string_lossy().into_owned() }
    }

    /// The sandbox's paths of the user's files, with their own.
    pub fn files(&self) -> impl Iterator<Item = &(String, PathBuf)> {
        self.by_name().values().flatten()
    }

    fn by_name(&self) -> &HashMap<String, Vec<(String, PathBuf)>> {
        self.files.get_or_init(|| {
            let mut files = HashMap::<_, Vec<_>>::new();
            for (at, tree) in self.trees().into_iter().filter(|(_, tree)| tree.stage().is_none()) {
                let Ok(content) = self.inputs.content(tree) else { continue };
                let top = self.whole_path(tree, Path::new(""));
                for (path, _) in self.inputs.store.leaves(content.folder).unwrap_or_default() {
                    let real =
                        if content.file.is_some() { self.whole_path(tree, &path) } else { top.join(&path) };
                    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                    files.entry(name).or_default().push((at.join(path).to_string_lossy().into_owned(), real));
                }
            }
            files
        })
    }

    /// Nobody says from which folder a relative path starts, so it must fit just one file.
    fn find(&self, written: &str) -> Option<&Path> {
        let path: PathBuf = without_dots(written.as_ref()).iter().skip_while(|name| *name == "..").collect();
        let fits = self
            .by_name()
            .get(path.file_name()?.to_str()?)?
            .iter()
            .filter(|(it, _)| Path::new(it).ends_with(&path));
        <[_; 1]>::try_from(Vec::from_iter(fits)).ok().map(|[(_, real)]| &**real)
    }

    /// A line of a log, in which each path that a tool gives as a message's place names the user's file.
    pub fn in_line<'l>(&self, line: &'l str) -> Cow<'l, str> {
        let (mut changed, mut done) = (String::new(), 0);
        for (end, _) in line.match_indices([':', '(', '"']).filter(|(end, _)| ends_a_place(&line[*end..])) {
            let gaps = line[done..end].rmatch_indices([' ', '"', '\t']).map(|(at, _)| done + at + 1);
            let colour = line[done..end].rfind("\x1b[K").map(|at| done + at + 3);
            let mut starts: Vec<_> = gaps.chain([done]).take(MOST_WORDS).chain(colour).collect();
            starts.sort_unstable();
            if let Some((start, real)) =
                starts.into_iter().find_map(|at| Some((at, self.find(&line[at..end])?)))
            {
                changed.extend([&line[done..start], &self.near(real)]);
                done = end;
            }
        }
        if done == 0 { line.into() } else { (changed + &line[done..]).into() }
    }

    pub fn in_log(&self, log: &[u8]) -> Vec<u8> {
        let line = |line: &[u8]| {
            str::from_utf8(line).map_or(line.to_vec(), |it| self.in_line(it).into_owned().into())
        };
        log.split_inclusive(|byte| *byte == b'\n').flat_map(line).collect()
    }
}

/// What follows a path in the messages of GCC, Clang and CMake, of nvcc, and of Python.
fn ends_a_place(rest: &str) -> bool {
    let is_number = rest[1..].starts_with(|it: char| it.is_ascii_digit());
    (is_number && !rest.starts_with('"'))
        || [": In ", ": At ", "\", line "].iter().any(|it| rest.starts_with(it))
}
