//! Actions: their entries in the server's action cache, and running them.

use std::time::Duration;

use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use engine_base::problem;
use prost::Message;
use tonic::{Code, Streaming};

use super::api::action_cache_client::ActionCacheClient;
use super::api::execution_client::ExecutionClient;
use super::api::{self, ActionResult, Digest};
use super::{Client, LARGEST_REPLY, Pulse, nonsense};
use crate::net::retry::Fault;

/// After Ctrl-C the process has two seconds in all.
const TIME_TO_CANCEL: Duration = Duration::from_secs(1);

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
        match self.call(0, cache.get_action_result(self.request(request)))? {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            reply => reply.map(Some).map_err(|status| self.fault(&status)),
        }
    }

    pub fn set_action_result(&self, action: Digest, result: ActionResult) -> Result<(), Fault> {
        let request = api::UpdateActionResultRequest {
            instance_name: self.instance(),
            action_digest: Some(action),
            action_result: Some(result),
            digest_function: self.capabilities()?.function.number(),
            ..Default::default()
        };
        let reply = self
            .call(0, ActionCacheClient::new(self.channel()?).update_action_result(self.request(request)))?;
        reply.map(drop).map_err(|status| self.fault(&status))
    }

    /// Runs the action, whatever the action cache holds. If this gives up on it, it is cancelled.
    pub fn execute(&self, action: &Digest) -> Result<ActionResult, Fault> {
        let mut name = None;
        let operation = self.follow(action, &mut name).inspect_err(|_| self.abandon(name.take()))?;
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
    fn follow(&self, action: &Digest, name: &mut Option<String>) -> Result<Operation, Fault> {
        let request = api::ExecuteRequest {
            instance_name: self.instance(),
            skip_cache_lookup: true,
            action_digest: Some(action.clone()),
            digest_function: self.capabilities()?.function.number(),
            ..Default::default()
        };
        let mut service = ExecutionClient::new(self.channel()?).max_decoding_message_size(LARGEST_REPLY);
        let opened = self.patiently(service.execute(self.request(request)))?;
        let mut stream = opened.map_err(|status| self.fault(&status))?.into_inner();
        loop {
            let (heard, outcome) = self.listen(&mut stream, name)?;
            let known = match (outcome, name.clone()) {
                (Ok(operation), _) => return Ok(operation),
                (Err(Fault::Passing(..)), Some(known)) if heard => known,
                (Err(fault), _) => return Err(fault),
            };
            // Proxies cut long streams, while the action goes on.
            self.cancel.sleep(Duration::from_millis(500))?;
            let request = self.request(api::WaitExecutionRequest { name: known });
            stream = match self.patiently(service.wait_execution(request))? {
                Ok(reply) => reply.into_inner(),
                Err(status) => return Err(self.lost(&status)),
            };
        }
    }

    /// Reads a stream to its end. Also says whether it gave any message.
    fn listen(
        &self,
        stream: &mut Streaming<Operation>,
        name: &mut Option<String>,
    ) -> Result<(bool, Result<Operation, Fault>), Fault> {
        let mut heard = false;
        loop {
            match self.patiently(stream.message())? {
                Ok(Some(operation)) if operation.done => return Ok((true, Ok(operation))),
                Ok(Some(operation)) => (heard, *name) = (true, Some(operation.name)),
                Ok(None) => {
                    return Ok((heard, Err(Fault::Passing(problem!("it hung up on a running stage"), None))));
                }
                Err(status) if name.is_some() => return Ok((heard, Err(self.lost(&status)))),
                Err(status) => return Err(self.fault(&status)),
            }
        }
    }

    fn lost(&self, status: &tonic::Status) -> Fault {
        match status.code() {
            Code::NotFound => Fault::Passing(problem!("it lost track of the stage"), None),
            _ => self.fault(status),
        }
    }

    /// An action may run for hours with no news, so this waits for as long as the server answers at all.
    fn patiently<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Some(answer) = self.wait_or_none(self.server.timeout, &Pulse::new(), &mut work)? {
                return Ok(answer);
            }
            self.retrying(|| self.ask_capabilities())?;
        }
    }

    fn abandon(&self, name: Option<String>) {
        let (Some(name), Some(link)) = (name, self.link.get()) else { return };
        let mut operations = OperationsClient::new(link.channel.clone());
        let call = operations.cancel_operation(self.request(CancelOperationRequest { name }));
        // A server need not be able to cancel.
        let _ = link.runtime.block_on(async { tokio::time::timeout(TIME_TO_CANCEL, call).await });
    }
}
