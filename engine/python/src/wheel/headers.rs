//! Reads the headers of a `METADATA` or `WHEEL` file.

use anyhow::{Result, bail};
use engine_base::problem;
use pep508_rs::{ExtraName, MarkerTree};

use crate::requirement::LINUX;

pub(crate) struct Headers(Vec<(String, String)>);

/// A package that another requires, with the extras that it asks for.
pub(super) type Dependency = (String, Vec<ExtraName>);

impl Headers {
    /// Of a value with several lines, it keeps the first.
    pub fn read(text: &str) -> Self {
        let lines =
            text.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with([' ', '\t']));
        let fields = lines.filter_map(|line| line.split_once(':'));
        Self(fields.map(|(name, value)| (name.to_owned(), value.trim().to_owned())).collect())
    }

    pub fn all<'a>(&'a self, wanted: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.as_str())
    }

    pub fn first(&self, wanted: &str) -> Option<&str> {
        self.all(wanted).next()
    }

    /// What it may require on Linux, with these of its extras.
    pub(super) fn dependencies(&self, extras: &[ExtraName]) -> Vec<Dependency> {
        let linux: MarkerTree = LINUX.parse().expect("it is a marker");
        let all = self.all("Requires-Dist").filter_map(|text| crate::requirement::parse(text).ok());
        all.filter(|it| it.marker.evaluate_extras(extras) && !it.marker.is_disjoint(&linux))
            .map(|it| (it.name.to_string(), it.extras))
            .collect()
    }
}

/// Refuses a wheel whose `WHEEL` file names a format that engine may misread.
pub(crate) fn check_format(about: &str) -> Result<()> {
    let about = Headers::read(about);
    let format = about.first("Wheel-Version").unwrap_or_default();
    if !format.starts_with("1.") {
        let hint = "check the wheel's WHEEL file; a later format needs a newer engine";
        bail!(problem!("its Wheel-Version is `{format}`, and not 1.x").hint(hint));
    }
    Ok(())
}
