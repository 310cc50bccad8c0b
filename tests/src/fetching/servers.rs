//! Servers on loopback: one whose every answer a test writes, a real proxy, and a TLS server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use crate::support::{Project, wait_for};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    headers: Vec<String>,
    /// How many requests for this path came before.
    pub repeats: usize,
    /// Only that of a form is read.
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

/// The bytes of an HTTP answer. Each header ends with `\r\n`.
pub fn answer(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    let head =
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

/// The answer of a plain file server.
pub fn file(folder: &Path, request: &Request) -> Vec<u8> {
    match std::fs::read(folder.join(request.path[1..].split('?').next().unwrap())) {
        Ok(bytes) => answer(200, "", bytes),
        Err(_) => answer(404, "", ""),
    }
}

pub struct Server {
    /// `127.0.0.1:PORT`.
    pub host: String,
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Sends what `reply` gives, and hangs up.
    pub fn new(reply: impl Fn(&Request) -> Vec<u8> + Send + 'static) -> Self {
        Self::start(reply, false)
    }

    /// Sends what `reply` gives, and then stays silent with the connection open.
    pub fn stalling(reply: impl Fn(&Request) -> Vec<u8> + Send + 'static) -> Self {
        Self::start(reply, true)
    }

    fn start(reply: impl Fn(&Request) -> Vec<u8> + Send + 'static, stall: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let requests = Arc::new(Mutex::new(Vec::<Request>::new()));
        let seen = requests.clone();
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let lines = reader.by_ref().lines().map_while(Result::ok);
                let headers: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = headers.first().and_then(|line| line.split(' ').nth(1)) else { continue };
                let repeats = seen.lock().unwrap().iter().filter(|earlier| earlier.path == path).count();
                let mut request = Request { path: path.to_owned(), headers, repeats, body: String::new() };
                if request.header("content-type") == Some("application/x-www-form-urlencoded") {
                    let length = request.header("content-length").unwrap().parse().unwrap();
                    reader.take(length).read_to_string(&mut request.body).unwrap();
                }
                seen.lock().unwrap().push(request.clone());
                let _ = stream.write_all(&reply(&request));
                open.extend(stall.then_some(stream));
            }
        });
        Self { address: format!("http://{host}"), host, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.path).collect()
    }
}

/// A server program, which ends when this is dropped.
pub struct Daemon {
    pub host: String,
    child: Child,
}

impl Daemon {
    /// tinyproxy, which wants the login `ann:sesame` and writes `proxy.log`.
    pub fn proxy(project: &Project) -> Self {
        let script = r#"printf 'Listen 127.0.0.1\nPort %s\nTimeout 60\nBasicAuth ann sesame\n' $PORT > proxy.conf
                        printf 'LogFile "%s/proxy.log"\nLogLevel Connect\n' "$PWD" >> proxy.conf
                        exec tinyproxy -d -c proxy.conf"#;
        Self::start(project, script)
    }

    /// Serves the project's folder over TLS, with a certificate signed by a new `root.pem`.
    pub fn tls(project: &Project) -> Self {
        Self::tls_with(project, "")
    }

    /// As `tls`, for clients that show a certificate from the same root, such as the server's own.
    pub fn tls_for_known_clients(project: &Project) -> Self {
        Self::tls_with(project, "-Verify 1 -verify_return_error -CAfile root.pem")
    }

    fn tls_with(project: &Project, flags: &str) -> Self {
        project.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
             $new -subj /CN=root -keyout root.key -out root.pem
             $new -subj /CN=server -keyout server.key -out server.pem -CA root.pem -CAkey root.key \
                  -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1");
        Self::start(
            project,
            &format!(
                "exec openssl s_server -quiet -WWW -accept 127.0.0.1:$PORT -cert server.pem -key server.key {flags}"
            ),
        )
    }

    pub fn start(project: &Project, script: &str) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = project.command("bash");
        command.args(["-ec", script]).env("PORT", free.port().to_string());
        let child = Mutex::new(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_for(|| {
            assert_eq!(child.lock().unwrap().try_wait().unwrap(), None, "this did not start: {script}");
            TcpStream::connect(free).is_ok()
        });
        Self { host: free.to_string(), child: child.into_inner().unwrap() }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
