//! Runs a stage's script in the weak sandbox, with real copies where the usual one has mounts.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use engine_store::{Digest, Node, Store};

use super::script::{Ended, take_output, wind_up};
use super::sdks::Sdks;
use super::{Run, jobs, root, workplace};
use crate::Script;
use crate::net::CERTIFICATES;
use crate::sandbox::Exit;
use crate::sandbox::layout::{BUILD, DRIVER, INPUTS, OVERRIDES, STAGES};
use crate::sandbox::weak::{HOME, Limits, Room, SYSTEM, TEMPORARY, landlock};

pub(crate) const WARNING: &str = "the weak sandbox is in use, so results are not hermetic: a stage can read this machine's \
    programs, libraries and headers, and is not rebuilt when one that it did not name changes";

/// How the temporary files of the standard library's scripts start. The machine's `/tmp` would carry them
/// from one run to the next.
const OWN_FILES: &str = "/tmp/engine.";

pub(super) fn run(run: &Run, script: &Script) -> Result<Ended> {
    let Run { session, stage, request, .. } = *run;
    let store = &session.store;
    if landlock().is_none() {
        let warning = "this kernel has no Landlock, so a stage can also read and change your files, and use the network";
        session.emit(crate::Event::Warning(warning));
    }
    // The stage that has the folders may be waiting for this slot.
    run.rest();
    let room = Room::enter(&[store.root(), session.host.folder()], &session.cancel)?;
    let (sdks, tools) = (Sdks::of(run), store.overlay(&request.roots)?);
    let jobs = jobs::plan(run, script, tools);
    run.work()?;

    let out = Path::new(STAGES).join(&stage.name);
    let create = |folder: &Path| {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
    };
    [&out, Path::new(OVERRIDES)].into_iter().try_for_each(create)?;
    request.build.iter().try_for_each(|tree| store.checkout(*tree, BUILD.as_ref()))?;
    for (at, tree) in &request.mounts {
        create(at)?;
        if landlock().is_some() { store.checkout_shared(*tree, at) } else { store.checkout(*tree, at) }?;
    }
    let mut files = root::overrides(store, request, sdks.over(tools)?)?;
    files.extend(sdks.scripts(&script.script.replace(OWN_FILES, &format!("{TEMPORARY}/"))));
    for (path, text) in files {
        fs::write(&path, text)
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))?;
        engine_store::wait_until_runnable(fs::File::open(&path)?, &path)?;
    }

    let mut variables = workplace::variables(run, script, &jobs);
    variables.retain(|_, value| value != CERTIFICATES[0]);
    variables.extend(
        [("HOME", HOME), ("TMPDIR", TEMPORARY)].map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    variables.extend(script.env.clone());
    let mut readable = outside_the_system(store, tools)?;
    readable.extend(SYSTEM.into_iter().chain([INPUTS, STAGES]).map(PathBuf::from));
    readable.extend(request.sdks.iter().flat_map(|sdk| sdk.parts()).cloned());
    for (name, real) in request.gpu.iter().flat_map(|gpu| &gpu.libraries) {
        create(DRIVER.as_ref())?;
        symlink(real, Path::new(DRIVER).join(name))?;
        readable.push(real.clone());
    }
    let own = [BUILD, HOME, TEMPORARY, "/dev"].into_iter().chain(request.gpu.as_ref().map(|_| "/proc"));
    let writable = own.map(PathBuf::from).chain([out.clone()]).collect();
    let limits = Limits { readable, writable, network: script.network, variables, timeout: script.timeout };

    run.search_for_native()?;
    session.memory.watch();
    let exit = room.run(&limits, &session.cancel, &|bytes| run.print(bytes));
    sdks.confirm()?;
    let exit = exit?;
    wind_up(run, exit);
    Ok(if exit == Exit::Status(0) { Ok(take_output(run, &out)?) } else { Err(exit) })
}

/// The folders of host tools that lie elsewhere, such as a Python in the user's home.
fn outside_the_system(store: &Store, tools: Digest) -> Result<Vec<PathBuf>> {
    let files = store.leaves(tools)?.into_iter().filter(|(_, node)| matches!(node, Node::File { .. }));
    let paths = files
        .map(|(path, _)| Path::new("/").join(path))
        .filter(|it| !SYSTEM.iter().any(|top| it.starts_with(top)));
    // A folder as high as a home holds much more than tools.
    let folders: BTreeSet<_> = paths
        .map(|it| it.parent().filter(|it| it.iter().count() > 3).map_or(it.clone(), Path::to_owned))
        .collect();
    let mut folders = Vec::from_iter(folders);
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(folders)
}
