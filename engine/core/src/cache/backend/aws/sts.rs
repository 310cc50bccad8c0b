//! Trades credentials, or a web identity's token, for those of a role, at AWS's Security Token Service.

use std::time::SystemTime;

use anyhow::{Context, Result};
use engine_base::{Cancel, problem};
use reqwest::Method;
use reqwest::header::HeaderMap;
use ring::{digest, hmac};
use rusty_s3::Credentials;
use url::{Position, Url, form_urlencoded};

use super::{element, own_address};
use crate::net::Client;
use crate::net::retry::{Fault, retrying};

pub(super) struct Sts {
    client: Client<'static>,
    address: String,
    region: String,
}

pub(super) struct Role<'a> {
    pub arn: &'a str,
    pub session: Option<String>,
    pub external_id: Option<String>,
}

impl Sts {
    /// Without an address, it is AWS's own.
    pub fn new(client: Client<'static>, address: Option<String>, region: &str) -> Self {
        Self {
            client,
            address: address.unwrap_or_else(|| own_address("sts", region)),
            region: region.to_owned(),
        }
    }

    pub fn assume(&self, role: &Role, source: &Credentials, cancel: &Cancel) -> Result<Credentials> {
        let external = role.external_id.as_deref().map(|it| ("ExternalId", it));
        self.ask("AssumeRole", role, external, Some(source), cancel)
    }

    pub fn assume_as_web_identity(&self, role: &Role, token: &str, cancel: &Cancel) -> Result<Credentials> {
        self.ask("AssumeRoleWithWebIdentity", role, Some(("WebIdentityToken", token)), None, cancel)
    }

    fn ask(
        &self,
        action: &str,
        role: &Role,
        more: Option<(&str, &str)>,
        signer: Option<&Credentials>,
        cancel: &Cancel,
    ) -> Result<Credentials> {
        let session = role.session.as_deref().unwrap_or("engine");
        let fields = [
            ("Action", action),
            ("Version", "2011-06-15"),
            ("RoleArn", role.arn),
            ("RoleSessionName", session),
        ];
        let body =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).extend_pairs(more).finish();
        let attempt = || {
            let url: Url = self.address.parse().context("the address of STS is not valid")?;
            let mut headers = signer.map(|it| self.sign(&url, &body, it)).transpose()?.unwrap_or_default();
            headers.insert("content-type", "application/x-www-form-urlencoded".parse()?);
            let reply = self.client.send(&Method::POST, &url, headers, body.as_bytes())?;
            let field = |tag| element(&reply.body, tag);
            if let [Some(id), Some(secret), Some(token)] =
                ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(field)
            {
                return Ok(Credentials::new_with_token(id, secret, token));
            }
            // Its message may repeat the request.
            let code = field("Code")
                .filter(|it| it.len() < 64 && it.chars().all(char::is_alphanumeric))
                .unwrap_or_default();
            let problem = problem!("STS answered {} {code}", reply.status);
            Err(
                match reply.status.is_server_error()
                    || ["Throttling", "IDPCommunicationError"].contains(&code)
                {
                    true => Fault::Passing(problem, None),
                    false => Fault::Lasting(problem.hint("check the role's name and its trust policy")),
                },
            )
        };
        retrying(cancel, attempt).with_context(|| format!("cannot assume the role {}", role.arn))
    }

    /// The headers of Signature Version 4. The library for S3 signs only for that service.
    fn sign(&self, url: &Url, body: &str, signer: &Credentials) -> Result<HeaderMap> {
        let hash = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
        let mac = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
        let scope = format!("{}/{}/sts/aws4_request", &time[..8], self.region);
        let mut signed =
            vec![("host", &url[Position::BeforeHost..Position::AfterPort]), ("x-amz-date", &time)];
        signed.extend(signer.token().filter(|it| !it.is_empty()).map(|it| ("x-amz-security-token", it)));
        let names = Vec::from_iter(signed.iter().map(|it| it.0)).join(";");
        let lines = String::from_iter(signed.iter().map(|(name, value)| format!("{name}:{value}\n")));
        let request = format!("POST\n{}\n\n{lines}\n{names}\n{}", url.path(), hash(body));
        let key = scope.split('/').fold(format!("AWS4{}", signer.secret()).into_bytes(), mac);
        let signature =
            hex::encode(mac(key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request))));
        let value = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={names}, Signature={signature}",
            signer.key()
        );
        let mut headers = HeaderMap::new();
        for (name, value) in signed.into_iter().skip(1).chain([("authorization", &*value)]) {
            headers.insert(name, value.parse().context("the AWS credentials are not valid in a header")?);
        }
        Ok(headers)
    }
}
