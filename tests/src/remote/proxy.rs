//! nginx on loopback, in front of a Remote Execution API server.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::support::{Project, wait_for};

pub struct Proxy {
    pub port: u16,
    child: Child,
}

impl Proxy {
    /// `server` is the rest of nginx's block of that name, whose paths start at `folder`.
    pub fn start(folder: &Project, options: &str, server: &str) -> Self {
        Self::beside(folder, "", options, server)
    }

    /// With more blocks before that one.
    pub fn beside(folder: &Project, blocks: &str, options: &str, server: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path t;"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid pid; events {{}}
            http {{ access_log off; {temporary} {blocks}
                server {{ listen 127.0.0.1:{port} {options} http2; client_max_body_size 0; {server} }} }}"
        );
        folder.write("nginx.conf", &settings);
        let start = r#"exec nginx -e log -p "$PWD" -c nginx.conf"#;
        let child = folder.with_nginx().command("sh").args(["-c", start]).stderr(Stdio::inherit()).spawn();
        let proxy = Self { port, child: child.unwrap() };
        wait_for(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        proxy
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
