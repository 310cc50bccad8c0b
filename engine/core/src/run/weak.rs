//! Runs a request's script in the weak sandbox, with real copies where the usual one has mounts.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use engine_sandbox::layout::{self, BUILD, DRIVER, INPUTS, OVERRIDES, STAGES};
use engine_sandbox::setup::Exit;
use engine_sandbox::step::Audience;
use engine_sandbox::weak::{HOME, Limits, Room, SYSTEM, TEMPORARY, landlock};
use engine_store::{Digest, Node, Store};

use super::downloads::{self, Door};
use super::script::{check_network, take_output, wind_up};
use super::sdks::Sdks;
use super::{Ended, Run, jobs, root, workplace};
use crate::model::{Request, Warning};
use crate::net::{CERTIFICATES, address};

/// How the temporary files of the standard library's scripts start. The machine's `/tmp` would carry them
/// from one run to the next.
const OWN_FILES: &str = "/tmp/engine.";
const AUTHORITY: &str = "/inputs/.authority.pem";

pub(super) fn run(run: &Run, request: &Request) -> Result<Ended> {
    let (exit, output) = run.settled(|| run_once(run, request))?;
    Ok(output.ok_or(exit))
}

fn run_once(run: &Run, request: &Request) -> Result<(Exit, Option<Digest>)> {
    check_network(run, request)?;
    let runner = run.runner;
    let store = &runner.store;
    if landlock().is_none() {
        runner.events.warn(Warning::NoLandlock);
    }
    // The stage that has the folders may be waiting for this slot.
    run.hold(None);
    let room = Room::enter(&[store.root(), runner.host.folder()], &runner.cancel)?;
    let (sdks, tools) = (Sdks::of(store, request), store.overlay(&request.roots)?);
    let jobs = jobs::plan(run, request, tools);
    run.work()?;

    let out = request.out();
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
    files.extend(sdks.scripts(&request.command.script.replace(OWN_FILES, &format!("{TEMPORARY}/"))));
    for (path, text) in files {
        fs::write(&path, text)
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))?;
        engine_store::wait_until_runnable(fs::File::open(&path)?, &path)?;
    }

    let mut variables = workplace::variables(run, request, &jobs);
    variables.retain(|name, value| value != CERTIFICATES[0] || request.variables.contains_key(name));
    // The usual folders are closed here.
    for (name, usual, here) in [("HOME", layout::HOME, HOME), ("TMPDIR", "/tmp", TEMPORARY)] {
        if variables.get(name).is_some_and(|it| it == usual) {
            variables.insert(name.to_owned(), here.to_owned());
        }
    }
    let proxy = run.desk.as_ref().map(|_| TcpListener::bind("127.0.0.1:0")).transpose()?;
    let proxy_port = proxy.as_ref().map(TcpListener::local_addr).transpose()?.map(|it| it.port());
    // This is the machine's own loopback, and the proxy uses the user's logins.
    let login = ("engine".to_owned(), uuid::Uuid::new_v4().simple().to_string());
    if let Some(port) = proxy_port {
        fs::write(AUTHORITY, downloads::certificate()?)?;
        let address = format!("http://{}:{}@127.0.0.1:{port}", login.0, login.1);
        variables.extend(downloads::variables(request, &address, AUTHORITY));
    }
    let mut readable = outside_the_system(store, tools)?;
    readable.extend(SYSTEM.into_iter().chain([INPUTS, STAGES]).map(PathBuf::from));
    readable.extend(request.sdks.iter().flat_map(|sdk| sdk.folder.parts()));
    for (name, real) in request.gpu.iter().flat_map(|gpu| &gpu.libraries) {
        create(DRIVER.as_ref())?;
        symlink(real, Path::new(DRIVER).join(name))?;
        readable.push(real.clone());
    }
    let own = [BUILD, HOME, TEMPORARY, "/dev"].into_iter().chain(request.gpu.as_ref().map(|_| "/proc"));
    let writable = own.map(PathBuf::from).chain([out.clone()]).collect();
    let limits = Limits {
        readable,
        writable,
        network: request.command.network,
        proxy_port,
        variables,
        timeout: request.command.timeout,
    };

    runner.room.watch();
    let is_stopped = AtomicBool::new(false);
    let script = || room.run(&limits, &runner.cancel, &is_stopped, &|bytes| run.print(bytes));
    let exit = match run.desk.as_ref().zip(proxy) {
        Some((desk, listener)) => {
            let (login, stop) = (Some(address::basic(&login)), &|| is_stopped.store(true, Ordering::SeqCst));
            Door { listener, desk, login, admits: &|_| true, stop }.open(script)
        }
        None => script(),
    };
    sdks.confirm(run)?;
    let exit = wind_up(run, request, exit?)?;
    Ok((exit, (exit == Exit::Status(0)).then(|| take_output(run, &out)).transpose()?))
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
