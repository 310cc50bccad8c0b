//! `engine_build`, driven by the real pip, uv and build.

mod develop;
mod editable;
mod installing;
mod sdist;
mod wheels;

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::support::{Done, Project, binary, repository};

const BUILD_SYSTEM: &str = "[build-system]\nrequires = ['engine-build']\nbuild-backend = 'engine_build'\n";

const MODULE: &str = r#"
    #include <Python.h>
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, NULL};
    PyMODINIT_FUNC PyInit__native(void) {
        PyObject *made = PyModule_Create(&module);
        PyModule_AddIntConstant(made, "answer", 42);
        return made;
    }
"#;

const DEFINITION: &str = r#"
    python = host_tools("python3")
    native = derivation("native", src = source("module.c"), tools = [host_tools("cc"), python], script = """
        include=$(python3 -c "import sysconfig; print(sysconfig.get_path('include'))")
        cc -shared -fPIC -I$include module.c -o $out/_native.so
    """)
    words = [option("word", "plain")] + option("more", [])
    made = derivation("made", script = "echo %s > $out/made.py; echo %s > $out/made.txt" % (
        shell_quote("words = %r" % " ".join(words)), shell_quote(words[0])))
    default = wheel("wheel", {"ops": [source("ops"), native, made]}, python = python)
"#;

/// Where `scripts/setup` installs the front ends.
fn tools() -> PathBuf {
    let tools = repository().join("target/venv/bin");
    assert!(tools.join("uv").is_file(), "{} has no uv; run scripts/setup", tools.display());
    tools
}

/// A folder with the wheel of engine-build, which pip has made of the binary under test.
static DISTRIBUTION: LazyLock<PathBuf> = LazyLock::new(|| {
    let project = Project::new().with_variable("FROM", repository()).with_variable("TOOLS", tools());
    project.sh(r#""$TOOLS/python" -m pip wheel --no-index "$FROM" --config-settings "binary=$ENGINE""#);
    let folder = binary().with_file_name("test-distribution");
    fs::create_dir_all(&folder).unwrap();
    let made = project.folder.read_dir().unwrap().next().unwrap().unwrap();
    // Another test process may be reading the last one.
    let fresh = folder.join(std::process::id().to_string());
    fs::copy(made.path(), &fresh).unwrap();
    fs::rename(fresh, folder.join(made.file_name())).unwrap();
    folder
});

/// An empty project, and beside it an empty venv, whose Python is `$VENV`.
fn bare() -> Project {
    let project = Project::new();
    let project = project
        .with_variable("TOOLS", tools())
        .with_variable("VENV", project.root().join("a vénv/bin/python"))
        .with_variable("PIP_FIND_LINKS", &*DISTRIBUTION)
        .with_variable("PIP_NO_CACHE_DIR", "1")
        .with_variable("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        .with_variable("UV_FIND_LINKS", &*DISTRIBUTION)
        .with_variable("UV_CACHE_DIR", project.root().join("uv"))
        .with_variable("UV_OFFLINE", "1");
    project.sh(r#"python3 -m venv --without-pip "${VENV%/bin/python}""#);
    project
}

/// The package `ops`, with a Python module, a native one and a generated one. No index is asked.
fn package() -> Project {
    let project = bare().with_variable("PIP_NO_INDEX", "1");
    let table = "[project]\nname = 'ops'\nversion = '1.0'\nscripts = {ops = 'ops:main'}\n";
    project.write("pyproject.toml", &format!("{BUILD_SYSTEM}{table}"));
    project.write("ops/__init__.py", "def main(): print('one')\n");
    project.write("module.c", MODULE);
    project.define(DEFINITION);
    project
}

/// Runs a script in which `pip` and `uv` work on the venv. All that it prints is in `stderr`.
#[track_caller]
fn front_end(project: &Project, status: i32, script: &str) -> Done {
    let start = r#"exec >&2
        pip() { "$TOOLS/python" -m pip --python "$VENV" "$@" -v; }
        uv() { "$TOOLS/uv" "$@" --no-index --python "$VENV"; }
        build() { "$TOOLS/python" -m build "$@"; }
    "#;
    let done = Done::of(project.command("bash").args(["-ec", &format!("{start}{script}")]).spawn().unwrap());
    assert!(!done.stderr.contains("Traceback"), "{}", done.stderr);
    done.expect(status)
}

/// The stages that engine said it has built.
fn built(done: &Done) -> Vec<&str> {
    let lines = done.stderr.lines().filter_map(|line| line.split_once("  built  "));
    let mut names: Vec<_> = lines.filter_map(|(_, rest)| rest.split(' ').next()).collect();
    names.sort_unstable();
    names
}

/// What the code prints in the venv, away from the project's folder.
#[track_caller]
fn python(project: &Project, code: &str) -> String {
    project.with_variable("CODE", code).sh(r#"cd /; "$VENV" -c "$CODE""#)
}
