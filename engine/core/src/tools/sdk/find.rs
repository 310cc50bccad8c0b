//! Where an SDK and its set-up script are. This is asked while a definition is evaluated, and reads no folder.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::{Host, problem};

use crate::model::SdkPlace;

/// What `sdk` asks for.
pub struct SdkSearch {
    pub name: String,
    pub env: Vec<String>,
    /// Absolute.
    pub search: Vec<PathBuf>,
    pub setup: Option<String>,
    pub required: bool,
}

impl SdkSearch {
    pub fn find(&self, host: &Host) -> Result<Option<SdkPlace>> {
        let name = &self.name;
        if name.is_empty() {
            bail!(problem!("an SDK's name is empty"));
        }
        if let Some(bad) = self.env.iter().find(|it| it.is_empty() || it.contains(['=', '$', '/', '\0'])) {
            bail!(
                problem!("{bad:?} in `env` is not the name of a variable")
                    .hint("write a name such as \"CUDA_HOME\"; paths belong in `search`")
            );
        }
        let Some(found) = self.folder(host)? else {
            if !self.required {
                return Ok(None);
            }
            let mut problem = problem!("the SDK `{name}` is not on this machine");
            problem.excerpt.extend(self.env.iter().map(|variable| format!("{variable} is not set")));
            problem.excerpt.extend(self.search.iter().map(|it| format!("{} is no folder", it.display())));
            let remedy = self.env.first().map_or("add its folder to `search`".to_owned(), |variable| {
                format!("set {variable} to its folder")
            });
            bail!(problem.hint(format!("install it, or {remedy}")));
        };
        let path = match found.components().any(|part| part == Component::ParentDir) {
            true => found.canonicalize()?,
            false => found,
        };
        let setup = self.setup.as_ref().map(|script| text_of(&self.script(&path, script)?)).transpose()?;
        let variable = self.env.first().cloned();
        Ok(Some(SdkPlace { name: name.clone(), path: text_of(&path)?, variable, setup }))
    }

    fn folder(&self, host: &Host) -> Result<Option<PathBuf>> {
        let Some((variable, value)) = self.env.iter().find_map(|it| Some((it, host.variable(it)?))) else {
            return Ok(self.search.iter().find(|path| path.is_dir()).cloned());
        };
        let path = host.path(host.folder(), value);
        let fault = match path.metadata() {
            Ok(found) if found.is_dir() => return Ok(Some(path)),
            Ok(_) => "is not a folder".to_owned(),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => "does not exist".to_owned(),
            Err(error) => format!("cannot be opened: {error}"),
        };
        bail!(
            problem!("the variable {variable} names {}, which {fault}", path.display())
                .hint(format!("set it to the folder of the SDK `{}`, or unset it", self.name))
        )
    }

    fn script(&self, folder: &Path, script: &str) -> Result<PathBuf> {
        if script.is_empty() || Path::new(script).is_absolute() {
            bail!(problem!("`setup` is {script:?}").hint("name a file in the SDK's folder or in its parent"));
        }
        let real = folder.canonicalize()?;
        let folders = [Some(folder), folder.parent(), real.parent()];
        let found = folders.into_iter().flatten().map(|it| it.join(script)).find(|path| path.is_file());
        found.ok_or_else(|| {
            problem!("the SDK `{}` has no `{script}`, in {} or in its parent", self.name, folder.display())
                .hint("check that this is the SDK's folder, and the name in `setup`")
                .into()
        })
    }
}

fn text_of(path: &Path) -> Result<String> {
    let text = path.to_str().ok_or_else(|| {
        problem!("the path {} is not UTF-8", path.display())
            .hint("name the SDK by a link with a plainer name")
    })?;
    Ok(text.to_owned())
}
