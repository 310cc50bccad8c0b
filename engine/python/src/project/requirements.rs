//! A project's build requirements, and how the definition's own change them.

use anyhow::{Context, Result};
use pep508_rs::{MarkerTree, VersionOrUrl};
use serde::Deserialize;

use crate::requirement::{check, normalise, parse, split_name};

/// What `driver.py requires` writes.
#[derive(Deserialize)]
struct Answer {
    requires: Vec<String>,
    /// Names and versions. Of two with one name, Python imports the first.
    installed: Vec<(String, String)>,
}

/// It need not be a valid requirement, so that one which is not can be overridden.
pub(super) fn name_of(text: &str) -> Option<String> {
    normalise(split_name(text.trim()).0)
}

/// The project's requirements, where those of the definition's `own` do not apply instead.
fn not_overridden(list: Vec<String>, own: &[String]) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    for text in list {
        let rivals = own.iter().filter(|it| name_of(it) == name_of(&text)).filter_map(|it| parse(it).ok());
        let mut elsewhere = MarkerTree::TRUE;
        rivals.for_each(|rival| elsewhere.and(rival.marker.negate()));
        if elsewhere.is_false() {
            continue;
        }
        check(&text, "the project's build requirements").map_err(|error| {
            engine_base::Problem::of(&error).hint("an item of the same name in `requires` takes its place")
        })?;
        match parse(&text) {
            Ok(mut requirement) if !elsewhere.is_true() => {
                requirement.marker.and(elsewhere);
                kept.extend((!requirement.marker.is_false()).then(|| requirement.to_string()));
            }
            _ => kept.push(text),
        }
    }
    Ok(kept)
}

pub(super) fn merge(list: Vec<String>, own: &[String]) -> Result<Vec<String>> {
    own.iter().try_for_each(|text| check(text, "`requires`"))?;
    Ok([not_overridden(list, own)?, own.to_vec()].concat())
}

/// The requirements that a back end gave, or none if the Python that was asked meets them all.
pub fn unmet(answer: &str, own: &[String]) -> Result<Vec<String>> {
    let Answer { requires, installed } =
        serde_json::from_str(answer).context("cannot read the requirements")?;
    let is_met = |text: &String| {
        let found = installed.iter().find(|(name, _)| normalise(name) == name_of(text));
        let (Ok(wanted), Some(Ok(version))) = (parse(text), found.map(|(_, it)| it.parse())) else {
            return false;
        };
        wanted.extras.is_empty()
            && wanted.version_or_url.is_none_or(
                |it| matches!(it, VersionOrUrl::VersionSpecifier(range) if range.contains(&version)),
            )
    };
    let requires = not_overridden(requires, own)?;
    Ok(if requires.iter().all(is_met) { Vec::new() } else { requires })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owned(list: &[&str]) -> Vec<String> {
        list.iter().map(|it| it.to_string()).collect()
    }

    #[test]
    fn a_requirement_is_overridden_by_name_where_the_marker_holds() {
        let project = owned(&["Py_Thing>=1", "a @ file:a", "numpy>=2", "other"]);
        let own = owned(&["py-thing==0.5", "a", "numpy<2; sys_platform == 'linux'"]);
        let merged = merge(project, &own).unwrap();
        assert_eq!(merged[..2], ["numpy>=2 ; sys_platform != 'linux'", "other"]);
        assert_eq!(merged[2..], own);
    }

    #[test]
    fn dynamic_requirements_count_only_if_one_is_not_installed() {
        let unmet = |requires: &str, own: &[&str]| {
            let answer =
                format!(r#"{{"requires": [{requires}], "installed": [["A_b", "2.0"], ["a-b", "1"]]}}"#);
            unmet(&answer, &owned(own)).unwrap().len()
        };
        assert_eq!(unmet(r#""a.b>=2""#, &[]), 0);
        assert_eq!(unmet(r#""a-b<2""#, &[]), 1);
        assert_eq!(unmet(r#""a-b<2""#, &["a-b"]), 0);
        assert_eq!(unmet(r#""a-b[more]""#, &[]), 1);
        assert_eq!(unmet(r#""a-b", "c""#, &[]), 2);
    }
}
