//! A wheel that a build back end has made, taken apart so that it can be repaired and packed again.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use engine_base::{problem, text};
use engine_core::fetch::unpack::extract;
use engine_core::model::Job;
use engine_store::Digest;

use super::contents::{self, File, Files};
use super::headers::check_format;
use super::native::Binary;
use super::tag::Tag;
use crate::file_name::WheelName;
use crate::requirement::normalise;

pub(super) struct Built {
    /// The file name up to the tag: the name, the version and any build number.
    pub stem: String,
    pub tag: Tag,
    /// Without `WHEEL`, `RECORD` and its signatures.
    pub files: Files,
    /// The name of the `.dist-info` folder.
    pub dist_info: String,
    /// The lines of `WHEEL` that do not depend on the tag.
    pub about: String,
}

impl Built {
    pub fn unpack(job: &Job) -> Result<Self> {
        let folder = &job.trees[0];
        let mut names = Vec::new();
        for entry in fs::read_dir(folder)? {
            names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(".whl")));
        }
        names.sort();
        let [name] = &names[..] else {
            let found = if names.is_empty() { "none".into() } else { names.join(", ") };
            bail!(
                problem!("`wheel` must hold one .whl file, but holds {found}")
                    .hint("write the wheel straight into $out, or name it or its folder with `pick`")
            );
        };
        Self::read(&folder.join(name), name, job).with_context(|| format!("cannot read {name}"))
    }

    fn read(path: &Path, name: &str, job: &Job) -> Result<Self> {
        let Some(WheelName { stem, python, abi, platform, .. }) = WheelName::parse(name) else {
            bail!(
                problem!("it is not named as a wheel is")
                    .hint("the form is NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
            );
        };
        let unpacked = job.scratch.join("unpacked");
        fs::create_dir(&unpacked)?;
        extract(path, &unpacked, 0, job.cancel)?;
        let mut files = contents::collect(&[String::new()], &[unpacked], job.cancel)?;
        // Its files lay somewhere under `/build`, and not at these paths in the stage's output.
        files.values_mut().for_each(|file| file.tree = Some((0, None)));

        let folders: BTreeSet<_> = contents::dist_info_folders(&files).map(str::to_owned).collect();
        let Ok([dist_info]) = <[String; 1]>::try_from(Vec::from_iter(folders)) else {
            bail!("it does not have exactly one .dist-info folder");
        };
        let mut take = |name: &str| files.remove(&format!("{dist_info}/{name}"));
        let about = take("WHEEL").with_context(|| format!("it has no {dist_info}/WHEEL"))?;
        ["RECORD", "RECORD.jws", "RECORD.p7s"].into_iter().for_each(|name| drop(take(name)));
        let is_kept = |line: &&str| {
            let field = line.split(':').next().unwrap_or_default().to_lowercase();
            !matches!(field.trim(), "" | "tag" | "root-is-purelib")
        };
        let about = text::decode(&fs::read(about.source)?, "WHEEL".as_ref())?;
        check_format(&about)?;
        let about = about.lines().filter(is_kept).map(|line| format!("{line}\n")).collect();
        let [python, abi, platform] = [python, abi, platform].map(str::to_owned);
        let wheel =
            Self { stem: stem.to_owned(), tag: Tag { python, abi, platform }, files, dist_info, about };
        Ok(wheel.normalised())
    }

    /// PyPI takes only the normal spelling of a name, which older back ends do not write. The folders
    /// `.dist-info` and `.data` must be spelt as the file is.
    fn normalised(mut self) -> Self {
        let mut parts: Vec<_> = self.stem.split('-').map(str::to_owned).collect();
        let (Some(name), Ok(version)) = (normalise(&parts[0]), parts[1].parse::<pep440_rs::Version>()) else {
            return self;
        };
        (parts[0], parts[1]) = (name.replace('-', "_"), version.to_string());
        let (old, new) = (self.dist_info.trim_end_matches(".dist-info"), parts[..2].join("-"));
        let is_moved = |rest: &&str| rest.starts_with(".dist-info/") || rest.starts_with(".data/");
        let rename = |name: &str| Some(format!("{new}{}", name.strip_prefix(old).filter(is_moved)?));
        self.files =
            self.files.into_iter().map(|(name, file)| (rename(&name).unwrap_or(name), file)).collect();
        Self { stem: parts.join("-"), dist_info: format!("{new}.dist-info"), ..self }
    }

    /// The text of a file in `.dist-info`. One that is missing is empty.
    pub fn info(&self, name: &str) -> Result<String> {
        let Some(file) = self.files.get(&format!("{}/{name}", self.dist_info)) else {
            return Ok(String::new());
        };
        Ok(String::from_utf8_lossy(&fs::read(&file.source)?).into_owned())
    }

    /// Adds a file to `.dist-info`.
    pub fn add_info(&mut self, name: &str, bytes: impl AsRef<[u8]>, job: &Job) -> Result<()> {
        let path = job.scratch.join(Digest::of(name.as_bytes()).to_string());
        fs::write(&path, bytes)?;
        self.files.insert(format!("{}/{name}", self.dist_info), File::at(path, false)?);
        Ok(())
    }

    /// The processor that the wheel is for. `None` leaves its tag as it is.
    pub fn machine(&self, binaries: &[Binary], own: &'static str) -> Option<&'static str> {
        let is_for =
            |tag: &str, machine: &str| tag.contains("linux") && tag.ends_with(&format!("_{machine}"));
        let is_named = |machine: &&str| self.tag.platform.split('.').all(|tag| is_for(tag, machine));
        // A back end that knows nothing of a library in the package calls the wheel pure. But one
        // with code for several processors chooses among them itself.
        let is_impure = !binaries.is_empty() && binaries.iter().all(|binary| binary.machine == own);
        let named = binaries.iter().map(|binary| binary.machine).chain([own]).find(is_named);
        named.or((self.tag.is_pure() && is_impure).then_some(own))
    }
}
