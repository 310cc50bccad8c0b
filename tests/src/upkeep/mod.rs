//! Freeing the store's space, and finding damage in it.

mod check;
mod gc;
mod growth;

use crate::support::Project;

/// The files of the store's blobs that hold exactly this line.
fn blobs_with(project: &Project, line: &str) -> Vec<String> {
    let found = project
        .with_variable("LINE", line)
        .sh(r#"find "$ENGINE_STORE/blobs" -type f -size 1 | xargs -r grep -lxF "$LINE" || true"#);
    found.lines().map(str::to_owned).collect()
}
