//! Programs as people write them in `CC`: a name or a path, with a launcher before it or flags after it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use engine_base::{Host, problem, text};

use super::locate::LAUNCHERS;
use super::{name_of, script};
use crate::model::{HostCommand, HostTools};

/// Asks for all that `text` runs. Relative paths start at `base`.
pub fn add_program(tools: &mut HostTools, host: &Host, base: &Path, text: &str) -> Result<()> {
    let (launchers, program, _) = parse(host, base, text)?;
    tools.programs.extend([program].into_iter().chain(launchers));
    Ok(())
}

/// Asks for the program in `text`, and for a variable that runs it. A launcher is left out, since
/// its cache or its network is not in the sandbox. An empty text is an option that was not set.
pub fn add_command(
    tools: &mut HostTools,
    host: &Host,
    base: &Path,
    variable: &str,
    text: &str,
) -> Result<()> {
    if variable.is_empty() || variable.contains(['=', '\0']) {
        bail!(problem!("{variable:?} in `commands` is not the name of a variable"));
    }
    if !text.trim().is_empty() {
        let (_, program, flags) = parse(host, base, text)?;
        tools.commands.push(HostCommand {
            variable: variable.to_owned(),
            program: tools.programs.len(),
            flags,
        });
        tools.programs.push(program);
    }
    Ok(())
}

/// `found` has the name and the path of each of the programs.
pub(super) fn variables(tools: &HostTools, found: &[(String, String)]) -> BTreeMap<String, String> {
    let is_plain =
        |word: &str| !word.contains(|c: char| c.is_whitespace() || "'\"\\$`;&|<>()*?#".contains(c));
    let value = |command: &HostCommand| {
        let (name, path) = found.get(command.program)?;
        // Make and the shell would split such a path, and no quoting suits them both.
        let program = if is_plain(path) { path } else { name };
        let flags = command.flags.iter().map(|it| if is_plain(it) { it.clone() } else { text::quote(it) });
        let words: Vec<_> = [program.clone()].into_iter().chain(flags).collect();
        Some((command.variable.clone(), words.join(" ")))
    };
    tools.commands.iter().filter_map(value).collect()
}

/// The launchers, the program and its flags.
fn parse(host: &Host, base: &Path, text: &str) -> Result<(Vec<String>, String, Vec<String>)> {
    let program = |word: &str| match word.contains('/') {
        true => host.path(base, word).display().to_string(),
        false => word.to_owned(),
    };
    let is_launcher = |word: &String| LAUNCHERS.contains(&name_of(word.as_ref()).as_str());
    let is_flag = |word: &String| word.starts_with('-');
    let words = script::words(text.trim());
    let launchers = words.windows(2).take_while(|pair| is_launcher(&pair[0]) && !is_flag(&pair[1])).count();
    // Else it is one path, which may have spaces in it.
    let is_one = launchers == 0 && !words.get(1).is_some_and(is_flag) && !text.starts_with(['"', '\'']);
    if !words.is_empty() && (is_one || (text.contains('/') && host.path(base, text).is_file())) {
        return Ok((Vec::new(), program(text.trim()), Vec::new()));
    }
    let mut words = words.into_iter();
    let launchers = words.by_ref().take(launchers).map(|word| program(&word)).collect();
    let Some(first) = words.next() else { bail!(problem!("a program's name is empty")) };
    Ok((launchers, program(&first), words.collect()))
}
