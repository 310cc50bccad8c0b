//! The back end's settings: `[tool.engine]` in `pyproject.toml`, and then the front end's `-C name=value`.

use std::path::Path;

use anyhow::{Result, bail};
use engine_base::{problem, text};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    tool: Tools,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tools {
    engine: Table,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    stage: String,
    environment: bool,
}

pub struct Settings {
    /// As on the command line.
    pub def: Option<String>,
    /// Whether `python3` is that of the environment which the hook runs in, with its packages.
    pub environment: bool,
    pub options: Vec<(String, String)>,
}

impl Settings {
    pub fn read(folder: &Path, set: &[(String, String)]) -> Result<Self> {
        let path = folder.join("pyproject.toml");
        let text = if path.exists() { text::read(&path)? } else { String::new() };
        let document = toml::from_str::<Document>(&text)
            .map_err(|error| problem!("{} is not valid: {}", path.display(), error.to_string().trim_end()))?;
        let (Table { mut stage, mut environment }, mut options) = (document.tool.engine, Vec::new());
        for (name, value) in set {
            match (name.as_str(), value.as_str()) {
                ("engine.stage", _) => stage.clone_from(value),
                ("engine.environment", "true" | "false") => environment = value == "true",
                _ if name.starts_with("engine.") => bail!(
                    problem!("`-C {name}={value}` is no setting of the back end")
                        .hint("it has `engine.stage=NAME`, and `engine.environment=true` or `false`")
                ),
                _ => options.push((name.clone(), value.clone())),
            }
        }
        // A bare name would also be looked for above the project, and could be taken for a folder.
        let is_name = !stage.contains([':', '/']) && !stage.ends_with(".star");
        let def = (!stage.is_empty()).then(|| if is_name { format!(".:{stage}") } else { stage });
        Ok(Self { def, environment, options })
    }
}
