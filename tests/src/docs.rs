//! The commands and links in the manual.
//!
//! A page with `console` blocks is run from top to bottom, on the tutorial's project, and must print what it
//! shows. Its `sh` blocks are run too, and its `bash` blocks are not. Every other mention of a command must
//! name flags that the command has.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::{Done, Project, binary, repository};

const TUTORIAL: &str = "docs/tutorial.md";

struct Block {
    /// The last line of text before it.
    lead: String,
    language: String,
    text: String,
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect()
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { entries(&path).into_iter().flat_map(files_under).collect() } else { vec![path] }
}

/// The path from the repository's root and the text of each page: at the root, under `docs`, and of an example.
fn pages() -> Vec<(String, String)> {
    let root = repository();
    let examples = entries(&root.join("examples")).into_iter().map(|it| it.join("README.md"));
    let paths = entries(root).into_iter().chain(files_under(root.join("docs"))).chain(examples);
    let name = |path: &Path| path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
    paths
        .filter(|it| it.is_file() && it.extension().is_some_and(|it| it == "md"))
        .map(|it| (name(&it), fs::read_to_string(it).unwrap()))
        .collect()
}

/// The page without its blocks of code.
fn prose(page: &str) -> String {
    page.split("\n```").step_by(2).collect()
}

/// The targets of the links that stay in the repository.
fn links(page: &str) -> Vec<String> {
    let text: String = prose(page).split('`').step_by(2).collect();
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    link.captures_iter(&text).map(|it| it[1].to_owned()).collect()
}

/// The anchors that GitHub gives the headings. A repeated one gets a number.
fn anchors(page: &str) -> HashSet<String> {
    let mut anchors = HashSet::new();
    for heading in Regex::new(r"(?m)^#+ (.+)").unwrap().captures_iter(&prose(page)) {
        let mut stem = heading[1].to_lowercase().replace(' ', "-");
        stem.retain(|it| it.is_alphanumeric() || "-_".contains(it));
        let (mut anchor, mut count) = (stem.clone(), 0);
        while !anchors.insert(anchor) {
            count += 1;
            anchor = format!("{stem}-{count}");
        }
    }
    anchors
}

fn blocks(page: &str) -> Vec<Block> {
    let parts: Vec<_> = page.split("\n```").collect();
    let block = |pair: &[&str]| {
        let (language, text) = pair[1].split_once('\n').unwrap();
        let lead = pair[0].trim_end().lines().last().unwrap_or_default();
        Block { lead: lead.to_owned(), language: language.to_owned(), text: format!("{text}\n") }
    };
    parts.chunks_exact(2).map(block).collect()
}

/// With times and sizes masked, and one space between words.
fn plain(text: &str) -> String {
    let varying = Regex::new(r"\d+\.\d s|\d+(\.\d+)? [KMG]?i?B\b|just now|\d+ minutes? ago").unwrap();
    varying.replace_all(text, "#").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn follow(project: &Project, page: &str, blocks: &[Block]) {
    for Block { lead, language, text } in blocks {
        match (language.as_str(), lead.split_once("Save this as `")) {
            (_, Some((_, name))) => project.write_bytes(name.split('`').next().unwrap(), text),
            ("sh", _) => drop(project.sh(text)),
            ("console", _) => {
                for exchange in format!("\n{text}").split("\n$ ").skip(1) {
                    let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    let printed = Done::of(
                        project
                            .command("bash")
                            .args(["-c", &format!("exec 2>&1; {command}")])
                            .spawn()
                            .unwrap(),
                    )
                    .stdout;
                    // `…` stands for any text.
                    let pattern = plain(shown)
                        .split('…')
                        .map(|it| regex_lite::escape(it.trim()))
                        .collect::<Vec<_>>()
                        .join(".*");
                    let is_same = Regex::new(&format!("^{pattern}$")).unwrap().is_match(&plain(&printed));
                    assert!(is_same, "{page}: `{command}` prints\n{printed}\nand not\n{shown}");
                }
            }
            _ => {}
        }
    }
}

#[test]
fn each_transcript_is_true() {
    let pages: HashMap<_, _> = pages().into_iter().map(|(name, text)| (name, blocks(&text))).collect();
    let is_transcript = |block: &Block| block.language == "console";
    let start: Vec<_> = pages[TUTORIAL].split(is_transcript).take(1).collect();
    let mut count = 0;
    for (name, blocks) in pages.iter().filter(|(_, blocks)| blocks.iter().any(is_transcript)) {
        let project = Project::new().with_path(binary().parent().unwrap().to_str().unwrap());
        follow(&project, name, if name == TUTORIAL { &[] } else { start[0] });
        follow(&project, name, blocks);
        count += 1;
    }
    assert!(count > 1);
}

#[test]
fn each_command_that_is_named_exists_with_its_flags() {
    let (project, mut helps) = (Project::new(), HashMap::new());
    let mention =
        Regex::new(r"(?m)(?:`|^(?:\$ |  )?|&& )engine ((?:key |store )?[a-z-]+)( [^`|#&\n]*)?").unwrap();
    let mut texts = pages();
    // Outside code, a line may start with the product's name.
    for (_, text) in &mut texts {
        let is_code = |(at, _): &(usize, &str)| at % 2 == 1;
        *text = text
            .replace("```", "`")
            .split('`')
            .enumerate()
            .filter(is_code)
            .map(|(_, it)| format!("{it}\n"))
            .collect();
    }
    while let Some((page, text)) = texts.pop() {
        // A format is named as in `engine store 1`.
        let is_format = |name: &str| {
            name.ends_with(" 1") || name.ends_with(" 2") || ["engine store", "engine key"].contains(&name)
        };
        for found in mention
            .captures_iter(&text)
            .filter(|it| !it[1].starts_with('-') && !is_format(&it[0]) && &it[1] != "help")
        {
            let help: &String = helps.entry(found[1].to_owned()).or_insert_with(|| {
                let done = project.engine(&found[1].split(' ').chain(["--help"]).collect::<Vec<_>>());
                assert_eq!(done.status, Some(0), "{page} names `engine {}`", &found[1]);
                texts.push((
                    format!("the help of {}", &found[1]),
                    done.stdout.split("Examples:").nth(1).unwrap().to_owned(),
                ));
                done.stdout.split("Examples:").next().unwrap().to_owned()
            });
            let words = found.get(2).map_or("", |it| it.as_str()).split(' ').take_while(|it| *it != "--");
            for flag in words.filter(|it| it.starts_with("--")).filter_map(|it| it.split('=').next()) {
                assert!(
                    help.split([' ', '\n']).any(|it| it == flag),
                    "{page} gives `engine {}` the flag {flag}",
                    &found[1]
                );
            }
        }
    }
    assert!(helps.len() > 20, "{:?}", helps.keys());
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let (mut count, mut broken) = (0, Vec::new());
    for (name, text) in pages() {
        let page = repository().join(&name);
        for link in links(&text) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { page.clone() } else { page.parent().unwrap().join(path) };
            let has_anchor = || fs::read_to_string(&target).is_ok_and(|it| anchors(&it).contains(anchor));
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{name}: {link}"));
            }
            count += 1;
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    assert!(count > 100);
}

#[test]
fn the_readme_lists_each_page() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let rows: String = readme.split_inclusive('\n').filter(|it| it.starts_with("| [")).collect();
    let listed = links(&rows);
    for (name, _) in pages().iter().filter(|(name, _)| name.starts_with("docs/")) {
        assert!(listed.contains(name), "{name} is in no table of the README");
    }
}
