//! The user's AWS settings, from variables and profile files, and the `credentials` that they lead to.

mod credentials;
mod sts;

use std::collections::HashMap;

use engine_base::{Host, text};

pub(super) use self::credentials::Keys;

/// How the regions of each other partition start, and its domain.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
];

pub(super) const USUAL_REGION: &str = "us-east-1";

/// A value that is nested under another has a key such as `s3.addressing_style`.
type Values = HashMap<String, String>;

pub(super) struct Profile {
    host: Host,
    name: String,
    /// Whether something other than a variable names it, which puts it before the keys in variables.
    is_chosen: bool,
    is_missing: bool,
    values: Values,
}

/// Where AWS itself has a service.
pub(super) fn own_address(service: &str, region: &str) -> String {
    let domain =
        PARTITIONS.iter().find(|(start, _)| region.starts_with(start)).map_or("amazonaws.com", |it| it.1);
    format!("https://{service}.{region}.{domain}")
}

/// The text of an element of XML that has no others in it.
pub(super) fn element<'a>(xml: &'a [u8], tag: &str) -> Option<&'a str> {
    let (_, rest) = str::from_utf8(xml).ok()?.split_once(&format!("<{tag}>"))?;
    Some(rest.split_once('<')?.0.trim())
}

fn variable(host: &Host, name: &str) -> Option<String> {
    Some(host.variable(name)?.to_string_lossy().trim().to_owned())
}

/// `None` if the file has no section with any of these titles. `setting` is the variable that may name the file.
fn section(host: &Host, (setting, usual): (&str, &str), titles: &[&str]) -> Option<Values> {
    let path = host.path(host.folder(), variable(host, setting).as_deref().unwrap_or(usual));
    let mut sections = text::ini(&text::lossy(&std::fs::read(path).ok()?), &['='], true);
    sections.retain(|(title, _)| {
        titles.iter().any(|it| title.replace('"', "").split_whitespace().eq(it.split_whitespace()))
    });
    let mut found = (!sections.is_empty()).then(HashMap::new)?;
    for (key, value) in sections.into_iter().flat_map(|(_, settings)| settings) {
        let Some(value) = value else { continue };
        // Under a value, a deeper line is only untidy.
        let (outer, lines) = match value.starts_with('\n') {
            true => (format!("{key}."), value),
            false => (String::new(), format!("{key}={value}")),
        };
        for (key, value) in
            lines.lines().filter_map(|line| line.split_once('=')).filter(|it| !it.1.trim().is_empty())
        {
            found.insert(format!("{outer}{}", key.trim()).to_lowercase(), value.trim().to_owned());
        }
    }
    Some(found)
}

const CONFIG: (&str, &str) = ("AWS_CONFIG_FILE", "~/.aws/config");
const CREDENTIALS: (&str, &str) = ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");

impl Profile {
    pub fn read(host: &Host, chosen: Option<String>) -> Self {
        let is_chosen = chosen.is_some();
        let name = chosen.or_else(|| variable(host, "AWS_PROFILE")).unwrap_or_else(|| "default".into());
        let title = format!("profile {name}");
        let titles = if name == "default" { vec![title.as_str(), "default"] } else { vec![title.as_str()] };
        let files = [section(host, CONFIG, &titles), section(host, CREDENTIALS, &[&name])];
        let is_missing = name != "default" && files.iter().all(Option::is_none);
        let values = files.into_iter().flatten().flatten().collect();
        Self { host: host.clone(), name, is_chosen, is_missing, values }
    }

    /// The first of these variables, else the profile's value.
    pub fn setting(&self, variables: &[&str], key: &str) -> Option<String> {
        variables.iter().find_map(|name| variable(&self.host, name)).or_else(|| self.values.get(key).cloned())
    }

    pub fn region(&self) -> Option<String> {
        self.setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region")
    }

    /// The address that the user has given a service, in the place of AWS's own.
    pub fn endpoint(&self, service: &str) -> anyhow::Result<Option<String>> {
        let ignores =
            self.setting(&["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"], "ignore_configured_endpoint_urls");
        if ignores.is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        let services = |name: &String| {
            section(&self.host, CONFIG, &[&format!("services {name}")]).ok_or_else(|| {
                engine_base::problem!(
                    "the AWS profile `{}` names `services = {name}`, which does not exist",
                    self.name
                )
                .hint(format!("add a section `[services {name}]` to ~/.aws/config"))
            })
        };
        let mut services = self.values.get("services").map(services).transpose()?.unwrap_or_default();
        let own = format!("AWS_ENDPOINT_URL_{}", service.to_uppercase());
        let named = [&own, "AWS_ENDPOINT_URL"].into_iter().find_map(|name| variable(&self.host, name));
        Ok(named
            .or(services.remove(&format!("{service}.endpoint_url")))
            .or(self.values.get("endpoint_url").cloned()))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_partition_has_its_domain() {
        for (region, domain) in [
            ("eu-west-1", "amazonaws.com"),
            ("us-gov-west-1", "amazonaws.com"),
            ("cn-north-1", "amazonaws.com.cn"),
            ("eusc-de-east-1", "amazonaws.eu"),
            ("us-isob-east-1", "sc2s.sgov.gov"),
        ] {
            assert_eq!(super::own_address("s3", region), format!("https://s3.{region}.{domain}"));
        }
    }
}
