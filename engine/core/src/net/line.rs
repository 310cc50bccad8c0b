//! Small, whole requests to one server from many threads. Each ends, however the server behaves.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine_base::{Cancel, Host, problem};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HeaderMap, RETRY_AFTER};
use reqwest::{Body, Method, StatusCode};
use tokio::runtime::Runtime;
use url::Url;

use super::diagnosis::{diagnose, refusal};
use super::retry::Fault;
use super::{Client, Settings, address};

const CANCEL_LATENCY: Duration = Duration::from_millis(50);
/// Routers forget a connection that idles for long, and tell neither end.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// Bytes a second. A request may take one time-out, and what its bytes need at this rate.
const SLOWEST: f64 = 8192.0;
const CHUNK: usize = 64 << 10;

/// It costs nothing until the first request.
pub(crate) struct Line {
    host: Host,
    cancel: Arc<Cancel>,
    settings: Settings,
    timeout: Duration,
    /// A reply's body is cut after it has passed this size.
    limit: usize,
    client: Mutex<Option<reqwest::Client>>,
    last_answer: Mutex<Option<Instant>>,
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok().map(str::trim)
    }

    /// For a status that the caller did not want.
    pub fn refusal(&self) -> Fault {
        // A date, which is the header's other form, gets a short wait: clocks differ too much to go by it.
        refusal(self.status, self.header(RETRY_AFTER).map(|time| time.parse().unwrap_or(2)))
    }
}

/// When bytes last moved, and how many have.
#[derive(Clone)]
struct Pulse(Arc<Mutex<(Instant, usize)>>);

impl Pulse {
    fn beat(&self, bytes: usize) {
        let mut state = self.0.lock().unwrap();
        *state = (Instant::now(), state.1 + bytes);
    }
}

impl Line {
    pub fn new(host: &Host, cancel: &Arc<Cancel>, settings: Settings, limit: usize) -> Self {
        let timeout = Client::new(host, cancel, false, settings.clone()).stall_timeout();
        let (host, cancel, client, last_answer) = (host.clone(), cancel.clone(), None.into(), None.into());
        Self { host, cancel, settings, timeout, limit, client, last_answer }
    }

    /// One request, with no login but what `headers` hold. It follows no redirect.
    pub fn send(&self, method: Method, url: &Url, headers: HeaderMap, body: &[u8]) -> Result<Reply, Fault> {
        let has_body = method == Method::PUT;
        let request = self.client()?.request(method, address::public(url));
        let mut request = request.header(ACCEPT_ENCODING, "identity").headers(headers);
        let began = Instant::now();
        let pulse = Pulse(Arc::new(Mutex::new((began, 0))));
        if has_body {
            request = request.header(CONTENT_LENGTH, body.len()).body(watched(body, pulse.clone()));
        }
        let talk = async {
            let mut response = request.send().await?;
            pulse.beat(0);
            let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
            let size = response.content_length().unwrap_or_default().min(self.limit as u64);
            let mut body = Vec::with_capacity(size as usize);
            while body.len() <= self.limit
                && let Some(chunk) = response.chunk().await?
            {
                pulse.beat(chunk.len());
                body.extend_from_slice(&chunk);
            }
            Ok::<_, reqwest::Error>(Reply { status, headers, body })
        };
        // The end of a large body waits in buffers, where its progress cannot be seen.
        let patience = self.timeout * (1 + (body.len() >> 18).min(3) as u32);
        runtime()?.block_on(async {
            let mut talk = std::pin::pin!(talk);
            loop {
                match tokio::time::timeout(CANCEL_LATENCY, &mut talk).await {
                    Ok(Ok(reply)) => {
                        *self.last_answer.lock().unwrap() = Some(Instant::now());
                        return Ok(reply);
                    }
                    Ok(Err(error)) => return Err(self.broken(error)),
                    Err(_) => self.watch(began, &pulse, patience)?,
                }
            }
        })
    }

    fn watch(&self, began: Instant, pulse: &Pulse, patience: Duration) -> Result<(), Fault> {
        self.cancel.check()?;
        let (last, moved) = *pulse.0.lock().unwrap();
        let problem = if last.elapsed() > patience {
            problem!("the server sent nothing for {} s", patience.as_secs())
        } else if began.elapsed() > patience + Duration::from_secs_f64(moved as f64 / SLOWEST) {
            problem!("the server is too slow: {moved} bytes took {} s", began.elapsed().as_secs())
        } else {
            return Ok(());
        };
        let problem = problem.hint("if it is only slow, raise its `timeout` in the configuration file");
        // One stuck connection is worth another try. A server that answers nobody is not worth another wait.
        Err(match self.last_answer.lock().unwrap().is_some_and(|time| time > began) {
            true => Fault::Passing(problem, None),
            false => Fault::Lasting(problem),
        })
    }

    fn broken(&self, error: reqwest::Error) -> Fault {
        // A server that has answered may be restarting. One that was never there should not delay each run.
        let is_down = error.is_connect() && self.last_answer.lock().unwrap().is_none();
        match diagnose(&error.without_url(), self.timeout) {
            Fault::Passing(problem, _) if is_down && problem.message.contains("refused") => {
                Fault::Lasting(problem)
            }
            fault => fault,
        }
    }

    fn client(&self) -> Result<reqwest::Client> {
        // Held throughout, so that many threads read the TLS roots once.
        let mut client = self.client.lock().unwrap();
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let builder = Client::new(&self.host, &self.cancel, false, self.settings.clone()).builder()?;
        // With a connection for each request, none waits behind another, and a distant server's windows add up.
        let built = builder.http1_only().pool_idle_timeout(LONGEST_IDLE).build();
        Ok(client.insert(built.context("cannot set up the HTTP client")?).clone())
    }
}

/// A body that reports each chunk as the connection takes it.
fn watched(bytes: &[u8], pulse: Pulse) -> Body {
    if bytes.len() <= CHUNK {
        pulse.beat(bytes.len());
        return bytes.to_vec().into();
    }
    let chunks: Vec<_> = bytes.chunks(CHUNK).map(<[u8]>::to_vec).collect();
    let chunks = chunks.into_iter().inspect(move |chunk| pulse.beat(chunk.len()));
    Body::wrap_stream(futures_util::stream::iter(chunks.map(Ok::<_, std::io::Error>)))
}

/// It is never dropped, since that would wait for a name lookup that hangs.
fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let build = || {
        let workers = std::thread::available_parallelism().map_or(1, |count| count.get().min(4));
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_name("http")
            .enable_all()
            .build()
    };
    RUNTIME.get_or_init(build).as_ref().context("cannot start the HTTP client's threads")
}
