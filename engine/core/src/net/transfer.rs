//! One try at reading one address: logins, redirects and limits.

use engine_base::problem;
use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, LOCATION};
use url::Url;

use super::retry::Fault;
use super::{Client, Reply, address, netrc};

impl Client<'_> {
    /// A successful reply, whose body is still to be read. `accept` lists the media types wanted.
    pub fn get(&self, url: &Url, accept: &'static str) -> Result<Reply<'_>, Fault> {
        if url.scheme() == "file" {
            return self.open_file(url.clone()).map_err(|error| Fault::Lasting(problem!("{error}")));
        } else if self.offline {
            return Err(offline());
        }
        let reply = self.follow(&Method::GET, url.clone(), &[], |hop| {
            let is_downgraded = url.scheme() == "https" && hop.scheme() == "http";
            let login = if is_downgraded { address::login(hop) } else { netrc::login(&self.host, hop) };
            let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]);
            headers.extend(login.and_then(|it| Some((AUTHORIZATION, secret(&address::basic(&it))?))));
            headers
        })?;
        if matches!(reply.status.as_u16(), 200 | 203) { Ok(reply) } else { Err(reply.refusal()) }
    }

    /// The reply at the end of the redirects. `headers` gives those for each address on the way.
    pub fn follow(
        &self,
        method: &Method,
        mut url: Url,
        body: &[u8],
        headers: impl Fn(&Url) -> HeaderMap,
    ) -> Result<Reply<'_>, Fault> {
        let is_cache = self.cache_limit.is_some();
        let (most, allowed) = if is_cache { (10, "https") } else { (20, "http(s)") };
        for _ in 0..=most {
            let reply = self.send(method, &url, headers(&url), body)?;
            let location = match (reply.status.as_u16(), reply.header(LOCATION)) {
                (301 | 302 | 307 | 308, Some(location)) => location,
                (303, Some(location)) if method.is_safe() => location,
                _ => return Ok(reply),
            };
            let is_allowed = |to: &Url| !is_cache || to.scheme() == "https" || url.scheme() == "http";
            url = address::follow(&url, location).filter(is_allowed).ok_or_else(|| {
                Fault::Lasting(problem!("it redirects to something that is not an {allowed} address"))
            })?;
        }
        Err(Fault::Lasting(problem!("it redirects more than {most} times")))
    }
}

impl Reply<'_> {
    /// Gives `take` each part of the body, and the bytes so far. `most` is a whole number of GiB.
    pub fn pour(
        &mut self,
        most: u64,
        mut take: impl FnMut(&[u8], u64) -> anyhow::Result<()>,
    ) -> Result<u64, Fault> {
        let mut done = 0;
        while done.max(self.length.unwrap_or(0)) <= most {
            let Some(chunk) = self.chunk()? else { return Ok(done) };
            done += chunk.len() as u64;
            take(&chunk, done)?;
        }
        Err(Fault::Lasting(problem!("it is larger than the limit of {} GiB", most >> 30)))
    }
}

/// A header's value that no log shows. `None` if it holds a control character.
pub(crate) fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The fault of a source that `--offline` rules out.
pub fn offline() -> Fault {
    Fault::Lasting(
        problem!("it needs the network, and this run is offline")
            .hint("run once without --offline; the store then keeps the result"),
    )
}
