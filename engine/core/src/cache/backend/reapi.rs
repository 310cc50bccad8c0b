//! A cache on a Remote Execution API server. Each file is the one output of an action that is never
//! run, and whose command holds the file's name. That encoding is stored, so it may not change.

use std::sync::atomic::{AtomicBool, Ordering};

use engine_base::problem;
use prost::Message;

use super::{Backend, LARGEST_FILE};
use crate::net::retry::Fault;
use crate::reapi::{Client, Fetched, api};

const OUTPUT: &str = "file";

pub(super) struct Reapi {
    client: Client,
    /// Whether the server has given back something that it was sent.
    keeps_writes: AtomicBool,
}

impl Reapi {
    pub fn new(client: Client) -> Self {
        Self { client, keeps_writes: false.into() }
    }

    /// Some servers answer a key that may only read as if they had written.
    fn check_kept(&self, name: &str, digest: &api::Digest) -> Result<(), Fault> {
        if !self.keeps_writes.load(Ordering::Relaxed)
            && self.find(name, false)?.is_none_or(|(kept, _)| kept != *digest)
        {
            let problem = problem!("it took a file, and did not keep it");
            let hint =
                "its key may be a read-only one; use a key that may write, or mark the cache `read_only`";
            return Err(Fault::Passing(problem.hint(hint), None));
        }
        self.keeps_writes.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// The action's digest, and the blobs that a server may want to see before it takes a result.
    fn action(&self, name: &str) -> Result<(api::Digest, Vec<Vec<u8>>), Fault> {
        let function = self.client.capabilities()?.function;
        let arguments = vec!["engine-cache".to_owned(), name.to_owned()];
        let command = api::Command { arguments, output_paths: vec![OUTPUT.to_owned()], ..Default::default() };
        let command = command.encode_to_vec();
        let (command_digest, input_root_digest) = (Some(function.of(&command)), Some(function.of(b"")));
        let action = api::Action { command_digest, input_root_digest, ..Default::default() }.encode_to_vec();
        Ok((function.of(&action), vec![action, command]))
    }

    /// The file's digest, and its bytes if the server sent them along.
    fn find(&self, name: &str, inline: bool) -> Result<Option<(api::Digest, Vec<u8>)>, Fault> {
        let result = self.client.action_result(self.action(name)?.0, inline.then_some(OUTPUT))?;
        let file = result.and_then(|result| result.output_files.into_iter().find(|it| it.path == OUTPUT));
        Ok(file.and_then(|file| Some((file.digest?, file.contents))))
    }
}

impl Backend for Reapi {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let Some((digest, inlined)) = self.find(name, true)? else { return Ok(None) };
        let fetched = match usize::try_from(digest.size_bytes) {
            Ok(..=LARGEST_FILE) if self.client.capabilities()?.function.of(&inlined) == digest => {
                Fetched::Whole(inlined)
            }
            Ok(..=LARGEST_FILE) => self.client.read(&digest)?,
            _ => Fetched::Damaged,
        };
        Ok(match fetched {
            Fetched::Whole(bytes) => Some(bytes),
            Fetched::Absent => None,
            // No valid file is empty, so the caller reports this one as damaged.
            Fetched::Damaged => Some(Vec::new()),
        })
    }

    fn size(&self, name: &str) -> Result<Option<u64>, Fault> {
        let Some((digest, _)) = self.find(name, false)? else { return Ok(None) };
        // An entry may outlive its blob.
        let is_there = self.client.missing(std::slice::from_ref(&digest))?.is_empty();
        Ok(u64::try_from(digest.size_bytes).ok().filter(|_| is_there))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        let (function, (action, blobs)) = (self.client.capabilities()?.function, self.action(name)?);
        let digest = function.of(bytes);
        let blobs = blobs.into_iter().map(|blob| (function.of(&blob), blob));
        self.client.write(blobs.chain([(digest.clone(), bytes.to_vec())]).collect())?;
        let file =
            api::OutputFile { path: OUTPUT.to_owned(), digest: Some(digest.clone()), ..Default::default() };
        self.client.set_action_result(
            action,
            api::ActionResult { output_files: vec![file], ..Default::default() },
        )?;
        self.check_kept(name, &digest)
    }
}
