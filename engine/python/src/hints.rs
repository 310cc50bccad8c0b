//! What to do when a stage's Python has failed.

use regex_lite::Regex;

const NO_MODULE: &str = r"ModuleNotFoundError: No module named '([\w.]+)'";

/// Python packages whose module has another name.
const MODULES: [(&str, &str); 5] = [
    ("paddle", "paddlepaddle"),
    ("pkg_resources", "setuptools<81"),
    ("skbuild", "scikit-build"),
    ("sklearn", "scikit-learn"),
    ("yaml", "pyyaml"),
];

pub(crate) fn for_log(lines: &[&str]) -> Option<String> {
    let no_module = Regex::new(NO_MODULE).expect("the pattern is valid");
    lines.iter().rev().find_map(|line| Some(for_module(&no_module.captures(line)?[1])))
}

/// For a module that Python could not import.
fn for_module(module: &str) -> String {
    let top = module.split('.').next().unwrap_or(module);
    let package = MODULES.iter().find(|(it, _)| *it == top).map_or(top, |(_, package)| package);
    let pinned = if top == "torch" {
        "conda = [\"pytorch-cpu\", \"gxx\"]".to_owned()
    } else {
        format!("pypi = [{package:?}]")
    };
    format!(
        "the stage's Python has no `{top}`; give python_project `requires = [{package:?}]`, or add \
         pinned_tools({top:?}, {pinned}) to `tools`"
    )
}
