//! A build's settings: what `option` declares, and what the command line and the environment set.

use std::cell::RefCell;
use std::fmt;

use anyhow::{Result, bail};
use engine_base::{Host, Problem, problem};

#[derive(Clone, Debug, PartialEq)]
pub enum OptionValue {
    Bool(bool),
    Int(i64),
    Text(String),
    List(Vec<String>),
}

/// A declared option.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub name: String,
    pub default: OptionValue,
    pub value: OptionValue,
    pub env: Option<String>,
    pub choices: Option<Vec<OptionValue>>,
    pub help: String,
}

pub struct Options {
    /// From `--set`; the last one for a name wins.
    given: Vec<(String, String)>,
    declared: RefCell<Vec<Setting>>,
}

impl Options {
    pub fn new(given: Vec<(String, String)>) -> Self {
        Self { given, declared: RefCell::default() }
    }

    pub fn declared(&self) -> Vec<Setting> {
        self.declared.borrow().clone()
    }

    /// Call this after all definitions are evaluated: a mistyped `--set` must not pass in silence.
    pub fn check_all_known(&self) -> Result<()> {
        let declared = self.declared.borrow();
        let names = || declared.iter().map(|setting| &setting.name);
        match self.given.iter().find(|(name, _)| !names().any(|known| known == name)) {
            Some((name, _)) => {
                let problem =
                    problem!("`--set {name}=…` names no option of the definition").suggest(name, names());
                bail!(problem.hint("`engine list` shows the options").misuse())
            }
            None => Ok(()),
        }
    }

    /// Gives the option's value. `setting.value` starts as the default.
    pub(crate) fn declare(&self, host: &Host, mut setting: Setting) -> Result<OptionValue> {
        let name = &setting.name;
        if name.is_empty() || name.contains('=') {
            bail!(
                problem!("{name:?} cannot be an option's name")
                    .hint("`--set` needs a name with no `=` in it")
            );
        }
        let flag = self.given.iter().rfind(|(given, _)| given == name);
        let flag = flag.map(|(_, text)| ("`--set`".to_owned(), text.as_ref()));
        let variable = || {
            setting.env.as_ref().and_then(|env| Some((format!("the variable {env}"), host.variable(env)?)))
        };
        let mut source = "its default".to_owned();
        if let Some((place, text)) = flag.or_else(variable) {
            let remedy = match setting.default {
                OptionValue::Bool(_) => "write 1 or 0, on or off, true or false, yes or no",
                OptionValue::Int(_) => "write a whole number",
                _ => "write UTF-8 text",
            };
            let refusal =
                || problem!("the option `{name}` cannot be {text:?}, as set by {place}").hint(remedy);
            setting.value =
                text.to_str().and_then(|text| setting.default.parse_like(text)).ok_or_else(refusal)?;
            source = place;
        }
        setting.check_choice(&source)?;

        let mut declared = self.declared.borrow_mut();
        if !declared.contains(&setting) {
            declared.push(setting.clone());
        }
        Ok(setting.value)
    }
}

impl Setting {
    fn check_choice(&self, source: &str) -> Result<(), Problem> {
        let Some(choices) = &self.choices else { return Ok(()) };
        let items = match &self.value {
            OptionValue::List(items) => items.iter().cloned().map(OptionValue::Text).collect(),
            single => vec![single.clone()],
        };
        let Some(stray) = items.iter().find(|item| !choices.contains(item)) else { return Ok(()) };
        let choices: Vec<_> = choices.iter().map(ToString::to_string).collect();
        Err(problem!("the option `{}` cannot be \"{stray}\", as set by {source}", self.name)
            .suggest(&stray.to_string(), &choices)
            .hint(format!("the choices are {}", choices.join(", "))))
    }
}

impl OptionValue {
    fn parse_like(&self, text: &str) -> Option<Self> {
        Some(match self {
            Self::Bool(_) => match text.trim().to_lowercase().as_str() {
                "1" | "on" | "true" | "yes" => Self::Bool(true),
                "0" | "off" | "false" | "no" => Self::Bool(false),
                _ => return None,
            },
            Self::Int(_) => Self::Int(text.trim().parse().ok()?),
            Self::Text(_) => Self::Text(text.to_owned()),
            Self::List(_) => {
                let items = text.split([';', ',']).map(str::trim).filter(|it| !it.is_empty());
                Self::List(items.map(str::to_owned).collect())
            }
        })
    }
}

/// As `--set` would take it.
impl fmt::Display for OptionValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::List(items) => items.join(",").fmt(f),
        }
    }
}
