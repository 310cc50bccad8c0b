//! A scratch project and store, and the binary run on them with a cleared environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::cuda_toolkit::cuda_toolkit;
pub use self::dice::{Dice, setting};
pub use self::report::{Done, NOTHING, Report};
pub use self::snapshots::{masks, seen};

mod cuda_toolkit;
mod dice;
mod report;
mod snapshots;
mod stranger;

/// What a test keeps of its own environment: how to find programs, and how to reach package indexes.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "PYENV_",
    "RUSTUP_",
    "PIP_",
    "CONDA",
    "SSL_CERT_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "REQUESTS_CA",
    "UV_",
];

/// `$ENGINE`, else the binary that `cargo build` put beside this test.
pub fn binary() -> PathBuf {
    let beside = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("engine");
    let path = std::env::var_os("ENGINE").map_or_else(beside, PathBuf::from);
    assert!(path.is_file(), "{} is missing; run `cargo build` first", path.display());
    path
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Methods that give a `Project` give a changed view of the same scratch folder.
#[derive(Clone)]
pub struct Project {
    scratch: Arc<Scratch>,
    pub folder: PathBuf,
    pub store: PathBuf,
    variables: BTreeMap<OsString, OsString>,
    binary: PathBuf,
    is_stranger: bool,
    /// Holds the store, if that is on tmpfs.
    _memory: Option<Arc<Scratch>>,
}

struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", r#"chmod -R u+rwX "$0"; rm -rf "$0""#]).arg(&self.0).status();
    }
}

impl Project {
    pub fn new() -> Self {
        let root =
            tempfile::Builder::new().prefix("engine-test-").tempdir().unwrap().keep().canonicalize().unwrap();
        fs::create_dir(root.join("project")).unwrap();
        let is_inherited = |name: &OsString| {
            INHERITED.iter().any(|it| name.to_string_lossy().to_uppercase().starts_with(it))
        };
        let mut variables: BTreeMap<_, _> =
            std::env::vars_os().filter(|(name, _)| is_inherited(name)).collect();
        // An active venv would make `python3` another toolchain than the one that pip installs for.
        let path = std::env::split_paths(&variables[OsStr::new("PATH")]);
        let path = path.filter(|folder| !folder.with_file_name("pyvenv.cfg").exists());
        variables.insert("PATH".into(), std::env::join_paths(path).unwrap());
        variables.insert("XDG_CONFIG_HOME".into(), root.join("config").into());
        variables.insert("GIT_CONFIG_GLOBAL".into(), "/dev/null".into());
        Self {
            folder: root.join("project"),
            store: root.join("store"),
            variables,
            binary: binary(),
            is_stranger: false,
            _memory: None,
            scratch: Arc::new(Scratch(root)),
        }
    }

    /// A new project with this `engine.star`.
    pub fn defined(text: &str) -> Self {
        let project = Self::new();
        project.define(text);
        project
    }

    /// A new project with a copy of one of the repository's examples.
    pub fn example(name: &str) -> Self {
        let project = Self::new();
        project
            .with_variable("FROM", repository().join("examples").join(name))
            .sh(r#"cp -R "$FROM/." .; rm -f result result-*"#);
        project
    }

    /// The folder that holds the project and the store.
    pub fn root(&self) -> &Path {
        &self.scratch.0
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    pub fn with_variable(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut changed = self.clone();
        changed.variables.insert(name.into(), value.as_ref().into());
        changed
    }

    /// With no variable whose name starts so.
    pub fn without_variables(&self, start: &str) -> Self {
        let mut changed = self.clone();
        changed.variables.retain(|name, _| !name.to_string_lossy().starts_with(start));
        changed
    }

    /// With this folder of the project's first on `PATH`.
    pub fn with_path(&self, folder: &str) -> Self {
        let rest = std::env::split_paths(&self.variables[OsStr::new("PATH")]);
        self.with_variable("PATH", std::env::join_paths([self.path(folder)].into_iter().chain(rest)).unwrap())
    }

    /// With nginx on `PATH`, be it the system's or the one that `scripts/setup` unpacks.
    pub fn with_nginx(&self) -> Self {
        self.with_path("/usr/sbin")
            .with_path(repository().join("target/servers/nginx/usr/sbin").to_str().unwrap())
    }

    pub fn with_store(&self, name: &str) -> Self {
        Self { store: self.root().join(name), ..self.clone() }
    }

    /// With a new store on tmpfs.
    pub fn with_store_in_memory(&self) -> Self {
        let folder = PathBuf::from(
            self.sh("[ $(stat -fc %T /dev/shm) = tmpfs ]; mktemp -dp /dev/shm engine-test-XXXXXX"),
        );
        Self { store: folder.join("store"), _memory: Some(Arc::new(Scratch(folder))), ..self.clone() }
    }

    /// With another current folder.
    pub fn within(&self, folder: &str) -> Self {
        Self { folder: self.path(folder), ..self.clone() }
    }

    /// A copy of the project in another folder, with an empty store.
    pub fn elsewhere(&self, name: &str) -> Self {
        let folder = self.root().join(name);
        self.with_variable("TO", &folder).sh(r#"cp -R . "$TO"; rm -f "$TO"/result "$TO"/result-*"#);
        Self { folder, ..self.with_store(&format!("{name} store")) }
    }

    /// Writes text, less its common indentation and its first line if that is empty.
    pub fn write(&self, path: &str, text: &str) {
        let text = text.strip_prefix('\n').unwrap_or(text);
        let indented = text.lines().filter(|line| !line.trim().is_empty());
        let margin = indented.map(|line| line.len() - line.trim_start_matches(' ').len()).min().unwrap_or(0);
        let lines = text
            .split_inclusive('\n')
            .map(|line| &line[margin.min(line.len() - line.trim_start_matches(' ').len())..]);
        self.write_bytes(path, lines.collect::<String>());
    }

    pub fn write_bytes(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
    }

    pub fn write_program(&self, path: &str, text: &str) {
        self.write(path, text);
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn define(&self, text: &str) {
        self.write("engine.star", text);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command =
            if self.is_stranger { stranger::command(program.as_ref()) } else { Command::new(program) };
        command.env_clear().envs(&self.variables).env("ENGINE_STORE", &self.store).current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a script that must succeed, and gives what it printed, trimmed. `$ENGINE` is the binary.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let child = self.command("bash").env("ENGINE", &self.binary).args(["-ec", script]).spawn().unwrap();
        Done::of(child).expect(0).stdout.trim().to_owned()
    }

    /// Runs a Python script with the libraries in `scripts/requirements.txt`.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        self.write("../script.py", script);
        self.with_variable("PYTHON", repository().join("target/venv/bin/python"))
            .sh(r#""$PYTHON" ../script.py"#)
    }

    pub fn commit_all(&self) {
        self.sh(
            "git init -q; git add -A; git -c user.name=test -c user.email=test@example.org commit -qm test",
        );
    }

    pub fn start(&self, arguments: &[&str]) -> Child {
        self.command(&self.binary).args(arguments).spawn().unwrap()
    }

    pub fn engine(&self, arguments: &[&str]) -> Done {
        Done::of(self.start(arguments))
    }

    /// `realize --json`, which must succeed.
    #[track_caller]
    pub fn realize(&self, arguments: &[&str]) -> Report {
        self.engine(&[&["realize", "--json"], arguments].concat()).expect(0).report()
    }

    /// `realize` must end with this status, and its message must hold each of these words.
    #[track_caller]
    pub fn refused(&self, status: i32, words: &[&str]) -> Done {
        self.engine(&["realize"]).expect(status).saying(words)
    }
}

#[track_caller]
pub fn wait_for(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "waited in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Whether any process on the machine runs `sleep` with this argument.
pub fn is_sleeping(argument: &str) -> bool {
    let wanted = format!("sleep\0{argument}\0").into_bytes();
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .any(|entry| fs::read(entry.path().join("cmdline")).is_ok_and(|it| it == wanted))
}

/// Each comes before its own descendants.
pub fn descendants(id: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}
