//! buildbox-casd on loopback: a real Remote Execution API cache and executor.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::support::{Project, repository, wait_for};

pub struct Casd {
    pub url: String,
    pub folder: PathBuf,
    port: u16,
    command: Command,
    child: Child,
}

impl Casd {
    /// It stores, and runs nothing.
    pub fn cache(project: &Project, flags: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = project.root().join(format!("casd-{port}"));
        std::fs::create_dir(&folder).unwrap();
        let mut command = project.command(program("buildbox-casd"));
        command.arg(format!("--bind=127.0.0.1:{port}")).args(["--reserved=1M", "--shutdown-deadline=1"]);
        let child =
            command.args(flags).arg(&folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let casd = Self { url: format!("grpc://127.0.0.1:{port}"), folder, port, command, child };
        wait_for(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        casd
    }

    pub fn executor(project: &Project, flags: &[&str]) -> Self {
        let runner = format!("--buildbox-run={}", program("buildbox-run").display());
        Self::cache(project, &[&[runner.as_str(), "--jobs=4"], flags].concat())
    }

    /// Drops the large blobs, and leaves the entries that name them.
    pub fn evict(&mut self, project: &Project) {
        self.stop();
        project.with_variable("CASD", &self.folder).sh(r#"find "$CASD" -type f -size +1M -delete"#);
        self.child = self.command.spawn().unwrap();
        wait_for(|| TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    fn stop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// The project with an empty store, and with this executor.
    pub fn client(&self, project: &Project, store: &str) -> Project {
        project.with_store(store).with_variable("ENGINE_EXECUTOR", &self.url)
    }
}

impl Drop for Casd {
    fn drop(&mut self) {
        self.stop();
    }
}

fn program(name: &str) -> PathBuf {
    let path = repository().join("target/buildbox/buildstream/subprojects/buildbox").join(name);
    assert!(path.is_file(), "{} is missing; run scripts/setup", path.display());
    path
}
