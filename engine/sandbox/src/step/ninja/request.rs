//! What a ninja is asked to build, and which commands it is free to start with.

use std::collections::HashMap;

use super::manifest::{Edge, Manifest, canonical};

pub struct Request<'a> {
    pub folder: &'a str,
    pub file: &'a str,
    targets: Vec<&'a str>,
}

impl<'a> Request<'a> {
    /// `None` for a tool, a dry run, and any flag that is not known to leave the work as it is.
    pub fn of(arguments: &'a [Vec<u8>]) -> Option<Self> {
        let mut request = Self { folder: ".", file: "build.ninja", targets: Vec::new() };
        let mut words = arguments.iter().skip(1).map(|it| str::from_utf8(it));
        while let Some(word) = words.next() {
            let Ok(word) = word else { return None };
            let (flag, rest) = word.split_at_checked(2).unwrap_or((word, ""));
            let mut value = || match rest {
                "" => words.next()?.into_iter().next(),
                rest => Some(rest),
            };
            match flag {
                "-C" => request.folder = value()?,
                "-f" => request.file = value()?,
                "-j" | "-k" | "-l" => drop(value()?),
                _ if matches!(word, "-v" | "--verbose" | "--quiet") => {}
                _ if word.starts_with('-') => return None,
                _ => request.targets.push(word),
            }
        }
        Some(request)
    }

    /// The commands that it needs, and that wait for no other.
    pub fn first_commands<'m>(&self, manifest: &'m Manifest) -> Option<Vec<&'m Edge>> {
        let maker = |path: &str| manifest.makers.get(path).copied();
        let mut pending: Vec<_> = match (&self.targets[..], &manifest.defaults[..]) {
            ([], []) => (0..manifest.edges.len()).collect(),
            ([], defaults) => defaults.iter().filter_map(|it| maker(it)).collect(),
            (targets, _) => targets.iter().map(|it| maker(&canonical(it))).collect::<Option<_>>()?,
        };
        // For each edge that has been reached: whether it is or needs a command, once that is known.
        let (mut has_work, mut first) = (HashMap::new(), Vec::new());
        while let Some(&at) = pending.last() {
            let edge = &manifest.edges[at];
            let mut earlier = edge.inputs.iter().filter_map(|it| maker(it));
            match has_work.get(&at) {
                None => {
                    has_work.insert(at, None);
                    pending.extend(earlier.filter(|it| !has_work.contains_key(it)));
                }
                Some(None) => {
                    // In a circle, one of them is not known yet.
                    let waits = earlier.try_fold(false, |any, it| Some(any | has_work[&it]?))?;
                    has_work.insert(at, Some(waits || !edge.is_phony()));
                    first.extend((!waits && !edge.is_phony()).then_some(edge));
                    // The first adds to the graph as it is built. The second is skipped if its files look new.
                    let lacks = |name| manifest.value(edge, name).is_some_and(|it| it.is_empty());
                    (edge.is_phony() || (lacks("dyndep") && lacks("generator"))).then_some(())?;
                }
                Some(Some(_)) => drop(pending.pop()),
            }
        }
        Some(first)
    }
}
