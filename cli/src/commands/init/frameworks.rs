//! The packages that `setup.py` imports, and that the project does not ask its installer for.
//!
//! Only well-known ones count. To pin any name that a script imports could take a stranger's package of that name.

use super::evidence::{Evidence, imports, words};

/// Each module, and its package on the Python index.
const PACKAGES: [(&str, &str); 18] = [
    ("Cython", "cython"),
    ("cffi", "cffi"),
    ("jax", "jax"),
    ("jinja2", "jinja2"),
    ("nanobind", "nanobind"),
    ("numpy", "numpy"),
    ("packaging", "packaging"),
    ("paddle", "paddlepaddle"),
    ("pkg_resources", "setuptools<81"),
    ("pkgconfig", "pkgconfig"),
    ("psutil", "psutil"),
    ("pybind11", "pybind11"),
    ("requests", "requests"),
    ("setuptools_rust", "setuptools-rust"),
    ("skbuild", "scikit-build"),
    ("tensorflow", "tensorflow"),
    ("wheel", "wheel"),
    ("yaml", "pyyaml"),
];

/// Prints the versions of Python and of its PyTorch, without importing that.
const QUESTION: &str = "import sys; print('%d.%d' % sys.version_info[:2], flush=True)\n\
                        import importlib.metadata as m; print('.'.join(m.version('torch').split('.')[:2]))";

/// For `requires`. `declared` is the text of the project's own build requirements.
pub fn undeclared(evidence: &Evidence, scripts: &str, declared: &str) -> Vec<&'static str> {
    let declared = words(&declared.replace('_', "-"));
    let is_own = |module: &str| evidence.has(&[&format!("{module}.py"), &format!("{module}/__init__.py")]);
    let imported = imports(scripts);
    let is_imported = |module: &str| imported.iter().any(|it| it.split('.').next() == Some(module));
    let is_declared =
        |package: &str| declared.iter().any(|it| it.trim_start_matches("oldest-supported-") == package);
    let lacking = PACKAGES
        .iter()
        .filter(|(module, package)| is_imported(module) && !is_own(module) && !is_declared(package));
    lacking.map(|(_, package)| *package).collect()
}

/// The conda packages for a project that builds against PyTorch. Its wheel on the index would bring all of CUDA.
/// The extension works only beside the same versions, so they are those of the user's `python3`.
pub fn torch(evidence: &Evidence, scripts: &str, declared: &str, has_cuda: bool) -> Option<Vec<String>> {
    if !imports(scripts).iter().any(|it| it.split('.').next() == Some("torch"))
        && !words(declared).contains("torch")
    {
        return None;
    }
    let said = evidence.host.command("python3").args(["-I", "-c", QUESTION]).output().map(|it| it.stdout);
    let said = String::from_utf8_lossy(&said.unwrap_or_default()).into_owned();
    let is_version = |line: &&str| line.split('.').all(|it| it.parse::<u32>().is_ok());
    let mut versions = said.lines().filter(is_version);
    let python = versions.next().map_or("python".to_owned(), |it| format!("python={it}"));
    let stated = super::evidence::matches(r#"["']torch *== *(\d+\.\d+)"#, declared).pop();
    let version = stated.as_deref().or(versions.next()).unwrap_or("*");
    Some(vec![python, format!("pytorch={version}=*{}*", if has_cuda { "cuda" } else { "cpu" })])
}
