//! Finds the user's AWS credentials, in the order in which AWS's own tools look.
//!
//! A source that the settings name and that fails is an error, and never a reason to try the next. No metadata
//! service is asked unless the settings name it.

use std::io::{Read, Seek};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine_base::{Cancel, Host, Problem, problem, text};
use reqwest::Method;
use reqwest::header::HeaderMap;
use rusty_s3::Credentials;
use serde::Deserialize;

use super::sts::{Role, Sts};
use super::{Profile, variable};
use crate::net::retry::{Fault, retrying};
use crate::net::{Client, Settings};

/// The process may wait for the user to touch a key.
const PROCESS_TIMEOUT: Duration = Duration::from_secs(60);
/// Temporary credentials have five minutes left at least.
const REFRESH: Duration = Duration::from_secs(240);
const LONGEST_CHAIN: usize = 8;
const LARGEST_ANSWER: usize = 1 << 20;
const NAMES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// Where ECS and EC2 have their services.
const TASK_SERVICE: &str = "http://169.254.170.2";
const INSTANCE_SERVICE: &str = "http://169.254.169.254";

/// `None` if the user has none.
type Found = Option<Credentials>;

pub(in super::super) struct Keys {
    profile: Profile,
    sts: Sts,
    /// For metadata services, which lie behind no proxy.
    near: Client<'static>,
    cancel: Arc<Cancel>,
    last: Mutex<Option<(Instant, Result<Found, Problem>)>>,
}

/// As a process or a metadata service gives them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    access_key_id: String,
    secret_access_key: String,
    #[serde(alias = "Token")]
    session_token: Option<String>,
}

impl Keys {
    /// `settings` are those for AWS's servers.
    pub fn new(profile: Profile, region: &str, settings: Settings, cancel: &Arc<Cancel>) -> Result<Self> {
        let client =
            |host, settings| Client::new(host, cancel.clone(), false, settings).for_cache(LARGEST_ANSWER);
        let plain = Host::new([], profile.host.folder().to_owned());
        let near = client(&plain, Settings { timeout: settings.timeout, ..Settings::default() });
        let sts = Sts::new(client(&profile.host, settings), profile.endpoint("sts")?, region);
        Ok(Self { profile, sts, near, cancel: cancel.clone(), last: None.into() })
    }

    pub fn get(&self) -> Result<Found> {
        // Held throughout, so that many threads ask once.
        let mut last = self.last.lock().unwrap();
        last.take_if(|(time, _)| time.elapsed() > REFRESH);
        Ok(last
            .get_or_insert_with(|| (Instant::now(), self.find().map_err(|it| Problem::of(&it))))
            .1
            .clone()?)
    }

    fn variable(&self, name: &str) -> Option<String> {
        variable(&self.profile.host, name)
    }

    fn find(&self) -> Result<Found> {
        let profile = &self.profile;
        if !profile.is_chosen
            && let Some(found) = self.in_variables()?
        {
            return Ok(Some(found));
        }
        if let Some(file) = self.variable("AWS_WEB_IDENTITY_TOKEN_FILE")
            && !profile.is_chosen
            && !profile.values.contains_key("role_arn")
        {
            let arn = self
                .variable("AWS_ROLE_ARN")
                .context("AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not")?;
            let role = Role { arn: &arn, session: self.variable("AWS_ROLE_SESSION_NAME"), external_id: None };
            return self.sts.assume_as_web_identity(&role, &self.read(&file)?, &self.cancel).map(Some);
        }
        if let Some(found) = self.of_profile(profile, 0)? {
            return Ok(Some(found));
        }
        match self.of_container()? {
            None if self.instance_service().is_some() => self.of_instance().map(Some),
            found => Ok(found),
        }
    }

    fn in_variables(&self) -> Result<Found> {
        keys(NAMES.map(|name| self.variable(name)), "the AWS variables")
    }

    fn read(&self, file: &str) -> Result<String> {
        let host = &self.profile.host;
        Ok(text::read(&host.path(host.folder(), file))?.trim().to_owned())
    }

    /// `depth` counts the profiles that have led to it as their `source_profile`.
    fn of_profile(&self, profile: &Profile, depth: usize) -> Result<Found> {
        let (place, value) =
            (format!("the AWS profile `{}`", profile.name), |key: &str| profile.values.get(key));
        if profile.is_missing {
            bail!(problem!("{place} does not exist").hint("add it to ~/.aws/config, or name another"));
        } else if depth > LONGEST_CHAIN {
            bail!(problem!("{place} leads back to itself").hint("change its `source_profile`"));
        } else if ["mfa_serial", "sso_session", "sso_start_url", "login_session"]
            .into_iter()
            .any(|it| value(it).is_some())
            && (value("role_arn").is_some() || value("mfa_serial").is_none())
        {
            bail!(problem!("{place} needs you to sign in, which engine leaves to the AWS CLI").hint(format!(
                "use a second profile, with `credential_process = aws configure export-credentials --profile {}`",
                profile.name
            )));
        }
        let own = keys(NAMES.map(|name| value(&name.to_lowercase()).cloned()), &place)?;
        let Some(arn) = value("role_arn").filter(|_| depth == 0 || own.is_none()) else {
            let (None, Some(line)) = (&own, value("credential_process")) else { return Ok(own) };
            return Ok(Some(self.run(line).map_err(|error| {
                problem!("the `credential_process` of {place} failed: {error}")
                    .hint("run it yourself to see why")
            })?));
        };
        let role = Role {
            arn,
            session: value("role_session_name").cloned(),
            external_id: value("external_id").cloned(),
        };
        if let Some(file) = value("web_identity_token_file") {
            return self.sts.assume_as_web_identity(&role, &self.read(file)?, &self.cancel).map(Some);
        }
        let source = match (value("source_profile"), value("credential_source").map(String::as_str)) {
            (Some(name), None) => {
                self.of_profile(&Profile::read(&profile.host, Some(name.clone())), depth + 1)?
            }
            (None, Some("Environment")) => self.in_variables()?,
            (None, Some("EcsContainer")) => self.of_container()?,
            (None, Some("Ec2InstanceMetadata")) => Some(self.of_instance()?),
            _ => None,
        };
        let source = source.ok_or_else(|| {
            problem!("{place} has a role, but no credentials to assume it with")
                .hint("give it one of `source_profile`, `credential_source` and `web_identity_token_file`")
        })?;
        self.sts.assume(&role, &source, &self.cancel).map(Some)
    }

    /// Of an ECS task, a CodeBuild job or an EKS pod.
    fn of_container(&self) -> Result<Found> {
        let relative =
            self.variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|it| format!("{TASK_SERVICE}{it}"));
        let Some(url) = relative.or(self.variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) else {
            return Ok(None);
        };
        let token =
            self.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").map(|it| self.read(&it)).transpose()?;
        let token = token.or(self.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
        let answer = self.ask(Method::GET, &url, token.as_deref().map(|it| ("authorization", it)));
        answer
            .and_then(|it| parse(it.as_bytes()))
            .map(Some)
            .context("cannot get the container's AWS credentials")
    }

    fn instance_service(&self) -> Option<String> {
        let is_off =
            self.variable("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        self.profile
            .setting(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"], "ec2_metadata_service_endpoint")
            .filter(|_| !is_off)
    }

    fn of_instance(&self) -> Result<Credentials> {
        let service = self.instance_service().unwrap_or(INSTANCE_SERVICE.to_owned());
        let url = |path: &str| format!("{}/latest/{path}", service.trim_end_matches('/'));
        let attempt = || {
            let token = self.ask(
                Method::PUT,
                &url("api/token"),
                Some(("x-aws-ec2-metadata-token-ttl-seconds", "60")),
            )?;
            let (header, roles) =
                (("x-aws-ec2-metadata-token", token.as_str()), "meta-data/iam/security-credentials/");
            let get = |path: &str| self.ask(Method::GET, &url(path), Some(header));
            parse(get(&format!("{roles}{}", get(roles)?))?.as_bytes())
        };
        attempt().context("cannot get the AWS credentials of this instance's role")
    }

    fn ask(&self, method: Method, url: &str, header: Option<(&'static str, &str)>) -> Result<String> {
        let (url, mut headers) = (url.parse().context("its address is not valid")?, HeaderMap::new());
        if let Some((name, value)) = header {
            headers.insert(name, value.parse().context("its token is not valid in a header")?);
        }
        retrying(&self.cancel, || match self.near.send(&method, &url, headers.clone(), &[])? {
            reply if reply.status.is_success() => Ok(text::lossy(&reply.body).trim().to_owned()),
            reply => Err(Fault::Lasting(problem!("its service answered {}", reply.status))),
        })
    }

    /// Nothing that it prints is shown, since that may be a secret.
    fn run(&self, line: &str) -> Result<Credentials> {
        let (mut output, began) = (tempfile::tempfile()?, Instant::now());
        let mut command = self.profile.host.command("/bin/sh");
        let mut child =
            command.args(["-c", line]).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if self.cancel.sleep(Duration::from_millis(10)).is_err() || began.elapsed() > PROCESS_TIMEOUT {
                let _ = child.kill();
                child.wait()?;
                bail!("it did not end in {} s", began.elapsed().as_secs());
            }
        };
        if !status.success() {
            bail!("it ended with {status}");
        }
        output.rewind()?;
        parse(std::io::BufReader::new(output.take(LARGEST_ANSWER as u64)))
    }
}

fn parse(json: impl Read) -> Result<Credentials> {
    let printed: Printed =
        serde_json::from_reader(json).ok().context("it gave no JSON with AccessKeyId and SecretAccessKey")?;
    Ok(Credentials::new_with_token(
        printed.access_key_id,
        printed.secret_access_key,
        printed.session_token.unwrap_or_default(),
    ))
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
