//! What cibuildwheel's options come to for one build.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use engine_base::problem;
use engine_core::tools::pinned::image::check_reference;
use regex_lite::Regex;
use serde::Serialize;

use super::identifiers::{Patterns, Target};
use super::options::{Given, Options};
use super::{Arguments, commands};
use crate::project::Project;
use crate::requirement::{check, normalise, split_name};
use crate::wheel::read_requirements;

/// Those of `pip install` that do not change what is installed, beyond what the lock file decides.
const IDLE_FLAGS: &str =
    "-U --upgrade -q -v --quiet --no-cache-dir --prefer-binary --disable-pip-version-check --system";
/// The variables that name a file of constraints for the build's requirements.
const CONSTRAINTS: [&str; 3] = ["PIP_BUILD_CONSTRAINT", "UV_BUILD_CONSTRAINT", "PIP_CONSTRAINT"];

/// The scripts still hold `{project}` and its like.
#[derive(Serialize)]
pub struct Build {
    #[serde(flatten)]
    target: Target,
    /// Assignments, for a shell.
    environment: String,
    passed: BTreeMap<String, String>,
    before: Vec<String>,
    requires: Vec<String>,
    constraints: Vec<String>,
    config_settings: BTreeMap<String, Vec<String>>,
    #[serde(flatten)]
    system: System,
    external: Vec<String>,
    strip: bool,
    test: Test,
}

/// What a build runs on. With neither image, it has pinned tools or the definition's image.
#[derive(Default, Serialize)]
struct System {
    manylinux: Option<String>,
    image: Option<String>,
    /// The name that cibuildwheel has for one of PyPA's.
    usual_image: Option<String>,
}

#[derive(Default, Serialize)]
struct Test {
    is_skipped: bool,
    before: String,
    command: String,
    environment: String,
    sources: Vec<String>,
    requires: Vec<String>,
    extras: Vec<String>,
}

pub(super) struct Reading<'a> {
    pub project: &'a Project<'a>,
    pub document: &'a toml::Table,
    pub options: Options<'a>,
    pub arguments: &'a Arguments,
    /// The commands that the definition's `conda` takes the place of.
    pub replaced: Vec<String>,
}

impl Reading<'_> {
    pub fn build(&mut self, target: Target) -> Result<Build> {
        let id = &target.identifier.clone();
        let (mut requires, mut before) = (Vec::new(), Vec::new());
        for name in ["before-all", "before-build"] {
            before.push(self.script(&self.options.get(name, id)?, &mut requires)?);
        }
        before.retain(|script| !script.is_empty());
        let environment = self.options.get("environment", id)?;
        let host = &self.project.reader.inputs.host;
        let passed = self.options.get("environment-pass", id)?.words()?.into_iter();
        let passed =
            passed.filter_map(|name| Some((name.clone(), host.variable(&name)?.to_str()?.to_owned())));
        let (external, strip) = self.repair(id)?;
        Ok(Build {
            passed: passed.collect(),
            constraints: self.constraints(&environment)?,
            environment: environment.text,
            before,
            requires,
            config_settings: self.config_settings(id)?,
            system: self.system(&target)?,
            external,
            strip,
            test: self.test(id)?,
            target,
        })
    }

    /// Without the commands that install. Python packages are added to `requires`.
    fn script(&mut self, given: &Given, requires: &mut Vec<String>) -> Result<String> {
        let (script, mut taken) = commands::take_package_managers(&given.text);
        let (script, rustup) = commands::take_rustup(&script);
        taken.extend(rustup);
        if let (Some((command, _)), false) = (taken.first(), self.arguments.has_conda) {
            bail!(
                problem!(
                    "{} runs `{command}`, but a build has no network and no such installer",
                    given.place
                )
                .hint("name conda-forge's packages in `conda` of python_release, as in conda = [\"yaml\"]")
                .hint("engine then leaves that command out; if nothing of it is needed, write conda = []")
            );
        }
        self.replaced.extend(taken.into_iter().map(|it| it.0));
        let (script, installs) = commands::take_pip(&script);
        for (_, text) in installs {
            requires.extend(self.requirements(&Given { text, place: given.place.clone() })?);
        }
        let is_idle = script.chars().all(|it| it.is_whitespace() || ":&|;".contains(it));
        Ok(if is_idle { String::new() } else { script })
    }

    /// Of the arguments of `pip install`.
    fn requirements(&self, given: &Given) -> Result<Vec<String>> {
        let (mut words, mut found) = (given.words()?.into_iter(), Vec::new());
        while let Some(word) = words.next() {
            match word
                .strip_prefix("--requirement")
                .or(word.strip_prefix("-r"))
                .map(|it| it.trim_start_matches([' ', '=']))
            {
                Some("") => found.extend(self.file(&words.next().unwrap_or_default(), given)?),
                Some(file) => found.extend(self.file(file, given)?),
                None if IDLE_FLAGS.split(' ').any(|it| it == word) => {}
                None => {
                    check(&word, &given.place).map_err(|error| {
                        engine_base::Problem::of(&error).hint(
                            "engine pins what pip would install, so it takes only names and `-r FILE` there",
                        )
                    })?;
                    found.push(word);
                }
            }
        }
        Ok(found)
    }

    fn file(&self, path: &str, given: &Given) -> Result<Vec<String>> {
        let (top, package) = self.project.on_disk()?;
        let path = match path.strip_prefix("{package}/") {
            Some(rest) => package.join(rest),
            None => top.join(path.trim_start_matches("{project}/").trim_start_matches("/project/")),
        };
        read_requirements(&path).with_context(|| format!("in {}", given.place))
    }

    fn constraints(&self, environment: &Given) -> Result<Vec<String>> {
        let words = shlex::split(&environment.text).unwrap_or_default();
        let value =
            |name: &&str| words.iter().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let files = CONSTRAINTS.iter().find_map(value).unwrap_or_default().split_whitespace();
        let here = |file: &'_ str| file.replace("$(pwd)", "{project}").replace("$PWD", "{project}");
        Ok(files.map(|file| self.file(&here(file), environment)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn config_settings(&self, id: &str) -> Result<BTreeMap<String, Vec<String>>> {
        let frontend = self.options.get("build-frontend", id)?;
        let is_setting = |word: &str| word.starts_with("-C") || word.starts_with("--config-setting");
        if frontend.words()?.iter().any(|word| is_setting(word.trim_start_matches("args="))) {
            bail!(
                problem!("{} passes settings to the back end", frontend.place)
                    .hint("move them to `config-settings`")
            );
        }
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for word in self.options.get("config-settings", id)?.words()? {
            let (key, value) = word.split_once('=').unwrap_or((&word, ""));
            all.entry(key.to_owned()).or_default().push(value.to_owned());
        }
        Ok(all)
    }

    fn system(&self, target: &Target) -> Result<System> {
        let given = self
            .options
            .get(&format!("{}-image", target.platform.replacen('_', "-", 1)), &target.identifier)?;
        let (is_musl, text) = (target.platform.starts_with("musl"), given.text.trim());
        let of_pypa = Regex::new(r"^(?:[\w.]+/pypa/)?manylinux(?:2014|_(2_\d+))(?:_\w+)?(?:[:@].*)?$")?;
        let level = |level: &str| System { manylinux: Some(level.to_owned()), ..System::default() };
        let usual = |name: &str| System { usual_image: Some(name.to_owned()), ..System::default() };
        Ok(match (self.arguments.manylinux.as_deref().filter(|_| !is_musl), of_pypa.captures(text)) {
            (Some(stated), _) => level(stated),
            _ if self.arguments.imaged.contains(&target.platform) => System::default(),
            _ if is_musl && text.is_empty() => usual("musllinux_1_2"),
            _ if is_musl && Regex::new(r"^musllinux_1_\d+$")?.is_match(text) => usual(text),
            (_, Some(found)) if !is_musl => level(found.get(1).map_or("2_17", |it| it.as_str())),
            _ if text.is_empty() => level("2_28"),
            _ if Regex::new(r"^manylinux(1|2010)$")?.is_match(text) => {
                bail!(
                    problem!("{} is {text:?}, which is too old", given.place)
                        .hint("give python_release `manylinux = \"2_17\"`")
                )
            }
            _ => {
                check_reference(text).with_context(|| format!("in {}", given.place))?;
                System { image: Some(text.to_owned()), ..System::default() }
            }
        })
    }

    /// The libraries that auditwheel is told to leave out, and whether it strips.
    fn repair(&self, id: &str) -> Result<(Vec<String>, bool)> {
        let given = self.options.get("repair-wheel-command", id)?;
        let is_known = |command: &str| ["auditwheel", "abi3audit"].iter().any(|it| command.contains(it));
        let mut commands = given.text.split(['&', '\n', ';']).filter(|it| !it.trim().is_empty());
        if let Some(other) = commands.find(|it| !is_known(it)).filter(|_| !self.arguments.has_external) {
            bail!(
                problem!("{} runs `{}`, but engine repairs each wheel itself", given.place, other.trim())
                    .hint(
                        "give python_release `external`, with the libraries that are not to be bundled, or []"
                    )
            );
        }
        let words = shlex::split(&given.text.replace("--exclude=", "--exclude ")).unwrap_or_default();
        let excluded = words.windows(2).filter(|pair| pair[0] == "--exclude").map(|pair| pair[1].clone());
        Ok((excluded.collect(), words.iter().any(|it| it == "--strip")))
    }

    fn test(&mut self, id: &str) -> Result<Test> {
        let environment = self.options.get("test-environment", id)?.text;
        if self.arguments.has_test {
            return Ok(Test { environment, ..Test::default() });
        }
        let (skip, command) = (self.options.get("test-skip", "")?, self.options.get("test-command", id)?);
        let is_skipped = Patterns::parse(&skip.text, &skip.place)?.matches(id);
        if is_skipped || command.text.trim().is_empty() {
            return Ok(Test { is_skipped, ..Test::default() });
        }
        let mut requires = self.requirements(&self.options.get("test-requires", id)?)?;
        for group in self.options.get("test-groups", id)?.words()? {
            self.add_group(&group, &mut requires, 0)?;
        }
        let extras = self.options.get("test-extras", id)?.text;
        Ok(Test {
            is_skipped,
            before: self.script(&self.options.get("before-test", id)?, &mut requires)?,
            command: self.script(&command, &mut requires)?,
            environment,
            sources: self.options.get("test-sources", id)?.words()?,
            requires,
            extras: extras.split([',', ' ']).filter_map(|it| normalise(split_name(it).0)).collect(),
        })
    }

    /// One of `[dependency-groups]` (PEP 735).
    fn add_group(&self, name: &str, requires: &mut Vec<String>, depth: usize) -> Result<()> {
        let groups = self.document.get("dependency-groups").and_then(toml::Value::as_table);
        let named = groups.into_iter().flatten().find(|(key, _)| normalise(key) == normalise(name));
        let Some(items) = named.and_then(|(_, items)| items.as_array()).filter(|_| depth < 8) else {
            bail!(
                problem!("`test-groups` leads to `{name}`, which [dependency-groups] lacks or which includes itself")
                    .suggest(name, groups.into_iter().flat_map(toml::Table::keys))
            );
        };
        for item in items {
            match (item.as_str(), item.get("include-group").and_then(toml::Value::as_str)) {
                (Some(text), _) => requires.push(text.to_owned()),
                (_, Some(other)) => self.add_group(other, requires, depth + 1)?,
                _ => bail!(
                    problem!("the dependency group `{name}` holds {item}")
                        .hint("write a requirement, or an `include-group`")
                ),
            }
        }
        Ok(())
    }
}
