//! The `METADATA` file: core metadata from the `[project]` table.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use pep440_rs::{Version, VersionSpecifiers};

use super::entry_points::is_dotted_name;
use super::field::{Field, breaks_line};
use super::licence;
use super::requirement::Requirement;
use crate::requirement::normalise;

#[derive(Default)]
struct Headers(String);

impl Headers {
    /// Leaves out an empty value. Further lines are indented, so no value can start a header.
    fn add(&mut self, name: &str, value: &str) {
        let lines: Vec<_> = value.trim().lines().flat_map(|line| line.split(breaks_line)).collect();
        if !lines.is_empty() {
            self.0 += &format!("{name}: {}\n", lines.join("\n        "));
        }
    }
}

pub(super) fn write<'a>(
    table: &Field,
    name: &str,
    version: &Version,
    requirements: &[Requirement],
    licence_files: impl Iterator<Item = &'a String>,
) -> Result<String> {
    let imports = import_names(table)?;
    let mut headers = Headers::default();
    // Tools refuse versions that they do not know, so the newer one is claimed only when needed.
    headers.add("Metadata-Version", if imports.is_empty() { "2.4" } else { "2.5" });
    headers.add("Name", name);
    headers.add("Version", &version.to_string());
    if let Some(field) = table.get("description") {
        headers.add("Summary", field.line()?);
    }
    let keywords = table.list("keywords")?.iter().map(Field::line).collect::<Result<Vec<_>>>()?;
    headers.add("Keywords", &keywords.join(","));
    people(&mut headers, "Author", &table.list("authors")?)?;
    people(&mut headers, "Maintainer", &table.list("maintainers")?)?;
    if let Some(field) = table.get("license") {
        let (name, value) = licence::header(&field)?;
        headers.add(name, &value);
    }
    licence_files.for_each(|name| headers.add("License-File", name));
    for classifier in table.list("classifiers")? {
        headers.add("Classifier", classifier.line()?);
    }
    for (label, address) in table.table("urls")? {
        if label.trim().is_empty() || label.contains(',') || label.contains(breaks_line) {
            bail!(address.problem("must have a label of one line, with no comma"));
        }
        headers.add("Project-URL", &format!("{label}, {}", address.line()?));
    }
    if let Some(field) = table.get("requires-python") {
        let range: VersionSpecifiers = field.parse("a range of versions", "write it like \">=3.9\"")?;
        headers.add("Requires-Python", &range.to_string());
    }
    requirements.iter().for_each(|requirement| headers.add("Requires-Dist", &requirement.header(None)));
    extras(&mut headers, table)?;
    headers.0 += &imports;
    let Some(field) = table.get("readme") else { return Ok(headers.0) };
    let (kind, text) = readme(&field)?;
    headers.add("Description-Content-Type", kind);
    Ok(format!("{}\n{text}", headers.0))
}

fn people(headers: &mut Headers, role: &str, people: &[Field]) -> Result<()> {
    let (mut names, mut mailboxes) = (Vec::new(), Vec::new());
    for person in people {
        person.only(&["name", "email"])?;
        let name = person.get("name").map(|name| name.line()).transpose()?.filter(|name| !name.is_empty());
        match (name, person.get("email")) {
            (name, Some(email)) => mailboxes.push(mailbox(name, &email)?),
            (Some(name), None) => names.push(name),
            (None, None) => bail!(person.problem("must have a `name` or an `email`")),
        }
    }
    headers.add(role, &names.join(", "));
    headers.add(&format!("{role}-email"), &mailboxes.join(", "));
    Ok(())
}

/// A mailbox of RFC 5322.
fn mailbox(name: Option<&str>, email: &Field) -> Result<String> {
    let is_special = |character| "()<>[]:;@\\,\"".contains(character);
    let is_part =
        |part: &str| !part.is_empty() && !part.contains(is_special) && !part.contains(char::is_whitespace);
    let address = email.line()?;
    if !address.split_once('@').is_some_and(|(user, domain)| is_part(user) && is_part(domain)) {
        bail!(email.problem(format!("is `{address}`, which is not one email address")));
    }
    Ok(match name {
        None => address.into(),
        Some(name) if name.contains(is_special) || name.contains('.') => {
            format!("\"{}\" <{address}>", name.replace('\\', r"\\").replace('"', "\\\""))
        }
        Some(name) => format!("{name} <{address}>"),
    })
}

fn extras(headers: &mut Headers, table: &Field) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (name, list) in table.table("optional-dependencies")? {
        let extra = normalise(name).ok_or_else(|| {
            list.problem("is not a valid name for an extra")
                .hint("use ASCII letters, digits and `._-`, with a letter or digit at each end")
        })?;
        if !seen.insert(extra.clone()) {
            bail!(list.problem(format!("is a second spelling of the extra `{extra}`")).hint("merge the two"));
        }
        headers.add("Provides-Extra", &extra);
        for item in list.items()? {
            headers.add("Requires-Dist", &Requirement::of(&item)?.header(Some(&extra)));
        }
    }
    Ok(())
}

/// The headers of PEP 794.
fn import_names(table: &Field) -> Result<String> {
    let mut headers = Headers::default();
    // An empty list says that there is nothing to import, which differs from saying nothing.
    if table.get("import-names").is_some() && table.list("import-names")?.is_empty() {
        headers.0 += "Import-Name: \n";
    }
    let mut seen = BTreeSet::new();
    for (key, header) in [("import-names", "Import-Name"), ("import-namespaces", "Import-Namespace")] {
        for item in table.list(key)? {
            let text = item.line()?;
            let (name, note) = text.split_once(';').unwrap_or((text, "private"));
            if !is_dotted_name(name.trim()) || note.trim() != "private" {
                bail!(item.problem("must be a module's name, with or without `; private`"));
            }
            if !seen.insert(name.trim()) {
                bail!(item.problem(format!("lists `{}` a second time", name.trim())));
            }
            headers.add(header, text);
        }
    }
    Ok(headers.0)
}

/// The content type and the text.
fn readme<'a>(field: &Field<'a>) -> Result<(&'a str, String)> {
    const KINDS: [(&str, &str); 3] =
        [(".md", "text/markdown"), (".rst", "text/x-rst"), (".txt", "text/plain")];
    if field.is_text() {
        let name = field.line()?.to_lowercase();
        let (_, kind) = KINDS.iter().find(|(suffix, _)| name.ends_with(suffix)).ok_or_else(|| {
            field
                .problem("names a file that does not end in .md, .rst or .txt")
                .hint("say what it holds: `readme = { file = \"…\", content-type = \"text/plain\" }`")
        })?;
        return Ok((kind, field.file_text()?));
    }
    field.only(&["file", "text", "content-type"])?;
    let kind = field.get("content-type").ok_or_else(|| field.problem("has no `content-type`"))?;
    let text = kind.line()?;
    let essence = text.split_once(';').map_or(text, |(essence, _)| essence).trim();
    if !KINDS.iter().any(|(_, known)| essence.eq_ignore_ascii_case(known)) {
        bail!(kind.problem("must be text/markdown, text/x-rst or text/plain"));
    }
    Ok((text, field.file_or_text()?))
}
