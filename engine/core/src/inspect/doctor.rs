//! Tries for real each thing that a build needs of this machine.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use engine_base::{Origin, Problem, problem};
use engine_sandbox::layout;
use engine_sandbox::setup::{Sandbox, Trees, Way};
use engine_sandbox::weak::landlock;
use engine_store::{Digest, Store};
use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::Inspector;
use crate::keying::Resolver;
use crate::model::{Action, Command, Event, Events, Platform, Request, Script, Stage};
use crate::realize::failure;
use crate::run::remote::Executor;
use crate::run::{Manner, Run, Terms};

const LITTLE_SPACE: u64 = 1 << 30;

pub enum Health {
    Good(String),
    /// Builds work, but less well.
    Poor(Problem),
    Bad(Problem),
}

impl Health {
    fn of(outcome: Result<Self>) -> Self {
        outcome.unwrap_or_else(|error| Self::Bad(Problem::of(&error)))
    }
}

impl Inspector<'_> {
    /// Each check's name and result, as it ends.
    pub fn doctor(&self, mut report: impl FnMut(&str, Health)) {
        report("store", Health::of(store(self.store)));
        let executor = &self.session.runner.terms.executor;
        match self.try_script(false, None) {
            Ok(tracing) => {
                report(
                    "sandbox",
                    Health::Good(match Way::choose(self.store, false) {
                        Way::Namespaces => "a script ran in its own namespaces".into(),
                        Way::Chroot(why) => format!("a script ran in a chroot, since engine {why}"),
                    }),
                );
                report("tracing", tracing);
                report("emulation", emulation(self.store));
            }
            Err(error) if self.session.settings.is_weak || executor.is_some() => {
                report("sandbox", Health::Poor(Problem::of(&error)))
            }
            Err(error) => report("sandbox", Health::Bad(Problem::of(&error))),
        }
        if self.session.settings.is_weak {
            let tried = self.try_script(true, None).map(|_| match landlock() {
                Some(version) => Health::Good(format!("a script ran, under Landlock {version}")),
                None => Health::Poor(
                    problem!("a script ran, but with no Landlock to guard your files")
                        .hint("it needs Linux 5.19, with `landlock` in the `lsm=` boot option"),
                ),
            });
            report("weak sandbox", Health::of(tried));
        }
        for tried in self.session.caches.try_each() {
            report("cache", Health::of(tried.map(Health::Good)));
        }
        if executor.is_some() {
            let tried = self.try_script(false, executor.clone());
            report("executor", Health::of(tried.map(|_| Health::Good("a script ran on it".into()))));
        }
    }

    /// Runs a small script, and says how well it could be traced.
    fn try_script(&self, is_weak: bool, executor: Option<Arc<Executor>>) -> Result<Health> {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let heard = warnings.clone();
        let events = Events(Arc::new(move |event| {
            if let Event::Warning(warning) = event {
                heard.lock().unwrap().push(warning.to_string());
            }
        }));
        let terms = Terms { executor, sends_steps: false, ..self.session.runner.terms.clone() };
        let runner = self.runner(self.inputs.store.clone(), events, terms);
        // With a new script each time, no cluster answers from its cache.
        let script = format!("cat /etc/passwd > $out/f # {:?}", std::time::SystemTime::now());
        let command = Command { script, steps: Some(vec!["cat".to_owned()]), ..Command::default() };
        let stage =
            Stage::new("doctor", Origin::default(), Action::Script(Script { command, ..Script::default() }))?;
        let has_steps = self.session.healing(|| {
            let weak = Some(self.inputs.toolchain(None)?.root).filter(|_| is_weak);
            let request = Request { weak, ..self.inputs.request(&stage)? };
            let run = Run::new(&runner, &request, &(), Manner::default());
            run.execute().map_err(|it| Problem {
                origin: None,
                ..failure(self.session, &runner, &stage, &run, &it)
            })?;
            Ok(!run.report().taken.is_empty())
        })?;
        let warnings = warnings.lock().unwrap();
        if has_steps && warnings.is_empty() {
            return Ok(Health::Good("a step was recorded, and folders are listed in order".into()));
        }
        Ok(Health::Poor(Problem::new(warnings.join("\n"))))
    }
}

fn emulation(store: &Store) -> Health {
    let others = Platform::ALL.into_iter().filter(|it| it.is_foreign()).map(Platform::arch);
    let trees = |root| Trees::lay_out(Way::choose(store, false), store, root, &Default::default(), None);
    match layout::skeleton(store).and_then(trees).and_then(|it| Sandbox::new(it).try_emulation()) {
        Ok(()) => Health::Good(format!("stages for {} can run here", Vec::from_iter(others).join(", "))),
        Err(error) => Health::Poor(Problem::of(&error)),
    }
}

fn store(store: &Store) -> Result<Health> {
    let (root, move_it) =
        (store.root(), "set ENGINE_STORE, or `store` in the configuration file, to a folder on a local disk");
    let is_nfs = statfs(root)?.filesystem_type() == NFS_SUPER_MAGIC;
    let tried = || {
        let (key, scratch) =
            (Digest::of(format!("doctor {}", std::process::id()).as_bytes()), store.scratch()?);
        let (_held, file) = (store.claim(key)?, scratch.path().join("a"));
        if store.try_claim(key)?.is_some() {
            bail!("its locks keep nobody out");
        }
        std::fs::write(&file, "a")
            .and_then(|()| std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o755)))?;
        std::os::unix::fs::symlink("a", scratch.path().join("b"))?;
        if file.metadata()?.permissions().mode() & 0o777 != 0o755 || scratch.path().join("A").exists() {
            bail!("its file system loses modes, or the case of names");
        }
        if statvfs(root)?.flags().contains(FsFlags::ST_NOEXEC) {
            bail!("it is mounted `noexec`, so no tool in it can run");
        }
        Ok(())
    };
    if let Err(error) = tried() {
        let problem = problem!("{} cannot serve: {error:#}", root.display()).hint(move_it);
        let remount = "or mount it with NFS 4, or with NFS 3, `rpc.statd` running and no `nolock`";
        bail!(if is_nfs { problem.hint(remount) } else { problem });
    }
    let free = statvfs(root).map(|it| it.blocks_available() * it.fragment_size())?;
    let place = format!("{}, with {:.1} GiB free", root.display(), free as f64 / f64::from(1 << 30));
    Ok(match () {
        () if is_nfs => Health::Poor(
            problem!("{place}, is on NFS, where each small file of a build costs a round trip")
                .hint(format!("{move_it}, and share results with `--cache` and a folder on NFS"))
                .hint("if machines must share this store, mount it with neither `nolock` nor `local_lock`, and keep their clocks together"),
        ),
        () if free < LITTLE_SPACE => Health::Poor(Problem::new(place).hint("`engine gc` frees space")),
        () => Health::Good(place),
    })
}
