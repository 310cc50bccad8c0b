//! A cache in an S3 bucket. Requests are signed in their addresses, so no address is ever shown.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use engine_base::{Cancel, Host, Problem, problem};
use md5::{Digest, Md5};
use reqwest::Method;
use reqwest::header::HeaderMap;
use rusty_s3::{Bucket, S3Action, UrlStyle};
use url::Url;

use super::aws::{self, Keys, Profile};
use super::{Backend, LARGEST_FILE, Opened, PROBE, http, probe};
use crate::net::retry::Fault;
use crate::net::{Client, Endpoint, Reply, address};

/// How long a signature holds, which is also how far this machine's clock may be behind.
const VALID: Duration = Duration::from_secs(900);

struct S3 {
    client: Client<'static>,
    keys: Keys,
    /// `None` for AWS itself.
    server: Option<Url>,
    /// Whether the user wants the bucket in the server's name.
    is_virtual: Option<bool>,
    /// Replaced when the server names another region.
    bucket: Mutex<Bucket>,
    /// Empty, or ending with a slash.
    prefix: String,
    headers: HeaderMap,
    /// Whether it lets us read, as the first file that was there or else [`PROBE`] has shown.
    lets_us_read: OnceLock<bool>,
    has_probe: OnceLock<()>,
}

pub(super) fn open(url: &Url, endpoint: &Endpoint, host: &Host, interrupt: &Arc<Cancel>) -> Result<Opened> {
    let refuse = |fault: &str| {
        problem!("an s3: cache address {fault}")
            .hint("write s3://BUCKET/PREFIX?region=REGION&endpoint=URL&profile=NAME&style=virtual, where all but the bucket is optional")
    };
    if url.authority().contains(['@', ':']) {
        bail!(refuse("has a login or a port").hint("keys go in the AWS variables or in ~/.aws/credentials"));
    }
    let (mut region, mut server, mut profile, mut style) = (None, None, None, None);
    for (key, value) in url.query_pairs() {
        *match &*key {
            "region" => &mut region,
            "endpoint" => &mut server,
            "profile" => &mut profile,
            "style" => &mut style,
            _ => bail!(refuse("has an unknown setting")),
        } = Some(value.into_owned());
    }
    let profile = Profile::read(host, profile);
    let region = region.or_else(|| profile.region()).unwrap_or(aws::USUAL_REGION.to_owned());
    if !is_region(&region) {
        bail!(problem!("{region:?} is not the name of a region").hint(
            "correct `region` in the cache's address or in the AWS profile, or AWS_REGION; a comment needs a line of its own"
        ));
    }
    let is_virtual = match style.or_else(|| profile.setting(&[], "s3.addressing_style")).as_deref() {
        None | Some("auto") => None,
        Some("virtual") => Some(true),
        Some("path") => Some(false),
        Some(_) => bail!(refuse(
            "has a style, or a profile with an `addressing_style`, other than virtual, path and auto"
        )),
    };
    let server = server.map_or_else(|| profile.endpoint("s3"), |it| Ok(Some(it)))?;
    let server = server.map(|text| if text.contains("://") { text } else { format!("https://{text}") });
    let server =
        server.map(|text| text.parse::<Url>()).transpose().map_err(|_| refuse("has no valid endpoint"))?;
    let bucket = bucket(server.as_ref(), is_virtual, url.host_str().unwrap_or_default(), &region);
    let bucket = bucket.ok_or_else(|| refuse("has no valid bucket or endpoint"))?;

    let mut name = address::shown(url).trim_end_matches('/').to_owned();
    if let Some(server) = &server {
        name += &format!(" at {}", address::shown(server).trim_end_matches('/'));
    }
    let mut settings = http::settings(endpoint);
    if let (None, Some(path)) = (&settings.roots, profile.setting(&["AWS_CA_BUNDLE"], "ca_bundle")) {
        (settings.roots, settings.roots_setting) =
            (Some(host.path(host.folder(), path)), Some("AWS_CA_BUNDLE"));
    }
    let path = address::decode(url.path());
    let backend = S3 {
        keys: Keys::new(profile, &region, settings.clone(), interrupt)?,
        client: Client::new(host, interrupt.clone(), false, settings).for_cache(LARGEST_FILE),
        server,
        is_virtual,
        lets_us_read: OnceLock::new(),
        has_probe: OnceLock::new(),
        bucket: bucket.into(),
        prefix: path.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect(),
        headers: http::own_headers(endpoint, &name)?,
    };
    Ok((name, Box::new(backend)))
}

fn is_word(text: &str) -> bool {
    (1..=255).contains(&text.len())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
}

fn is_region(text: &str) -> bool {
    is_word(text) && !text.contains('.')
}

fn bucket(server: Option<&Url>, is_virtual: Option<bool>, name: &str, region: &str) -> Option<Bucket> {
    if !is_word(name) || !is_region(region) {
        return None;
    }

    let url = server.cloned().or_else(|| aws::own_address("s3", region).parse().ok())?;
    // AWS's certificate does not cover a name with a dot.
    let is_label = !name.contains(|it: char| it == '.' || it == '_' || it.is_ascii_uppercase());
    let style = if is_virtual.unwrap_or(server.is_none() && is_label) {
        UrlStyle::VirtualHost
    } else {
        UrlStyle::Path
    };
    Bucket::new(url, style, name.to_owned(), region.to_owned()).ok()
}

/// One word of an error's XML. The rest is never shown, since it repeats the signed request.
fn field<'a>(reply: &'a Reply, tag: &str) -> Option<&'a str> {
    aws::element(&reply.body, tag).filter(|word| is_word(word))
}

fn sign<'a>(mut action: impl S3Action<'a>, headers: &HeaderMap) -> Url {
    let is_signed = |name: &str| name.starts_with("x-amz-") || name == "content-md5";
    for (name, value) in headers.iter().filter(|(name, _)| is_signed(name.as_str())) {
        action.headers_mut().insert(name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned());
    }
    action.sign(VALID)
}

/// S3 refuses most of its own headers in a read, but needs a customer's encryption key again.
fn is_for_reads(header: &str) -> bool {
    header.strip_prefix("x-amz-").is_none_or(|name| {
        matches!(name, "request-payer" | "expected-bucket-owner")
            || name.starts_with("server-side-encryption-customer-")
    })
}

impl S3 {
    fn send(&self, method: &Method, name: &str, body: &[u8]) -> Result<Reply<'_>, Fault> {
        let used = self.bucket.lock().unwrap().clone();
        let reply = self.send_to(&used, method, name, body)?;
        let region = reply.header("x-amz-bucket-region").or_else(|| field(&reply, "Region"));
        let region =
            region.filter(|it| matches!(reply.status.as_u16(), 301 | 307 | 400) && *it != used.region());
        let Some(right) =
            region.and_then(|it| bucket(self.server.as_ref(), self.is_virtual, used.name(), it))
        else {
            return Ok(reply);
        };
        self.bucket.lock().unwrap().clone_from(&right);
        self.send_to(&right, method, name, body)
    }

    fn send_to(&self, bucket: &Bucket, method: &Method, name: &str, body: &[u8]) -> Result<Reply<'_>, Fault> {
        let (credentials, key) = (self.keys.get()?, format!("{}{name}", self.prefix));
        let mut headers = http::common_headers(method, name);
        let url = if method == Method::PUT {
            headers.extend(self.headers.clone());
            // A bucket with Object Lock takes no write without a checksum, and every server knows this one.
            headers.insert("content-md5", BASE64_STANDARD.encode(Md5::digest(body)).try_into()?);
            sign(bucket.put_object(credentials.as_ref(), &key), &headers)
        } else {
            let own = self.headers.iter().filter(|(name, _)| is_for_reads(name.as_str()));
            headers.extend(own.map(|(name, value)| (name.clone(), value.clone())));
            match method == Method::HEAD {
                true => sign(bucket.head_object(credentials.as_ref(), &key), &headers),
                false => sign(bucket.get_object(credentials.as_ref(), &key), &headers),
            }
        };
        self.client.send(method, &url, headers, body)
    }

    fn remedy(&self) -> &'static str {
        match self.keys.get() {
            Ok(None) => {
                "no AWS credentials were found; set AWS_PROFILE, or for the role of an EC2 instance, AWS_EC2_METADATA_SERVICE_ENDPOINT"
            }
            _ => {
                "check the AWS credentials, this machine's clock, and the rights s3:GetObject and s3:PutObject"
            }
        }
    }

    fn refusal(&self, reply: &Reply) -> Fault {
        let code = field(reply, "Code").unwrap_or_default();
        let problem = problem!("the server answered {}", format!("{} {code}", reply.status).trim_end());
        Fault::Lasting(problem.hint(match (reply.status.as_u16(), code) {
            (_, "RequestTimeout" | "OperationAborted") => {
                return Fault::Passing(problem!("the server answered {code}"), None);
            }
            (_, "NoSuchBucket") => "check the bucket's name, or create it",
            (_, "ExpiredToken" | "InvalidToken") => "renew the AWS credentials",
            (301 | 307, _) | (_, "AuthorizationQueryParametersError") => {
                "check the address's `region` and `endpoint`"
            }
            (401 | 403, _) => self.remedy(),
            _ => return reply.refusal(),
        }))
    }
}

impl Backend for S3 {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let reply = self.send(&Method::GET, name, &[])?;
        // A wrong clock has the same code as a missing right, but not the same message.
        let says = |words: &str| memchr::memmem::find(&reply.body, words.as_bytes()).is_some();
        let is_late = || says("expired") || says("valid yet") || says("yet valid");
        match (reply.status.as_u16(), field(&reply, "Code")) {
            (200, _) => http::content(reply).inspect(|_| _ = self.lets_us_read.set(true)).map(Some),
            (404, code) if code != Some("NoSuchBucket") => Ok(None),
            // Without s3:ListBucket, that is how S3 says that a key is missing.
            (403, Some("AccessDenied")) if !is_late() => {
                if self.lets_us_read.get().is_none() {
                    let status = self.send(&Method::HEAD, PROBE, &[])?.status;
                    self.lets_us_read.get_or_init(|| status.as_u16() != 403);
                }
                Ok(None)
            }
            _ => Err(self.refusal(&reply)),
        }
    }

    fn size(&self, name: &str) -> Result<Option<u64>, Fault> {
        let reply = self.send(&Method::HEAD, name, &[])?;
        match (reply.status.as_u16(), http::length(&reply)) {
            (200, Some(size)) => Ok(Some(size)),
            // If the credentials are at fault, the write that follows says so.
            (403 | 404, _) => Ok(None),
            // The reply to HEAD has no body to give the reason.
            (..500, _) => Ok(self.get(name)?.map(|bytes| bytes.len() as u64)),
            _ => Err(self.refusal(&reply)),
        }
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        let write = |name, bytes| match self.send(&Method::PUT, name, bytes)? {
            reply if reply.status.is_success() => http::refuse_page(&reply),
            reply => Err(self.refusal(&reply)),
        };
        write(name, bytes)?;
        if self.has_probe.set(()).is_ok() { write(PROBE, &probe()) } else { Ok(()) }
    }

    fn doubt(&self) -> Option<Problem> {
        let problem =
            problem!("the server answers 403 AccessDenied, even for {PROBE}, which each push writes");
        let is_new = "if nothing has been pushed there lately, and you lack s3:ListBucket, the next push ends this warning";
        (self.lets_us_read.get() == Some(&false)).then(|| problem.hint(self.remedy()).hint(is_new))
    }
}
