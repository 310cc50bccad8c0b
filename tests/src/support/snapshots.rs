//! What a user sees, with all that varies between runs masked.

use super::Project;

pub fn seen(project: &Project, arguments: &[&str]) -> String {
    let done = project.engine(arguments);
    format!("{}{}exit {}", done.stderr, done.stdout, done.status.unwrap())
        .replace(project.store.to_str().unwrap(), "STORE")
        .replace(project.folder.to_str().unwrap(), "PROJECT")
}

/// They hold for snapshots until this is dropped.
pub fn masks() -> impl Drop {
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r" +\d+\.\d s", " TIME");
    settings.add_filter("[0-9a-f]{64}", "HASH");
    settings.add_filter(r" +\d+(\.\d+)? [KMG]?i?B\b", " SIZE");
    settings.add_filter(r"just now|\d+ minutes? ago", "LATELY");
    settings.add_filter(r"\d+ pieces", "N pieces");
    settings.bind_to_scope()
}
