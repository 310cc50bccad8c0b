//! Where the user's uv looks for packages. The files, the variables and their order are those of "Configuration
//! files" and "Package indexes" in uv's manual.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::{Host, problem, text};
use engine_core::model::Platform;
use pep508_rs::MarkerTree;
use serde::Deserialize;
use url::Url;

use crate::requirement::{LINUX, normalise};

#[derive(Default)]
pub(crate) struct Uv {
    /// In the order in which they are asked.
    pub indexes: Vec<UvIndex>,
    pub find_links: Vec<Url>,
    /// Whether the last of them takes the place of the public index.
    pub has_default: bool,
    pub is_without_index: bool,
    /// Whether a package is taken from the first index that has it, and not from the one with the best version.
    pub takes_first: bool,
    /// By project, the name of its one index, or `None` if it comes from a repository, a file or a folder.
    sources: BTreeMap<String, Vec<Option<String>>>,
}

pub(crate) struct UvIndex {
    pub url: Url,
    name: Option<String>,
    /// Whether it serves only the projects that name it.
    pub is_explicit: bool,
    /// Whether it is one list of files, as for `find-links`.
    pub is_flat: bool,
    /// The answers, beside 404, which mean that it lacks a project.
    pub passed_over: Vec<u16>,
}

/// A `uv.toml`, the table `tool.uv`, or the table `pip` in either.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Table {
    index: Vec<Entry>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
    find_links: Vec<String>,
    no_index: Option<bool>,
    index_strategy: Option<String>,
    sources: BTreeMap<String, toml::Value>,
    workspace: Option<toml::Value>,
    pip: Option<Box<Table>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Entry {
    url: String,
    name: Option<String>,
    default: bool,
    explicit: bool,
    format: Option<String>,
    ignore_error_codes: Vec<u16>,
}

impl Uv {
    pub fn load(host: &Host) -> Result<Self> {
        let (mut uv, mut tables) = (Self::default(), vec![(of_variables(host), host.folder().to_owned())]);
        for (mut table, folder) in files(host)? {
            tables.extend(table.pip.take().map(|pip| (*pip, folder.clone())));
            tables.push((table, folder));
        }
        let plain = |url: &String, default| Entry { url: url.clone(), default, ..Entry::default() };
        let (mut named, mut extra, mut default) = (Vec::new(), Vec::new(), None);
        for (table, folder) in &tables {
            let index = |entry: &Entry| UvIndex::of(entry, folder, host);
            for entry in table.index.iter().cloned().chain(table.index_url.iter().map(|url| plain(url, true)))
            {
                match entry.default {
                    true if default.is_none() => default = Some(index(&entry)?),
                    true => {}
                    false => named.push(index(&entry)?),
                }
            }
            for url in &table.extra_index_url {
                extra.push(index(&plain(url, false))?);
            }
            for url in &table.find_links {
                uv.find_links.push(index(&plain(url, false))?.url);
            }
            for (project, source) in &table.sources {
                let name = normalise(project).unwrap_or(project.clone());
                uv.sources.entry(name).or_insert_with(|| indexes_in(source));
            }
        }
        uv.has_default = default.is_some();
        uv.indexes = named.into_iter().chain(extra).chain(default).collect();
        uv.is_without_index = tables.iter().find_map(|(table, _)| table.no_index).unwrap_or(false);
        let strategy = tables.iter().find_map(|(table, _)| table.index_strategy.as_deref());
        uv.takes_first = strategy.is_none_or(|it| it == "first-index");
        Ok(uv)
    }

    /// The one index that `tool.uv.sources` gives a project on this machine.
    pub fn source(&self, project: &str) -> Result<Option<&UvIndex>> {
        let name = match self.sources.get(project).map_or(&[][..], Vec::as_slice) {
            [] | [None] => return Ok(None),
            [Some(name)] => name,
            _ => bail!(
                problem!("`tool.uv.sources` has several sources for `{project}` that may apply here")
                    .hint("give them markers of the system or the processor, or set UV_NO_CONFIG=1 and name the index in UV_INDEX")
                    .misuse()
            ),
        };
        let index = self.indexes.iter().find(|index| index.name.as_ref() == Some(name));
        Ok(Some(index.ok_or_else(|| {
            problem!("`tool.uv.sources` takes `{project}` from the index `{name}`, which is not defined")
                .hint("add it as a [[tool.uv.index]]")
                .misuse()
        })?))
    }

    /// Whether `tool.uv.sources` takes a project from somewhere that is no index.
    pub fn takes_from_elsewhere(&self, project: &str) -> bool {
        self.sources.get(project).is_some_and(|all| all.contains(&None))
    }
}

impl UvIndex {
    fn of(entry: &Entry, folder: &Path, host: &Host) -> Result<Self> {
        let mut url = super::pip::address(host, folder, &entry.url).ok_or_else(|| {
            let hint =
                format!("see the UV_* variables, and uv.toml or pyproject.toml in {}", folder.display());
            problem!("an index in uv's settings is not an http(s) address or a path").hint(hint).misuse()
        })?;
        let name = entry.name.as_ref().map(|name| name.to_uppercase().replace(['-', '.'], "_"));
        let login = |part: &str| host.variable(&format!("UV_INDEX_{}_{part}", name.as_ref()?))?.to_str();
        // `Url` leaves a percent sign as it is, and a folder's address cannot hold a login.
        if let Some(user) = login("USERNAME") {
            _ = url.set_username(&user.replace('%', "%25"));
        }
        if let Some(password) = login("PASSWORD") {
            _ = url.set_password(Some(&password.replace('%', "%25")));
        }
        // PyTorch's indexes refuse a project that they lack, and uv knows that too.
        let known = url.host_str().is_some_and(|it| it.ends_with(".pytorch.org")).then_some(403);
        let passed_over = entry.ignore_error_codes.iter().copied().chain(known).collect();
        let is_flat = entry.format.as_deref() == Some("flat");
        Ok(Self { url, name: entry.name.clone(), is_explicit: entry.explicit, is_flat, passed_over })
    }
}

/// Of one entry of `sources`, those whose markers may hold here. Those for an extra or a group are not for a build.
fn indexes_in(source: &toml::Value) -> Vec<Option<String>> {
    let here = format!("{LINUX} and platform_machine == '{}'", Platform::HOST.arch());
    let here: MarkerTree = here.parse().expect("it is a marker");
    let applies = |source: &&toml::Value| {
        let marker = source
            .get("marker")
            .and_then(|it| it.as_str().filter(|it| it.is_ascii())?.parse::<MarkerTree>().ok());
        source.get("extra").or(source.get("group")).is_none()
            && marker.is_none_or(|it| !it.is_disjoint(&here))
    };
    let all = source.as_array().map_or(std::slice::from_ref(source), Vec::as_slice).iter().filter(applies);
    let mut names: Vec<_> = all.map(|source| Some(source.get("index")?.as_str()?.to_owned())).collect();
    names.dedup();
    names
}

fn of_variables(host: &Host) -> Table {
    let one = |name| Some(host.variable(name)?.to_string_lossy().into_owned());
    let list = |name, gap: char| {
        let all = one(name).unwrap_or_default();
        Vec::from_iter(all.split(gap).map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned))
    };
    // An index may have a name, as in `private=https://…`.
    let entry = |text: String, default| {
        let named = text.split_once('=').filter(|(name, _)| !name.contains([':', '/']));
        let (name, url) = named.map_or((None, &*text), |(name, url)| (Some(name.into()), url));
        Entry { url: url.into(), name, default, ..Entry::default() }
    };
    let named = list("UV_INDEX", ' ').into_iter().map(|text| entry(text, false));
    Table {
        index: named.chain(one("UV_DEFAULT_INDEX").map(|text| entry(text, true))).collect(),
        index_url: one("UV_INDEX_URL"),
        extra_index_url: list("UV_EXTRA_INDEX_URL", ' '),
        find_links: list("UV_FIND_LINKS", ','),
        index_strategy: one("UV_INDEX_STRATEGY"),
        ..Table::default()
    }
}

/// Each with its folder. Earlier ones win.
fn files(host: &Host) -> Result<Vec<(Table, PathBuf)>> {
    let beside = |path: &Path| anyhow::Ok(read(path)?.map(|table| (table, path.with_file_name(""))));
    if let Some(path) = host.variable("UV_CONFIG_FILE").map(|path| host.folder().join(path)) {
        if !path.exists() {
            bail!(
                problem!("UV_CONFIG_FILE names {}, which is not there", path.display())
                    .hint("correct it, or unset it")
                    .misuse()
            );
        }
        return Ok(Vec::from_iter(beside(&path)?));
    }
    let is_yes = |value: &std::ffi::OsStr| {
        !["0", "n", "no", "f", "false", "off"].iter().any(|it| value.eq_ignore_ascii_case(it))
    };
    if host.variable("UV_NO_CONFIG").is_some_and(is_yes) {
        return Ok(Vec::new());
    }
    let mut all = Vec::new();
    for folder in host.folder().ancestors() {
        let mut found = Vec::from_iter(beside(&folder.join("uv.toml"))?);
        found.extend(beside(&folder.join("pyproject.toml"))?);
        // Above the nearest, only the root of a workspace counts.
        if all.is_empty() || found.iter().any(|(table, _)| table.workspace.is_some()) {
            // Beside a uv.toml, pyproject.toml gives only the sources and their indexes.
            found.iter_mut().skip(1).for_each(|(table, _)| {
                table.index.iter_mut().for_each(|it| (it.explicit, it.default) = (true, false))
            });
            all.extend(found);
        }
    }
    let home = host.variable("HOME").map(|home| Path::new(home).join(".config"));
    let user = host.variable("XDG_CONFIG_HOME").map(PathBuf::from).or(home).map(|it| it.join("uv/uv.toml"));
    let shared = std::env::split_paths(host.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".as_ref()));
    let system =
        shared.chain(["/etc".into()]).map(|folder| folder.join("uv/uv.toml")).find(|path| path.is_file());
    for path in user.into_iter().chain(system) {
        all.extend(beside(&path)?);
    }
    Ok(all)
}

/// `None` if there is no such file, or it is a `pyproject.toml` that says nothing of uv.
fn read(path: &Path) -> Result<Option<Table>> {
    #[derive(Deserialize)]
    struct Project {
        tool: Option<Tool>,
    }
    #[derive(Deserialize)]
    struct Tool {
        uv: Option<Table>,
    }
    let is_project = path.ends_with("pyproject.toml");
    let is_meant = |bytes: Vec<u8>| !is_project || memchr::memmem::find(&bytes, b"uv").is_some();
    if !path.is_file() || !std::fs::read(path).map_or(true, is_meant) {
        return Ok(None);
    }
    let text = text::read(path)?;
    let parsed = match is_project {
        true => toml::from_str::<Project>(&text).map(|it| it.tool.and_then(|it| it.uv)),
        false => toml::from_str(&text).map(Some),
    };
    Ok(parsed.map_err(|error| {
        let line = text::line_at(&text, error.span().map_or(0, |span| span.start));
        let fault = engine_core::net::address::scrub(error.message());
        problem!("{}:{line} is not one of uv's settings: {fault}", path.display())
            .hint("correct it, or set UV_NO_CONFIG=1")
            .misuse()
    })?)
}
