//! A blocking client of the Remote Execution API, version 2, for shared caches and for executors.
//!
//! It costs nothing until the first request. Each call is one try, unless it says otherwise.

mod actions;
mod blobs;
mod connect;
mod hash;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use engine_base::{Cancel, Host, problem};
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

pub(crate) use self::actions::Wait;
use self::api::capabilities_client::CapabilitiesClient;
pub(crate) use self::blobs::Fetched;
use self::connect::Server;
pub(crate) use self::hash::Function;
use crate::net::Endpoint;
use crate::net::retry::{Fault, retrying};
use crate::net::waiting::{Pulse, runtime, wait};
pub(crate) use bazel_remote_apis::build::bazel::remote::execution::v2 as api;

/// gRPC's usual limit on a message is 4 MiB.
const LARGEST_BATCH: usize = 2 << 20;
const LARGEST_REPLY: usize = 8 << 20;

/// The hint of an action whose time limit the server does not allow.
pub(crate) const TOO_LONG: &str = "lower the stage's `timeout`, or raise the longest that the cluster allows";
const NO_WORKERS: &str =
    "check that the cluster has workers for these `--platform` properties, and for this instance name";

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Client {
    server: Server,
    cancel: Arc<Cancel>,
    channel: OnceLock<Channel>,
    capabilities: OnceLock<Capabilities>,
}

#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    pub function: Function,
    pub executes: bool,
    /// In bytes.
    batch: usize,
    largest_blob: Option<i64>,
}

impl Client {
    /// Checks the settings, and makes no connection.
    pub fn new(endpoint: &Endpoint, host: &Host, cancel: &Arc<Cancel>) -> Result<Self> {
        let server = Server::new(endpoint, host)?;
        Ok(Self { server, cancel: cancel.clone(), channel: OnceLock::new(), capabilities: OnceLock::new() })
    }

    /// The address, with no credential.
    pub fn name(&self) -> &str {
        &self.server.name
    }

    /// For how long it may be silent.
    pub fn timeout(&self) -> Duration {
        self.server.timeout
    }

    pub fn capabilities(&self) -> Result<Capabilities, Fault> {
        if let Some(known) = self.capabilities.get() {
            return Ok(*known);
        }
        let said = self.ask_capabilities()?;
        if let Some(oldest) = said.deprecated_api_version.or(said.low_api_version).filter(|it| it.major > 2) {
            let problem = problem!("it needs version {} of the Remote Execution API", oldest.major);
            return Err(Fault::Lasting(problem.hint("engine speaks version 2; use a newer engine")));
        }
        let cache = said.cache_capabilities.unwrap_or_default();
        let execution = said.execution_capabilities.filter(|it| it.exec_enabled);
        let suits = |function: &Function| {
            let number = function.number();
            (cache.digest_functions.is_empty() || cache.digest_functions.contains(&number))
                && execution.as_ref().is_none_or(|it| match &it.digest_functions[..] {
                    [] => [0, number].contains(&it.digest_function),
                    listed => listed.contains(&number),
                })
        };
        let function = Function::ALL.into_iter().find(suits).ok_or_else(|| {
            Fault::Lasting(
                problem!("it offers no digest function that engine takes")
                    .hint("set the server to SHA-256, BLAKE3, SHA-384 or SHA-512"),
            )
        })?;
        let batch = usize::try_from(cache.max_batch_total_size_bytes).ok().filter(|it| *it > 0);
        Ok(*self.capabilities.get_or_init(|| Capabilities {
            function,
            executes: execution.is_some(),
            batch: batch.unwrap_or(LARGEST_BATCH).min(LARGEST_BATCH),
            largest_blob: Some(cache.max_cas_blob_size_bytes).filter(|it| *it > 0),
        }))
    }

    /// Repeats a call after each passing fault, a few times.
    pub fn retrying<T>(&self, call: impl FnMut() -> Result<T, Fault>) -> Result<T> {
        retrying(&self.cancel, call)
    }

    fn ask_capabilities(&self) -> Result<api::ServerCapabilities, Fault> {
        let request = self.request(api::GetCapabilitiesRequest { instance_name: self.instance() });
        self.call(0, CapabilitiesClient::new(self.channel()?).get_capabilities(request))
    }

    fn instance(&self) -> String {
        self.server.instance.clone()
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        *request.metadata_mut() = self.server.headers.clone();
        request
    }

    fn channel(&self) -> Result<Channel, Fault> {
        let _inside = runtime()?.enter();
        Ok(self.channel.get_or_init(|| self.server.endpoint.connect_lazy()).clone())
    }

    /// A call with one reply. Moving `bytes` earns it more time, since its progress cannot be seen.
    fn call<T>(&self, bytes: usize, call: impl Future<Output = Answer<T>>) -> Result<T, Fault> {
        let limit = self.server.timeout + Duration::from_secs((bytes >> 16) as u64);
        self.accept(self.wait(limit, &Pulse::new(), call)?)
    }

    /// As [`Client::call`], for something that the server may lack.
    fn look_up<T>(&self, call: impl Future<Output = Answer<T>>) -> Result<Option<T>, Fault> {
        match self.wait(self.server.timeout, &Pulse::new(), call)? {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            answer => self.accept(answer).map(Some),
        }
    }

    fn accept<T>(&self, answer: Answer<T>) -> Result<T, Fault> {
        answer.map(Response::into_inner).map_err(|status| self.fault(&status))
    }

    fn wait<T>(&self, limit: Duration, pulse: &Pulse, work: impl Future<Output = T>) -> Result<T, Fault> {
        // A server that is silent for so long is not tried again: each try would take as long.
        wait(&self.cancel, work, || pulse.silence() > limit)?.ok_or_else(|| {
            Fault::Lasting(
                problem!("it was silent for {} s", limit.as_secs())
                    .hint("if it is only slow, raise its `timeout` in the configuration file"),
            )
        })
    }

    fn fault(&self, status: &Status) -> Fault {
        let cause = std::iter::successors(std::error::Error::source(status), |it| it.source()).last();
        let text =
            cause.map_or_else(|| format!("{:?}: {}", status.code(), status.message()), |it| it.to_string());
        let problem = problem!("{}", self.server.scrub(&text));
        // A proxy refuses with a web page, which tonic reports as a broken message.
        let is_refused = ["status: 401", "status: 403"].iter().any(|it| status.message().contains(it));
        // Servers share no code for these two faults, but each names them.
        let says = |word| cause.is_none() && status.message().to_lowercase().contains(word);
        let lacks_workers = ["worker", "executor", "platform"].into_iter().any(says);
        match if is_refused { Code::Unauthenticated } else { status.code() } {
            Code::Unauthenticated | Code::PermissionDenied => Fault::Lasting(
                problem.hint("check its token, headers, client certificate or login in .netrc"),
            ),
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange if says("timeout") => {
                Fault::Lasting(problem.hint(TOO_LONG))
            }
            Code::InvalidArgument | Code::NotFound if lacks_workers => {
                Fault::Lasting(problem.hint(NO_WORKERS))
            }
            Code::Unavailable | Code::FailedPrecondition if lacks_workers => {
                Fault::Passing(problem.hint(NO_WORKERS), None)
            }
            Code::InvalidArgument | Code::NotFound => {
                Fault::Lasting(problem.hint("check the instance name, which is the path of its address"))
            }
            Code::Unimplemented | Code::OutOfRange | Code::AlreadyExists => Fault::Lasting(problem),
            _ => Fault::Passing(problem, None),
        }
    }

    /// For a status that lies inside a reply.
    fn check(&self, status: Option<bazel_remote_apis::google::rpc::Status>) -> Result<(), Fault> {
        match status.filter(|it| it.code != 0) {
            Some(status) => Err(self.fault(&Status::new(Code::from(status.code), status.message))),
            None => Ok(()),
        }
    }
}

fn nonsense(what: &str) -> Fault {
    Fault::Lasting(problem!("it answered with {what}"))
}
