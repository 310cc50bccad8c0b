//! pip's requirement files, read as a list of dependencies.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_base::{Problem, problem, text};

use super::requirement::Requirement;

/// They steer an installation, and say nothing of what a package depends on.
const PASSED_OVER: &str = "-c --constraint -i --index-url --extra-index-url --no-index -f --find-links \
    --no-binary --only-binary --prefer-binary --require-hashes --pre --trusted-host --use-feature";
const MAX_DEPTH: usize = 100;

#[derive(Default)]
struct Reader {
    found: Vec<String>,
    /// The files that are being read, the outermost first.
    open: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
}

/// The requirements in a file and in those that it names with `-r`, each once.
pub fn read_requirements(path: &Path) -> Result<Vec<String>> {
    let mut reader = Reader::default();
    reader.file(&path.components().collect::<PathBuf>()).map_err(|error| Problem::of(&error).misuse())?;
    Ok(reader.found)
}

/// The items of `requires`, which may be lines of such a file in `folder`.
pub(super) fn expand(items: &[String], folder: &Path) -> Result<Vec<String>> {
    let mut reader = Reader::default();
    for item in items {
        match without_comment(item) {
            line if line.is_empty() || line.starts_with('-') => {
                reader.line(line, folder).context("in `requires`")?
            }
            line => reader.found.push(line.to_owned()),
        }
    }
    Ok(reader.found)
}

impl Reader {
    fn file(&mut self, path: &Path) -> Result<()> {
        let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        if self.open.contains(&real) || self.open.len() == MAX_DEPTH {
            bail!(
                problem!("`-r` leads back to {}, or over {MAX_DEPTH} files deep", path.display())
                    .hint("remove this line")
            );
        }
        if !self.seen.insert(real.clone()) {
            return Ok(());
        }
        self.open.push(real);
        let text = text::read(path)?;
        let mut lines = (1..).zip(text.lines());
        while let Some((number, first)) = lines.next() {
            let mut line = first.to_owned();
            while line.ends_with('\\') && !first.trim_start().starts_with('#') {
                line.pop();
                match lines.next().map_or("", |(_, next)| next) {
                    comment if comment.trim_start().starts_with('#') => break,
                    next => line.push_str(next),
                }
            }
            self.line(without_comment(&line), path.parent().unwrap_or(path))
                .with_context(|| format!("{}:{number}", path.display()))?;
        }
        self.open.pop();
        Ok(())
    }

    fn line(&mut self, line: &str, folder: &Path) -> Result<()> {
        if line.contains("${") {
            bail!(problem!("a wheel's dependencies cannot come from a variable").hint("write its value"));
        }
        if !line.starts_with('-') {
            // Options such as `--hash` follow the requirement.
            let options = line.match_indices("--").find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
            let line = options.map_or(line, |(at, _)| line[..at].trim_end());
            if !line.is_empty() && !self.found.iter().any(|known| known == line) {
                Requirement::parse(line).map_err(|fault| problem!("the line {fault}"))?;
                self.found.push(line.to_owned());
            }
            return Ok(());
        }
        let (option, value) = match line.starts_with("--") {
            true => line.split_once([' ', '\t', '=']).unwrap_or((line, "")),
            false => line.split_at_checked(2).unwrap_or((line, "")),
        };
        match (option, value.trim().trim_matches(['"', '\''])) {
            ("-r" | "--requirement", name) if name.is_empty() || name.contains("://") => {
                bail!(problem!("`{option}` must name a file of the project").hint("write `-r FILE`"))
            }
            ("-r" | "--requirement", name) => self.file(&folder.join(name)),
            _ if PASSED_OVER.split_whitespace().any(|known| known == option) => Ok(()),
            _ => bail!(
                problem!("`{option}` cannot be part of a wheel's dependencies")
                    .hint("name the package, as in `name>=1.0` or `name @ URL`")
            ),
        }
    }
}

/// A `#` starts a comment only at the start of a word, since an address may hold one.
fn without_comment(line: &str) -> &str {
    let is_start = |at: &usize| *at == 0 || line[..*at].ends_with(char::is_whitespace);
    line[..line.match_indices('#').map(|(at, _)| at).find(is_start).unwrap_or(line.len())].trim()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("b.txt"), "six\n").unwrap();
    let seeds: [&[u8]; 7] = [
b"b..===x",
b"a [b,c-] >=1",
            "a; os_name < '3.'2é' and\nb @ file:///café.whl ; os_name == 'é'".as_bytes(),
            b"numpy[a,b]>=1.2,!=1.3.* ; python_version < '3.12' and (extra == \"x\" or os_name in 'posix') \\\n --hash=sha256:00\n",
            b"# note\n-r b.txt\n--index-url=https://example.org\nops @ https://example.org/a;b.whl#x ; sys_platform != 'win32'\n",
            b"a~=1!2.0rc1.post2.dev3\nb===x\nc (==1.0+cpu); python_full_version ~= '3.8.1'\n",
            b"\xff\xfes\0i\0x\0\r\0\n\0",
        ];
    engine_base::fuzz::Target::bytes(&seeds, move |input| {
        let path = folder.path().join("a.txt");
        std::fs::write(&path, input).unwrap();
        for line in read_requirements(&path).unwrap_or_default() {
            let header = Requirement::parse(&line).unwrap().header(Some("more"));
            assert!(!header.contains(['\n', '\r']) && Requirement::parse(&header).is_ok(), "{header}");
        }
    })
}
