//! The user's AWS settings, from variables and profile files. No metadata service is ever asked.

use std::collections::HashMap;
use std::io::{Read, Seek};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Host, problem, text};
use rusty_s3::Credentials;
use serde::Deserialize;

/// The process may wait for the user to touch a key.
const PROCESS_TIMEOUT: Duration = Duration::from_secs(60);
/// Temporary credentials last 15 minutes at least.
const REFRESH: Duration = Duration::from_secs(300);

pub(super) struct Profile {
    host: Host,
    name: String,
    /// Whether the cache's address names it, which puts it before the keys in variables.
    is_chosen: bool,
    is_missing: bool,
    values: HashMap<String, String>,
    printed: Mutex<Option<(Instant, Result<Credentials, engine_base::Problem>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
}

fn variable(host: &Host, name: &str) -> Option<String> {
    Some(host.variable(name)?.to_string_lossy().trim().to_owned())
}

/// A section's values, less those nested under another, or `None` if there is no such section.
fn section(text: &str, titles: &[&str]) -> Option<HashMap<String, String>> {
    let mut sections = text::ini(text, &['='], true);
    sections.retain(|(title, _)| {
        titles.iter().any(|it| title.replace('"', "").split_whitespace().eq(it.split_whitespace()))
    });
    let mut found = (!sections.is_empty()).then(HashMap::new)?;
    for (key, value) in sections.into_iter().flat_map(|(_, settings)| settings) {
        let Some(value) = value.filter(|it| !it.is_empty() && !it.starts_with('\n')) else { continue };
        // Under a value, a deeper line is only untidy.
        for (key, value) in format!("{key}={value}").lines().filter_map(|line| line.split_once('=')) {
            found.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    Some(found)
}

impl Profile {
    pub fn read(host: &Host, chosen: Option<String>) -> Self {
        let is_chosen = chosen.is_some();
        let name = chosen.or_else(|| variable(host, "AWS_PROFILE")).unwrap_or_else(|| "default".into());
        let file = |setting: &str, usual: &str, titles: &[&str]| {
            let path = host.path(host.folder(), variable(host, setting).as_deref().unwrap_or(usual));
            section(&text::lossy(&std::fs::read(path).ok()?), titles)
        };
        let title = format!("profile {name}");
        let titles = if name == "default" { vec![title.as_str(), "default"] } else { vec![title.as_str()] };
        let files = [
            file("AWS_CONFIG_FILE", "~/.aws/config", &titles),
            file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", &[&name]),
        ];
        let is_missing = name != "default" && files.iter().all(Option::is_none);
        let values = files.into_iter().flatten().flatten().collect();
        Self { host: host.clone(), name, is_chosen, is_missing, values, printed: None.into() }
    }

    /// The first of these variables, else the profile's value.
    pub fn setting(&self, variables: &[&str], key: &str) -> Option<String> {
        variables.iter().find_map(|name| variable(&self.host, name)).or_else(|| self.values.get(key).cloned())
    }

    /// `None` if the user has none.
    pub fn credentials(&self, cancel: &Cancel) -> Result<Option<Credentials>> {
        let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        if !self.is_chosen
            && let Some(found) = keys(names.map(|name| variable(&self.host, name)), "the AWS variables")?
        {
            return Ok(Some(found));
        }
        let place = format!("the AWS profile `{}`", self.name);
        if self.is_missing {
            bail!(problem!("{place} does not exist").hint("add it to ~/.aws/config, or name another"));
        }
        if ["role_arn", "sso_session", "sso_start_url", "login_session"]
            .iter()
            .any(|key| self.values.contains_key(*key))
        {
            bail!(problem!("{place} uses a role or a sign-in, which engine leaves to the AWS CLI").hint(format!(
                "use a second profile, with `credential_process = aws configure export-credentials --profile {}`",
                self.name
            )));
        }
        if let Some(found) = keys(names.map(|name| self.values.get(&name.to_lowercase()).cloned()), &place)? {
            return Ok(Some(found));
        }
        let Some(command) = self.values.get("credential_process") else { return Ok(None) };
        // Held throughout, so that many threads run it once.
        let mut printed = self.printed.lock().unwrap();
        printed.take_if(|(time, _)| time.elapsed() > REFRESH);
        let (_, outcome) = printed.get_or_insert_with(|| {
            let outcome = self.run(command, cancel).map_err(|error| {
                problem!("the `credential_process` of {place} failed: {error}")
                    .hint("run it yourself to see why")
            });
            (Instant::now(), outcome)
        });
        Ok(Some(outcome.clone()?))
    }

    /// Nothing that it prints is shown, since that may be a secret.
    fn run(&self, line: &str, cancel: &Cancel) -> Result<Credentials> {
        let (mut output, began) = (tempfile::tempfile()?, Instant::now());
        let mut command = self.host.command("/bin/sh");
        let mut child =
            command.args(["-c", line]).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if cancel.sleep(Duration::from_millis(10)).is_err() || began.elapsed() > PROCESS_TIMEOUT {
                let _ = child.kill();
                child.wait()?;
                bail!("it did not end in {} s", began.elapsed().as_secs());
            }
        };
        if !status.success() {
            bail!("it ended with {status}");
        }
        output.rewind()?;
        let printed: Printed = serde_json::from_reader(std::io::BufReader::new(output.take(1 << 20)))
            .ok()
            .context("it printed no JSON with AccessKeyId and SecretAccessKey")?;
        let token = printed.session_token.unwrap_or_default();
        Ok(Credentials::new_with_token(printed.access_key_id, printed.secret_access_key, token))
    }
}

fn keys([id, secret, token]: [Option<String>; 3], place: &str) -> Result<Option<Credentials>> {
    match (id, secret) {
        // An empty token is left out of a signature.
        (Some(id), Some(secret)) => {
            Ok(Some(Credentials::new_with_token(id, secret, token.unwrap_or_default())))
        }
        (None, None) => Ok(None),
        _ => bail!(
            problem!("there is only half of a key in {place}")
                .hint("give both the access key's ID and its secret")
        ),
    }
}
