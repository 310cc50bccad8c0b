//! An HTTP proxy that passes nothing on. It takes the address from each request, and answers from the desk.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use engine_store::Costless;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use url::Url;

use super::desk::{Desk, Reply};
use super::{authority, upload_pack};
use crate::model::Item;
use crate::net::address;

const LARGEST_HEAD: u64 = 64 << 10;
const LARGEST_BODY: u64 = 64 << 20;

/// Where a script reaches the desk.
pub(in crate::run) struct Door<'a, 'r> {
    pub listener: TcpListener,
    pub desk: &'a Desk<'r>,
    /// The header that a client must send, where other users' programs can connect too.
    pub login: Option<String>,
    /// Whether a connection may be the script's.
    pub admits: &'a (dyn Fn(&TcpStream) -> bool + Sync),
    /// Ends the script.
    pub stop: &'a (dyn Fn() + Sync),
}

struct Request {
    method: String,
    target: String,
    /// With their names in lower case.
    headers: Vec<(String, String)>,
}

struct Response {
    status: &'static str,
    kind: &'static str,
    /// The body is this text, and then the file.
    text: String,
    file: Option<PathBuf>,
}

impl Door<'_, '_> {
    /// Answers for as long as `script` runs, and until the downloads that it has started are done.
    pub fn open<T>(&self, script: impl FnOnce() -> T) -> T {
        struct Closer<'a>(&'a TcpListener);
        impl Drop for Closer<'_> {
            fn drop(&mut self) {
                engine_sandbox::process::stop_listening(self.0);
            }
        }
        std::thread::scope(|scope| {
            let _closer = Closer(&self.listener);
            scope.spawn(move || {
                for stream in self.listener.incoming() {
                    let attend = |stream| {
                        std::thread::Builder::new().spawn_scoped(scope, move || self.attend(&stream))
                    };
                    match stream.and_then(attend) {
                        Ok(_) => {}
                        Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                        Err(error) => {
                            return self.fail(anyhow::Error::from(error).context("cannot answer a download"));
                        }
                    }
                }
            });
            script()
        })
    }

    fn fail(&self, error: anyhow::Error) {
        self.desk.fail(error);
        (self.stop)();
    }

    fn attend(&self, socket: &TcpStream) {
        if !(self.admits)(socket) {
            return;
        }
        let delays = self.desk.delays();
        match self.converse(socket) {
            Ok(Ok(())) => {}
            Ok(Err(_)) if self.desk.delays() > delays => self.desk.lose_a_client(),
            // It would have left in any run.
            Ok(Err(_)) => {}
            Err(error) => self.fail(error),
        }
    }

    /// One request and its response. The inner error is the client's, and the outer one engine's own.
    fn converse(&self, mut socket: &TcpStream) -> Result<io::Result<()>> {
        // In the weak sandbox, a client may outlive its script.
        socket.set_read_timeout(self.login.as_ref().map(|_| Duration::from_secs(60)))?;
        socket.set_nodelay(true)?;
        let mut plain = BufReader::new(socket);
        let first = match Request::read(&mut plain) {
            Ok(request) => request,
            Err(error) => return Ok(Err(error)),
        };
        if self.login.is_some() && first.header("proxy-authorization") != self.login.as_deref() {
            return Response::refusal("407 Proxy Authentication Required").send(&mut socket, true);
        } else if first.method != "CONNECT" {
            return self.answer(socket, &first, "", &mut plain);
        }
        let origin = format!("https://{}", first.target);
        let Some(host) =
            Url::parse(&origin).or_miss().and_then(|it| Some(it.host_str()?.replace(['[', ']'], "")))
        else {
            return Response::refusal("400 Bad Request").send(&mut socket, true);
        };
        let connection = rustls::ServerConnection::new(authority::server(&host)?)?;
        let mut secure = BufReader::new(rustls::StreamOwned::new(connection, socket));
        let request = socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").and_then(|()| Request::read(&mut secure));
        let outcome = match request {
            Ok(request) => self.answer(socket, &request, &origin, &mut secure)?,
            Err(error) => Err(error),
        };
        secure.get_mut().conn.send_close_notify();
        secure.get_mut().flush().or_do_without();
        Ok(outcome)
    }

    fn answer(
        &self,
        socket: &TcpStream,
        request: &Request,
        origin: &str,
        stream: &mut BufReader<impl Read + Write>,
    ) -> Result<io::Result<()>> {
        let body = match request.body(stream) {
            Ok(body) => body,
            Err(error) => return Ok(Err(error)),
        };
        let response = self.respond(request, origin, &body)?;
        // A client sends nothing more unless it is leaving.
        let has_left =
            poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0);
        let sent = response.send(stream.get_mut(), request.method != "HEAD")?;
        Ok(if has_left { Err(io::ErrorKind::ConnectionAborted.into()) } else { sent })
    }

    fn respond(&self, request: &Request, origin: &str, body: &[u8]) -> Result<Response> {
        let url = Url::parse(&format!("{origin}{}", request.target)).or_miss();
        let Some(url) = url.filter(|it| matches!(it.scheme(), "http" | "https")) else {
            return Ok(Response::refusal("400 Bad Request"));
        };
        let address = String::from(address::public(&url));
        let repository = match request.method.as_str() {
            "GET" | "HEAD" => address.strip_suffix("/info/refs?service=git-upload-pack"),
            "POST" if address.ends_with("/git-upload-pack") => address.strip_suffix("/git-upload-pack"),
            _ => return Ok(Response::refusal("405 Method Not Allowed")),
        };
        let item = Item { address: repository.unwrap_or(&address).to_owned(), is_git: repository.is_some() };
        let found = |kind, text, file| Response { status: "200 OK", kind, text, file };
        Ok(match self.desk.reply(&item)? {
            Reply::NotFound => Response::refusal("404 Not Found"),
            Reply::File(path) => found("application/octet-stream", String::new(), Some(path)),
            Reply::Repository(refs, _) if request.method != "POST" => {
                found("application/x-git-upload-pack-advertisement", upload_pack::advertise(&refs), None)
            }
            Reply::Repository(_, pack) => match upload_pack::negotiate(body) {
                Some((text, is_done)) => {
                    found("application/x-git-upload-pack-result", text, is_done.then_some(pack))
                }
                None => Response::refusal("400 Bad Request"),
            },
        })
    }
}

impl Request {
    fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let (mut head, mut stream) = (Vec::new(), stream.take(LARGEST_HEAD));
        while stream.read_until(b'\n', &mut head)? > "\r\n".len() {}
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Request::new(&mut headers);
        if !parsed.parse(&head).map_err(io::Error::other)?.is_complete() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let header =
            |it: &httparse::Header| (it.name.to_ascii_lowercase(), String::from_utf8_lossy(it.value).into());
        let [method, target] = [parsed.method, parsed.path].map(|it| it.unwrap_or_default().to_owned());
        Ok(Self { method, target, headers: parsed.headers.iter().map(header).collect() })
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(it, _)| it == name).map(|(_, value)| value.as_str())
    }

    /// git sends a long request in chunks, or compressed.
    fn body(&self, stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let (mut body, mut stream) = (Vec::new(), stream.take(LARGEST_BODY));
        if self.header("transfer-encoding") == Some("chunked") {
            loop {
                let mut line = String::new();
                stream.read_line(&mut line)?;
                let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
                stream.by_ref().take(size).read_to_end(&mut body)?;
                stream.read_line(&mut line)?;
                if size == 0 {
                    break;
                }
            }
        } else if let Some(length) = self.header("content-length") {
            stream.take(length.parse().map_err(io::Error::other)?).read_to_end(&mut body)?;
        }
        if self.header("content-encoding") == Some("gzip") {
            let packed = std::mem::take(&mut body);
            flate2::read::GzDecoder::new(&packed[..]).take(LARGEST_BODY).read_to_end(&mut body)?;
        }
        Ok(body)
    }
}

impl Response {
    fn refusal(status: &'static str) -> Self {
        Self { status, kind: "text/plain", text: String::new(), file: None }
    }

    /// It has no date, nor anything else that no pin fixes.
    fn send(&self, stream: &mut impl Write, has_body: bool) -> Result<io::Result<()>> {
        let Self { status, kind, text, file } = self;
        let failed = || "cannot read a download in the store";
        let mut file = file.as_ref().map(File::open).transpose().with_context(failed)?;
        let length =
            text.len() as u64 + file.as_ref().map_or(Ok(0), |it| it.metadata().map(|it| it.len()))?;
        let challenge = if status.starts_with("407") { "Proxy-Authenticate: Basic\r\n" } else { "" };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n{challenge}Connection: close\r\n\r\n"
        );
        let mut sent = stream.write_all((head + if has_body { text } else { "" }).as_bytes());
        let mut buffer = vec![0; 256 << 10];
        while let Some(file) = file.as_mut().filter(|_| has_body && sent.is_ok()) {
            match file.read(&mut buffer).with_context(failed)? {
                0 => break,
                count => sent = stream.write_all(&buffer[..count]),
            }
        }
        Ok(sent.and_then(|()| stream.flush()))
    }
}
