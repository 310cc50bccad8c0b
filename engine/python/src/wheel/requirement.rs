//! Dependency specifiers (PEP 508), as `Requires-Dist` spells them.

use anyhow::Result;
use pep508_rs::VersionOrUrl;

use super::field::{Field, breaks_line};

/// Both halves stay as the user wrote them. The parser's own form of a marker is simplified, and
/// leaves out comparisons that it thinks odd, so it does not always mean the same to pip.
pub(super) struct Requirement {
    package: String,
    marker: Option<String>,
}

impl Requirement {
    pub fn of(field: &Field) -> Result<Self> {
        Ok(Self::parse(field.text()?).map_err(|fault| field.problem(fault))?)
    }

    /// The error goes on from the name of the place: "is …, which is not a requirement".
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let fault = |cause: &str| format!("is {text:?}, which is not a requirement: {cause}");
        if text.contains(breaks_line) {
            return Err(fault("it must be one line"));
        }
        let parsed = crate::requirement::parse(text).map_err(|cause| fault(&cause))?;
        let is_address = matches!(parsed.version_or_url, Some(VersionOrUrl::Url(_)));
        // An address may hold semicolons, so there the marker's comes after white space.
        let start = text
            .match_indices(';')
            .map(|(at, _)| at)
            .find(|at| !is_address || text[..*at].ends_with([' ', '\t']));
        let (package, marker) = start.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
        Ok(Self { package: package.trim().into(), marker: marker.map(|marker| marker.trim().into()) })
    }

    pub fn header(&self, extra: Option<&str>) -> String {
        let package = &self.package;
        match (&self.marker, extra) {
            (None, None) => package.clone(),
            (Some(marker), None) => format!("{package} ; {marker}"),
            (None, Some(extra)) => format!("{package} ; extra == \"{extra}\""),
            (Some(marker), Some(extra)) => format!("{package} ; ({marker}) and extra == \"{extra}\""),
        }
    }
}
