//! buildbox-casd on loopback: a real Remote Execution API cache and executor.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::support::{Project, repository, wait_for};

pub struct Casd {
    pub url: String,
    pub folder: PathBuf,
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
        let casd = Self { url: format!("grpc://127.0.0.1:{port}"), folder, child };
        wait_for(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        casd
    }

    pub fn executor(project: &Project, flags: &[&str]) -> Self {
        let runner = format!("--buildbox-run={}", program("buildbox-run").display());
        Self::cache(project, &[&[runner.as_str(), "--jobs=4"], flags].concat())
    }

    /// The project with an empty store, and with this executor.
    pub fn client(&self, project: &Project, store: &str) -> Project {
        project.with_store(store).with_variable("ENGINE_EXECUTOR", &self.url)
    }
}

impl Drop for Casd {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn program(name: &str) -> PathBuf {
    let path = repository().join("target/buildbox/buildstream/subprojects/buildbox").join(name);
    assert!(path.is_file(), "{} is missing; run scripts/setup", path.display());
    path
}
