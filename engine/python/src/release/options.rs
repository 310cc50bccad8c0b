//! The options of cibuildwheel, from its table in `pyproject.toml` and from its variables.
//!
//! Each is a text. A list or a table is spelt as its variable would have it.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use engine_base::{Host, problem};
use toml::{Table, Value};

use super::identifiers::Patterns;

/// How the items of an option's list or table are joined.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Words,
    /// Each is quoted for a shell.
    Quoted,
    Commands,
    /// The values are between double quotes, so a shell expands them.
    Variables,
    /// `key=value`, where a later key replaces an earlier one.
    Settings,
    /// It does not shape a wheel of Linux.
    Unused,
}

const OPTIONS: [(Form, &str); 6] = [
    (Form::Words, "build skip test-skip enable archs environment-pass test-extras test-groups"),
    (Form::Quoted, "test-sources test-requires"),
    (Form::Commands, "before-all before-build before-test test-command repair-wheel-command"),
    (Form::Variables, "environment test-environment"),
    (Form::Settings, "config-settings build-frontend"),
    (
        Form::Unused,
        "audit-command audit-requires build-verbosity container-engine dependency-versions free-threaded-support \
         pyodide-version test-runtime xbuild-files xbuild-tools",
    ),
];
/// These have no variable that ends in `_LINUX`.
const FOR_ALL_SYSTEMS: [&str; 5] = ["build", "skip", "test-skip", "enable", "build-frontend"];
const SECTIONS: [&str; 7] = ["linux", "macos", "windows", "android", "ios", "pyodide", "overrides"];

fn form(name: &str) -> Option<Form> {
    let is_image =
        name.ends_with("-image") && (name.starts_with("manylinux-") || name.starts_with("musllinux-"));
    let known = OPTIONS.iter().find(|(_, names)| names.split_whitespace().any(|it| it == name));
    known.map(|it| it.0).or(is_image.then_some(Form::Words))
}

/// An option's value, and the last place that shaped it.
#[derive(Default)]
pub(super) struct Given {
    pub text: String,
    pub place: String,
}

struct Level {
    place: String,
    select: Option<Patterns>,
    values: Table,
    /// `append` or `prepend`, for the options that keep what they had before.
    inherit: BTreeMap<String, String>,
}

pub(super) struct Options<'a> {
    levels: Vec<Level>,
    host: &'a Host,
}

impl<'a> Options<'a> {
    /// `table` is `[tool.cibuildwheel]`.
    pub fn new(mut table: Table, host: &'a Host) -> Result<Self> {
        let (linux, overrides) = (table.remove("linux"), table.remove("overrides"));
        table.retain(|key, _| !SECTIONS.contains(&key));
        let mut levels = vec![Level::new("[tool.cibuildwheel]", table.into(), false)?];
        levels.extend(linux.map(|it| Level::new("[tool.cibuildwheel.linux]", it, false)).transpose()?);
        match overrides {
            Some(Value::Array(all)) => {
                for one in all {
                    levels.push(Level::new("[[tool.cibuildwheel.overrides]]", one, true)?);
                }
            }
            Some(_) => bail!(
                problem!("`overrides` in [tool.cibuildwheel] is no list of tables")
                    .hint("start each with [[tool.cibuildwheel.overrides]]")
            ),
            None => {}
        }
        Ok(Self { levels, host })
    }

    /// For the build with this identifier, or for all if that is empty.
    pub fn get(&self, name: &str, identifier: &str) -> Result<Given> {
        let form = form(name).expect("engine asks only for options that it knows");
        let mut given = Given::default();
        let mut set = |text: String, rule: Option<&String>, place: String| {
            let between = if form == Form::Commands { " && " } else { " " };
            let parts = match rule.map(String::as_str) {
                Some("append") => [&given.text, &text],
                Some("prepend") => [&text, &given.text],
                _ => [&text, &String::new()],
            };
            let text = match parts.map(String::as_str) {
                [only, ""] | ["", only] => only.to_owned(),
                [first, last] if form == Form::Settings => overlaid(first, last),
                both => both.join(between),
            };
            given = Given { text, place };
        };
        let applies = |level: &&Level| {
            level.select.as_ref().is_none_or(|it| !identifier.is_empty() && it.matches(identifier))
        };
        for level in self.levels.iter().filter(applies) {
            let place = format!("`{name}` in {}", level.place);
            let Some(value) = level.values.get(name) else { continue };
            let unfit = || {
                problem!("{place} cannot be {value}")
                    .hint("see the documentation of cibuildwheel for its forms")
            };
            set(spell(value, form).ok_or_else(unfit)?, level.inherit.get(name), place);
        }
        let variable = |name: &str| {
            self.host.variables().find(|it| it.0 == name).map(|it| it.1.to_string_lossy().into_owned())
        };
        let mut inherit = rules(&variable("CIBW_INHERIT").unwrap_or_default().into(), "CIBW_INHERIT")?;
        inherit.entry("enable".into()).or_insert("append".into());
        let for_linux = (!FOR_ALL_SYSTEMS.contains(&name)).then(|| format!("{name}-linux"));
        for option in [name.to_owned()].into_iter().chain(for_linux) {
            let place = format!("CIBW_{}", option.to_uppercase().replace('-', "_"));
            let counts = |text: &String| !text.is_empty() || !(name == "archs" || name.ends_with("-image"));
            if let Some(text) = variable(&place).filter(counts) {
                set(text, inherit.get(&option), place);
            }
        }
        Ok(given)
    }
}

impl Level {
    fn new(place: &str, table: Value, is_override: bool) -> Result<Self> {
        let Value::Table(mut values) = table else { bail!(problem!("{place} is no table")) };
        let select = is_override.then(|| {
            let text = values.remove("select").and_then(|it| spell(&it, Form::Words));
            let lack =
                || problem!("one of {place} has no `select`").hint("add one, as in select = \"cp312-*\"");
            Patterns::parse(&text.ok_or_else(lack)?, &format!("`select` of {place}"))
        });
        let inherit = values.remove("inherit").map(|it| rules(&it, place)).transpose()?.unwrap_or_default();
        if let Some(name) = values.keys().find(|name| form(name).is_none()) {
            let known = OPTIONS.iter().flat_map(|(_, names)| names.split_whitespace());
            bail!(
                problem!("engine does not know `{name}` in {place}, so it cannot honour it")
                    .suggest(name, known)
                    .hint("if cibuildwheel needs it, give it there as a CIBW_ variable")
            );
        }
        Ok(Self { place: place.to_owned(), select: select.transpose()?, values, inherit })
    }
}

/// Those of `inherit`: a table, or a text such as `before-test; environment: prepend`.
fn rules(value: &Value, place: &str) -> Result<BTreeMap<String, String>> {
    let rule = |item: &str| {
        let (name, rule) = item.split_once(':').unwrap_or((item, "append"));
        (name.trim().to_owned(), rule.trim().to_owned())
    };
    let rules = match value {
        Value::String(text) => Some(text.split(';').map(rule).collect::<BTreeMap<_, _>>()),
        other => other.clone().try_into().ok(),
    };
    let is_known = |rule: &String| matches!(&**rule, "none" | "append" | "prepend");
    let fault = || {
        problem!("`inherit` of {place} is not valid").hint("give each option `none`, `append` or `prepend`")
    };
    Ok(rules.filter(|all| all.values().all(is_known)).ok_or_else(fault)?)
}

fn spell(value: &Value, form: Form) -> Option<String> {
    let plain = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Boolean(flag) => Some(if *flag { "True" } else { "False" }.to_owned()),
        Value::Integer(number) => Some(number.to_string()),
        _ => None,
    };
    let quoted = |text: String| Some(shlex::try_quote(&text).ok()?.into_owned());
    let items: Option<Vec<_>> = match (value, form) {
        (Value::Array(all), Form::Words | Form::Commands) => all.iter().map(plain).collect(),
        (Value::Array(all), Form::Quoted) => all.iter().map(|it| quoted(plain(it)?)).collect(),
        (Value::Table(all), Form::Variables) => {
            all.iter().map(|(key, it)| Some(format!("{key}=\"{}\"", plain(it)?))).collect()
        }
        (Value::Table(all), Form::Settings) => {
            let pairs = all.iter().flat_map(|(key, it)| {
                it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice).iter().map(move |it| (key, it))
            });
            pairs.map(|(key, it)| quoted(format!("{key}={}", plain(it)?))).collect()
        }
        _ => return plain(value),
    };
    Some(items?.join(if form == Form::Commands { " && " } else { " " }))
}

/// The settings of `first` that `last` lacks, and then those of `last`.
fn overlaid(first: &str, last: &str) -> String {
    let key = |word: &str| word.split('=').next().unwrap_or_default().to_owned();
    let (Some(mut kept), Some(later)) = (shlex::split(first), shlex::split(last)) else {
        return format!("{first} {last}");
    };
    kept.retain(|word| later.iter().all(|it| key(it) != key(word)));
    shlex::try_join(kept.iter().chain(&later).map(String::as_str)).unwrap_or_default()
}

impl Given {
    /// As a shell would split it.
    pub fn words(&self) -> Result<Vec<String>> {
        let fault = || {
            problem!("{} has a quote that does not end", self.place).hint("write it as a shell would take it")
        };
        Ok(shlex::split(&self.text).ok_or_else(fault)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = r#"
        test-command = ["a", "b"]
        test-requires = ["x >= 1"]
        enable = "pypy"
        environment = { A = "$B c" }
        config-settings = { k = ["1", "2"], l = "3" }
        macos.test-command = "never"
        linux.before-build = "linux"
        [[overrides]]
        select = ["cp312-*"]
        inherit = { test-command = "prepend", config-settings = "append" }
        test-command = "first"
        config-settings = "k=4"
        environment = "C=d"
    "#;

    #[test]
    fn later_places_replace_or_extend_earlier_ones() {
        let variables =
            [("CIBW_ENABLE", "graalpy"), ("CIBW_BEFORE_TEST", "all"), ("CIBW_BEFORE_TEST_LINUX", "")];
        let host = Host::new(variables.map(|(name, value)| (name.into(), value.into())), "/".into());
        let options = Options::new(TABLE.parse().unwrap(), &host).unwrap();
        for (name, identifier, words) in [
            ("test-command", "cp311-x", "a|&&|b"),
            ("test-command", "cp312-x", "first|&&|a|&&|b"),
            ("test-requires", "", "x >= 1"),
            ("enable", "", "pypy|graalpy"),
            ("environment", "cp311-x", "A=$B c"),
            ("environment", "cp312-x", "C=d"),
            ("config-settings", "cp311-x", "k=1|k=2|l=3"),
            ("config-settings", "cp312-x", "l=3|k=4"),
            ("before-build", "", "linux"),
            ("before-test", "", ""),
        ] {
            assert_eq!(options.get(name, identifier).unwrap().words().unwrap().join("|"), words, "{name}");
        }
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        let host = Host::new([], "/".into());
        for (table, fault) in [
            ("test-comand = 'a'", "does not know `test-comand`"),
            ("[[overrides]]\nbuild = 'a'", "no `select`"),
            ("inherit.build = 'both'", "not valid"),
            ("build = { a = 1 }", "cannot be"),
        ] {
            let error =
                Options::new(table.parse().unwrap(), &host).and_then(|it| it.get("build", "")).err().unwrap();
            assert!(error.to_string().contains(fault), "{error}");
        }
    }
}
