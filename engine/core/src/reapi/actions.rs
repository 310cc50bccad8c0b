//! Actions: their entries in the server's action cache, and running them.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use engine_base::problem;
use prost::Message;
use tonic::Code;

use super::api::action_cache_client::ActionCacheClient;
use super::api::execution_client::ExecutionClient;
use super::api::execution_stage::Value as Stage;
use super::api::{self, ActionResult, Digest};
use super::{Client, LARGEST_REPLY, nonsense};
use crate::net::retry::Fault;
use crate::net::waiting::{runtime, wait};

/// After Ctrl-C the process has two seconds in all.
const TIME_TO_CANCEL: Duration = Duration::from_secs(1);

/// For how long an action has been with the server.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    Queued(Duration),
    /// The server does not say whether it has started.
    Untold(Duration),
}

impl Client {
    /// Asks that the file at `inline` come with the reply.
    pub fn action_result(&self, action: Digest, inline: Option<&str>) -> Result<Option<ActionResult>, Fault> {
        let request = api::GetActionResultRequest {
            instance_name: self.instance(),
            action_digest: Some(action),
            inline_output_files: inline.into_iter().map(str::to_owned).collect(),
            digest_function: self.capabilities()?.function.number(),
            ..Default::default()
        };
        let mut cache = ActionCacheClient::new(self.channel()?).max_decoding_message_size(LARGEST_REPLY);
        self.look_up(cache.get_action_result(self.request(request)))
    }

    pub fn set_action_result(&self, action: Digest, result: ActionResult) -> Result<(), Fault> {
        let request = api::UpdateActionResultRequest {
            instance_name: self.instance(),
            action_digest: Some(action),
            action_result: Some(result),
            digest_function: self.capabilities()?.function.number(),
            ..Default::default()
        };
        self.call(0, ActionCacheClient::new(self.channel()?).update_action_result(self.request(request)))
            .map(drop)
    }

    /// Runs the action, whatever the action cache holds. If this gives up on it, it is cancelled,
    /// or else `left_running` is called. `gives_up` is asked until the action is known to run.
    pub fn execute(
        &self,
        action: &Digest,
        left_running: impl FnOnce(),
        gives_up: &dyn Fn(Wait) -> bool,
    ) -> Result<ActionResult, Fault> {
        let mut name = None;
        let operation = self.follow(action, &mut name, gives_up).inspect_err(|_| {
            if name.take().is_some_and(|name| !self.abandon(name)) {
                left_running()
            }
        })?;
        let response = match operation.result {
            Some(operation::Result::Response(any)) => api::ExecuteResponse::decode(&any.value[..]).ok(),
            Some(operation::Result::Error(status)) => self.check(Some(status)).map(|()| None)?,
            None => None,
        };
        let response = response.ok_or_else(|| nonsense("an operation that has no result"))?;
        match response.status.as_ref().map(|it| (Code::from(it.code), &it.message)) {
            Some((Code::DeadlineExceeded, _)) => Err(Fault::Lasting(
                problem!("the stage ran past the cluster's own time limit")
                    .hint("give the stage a `timeout`, which is passed on, or raise that limit"),
            )),
            Some((Code::Cancelled, _)) => Err(Fault::Lasting(problem!("the stage was cancelled there"))),
            _ => self.check(response.status).and(response.result.ok_or_else(|| nonsense("no result"))),
        }
    }

    /// Gives the operation once it is done. `name` is set as soon as it is known.
    fn follow(
        &self,
        action: &Digest,
        name: &mut Option<String>,
        gives_up: &dyn Fn(Wait) -> bool,
    ) -> Result<Operation, Fault> {
        let request = api::ExecuteRequest {
            instance_name: self.instance(),
            skip_cache_lookup: true,
            action_digest: Some(action.clone()),
            digest_function: self.capabilities()?.function.number(),
            ..Default::default()
        };
        let mut service = ExecutionClient::new(self.channel()?).max_decoding_message_size(LARGEST_REPLY);
        let (stage, began) = (Cell::new(Stage::Unknown), Instant::now());
        let stop = &|| match stage.get() {
            Stage::Queued | Stage::CacheCheck => gives_up(Wait::Queued(began.elapsed())),
            Stage::Unknown => gives_up(Wait::Untold(began.elapsed())),
            Stage::Executing | Stage::Completed => false,
        };
        let mut stream = self.accept(self.patiently(service.execute(self.request(request)), stop)?)?;
        // Whether this stream has given any message.
        let mut has_heard = false;
        loop {
            let fault = match self.patiently(stream.message(), stop)? {
                Ok(Some(operation)) if operation.done => return Ok(operation),
                Ok(Some(operation)) => {
                    let about = operation
                        .metadata
                        .and_then(|it| api::ExecuteOperationMetadata::decode(&it.value[..]).ok());
                    stage.set(about.map_or(Stage::Unknown, |it| it.stage()));
                    (has_heard, *name) = (true, Some(operation.name));
                    continue;
                }
                Ok(None) => Fault::Passing(problem!("it hung up on a running stage"), None),
                Err(status) if name.is_some() => self.lost(&status),
                Err(status) => self.fault(&status),
            };
            let (Fault::Passing(..), Some(known), true) = (&fault, name.clone(), has_heard) else {
                return Err(fault);
            };
            // Proxies cut long streams, while the action goes on.
            self.cancel.sleep(Duration::from_millis(500))?;
            let request = self.request(api::WaitExecutionRequest { name: known });
            let reply = self
                .patiently(service.wait_execution(request), stop)?
                .map_err(|status| self.lost(&status))?;
            (stream, has_heard) = (reply.into_inner(), false);
        }
    }

    fn lost(&self, status: &tonic::Status) -> Fault {
        match status.code() {
            Code::NotFound => Fault::Passing(problem!("it lost track of the stage"), None),
            _ => self.fault(status),
        }
    }

    /// An action may run for hours with no news, so this waits for as long as the server answers at all.
    fn patiently<T>(&self, work: impl Future<Output = T>, stop: &dyn Fn() -> bool) -> Result<T, Fault> {
        let mut work = std::pin::pin!(work);
        loop {
            let began = Instant::now();
            if let Some(answer) =
                wait(&self.cancel, &mut work, || began.elapsed() > self.server.timeout || stop())?
            {
                return Ok(answer);
            } else if stop() {
                return Err(Fault::Lasting(problem!("its queue is too long")));
            }
            self.retrying(|| self.ask_capabilities())?;
        }
    }

    /// Whether the operation is known to have ended. A server need not be able to cancel.
    fn abandon(&self, name: String) -> bool {
        let (Ok(channel), Ok(runtime)) = (self.channel(), runtime()) else { return false };
        let mut operations = OperationsClient::new(channel);
        let call = operations.cancel_operation(self.request(CancelOperationRequest { name }));
        let answer = runtime.block_on(async { tokio::time::timeout(TIME_TO_CANCEL, call).await });
        answer.is_ok_and(|it| it.err().is_none_or(|status| status.code() == Code::NotFound))
    }
}
