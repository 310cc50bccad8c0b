//! What the name of a wheel or an sdist says.

use pep440_rs::Version;

use crate::requirement::normalise;

const SDIST_ENDINGS: [&str; 6] = [".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".tar"];

/// Each tag may list several, with dots between them.
pub struct WheelName<'a> {
    pub project: &'a str,
    pub version: &'a str,
    /// Those two, and any build number.
    pub stem: &'a str,
    pub python: &'a str,
    pub abi: &'a str,
    pub platform: &'a str,
}

impl<'a> WheelName<'a> {
    pub fn parse(file: &'a str) -> Option<Self> {
        let [platform, abi, python, stem] = Vec::from_iter(file.strip_suffix(".whl")?.rsplitn(4, '-'))[..]
        else {
            return None;
        };
        let ([project, version] | [project, version, _]) = Vec::from_iter(stem.split('-'))[..] else {
            return None;
        };
        Some(Self { project, version, stem, python, abi, platform })
    }
}

/// The project and the version, as they are spelt.
fn split(file: &str) -> Option<(&str, &str)> {
    if let Some(wheel) = WheelName::parse(file) {
        return Some((wheel.project, wheel.version));
    }
    // Older sdists have dashes in the name, in the version, or in both.
    let stem = SDIST_ENDINGS.iter().find_map(|ending| file.strip_suffix(ending))?;
    let splits = || stem.match_indices('-').map(|(at, _)| (&stem[..at], &stem[at + 1..]));
    let exact = splits().find(|(_, version)| version.parse::<Version>().is_ok());
    exact.or_else(|| splits().find(|(_, rest)| rest.starts_with(|first: char| first.is_ascii_digit())))
}

/// The normalised name of the project that the file belongs to.
pub(crate) fn project_of(file: &str) -> Option<String> {
    let is_plain =
        file.len() <= 255 && file.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-+!".contains(&it));
    normalise(split(file).filter(|_| is_plain)?.0)
}

pub(crate) fn version_of(file: &str) -> Option<Version> {
    split(file)?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_gives_its_project() {
        for (file, project) in [
            ("PyYAML-6.0.1.tar.gz", Some("pyyaml")),
            ("python-dateutil-2.8.2.tar.gz", Some("python-dateutil")),
            ("zope.interface-5.0-1.zip", Some("zope-interface")),
            ("django-2fa-1.0.tar.gz", Some("django-2fa")),
            ("pytz-2004d.tar.bz2", Some("pytz")),
            ("scipy_openblas32-0.3.30+cpu-py3-none-any.whl", Some("scipy-openblas32")),
            ("a-1.whl", None),
            ("-1.0.zip", None),
            ("a.tar.gz", None),
            ("../a-1.0.tar.gz", None),
        ] {
            assert_eq!(project_of(file).as_deref(), project, "{file}");
        }
    }

    #[test]
    fn it_gives_its_version_too() {
        for (file, version) in [
            ("a-1.0.tgz", "1.0"),
            ("zope.interface-5.0-1.zip", "5.0.post1"),
            ("a.tarpit-2.tar.gz", "2"),
            ("a-3+cpu-7-py3-none-any.whl", "3+cpu"),
        ] {
            assert_eq!(version_of(file).unwrap().to_string(), version);
        }
    }
}
