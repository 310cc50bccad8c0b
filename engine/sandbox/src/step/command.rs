//! What a step is asked to do: the part of its identity that is known before it runs.

use std::collections::BTreeMap;
use std::io;

use engine_store::{Costless, Digest};
use nix::sys::resource::Resource;

use super::exceptions::{Exception, JOB_FLAGS, Kind};
use super::kernel::{Image, Process};
use super::path::show;
use super::streams::Streams;
use super::variables::{self, Loose};
use super::world::World;
use super::{Uncached, uncached};
use crate::layout::SANDBOX_VERSION;

/// A program that meets one of these is told so, and may go on in another way.
const LIMITS: [Resource; 3] = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA, Resource::RLIMIT_FSIZE];

#[derive(Clone)]
pub(super) struct Command {
    pub kind: Kind,
    pub image: Image,
    pub folder: Vec<u8>,
    umask: String,
    limits: Vec<Option<u64>>,
    /// For each of the image's variables: what the step gets instead, if it gets it at all.
    variables: Vec<Option<Vec<u8>>>,
    /// Those that count for the key.
    pub keyed: Vec<Vec<u8>>,
    /// Descriptors that the step inherits, but can no longer know of.
    pub jobserver: Vec<i32>,
}

impl Command {
    pub fn inspect(world: &World, process: Process, kind: Kind, image: Image) -> Result<Self, Uncached> {
        if image.file.starts_with(b"/dev/fd/") {
            return Err(uncached!("it was started from a descriptor"));
        }
        let mut jobserver = Vec::new();
        let variables: Vec<_> = (image.variables.iter())
            .map(|text| match split(text) {
                (b"out", _) if kind.has(Exception::Out) => None,
                _ if kind.has(Exception::Out) && is_set_to(&world.layout.for_proxy, text) => None,
                (b"PATH", path) if kind.has(Exception::Interpreters) => {
                    let is_kept =
                        |folder: &&[u8]| world.layout.interpreters.iter().all(|it| it.as_bytes() != *folder);
                    let folders: Vec<_> = path.split(|byte| *byte == b':').filter(is_kept).collect();
                    Some([&b"PATH="[..], &folders.join(&b':')].concat())
                }
                (name, value) if JOB_FLAGS.contains(&name) && kind.has(Exception::JobFlags) => {
                    Some([name, b"=", &without_jobs(value, &mut jobserver)].concat())
                        .filter(|text| text.len() > name.len() + 1)
                }
                _ => Some(text.clone()),
            })
            .collect();
        let is_keyed =
            |text: &&Vec<u8>| !(is_set_to(&world.layout.unkeyed, text) && kind.has(Exception::JobCounts));
        let keyed = variables.iter().flatten().filter(is_keyed).cloned().collect();
        Ok(Self {
            kind,
            folder: process.link("cwd")?,
            umask: process.status("Umask")?,
            limits: LIMITS.iter().map(|it| process.limit(*it)).collect::<Result<_, _>>()?,
            image,
            variables,
            keyed,
            jobserver,
        })
    }

    /// The step does not get the variables with these names.
    pub fn drop_variables(&mut self, is_meant: fn(&[u8]) -> bool) {
        self.keyed.retain(|it| !is_meant(split(it).0));
        self.variables.iter_mut().for_each(|it| drop(it.take_if(|it| is_meant(split(it).0))));
    }

    pub fn key(&self, arch: &str, streams: &Streams) -> Digest {
        self.key_with("engine step 2", self.keyed.iter(), arch, streams)
    }

    /// The key of `Exception::UnreadVariables`, and the variables that it leaves out.
    pub fn loose_key(&self, arch: &str, streams: &Streams) -> Option<(Digest, Loose)> {
        let firm = self.keyed.iter().filter(|it| variables::is_firm(it));
        let key = || (self.key_with("engine loose step 1", firm, arch, streams), Loose::among(&self.keyed));
        self.kind.has(Exception::UnreadVariables).then(key)
    }

    fn key_with<'a>(
        &'a self,
        label: &str,
        variables: impl Iterator<Item = &'a Vec<u8>>,
        arch: &str,
        streams: &Streams,
    ) -> Digest {
        let Image { file, arguments, .. } = &self.image;
        let count = arguments.len();
        let head = format!(
            "{SANDBOX_VERSION} {arch} {:?} {} {:?} {} {count}",
            self.kind,
            self.umask,
            self.limits,
            streams.describe()
        );
        let fields = [head.as_bytes(), file, &self.folder].into_iter();
        Digest::of_fields(label, fields.chain(arguments.iter().chain(variables).map(|it| it.as_slice())))
    }

    /// Those of `Exception::CrateFolders`, as the arguments spell them. One that also has another use is left out.
    pub fn crate_folders(&self) -> Vec<&[u8]> {
        let mut arguments = self.image.arguments.iter().filter(|_| self.kind.has(Exception::CrateFolders));
        let mut folders = Vec::new();
        while let Some(argument) = arguments.next() {
            match argument.strip_prefix(b"-L") {
                Some(b"") => folders.extend(arguments.next().map(Vec::as_slice)),
                Some(folder) => folders.push(folder),
                None if argument.starts_with(b"@") => return Vec::new(),
                None => {}
            }
        }
        let has_other_use =
            |folder: &[u8]| folders.iter().any(|it| !it.starts_with(b"dependency=") && it.ends_with(folder));
        folders
            .iter()
            .filter_map(|it| it.strip_prefix(b"dependency="))
            .filter(|it| !has_other_use(it))
            .collect()
    }

    /// Takes from the program what its key leaves out, so that it cannot depend on it.
    pub fn hide_variables(&self, process: &Process) -> io::Result<()> {
        self.image.replace_variables(process, &self.variables)
    }
}

pub(super) fn split(variable: &[u8]) -> (&[u8], &[u8]) {
    let end = variable.iter().position(|byte| *byte == b'=').unwrap_or(variable.len());
    (&variable[..end], variable.get(end + 1..).unwrap_or_default())
}

fn is_set_to(values: &BTreeMap<String, String>, variable: &[u8]) -> bool {
    let (name, value) = split(variable);
    values.get(&*show(name)).is_some_and(|it| it.as_bytes() == value)
}

/// Make's flags without those on parallel jobs. After `--` come variables, which stay.
fn without_jobs(flags: &[u8], jobserver: &mut Vec<i32>) -> Vec<u8> {
    let mut is_flag = true;
    let words = flags.split(|byte| *byte == b' ').filter(|word| {
        is_flag &= *word != b"--";
        if is_flag && word.starts_with(b"--jobserver-") {
            jobserver
                .extend(show(split(word).1).split(',').filter_map(|number| number.parse::<i32>().or_miss()));
            return false;
        }
        !(is_flag && word.starts_with(b"-j"))
    });
    words.collect::<Vec<_>>().join(&b' ').trim_ascii_end().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_on_jobs_are_dropped() {
        let mut jobserver = Vec::new();
        let mut kept =
            |flags: &str| String::from_utf8(without_jobs(flags.as_bytes(), &mut jobserver)).unwrap();
        assert_eq!(kept(" -j2 --jobserver-auth=3,4"), "");
        assert_eq!(kept("ks -j8 --jobserver-auth=fifo:/tmp/f -- X=a\\ -j3"), "ks -- X=a\\ -j3");
        assert_eq!(jobserver, [3, 4]);
    }
}
