//! Says which of the things that a stage missed are on this machine, and what to add to the definition.

use std::collections::BTreeSet;
use std::path::Path;

use engine_base::text;
use engine_sandbox::layout::EMULATOR;
use engine_sandbox::sought::{Sought, Wants};
use engine_store::empty_folder;

use super::remedies;
use crate::keying::Inputs;
use crate::model::{Item, PinnedTools, Request, Stage, ToolchainKind, UrlPrefix, Warning};
use crate::results::Made;
use crate::tools::host::{Hidden, Remedy, find_hidden};

/// One thing to add, which may answer several searches.
pub(crate) struct Advice {
    pub sought: Vec<Sought>,
    /// Finishes "it …".
    what: String,
    how: String,
    /// Its name in `without`.
    name: String,
    /// Whether `how` would bring a part of this machine into the stage.
    pub is_of_host: bool,
}

impl Advice {
    pub fn hint(&self) -> String {
        match &self.sought[0] {
            Sought::Program(name) => format!("`{name}` is not among this stage's tools; {}", self.how),
            _ => format!("the stage {}; {}", self.what, self.how),
        }
    }
}

/// For a stage that has succeeded. A reused result is as hollow as a new one, so it warns again.
pub(super) fn warn(inputs: &Inputs, stage: &Stage, request: &Request, made: &Made) {
    let (Inputs { store, host, events, .. }, origin, name) = (inputs, &stage.origin, &stage.name);
    let without = stage.script().map_or(&[][..], |script| &script.without);
    let with = |name: &str| [without, &[name.to_owned()]].concat();
    let is_meant = |advice: &Advice| {
        without.iter().any(|it| *it == advice.name || advice.sought.iter().any(|sought| sought.name() == it))
    };
    let (meant, others): (Vec<_>, Vec<_>) =
        advise(inputs, stage, request, &made.wants).into_iter().partition(is_meant);
    for Advice { what, how, name: missed, .. } in others {
        events.warn(Warning::Missed { stage: name, origin, what, how, without: with(&missed) });
    }
    // A compile that fails for want of something that is left out on purpose is no news. The text quotes the compiler.
    let is_explained = |text: &str| meant.iter().flat_map(|it| &it.sought).any(|it| text.contains(it.name()));
    for sought in &made.wants {
        match sought {
            Sought::Caveat(text) => events.warn(Warning::Caveat { stage: name, text }),
            Sought::Gap(gap, text) if !without.contains(gap) && !is_explained(text) => {
                events.warn(Warning::Gap { stage: name, text, without: with(gap) })
            }
            _ => {}
        }
    }
    if let Some(misfit) = request.builtin.as_ref().and_then(|it| it.recipe.misfit(store, host, made.output)) {
        events.warn(Warning::Caveat { stage: name, text: &misfit.to_string() });
    }
    // A stage that only checks something has no use for `$out`.
    let means_to_fill = ["$out", "${out}"].iter().any(|it| request.command.script.contains(it));
    if made.output == empty_folder() && means_to_fill && !without.iter().any(|it| it == "output") {
        events.warn(Warning::EmptyOutput { stage: name, origin });
    }
    if made.is_native {
        events.warn(Warning::Native(name));
    }
}

/// The argument that would cover these items too.
pub(super) fn downloads_line(request: &Request, items: &BTreeSet<Item>) -> String {
    let listed = request.downloads.iter().flat_map(|it| it.prefixes.iter().cloned());
    let all: BTreeSet<_> = listed.chain(items.iter().filter_map(UrlPrefix::around)).collect();
    format!("`downloads = {:?}`", Vec::from_iter(all.iter().map(UrlPrefix::to_string)))
}

/// The first few, with no query, which may hold a token.
pub(super) fn addresses(items: &BTreeSet<Item>) -> String {
    text::some_of(&Vec::from_iter(
        items.iter().filter_map(|it| Some(it.address.split('?').next()?.to_owned())),
    ))
}

/// For a stage that has succeeded though it asked for these in vain.
pub(super) fn gaps(request: &Request, unlisted: &BTreeSet<Item>) -> Option<Sought> {
    let (addresses, line) = (addresses(unlisted), downloads_line(request, unlisted));
    let text = format!(
        "it got a 404 for {addresses}, which `downloads` does not list, and went on\nhint: write {line}"
    );
    (!unlisted.is_empty()).then(|| Sought::Gap(Sought::Network.name().to_owned(), text))
}

pub(crate) fn advise(inputs: &Inputs, stage: &Stage, request: &Request, wants: &Wants) -> Vec<Advice> {
    let store = &inputs.store;
    let is_in_sight = |hidden: &Hidden| match &hidden.sought {
        Sought::Program(name) if request.programs.contains_key(name) => true,
        _ => request.roots.iter().any(|root| {
            matches!(store.find(*root, Path::new(&hidden.file), Some("/".as_ref())), Ok(Some(_)))
        }),
    };
    let mut all: Vec<Advice> = Vec::new();
    for hidden in find_hidden(store, &inputs.host, wants).into_iter().filter(|it| !is_in_sight(it)) {
        let Some((how, is_of_host)) = remedy(stage, &hidden.remedy) else { continue };
        if let Some(same) = all.iter_mut().find(|advice| advice.how == how) {
            same.sought.push(hidden.sought);
            continue;
        }
        let Hidden { sought, file, remedy } = hidden;
        let kind = match sought {
            Sought::Header(_) => "header",
            Sought::Library(_) => "library",
            Sought::Package(_) => "package",
            _ => "program",
        };
        let what = format!(
            "looked for the {kind} `{}`, which this machine has ({file}) but the sandbox hides",
            sought.name()
        );
        let name = if let Remedy::Library(name) = remedy { name } else { sought.name().to_owned() };
        all.push(Advice { sought: vec![sought], what, how, name, is_of_host });
    }
    if wants.contains(&Sought::Network) && stage.script().is_some() && !request.command.network {
        let runs_python = request.programs.contains_key("python3");
        let python =
            if runs_python { "; Python packages go in pinned_tools(pypi = […]) or `requires`" } else { "" };
        all.push(Advice {
            sought: vec![Sought::Network],
            what: "tried to download something, though a stage has no network".to_owned(),
            how: match request.downloads {
                Some(_) => "it went round the proxy in `https_proxy`, as ssh does; download beforehand with `fetch` or `fetch_git`".to_owned(),
                None => format!("list the start of the address in `downloads = [\"https://…\"]`{python}"),
            },
            name: Sought::Network.name().to_owned(),
            is_of_host: false,
        });
    }
    if let Some(twins @ Sought::TwinHeaders(one, other)) =
        wants.iter().find(|it| matches!(it, Sought::TwinHeaders(..)))
    {
        all.push(Advice {
            sought: vec![twins.clone()],
            what: format!("included {other}, which gcc takes for {one} since both have `#pragma once` and the same bytes"),
            how: "all inputs have one date, so gcc cannot tell them apart; make them differ, as by a comment".to_owned(),
            name: twins.name().to_owned(),
            is_of_host: false,
        });
    }
    all
}

/// For what a failed stage has complained of, and `advise` has not found on this machine.
pub(super) fn lacking(stage: &Stage, sought: &Sought) -> Option<Advice> {
    let (name, conda) = (sought.name(), conda_of(stage).map(|it| it.name.as_str()));
    let (what, how) = match (sought, remedies::cuda(sought)) {
        (_, Some(tools)) => {
            (format!("needs `{name}`, which is a part of CUDA"), format!("put {tools} in `tools`"))
        }
        (Sought::Library(_), _) => {
            (format!("needs the library `{name}`, which this machine lacks"), remedies::conda(name, conda))
        }
        (Sought::Header(_) | Sought::Package(_) | Sought::Program(_), _)
            if remedies::conda_package(name).is_some() =>
        {
            (format!("needs `{name}`, which none of its tools has"), remedies::conda(name, conda))
        }
        _ => return None,
    };
    Some(Advice { sought: vec![sought.clone()], what, how, name: name.to_owned(), is_of_host: false })
}

pub(super) fn conda_of(stage: &Stage) -> Option<&PinnedTools> {
    stage.toolchains().filter_map(|spec| spec.pinned()).find(|it| !it.conda.is_empty() && it.name != EMULATOR)
}

/// What to do, and whether that is a change to `host_tools`. `None` if the definition already says so.
fn remedy(stage: &Stage, remedy: &Remedy) -> Option<(String, bool)> {
    let hosts = stage.toolchains().filter_map(|spec| match &spec.kind {
        ToolchainKind::Host(tools) => Some((tools, &spec.origin)),
        _ => None,
    });
    let hosts: Vec<_> = hosts.collect();
    let with_compiler = hosts.iter().find(|(tools, _)| tools.has_compiler());
    let place = with_compiler.or(hosts.first());
    let (argument, item, mut items) = match (remedy, conda_of(stage)) {
        (_, tools) if stage.image().is_some() || stage.emulator.is_some() => {
            let hint = remedies::conda(remedy.name(), tools.map(|it| &*it.name));
            return Some((
                hint + if stage.image().is_some() { ", or take an image that has it" } else { "" },
                false,
            ));
        }
        (Remedy::Program(name), _) => return Some((format!("add host_tools({name:?}) to `tools`"), true)),
        // A pinned compiler does not search the host's folders.
        (_, Some(tools)) if with_compiler.is_none() => {
            return Some((remedies::conda(remedy.name(), Some(&tools.name)), false));
        }
        (Remedy::Library(name), _) if hosts.iter().any(|(tools, _)| tools.libraries.contains(name)) => {
            return None;
        }
        (Remedy::Library(name), _) => {
            ("libraries", name, place.map_or(Vec::new(), |it| it.0.libraries.clone()))
        }
        (Remedy::Path(path), _) => {
            let paths = place.into_iter().flat_map(|it| &it.0.paths);
            ("paths", path, paths.map(|path| path.display().to_string()).collect())
        }
    };
    items.push(item.clone());
    let how = match place {
        Some((_, origin)) if items.len() == 1 => {
            format!("add `{argument} = {items:?}` to host_tools at {origin}")
        }
        Some((_, origin)) => format!("write `{argument} = {items:?}` in host_tools at {origin}"),
        None => format!("add `host_tools({argument} = {items:?})` to `tools`"),
    };
    Some((how, true))
}
