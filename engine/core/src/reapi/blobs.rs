//! The server's content-addressed storage: small blobs in batches, and large ones as streams.

use std::collections::HashMap;
use std::io::{Cursor, Read, Write};

use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use engine_base::problem;
use tonic::Code;
use tonic::codegen::tokio_stream;
use uuid::Uuid;

use super::api::content_addressable_storage_client::ContentAddressableStorageClient;
use super::api::{self, Digest, batch_update_blobs_request};
use super::{Capabilities, Client, Function, LARGEST_REPLY, nonsense};
use crate::net::retry::Fault;
use crate::net::waiting::Pulse;

/// What a blob's digest and framing add to a batch, at most.
const OVERHEAD: usize = 256;
const CHUNK: u64 = 256 << 10;
const MOST_ASKED: usize = 10_000;

pub(crate) enum Fetched<T> {
    Whole(T),
    Absent,
    /// The bytes are not those that the digest names.
    Damaged,
}

impl Capabilities {
    pub fn fits_a_batch(&self, digest: &Digest) -> bool {
        usize::try_from(digest.size_bytes).is_ok_and(|size| size + OVERHEAD <= self.batch)
    }

    /// Groups that each fit a batch. A blob that fits none is alone in its group.
    pub fn batches<T>(&self, items: Vec<(Digest, T)>) -> Vec<Vec<(Digest, T)>> {
        let (mut batches, mut open, mut size) = (Vec::new(), Vec::new(), 0);
        for item in items {
            if !self.fits_a_batch(&item.0) {
                batches.push(vec![item]);
                continue;
            }
            let more = item.0.size_bytes as usize + OVERHEAD;
            if size + more > self.batch {
                batches.push(std::mem::take(&mut open));
                size = 0;
            }
            size += more;
            open.push(item);
        }
        batches.extend((!open.is_empty()).then_some(open));
        batches
    }
}

impl Client {
    pub fn missing(&self, digests: &[Digest]) -> Result<Vec<Digest>, Fault> {
        let digest_function = self.capabilities()?.function.number();
        let mut missing = Vec::new();
        for some in digests.chunks(MOST_ASKED) {
            let (instance_name, blob_digests) = (self.instance(), some.to_vec());
            let request = api::FindMissingBlobsRequest { instance_name, blob_digests, digest_function };
            let reply =
                self.call(some.len() * OVERHEAD, self.storage()?.find_missing_blobs(self.request(request)))?;
            missing.extend(reply.missing_blob_digests);
        }
        Ok(missing)
    }

    pub fn write(&self, blobs: Vec<(Digest, Vec<u8>)>) -> Result<(), Fault> {
        let capabilities = self.capabilities()?;
        for mut batch in capabilities.batches(blobs) {
            match batch.pop_if(|(digest, _)| !capabilities.fits_a_batch(digest)) {
                Some((digest, bytes)) => self.write_stream(&digest, Cursor::new(bytes))?,
                None => self.write_batch(capabilities.function, batch)?,
            }
        }
        Ok(())
    }

    pub fn write_stream(&self, digest: &Digest, mut from: impl Read + Send + 'static) -> Result<(), Fault> {
        let (capabilities, size) = (self.capabilities()?, digest.size_bytes);
        if let Some(largest) = capabilities.largest_blob.filter(|largest| size > *largest) {
            return Err(Fault::Lasting(problem!(
                "it takes files of up to {largest} bytes, and one has {size}"
            )));
        }
        let mut name =
            self.resource(&format!("uploads/{}/{}", Uuid::new_v4(), capabilities.function.resource(digest)));
        let (pulse, mut offset) = (Pulse::new(), Some(0));
        let beating = pulse.clone();
        // After a failed read the stream ends short, and the server keeps nothing.
        let chunks = std::iter::from_fn(move || {
            let (write_offset, mut data) = (offset?, Vec::with_capacity(CHUNK as usize));
            let count = from.by_ref().take(CHUNK).read_to_end(&mut data).ok()? as i64;
            let finish_write = count == 0 || write_offset + count >= size;
            offset = (!finish_write).then_some(write_offset + count);
            beating.beat(data.len());
            Some(WriteRequest { resource_name: std::mem::take(&mut name), write_offset, finish_write, data })
        });
        let mut streams = ByteStreamClient::new(self.channel()?);
        let reply =
            self.wait(self.server.timeout, &pulse, streams.write(self.request(tokio_stream::iter(chunks))))?;
        match self.accept(reply)?.committed_size {
            kept if kept == size => Ok(()),
            kept => Err(Fault::Passing(problem!("it kept {kept} of a file's {size} bytes"), None)),
        }
    }

    /// The caller bounds the blob's size.
    pub fn read(&self, digest: &Digest) -> Result<Fetched<Vec<u8>>, Fault> {
        if self.capabilities()?.fits_a_batch(digest) {
            return Ok(self.read_batch(std::slice::from_ref(digest))?.pop().unwrap_or(Fetched::Absent));
        }
        self.read_stream(digest, Vec::new())
    }

    /// One answer for each digest, in order. Together they fit a batch, and none comes twice.
    pub fn read_batch(&self, wanted: &[Digest]) -> Result<Vec<Fetched<Vec<u8>>>, Fault> {
        let function = self.capabilities()?.function;
        let request = api::BatchReadBlobsRequest {
            instance_name: self.instance(),
            digests: wanted.to_vec(),
            digest_function: function.number(),
            ..Default::default()
        };
        let size = wanted.iter().map(|it| it.size_bytes as usize).sum();
        let reply = self.call(size, self.storage()?.batch_read_blobs(self.request(request)))?;
        let mut replies: HashMap<_, _> = reply
            .responses
            .into_iter()
            .filter_map(|it| Some((it.digest?.hash, (it.status, it.data))))
            .collect();
        let answer = |digest: &Digest| match replies.remove(&digest.hash) {
            _ if *digest == function.of(b"") => Ok(Fetched::Whole(Vec::new())),
            None => Err(nonsense("other blobs than those asked for")),
            Some((Some(status), _)) if Code::from(status.code) == Code::NotFound => Ok(Fetched::Absent),
            Some((status, data)) => self.check(status).map(|()| match function.of(&data) == *digest {
                true => Fetched::Whole(data),
                false => Fetched::Damaged,
            }),
        };
        wanted.iter().map(answer).collect()
    }

    pub fn read_stream<W: Write>(&self, digest: &Digest, mut to: W) -> Result<Fetched<W>, Fault> {
        let function = self.capabilities()?.function;
        let request =
            ReadRequest { resource_name: self.resource(&function.resource(digest)), ..Default::default() };
        let mut streams = ByteStreamClient::new(self.channel()?).max_decoding_message_size(LARGEST_REPLY);
        let Some(mut stream) = self.look_up(streams.read(self.request(request)))? else {
            return Ok(Fetched::Absent);
        };
        let (mut hasher, mut left, pulse) = (function.hasher(), digest.size_bytes, Pulse::new());
        while left >= 0 {
            match self.wait(self.server.timeout, &pulse, stream.message())? {
                Ok(Some(chunk)) if chunk.data.is_empty() => {}
                Ok(Some(chunk)) => {
                    left -= chunk.data.len() as i64;
                    hasher.update(&chunk.data);
                    to.write_all(&chunk.data)?;
                    pulse.beat(chunk.data.len());
                }
                Ok(None) => break,
                Err(status) if status.code() == Code::NotFound => return Ok(Fetched::Absent),
                Err(status) => return Err(self.fault(&status)),
            }
        }
        Ok(if hasher.finish() == *digest { Fetched::Whole(to) } else { Fetched::Damaged })
    }

    fn write_batch(&self, function: Function, batch: Vec<(Digest, Vec<u8>)>) -> Result<(), Fault> {
        let size = batch.iter().map(|(_, bytes)| bytes.len()).sum();
        let one = |(digest, data)| batch_update_blobs_request::Request {
            digest: Some(digest),
            data,
            compressor: 0,
        };
        let request = api::BatchUpdateBlobsRequest {
            instance_name: self.instance(),
            requests: batch.into_iter().map(one).collect(),
            digest_function: function.number(),
        };
        let reply = self.call(size, self.storage()?.batch_update_blobs(self.request(request)))?;
        reply.responses.into_iter().try_for_each(|it| self.check(it.status))
    }

    fn storage(&self) -> Result<ContentAddressableStorageClient<tonic::transport::Channel>, Fault> {
        Ok(ContentAddressableStorageClient::new(self.channel()?).max_decoding_message_size(LARGEST_REPLY))
    }

    fn resource(&self, rest: &str) -> String {
        format!("{}/{rest}", self.server.instance).trim_start_matches('/').to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_batch_passes_the_servers_limit() {
        let limits =
            Capabilities { function: Function::Sha256, executes: false, batch: 2000, largest_blob: None };
        let blobs =
            [700, 5000, 700, 700, 1900].map(|size| (Digest { hash: String::new(), size_bytes: size }, size));
        let sizes = |batch: Vec<(Digest, i64)>| batch.into_iter().map(|(_, size)| size).collect::<Vec<_>>();
        let batches: Vec<_> = limits.batches(blobs.into()).into_iter().map(sizes).collect();
        assert_eq!(batches, [vec![5000], vec![700, 700], vec![1900], vec![700]]);
    }
}
