//! The `entry_points.txt` file: commands and plug-ins.

use anyhow::{Result, bail};

use super::field::{Field, breaks_line};

/// The keys of `[project]` that hold commands, and their groups.
const COMMANDS: [(&str, &str); 2] = [("scripts", "console_scripts"), ("gui-scripts", "gui_scripts")];

/// Empty if the project has no entry points.
pub(super) fn write(table: &Field) -> Result<String> {
    let mut sections = Vec::new();
    for (key, group) in COMMANDS {
        sections.extend(section(group, &table.table(key)?, true)?);
    }
    for (group, field) in table.table("entry-points")? {
        if let Some((key, _)) = COMMANDS.iter().find(|(_, name)| *name == group) {
            bail!(field.problem("is not allowed").hint(format!("write these in [project.{key}]")));
        }
        if group.is_empty() || !group.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) {
            bail!(field.problem("must have a name of letters, digits and `._-`"));
        }
        sections.extend(section(group, &field.entries()?, false)?);
    }
    Ok(sections.join("\n"))
}

fn section(group: &str, entries: &[(&str, Field)], are_commands: bool) -> Result<Option<String>> {
    let mut text = format!("[{group}]\n");
    for (name, field) in entries {
        if !field.is_text() {
            let hint = "put a name that holds dots in quotes: [project.entry-points.\"my.group\"]";
            bail!(field.problem("must be a string").hint(hint));
        }
        let breaks_file =
            name.contains('=') || name.contains(breaks_line) || name.starts_with(['[', '#', ';']);
        let is_path = name.contains(['/', '\\']) || matches!(*name, "." | "..");
        if name.is_empty() || name.trim() != *name || breaks_file || (are_commands && is_path) {
            bail!(field.problem("is not a valid name").hint("use letters, digits and `._-`"));
        }
        let target = field.line()?;
        if !is_reference(target, are_commands) {
            bail!(field.problem(format!("is `{target}`, but must look like `package.module:function`")));
        }
        text += &format!("{name} = {target}\n");
    }
    Ok((!entries.is_empty()).then_some(text))
}

/// Whether this is `module:object [extras]`, of which a plug-in needs only the module.
fn is_reference(text: &str, needs_object: bool) -> bool {
    let is_extra = |extra: &str| extra.trim().parse::<pep508_rs::ExtraName>().is_ok();
    let reference = match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
        Some((reference, extras)) if extras.split(',').all(is_extra) => reference,
        _ => text,
    };
    match reference.split_once(':') {
        Some((module, object)) => is_dotted_name(module.trim()) && is_dotted_name(object.trim()),
        None => !needs_object && is_dotted_name(reference.trim()),
    }
}

/// Whether this is Python identifiers with dots between them.
pub(super) fn is_dotted_name(text: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|c: char| !c.is_numeric()) && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    })
}
