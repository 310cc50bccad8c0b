//! Which of a repository's refs a script is after.
//!
//! A clone asks for every branch and tag, and chooses among them afterwards. To pin them all would fill the lock file,
//! and tie the build to branches that come and go. So engine goes by the arguments of the script's git commands.

use std::collections::BTreeSet;

use crate::model::GitRef;

/// With one of these, a command fails if a ref is missing.
const NEEDS_A_REF: [&str; 7] = ["checkout", "clone", "fetch", "merge", "pull", "reset", "switch"];
/// These go on with whichever tags there are.
const SURVEYS_TAGS: [&str; 3] = ["describe", "ls-remote", "tag"];

#[derive(Default)]
pub(super) struct Heard {
    words: BTreeSet<String>,
    /// The commands that may have failed for want of a ref.
    pub failed: Vec<Vec<String>>,
}

/// Takes `v1` from `--branch=v1`, `origin/v1^0` and `+refs/tags/v1:x`, among other words.
fn words(arguments: &[String]) -> impl Iterator<Item = &str> {
    let parts = arguments.iter().flat_map(|it| it.split(['=', ':', '^', '~']).flat_map(|it| it.split("..")));
    parts.flat_map(|it| {
        [
            it,
            it.trim_start_matches('+'),
            it.trim_start_matches("-b"),
            it.split_once("origin/").map_or(it, |it| it.1),
        ]
    })
}

impl Heard {
    pub fn hear(&mut self, arguments: &[String], has_failed: bool) {
        self.words.extend(words(arguments).map(str::to_owned));
        if has_failed && arguments.iter().any(|it| NEEDS_A_REF.contains(&it.as_str())) {
            self.failed.push(arguments.to_vec());
        }
    }

    /// Those of a server's refs that are to be pinned. `default` is the branch of its `HEAD`.
    pub fn choose<'a>(&self, refs: &'a [GitRef], default: Option<&str>) -> impl Iterator<Item = &'a GitRef> {
        // With no tracing, or another client than git, nothing is known.
        let is_blind = self.words.is_empty();
        let surveys_tags = is_blind || SURVEYS_TAGS.iter().any(|it| self.words.contains(*it));
        refs.iter().filter(move |it| {
            let name = it.name.as_deref().unwrap_or_default();
            let short =
                ["", "refs/", "refs/heads/", "refs/tags/"].iter().filter_map(|it| name.strip_prefix(it));
            short.clone().any(|it| self.words.contains(it))
                || [Some("HEAD"), default].contains(&Some(name))
                || (surveys_tags && name.starts_with("refs/tags/"))
                || (is_blind && name.starts_with("refs/heads/"))
        })
    }

    /// What may be the start of a commit's id in a command that failed.
    pub fn missed_commits(&self) -> BTreeSet<String> {
        let is_id =
            |word: &&str| (7..=40).contains(&word.len()) && word.bytes().all(|it| it.is_ascii_hexdigit());
        self.failed.iter().flat_map(|it| words(it)).filter(is_id).map(str::to_ascii_lowercase).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_refs_that_a_command_names_are_pinned() {
        let names =
            ["HEAD", "refs/heads/main", "refs/heads/a/b", "refs/tags/v1", "refs/tags/v2", "refs/pull/1/head"];
        let refs = names.map(|name| GitRef { name: Some(name.into()), commit: String::new(), tag: None });
        let more = |line: &str| {
            let mut heard = Heard::default();
            heard.hear(&Vec::from_iter(line.split_whitespace().map(str::to_owned)), false);
            let chosen = heard.choose(&refs, Some("refs/heads/main")).filter_map(|it| it.name.as_deref());
            chosen.skip(2).map(|it| &it[5..]).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(more("clone https://example.org/v1"), "");
        assert_eq!(more("clone --branch=v1 x"), "tags/v1");
        assert_eq!(more("checkout origin/a/b^0 --"), "heads/a/b");
        assert_eq!(more("fetch origin +refs/tags/v2:x pull/1/head"), "tags/v2 pull/1/head");
        assert_eq!(more("describe --tags"), "tags/v1 tags/v2");
        assert_eq!(more(""), "heads/a/b tags/v1 tags/v2");
    }
}
