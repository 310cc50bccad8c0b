//! A registry's login, as `docker login` has kept it.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use engine_base::{Host, problem, text};
use serde::Deserialize;

/// The user's name in the place of which a login has a token for OAuth 2.
pub(super) const TOKEN: &str = "<token>";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    auths: BTreeMap<String, Kept>,
    creds_store: Option<String>,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kept {
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

/// The user's name and the password. `names` are the registry's host, in each spelling.
pub(super) fn find(host: &Host, names: &[&str]) -> Result<Option<(String, String)>> {
    let folder = host.variable("DOCKER_CONFIG").unwrap_or("~/.docker".as_ref());
    let path = host.path(host.folder(), folder).join("config.json");
    if !path.exists() {
        return Ok(None);
    }
    let settings: Settings = serde_json::from_str(&text::read(&path)?).map_err(|error| {
        // The library's message may quote a password.
        problem!("{}:{} is not as Docker writes it", path.display(), error.line())
            .hint("mend it, or log in again")
            .misuse()
    })?;
    // A key may be a whole address.
    let is_meant = |key: &str| {
        key.split("://").last().and_then(|it| it.split('/').next()).is_some_and(|it| names.contains(&it))
    };
    let (own, kept) = (
        settings.cred_helpers.iter().find(|it| is_meant(it.0)),
        settings.auths.iter().find(|it| is_meant(it.0)),
    );
    if let Some(helper) = own.map(|it| it.1).or(settings.creds_store.as_ref()).filter(|it| !it.is_empty()) {
        let server = own.map(|it| it.0).or(kept.map(|it| it.0)).map_or(names[0], String::as_str);
        return ask(host, &format!("docker-credential-{helper}"), server);
    }
    let Some((_, kept)) = kept else { return Ok(None) };
    if !kept.identitytoken.is_empty() {
        return Ok(Some((TOKEN.to_owned(), kept.identitytoken.clone())));
    }
    let pair = BASE64
        .decode(&kept.auth)
        .ok()
        .with_context(|| format!("a login in {} is not base64", path.display()))?;
    Ok(text::lossy(&pair).split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned())))
}

fn ask(host: &Host, program: &str, server: &str) -> Result<Option<(String, String)>> {
    let mut command = host.command(program);
    let started =
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| {
        problem!("cannot run `{program}`, which Docker's settings name: {error}")
            .hint("put it on PATH")
            .misuse()
    })?;
    // One that does not read says why below.
    let _ = child.stdin.take().map(|mut input| input.write_all(server.as_bytes()));
    let done = child.wait_with_output()?;
    if done.status.success() {
        let answer: Answer = serde_json::from_slice(&done.stdout)
            .ok()
            .with_context(|| format!("`{program}` gave no login"))?;
        return Ok(Some((answer.username, answer.secret)));
    }
    let said = text::lossy(&[done.stdout, done.stderr].concat());
    // The protocol has no other sign of it.
    if said.contains("credentials not found") {
        return Ok(None);
    }
    bail!("`{program}` failed: {}", said.trim())
}
