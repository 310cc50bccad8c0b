//! The names of builds, as cibuildwheel writes them, and the patterns that choose among them.

use anyhow::{Result, bail};
use engine_base::problem;
use engine_core::model::Platform;
use globset::{Glob, GlobSet};
use pep440_rs::{Version, VersionSpecifiers};
use serde::Serialize;

/// The stable versions of CPython. Add each new one when conda-forge has it.
const PYTHONS: [&str; 11] =
    ["cp38", "cp39", "cp310", "cp311", "cp312", "cp313", "cp313t", "cp314", "cp314t", "cp315", "cp315t"];
/// Those that no wildcard chooses, and the group of `enable` that changes that.
const ON_REQUEST: [(&str, &str); 2] = [("cp38", ""), ("cp313t", "cpython-freethreading")];
/// The group of `enable` for each other interpreter, its name, and how one of its identifiers starts.
const OTHER_PYTHONS: [(&str, &str, &str); 3] =
    [("pypy", "PyPy", "pp311"), ("pypy-eol", "PyPy", "pp310"), ("graalpy", "GraalPy", "gp312_250")];
const OTHER_SYSTEMS: [(&str, &[&str]); 2] =
    [("macOS", &["macosx_arm64", "macosx_x86_64"]), ("Windows", &["win_amd64", "win_arm64", "win32"])];
const LIBRARIES: [&str; 2] = ["manylinux", "musllinux"];
const ARCHS: [&str; 7] = ["x86_64", "i686", "aarch64", "ppc64le", "s390x", "armv7l", "riscv64"];

/// A build that engine can make.
#[derive(Debug, Serialize)]
pub struct Target {
    pub identifier: String,
    /// Such as `cp314t`.
    pub abi: &'static str,
    /// Such as `musllinux_aarch64`.
    pub platform: String,
    pub arch: &'static str,
    /// The packages of its Python.
    pub conda: Vec<String>,
}

/// Patterns with spaces between them. They have the shell's `*`, `?`, `[…]` and `{…,…}`.
pub(super) struct Patterns(GlobSet);

impl Patterns {
    pub fn parse(text: &str, place: &str) -> Result<Self> {
        let mut all = GlobSet::builder();
        for word in text.split_whitespace() {
            let glob = globset::GlobBuilder::new(&with_ranges_spelt_out(word)).empty_alternates(true).build();
            let glob: Glob = glob.map_err(|error| {
                problem!("{word:?} in {place} is no pattern: {}", error.kind())
                    .hint("write one such as \"cp31[2-4]-*\" or \"cp{312,314t}-manylinux_x86_64\"")
            })?;
            all.add(glob);
        }
        Ok(Self(all.build()?))
    }

    pub fn matches(&self, identifier: &str) -> bool {
        self.0.is_match(identifier)
    }
}

/// `cp3{9..11}` as `cp3{9,10,11}`.
fn with_ranges_spelt_out(word: &str) -> String {
    let spell = |piece: &str| {
        let (range, rest) = piece.split_once('}')?;
        let (first, last) = range.split_once("..")?;
        let all = (first.parse::<u16>().ok()?..=last.parse::<u16>().ok()?).take(100).map(|it| it.to_string());
        Some(format!("{}}}{rest}", Vec::from_iter(all).join(",")))
    };
    Vec::from_iter(word.split('{').map(|piece| spell(piece).unwrap_or(piece.to_owned()))).join("{")
}

/// What decides which builds there are. The texts are those of cibuildwheel's options.
pub(super) struct Choice {
    pub build: String,
    pub skip: String,
    pub enable: String,
    /// If it is empty, it is this machine's, or else those that `build` names.
    pub archs: String,
    /// The platforms that the definition has an image for.
    pub imaged: Vec<String>,
    pub requires_python: Option<VersionSpecifiers>,
    /// Where `build` was written.
    pub place: String,
}

impl Choice {
    /// That of a `builds` argument, each of whose patterns must choose something.
    pub fn of_patterns(
        builds: &[String],
        requires_python: Option<VersionSpecifiers>,
        imaged: &[String],
    ) -> Result<Self> {
        let choice = |build: String| Self {
            archs: Vec::from_iter(ARCHS.into_iter().filter(|it| build.contains(it)).chain(["native"]))
                .join(" "),
            build,
            imaged: imaged.to_vec(),
            skip: String::new(),
            enable: String::new(),
            requires_python: requires_python.clone(),
            place: "`builds`".into(),
        };
        builds.iter().try_for_each(|pattern| choice(pattern.clone()).targets().map(drop))?;
        Ok(choice(builds.join(" ")))
    }

    /// The builds to make, and the names of the other kinds that are chosen.
    pub fn targets(&self) -> Result<(Vec<Target>, Vec<String>)> {
        let (build, skip) =
            (Patterns::parse(&self.build, &self.place)?, Patterns::parse(&self.skip, "`skip`")?);
        let is_enabled = |group: &str| self.enable.split_whitespace().any(|it| it == group || it == "all");
        let is_chosen = |python: &str, platform: &str| {
            let identifier = format!("{python}-{platform}");
            let allows = |range: &VersionSpecifiers| range.contains(&Version::new([3, minor(python), 99]));
            build.matches(&identifier)
                && !skip.matches(&identifier)
                && self.requires_python.as_ref().is_none_or(allows)
        };
        let is_offered = |python: &&str| {
            let group = ON_REQUEST.iter().find(|it| it.0 == *python).map(|it| it.1);
            group.is_none_or(|group| self.build.contains(python) || (!group.is_empty() && is_enabled(group)))
        };
        let pythons = Vec::from_iter(PYTHONS.into_iter().filter(is_offered));
        let own = format!("manylinux_{}", Platform::HOST.arch());
        let mut archs = self.archs()?;
        let chooses = |arch: &str| {
            LIBRARIES.iter().any(|kind| pythons.iter().any(|it| is_chosen(it, &format!("{kind}_{arch}"))))
        };
        if self.archs.trim().is_empty() {
            let named = |arch: &&str| self.build.contains(arch) && !chooses(Platform::HOST.arch());
            let has_image = |arch: &&str| self.imaged.iter().any(|it| it.ends_with(arch));
            archs.extend(
                ARCHS.into_iter().filter(|it| *it == Platform::HOST.arch() || named(it) || has_image(it)),
            );
        }
        archs.sort_by_key(|it| *it != Platform::HOST.arch());
        let platforms = archs.into_iter().flat_map(|arch| LIBRARIES.map(|it| (arch, format!("{it}_{arch}"))));
        // musl's builds need an image, so a wildcard alone does not choose them.
        let (made, others): (Vec<_>, Vec<_>) = platforms.partition(|(arch, platform)| {
            let is_asked_for =
                platform.starts_with("many") || self.build.contains("musl") || self.imaged.contains(platform);
            is_asked_for && Platform::ALL.iter().any(|it| it.arch() == *arch)
        });
        let has_any = |platform: &str| pythons.iter().any(|python| is_chosen(python, platform));
        let mut left_out = Vec::from_iter(others.into_iter().map(|it| it.1).filter(|it| has_any(it)));
        let systems = OTHER_SYSTEMS.iter().filter(|(_, platforms)| platforms.iter().any(|it| has_any(it)));
        let interpreters =
            OTHER_PYTHONS.iter().filter(|(group, _, python)| is_enabled(group) && is_chosen(python, &own));
        left_out.extend(systems.map(|it| it.0).chain(interpreters.map(|it| it.1)).map(str::to_owned));
        left_out.dedup();

        let all =
            made.iter().flat_map(|(arch, platform)| pythons.iter().map(move |abi| (*abi, *arch, platform)));
        let targets = Vec::from_iter(all.filter(|(abi, _, platform)| is_chosen(abi, platform)).map(
            |(abi, arch, platform)| {
                let free = abi.ends_with('t').then(|| "python-freethreading".to_owned());
                let conda = [format!("python=3.{}", minor(abi))].into_iter().chain(free).collect();
                Target {
                    identifier: format!("{abi}-{platform}"),
                    abi,
                    platform: platform.clone(),
                    arch,
                    conda,
                }
            },
        ));
        if targets.is_empty() {
            let mut problem =
                problem!("{:?} in {} chooses no build that engine can make", self.build, self.place).hint(
                    format!(
                        "it makes manylinux and musllinux builds for x86_64 and aarch64, of {}",
                        PYTHONS.join(", ")
                    ),
                );
            problem
                .hints
                .extend(self.requires_python.iter().map(|it| format!("the project requires Python {it}")));
            problem.hints.extend((!self.skip.is_empty()).then(|| format!("`skip` is {:?}", self.skip)));
            problem.hints.extend(made.is_empty().then(|| format!("`archs` is {:?}", self.archs)));
            bail!(problem);
        }
        Ok((targets, left_out))
    }

    fn archs(&self) -> Result<Vec<&'static str>> {
        let mut all = Vec::new();
        for word in self.archs.split([' ', ',', '\n', '\t']).filter(|it| !it.is_empty()) {
            match (word, ARCHS.iter().find(|it| **it == word)) {
                (_, Some(arch)) => all.push(*arch),
                ("auto" | "auto64" | "native", _) => all.push(Platform::HOST.arch()),
                ("auto32", _) => all.push(if Platform::HOST.arch() == "x86_64" { "i686" } else { "armv7l" }),
                ("all", _) => all.extend(ARCHS),
                _ => bail!(problem!("{word:?} in `archs` is no processor of Linux").suggest(word, ARCHS)),
            }
        }
        Ok(ARCHS.into_iter().filter(|it| all.contains(it)).collect())
    }
}

fn minor(python: &str) -> u64 {
    python[3..]
        .split(|it: char| !it.is_ascii_digit())
        .next()
        .and_then(|it| it.parse().ok())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_are_chosen_by_patterns_groups_and_the_range_of_pythons() {
        for (build, skip, enable, range, made, left_out) in [
            ("*", "*musl* *-win*", "", ">=3.13", "cp313 cp314 cp314t cp315 cp315t", "macOS"),
            ("cp3{9..11}-many*", "", "", ">=3.9.2", "cp39 cp310 cp311", ""),
            (
                "cp313{,t}-*x* pp*",
                "*mac* *musl*",
                "pypy cpython-freethreading",
                ">=3",
                "cp313 cp313t",
                "PyPy",
            ),
            ("cp38-many* cp31[!0-4]-many*", "*t-*", "", ">=3", "cp38 cp315", ""),
        ] {
            let [build, skip, enable, archs, place] = [build, skip, enable, "auto", ""].map(str::to_owned);
            let choice = Choice {
                build,
                skip,
                enable,
                archs,
                imaged: Vec::new(),
                requires_python: range.parse().ok(),
                place,
            };
            let (targets, others) = choice.targets().unwrap();
            assert_eq!(Vec::from_iter(targets.iter().map(|it| it.abi)).join(" "), made);
            assert_eq!(others.join(" "), left_out);
        }
        for (builds, imaged, made) in [
            ("cp312-*", "", "manylinux_x86_64"),
            ("cp312-*", "musllinux_x86_64", "manylinux_x86_64 musllinux_x86_64"),
            ("cp312-*aarch64 cp312-musl*", "", "musllinux_x86_64 manylinux_aarch64 musllinux_aarch64"),
        ] {
            let (targets, _) =
                Choice::of_patterns(&[builds.into()], None, &[imaged.into()]).unwrap().targets().unwrap();
            let found = Vec::from_iter(targets.iter().map(|it| &*it.platform)).join(" ");
            assert!(found == made || Platform::HOST != Platform::X86_64, "{builds}: {found}");
        }
        for (pattern, fault) in [("cp312-*s390x", "chooses no build"), ("cp31[", "is no pattern")] {
            let error = Choice::of_patterns(&["cp312-*".into(), pattern.into()], None, &[]).err().unwrap();
            assert!(error.to_string().contains(fault), "{error}");
        }
    }
}
