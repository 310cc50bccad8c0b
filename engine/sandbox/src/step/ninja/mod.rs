//! Gives ninja a head start: replays its first compiles before it runs, so that none of them costs a process.
//!
//! Ninja may start with any command that waits for no other. So engine reads the `manifest`, finds those commands of
//! the `request`, and replays each that is a stored compile, by the same key and facts as if ninja had started it.
//! It then writes the `logs` as ninja would have, and ninja does the rest.
//!
//! A project may work only because ninja happens to choose another order. So the facts of those compiles, their
//! objects and the build files must be the same when ninja ends. If not, or if ninja fails and the script does not, the
//! stage runs again without a head start.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use engine_base::parallel::few_or_many;
use engine_store::{Costless, Digest, Table};

use self::logs::{Logs, Version};
#[cfg(any(test, fuzzing))]
pub use self::manifest::fuzz;
use self::manifest::{Edge, Manifest, canonical};
use self::request::Request;
use super::command::Command;
use super::exceptions::{Exception, Kind};
use super::fact::{Depth, Fact};
use super::glance::Glance;
use super::kernel::{Image, Process};
use super::path::{absolute, parent};
use super::programs::Program;
use super::replay::{self, Replay};
use super::stored::{Time, What};
use super::streams::{Streams, is_null};
use super::take::Steps;
use super::world::{Found, modified};
use super::{Mode, Spec};

mod logs;
mod manifest;
mod request;

/// By a stage's place: that a head start has turned out to be doubtful, so it gets no more.
const HASTY: Table<()> = Table::new("step-hasty-1");
const LARGEST_FILE: u64 = 1 << 30;

/// The deepest fact on each path.
type Grounds = HashMap<Vec<u8>, (Depth, Fact)>;

/// Those of one run of a stage.
#[derive(Default)]
pub(super) struct HeadStarts {
    /// What each ninja that still runs has been given on.
    grounds: Mutex<HashMap<Process, Grounds>>,
    has_failed: AtomicBool,
    has_lost_ground: AtomicBool,
}

impl HeadStarts {
    /// `process` is a ninja that is stopped at its start. After an error, the stage cannot go on.
    pub fn give(&self, steps: &Steps, process: Process, image: &Image) -> Result<()> {
        let Some((request, mut start)) = Request::of(&image.arguments)
            .and_then(|request| Start::new(steps, process, image, request.folder).map(|it| (request, it)))
        else {
            return Ok(());
        };
        let Some(manifest) = Manifest::read(request.file, &mut |name| start.load(name)) else {
            return Ok(());
        };
        if manifest.variables.contains_key("builddir") {
            return Ok(());
        }
        let Some(edges) = request.first_commands(&manifest) else { return Ok(()) };
        for output in manifest.edges.iter().filter(|it| !it.is_phony()).flat_map(|it| &it.outputs) {
            let mut path = &start.path(output)[..];
            while start.products.insert(path.to_vec()) {
                path = parent(path);
            }
        }
        let take = |_, edge: &&Edge| start.take(&manifest, edge);
        if few_or_many(&edges, steps.watch.spec.budget.size(), take)?.contains(&true) {
            for (name, bytes) in logs::NAMES.iter().zip(&start.logs.lock().unwrap().files) {
                replay::write(&steps.world, &start.path(name), bytes).context("cannot write ninja's logs")?;
            }
            self.grounds.lock().unwrap().insert(process, start.grounds.into_inner().unwrap());
        }
        Ok(())
    }

    /// Call this for each process that has exited, before its parent can start another.
    pub fn note_exit(&self, steps: &Steps, process: Process, has_succeeded: bool) {
        let Some(grounds) = self.grounds.lock().unwrap().remove(&process) else { return };
        let holds = |_, (path, (depth, fact)): &(Vec<u8>, (Depth, Fact))| {
            Ok(steps.world.look(path, *depth).or_miss().is_some_and(|now| now.fact == *fact))
        };
        let checks = few_or_many(&Vec::from_iter(grounds), steps.watch.spec.budget.size(), holds);
        self.has_failed.fetch_or(!has_succeeded, Ordering::SeqCst);
        self.has_lost_ground
            .fetch_or(checks.or_miss().is_none_or(|all| all.contains(&false)), Ordering::SeqCst);
    }

    /// The script has ended.
    pub fn end(self, spec: &Spec, has_succeeded: bool) {
        let is_unchecked = self.has_failed.into_inner() || !self.grounds.into_inner().unwrap().is_empty();
        if self.has_lost_ground.into_inner() || (is_unchecked && has_succeeded) {
            spec.report().was_hasty = true;
            spec.store.set(&HASTY, spec.place, &()).or_do_without();
        }
    }
}

/// One ninja's.
struct Start<'a> {
    steps: &'a Steps<'a>,
    process: Process,
    /// A compiler's as ninja would start it, but for the line.
    command: Command,
    folder: String,
    /// All that the build files can make, and the folders on the way.
    products: HashSet<Vec<u8>>,
    glance: Glance,
    logs: Mutex<Logs>,
    grounds: Mutex<Grounds>,
}

impl<'a> Start<'a> {
    fn new(steps: &'a Steps<'a>, process: Process, image: &Image, folder: &str) -> Option<Self> {
        let (watch, world) = (steps.watch, &steps.world);
        let may = watch.spec.mode == Mode::On && !watch.spec.report().was_hasty;
        // It prints less, which only the log may show.
        let is_unread = |number| {
            process
                .opened(number)
                .or_miss()
                .flatten()
                .is_some_and(|it| is_null(&it) || watch.sandbox.is_log(&it))
        };
        if !may || !is_unread(1) || !is_unread(2) || watch.spec.store.get(&HASTY, watch.spec.place).is_some()
        {
            return None;
        }
        let program = world.program_of(process).or_miss().filter(|it| world.is_fixed(it))?;
        let logs = Logs::new(Version::of(&world.read(&program, LARGEST_FILE).or_miss()?)?);
        let mut command = Command::inspect(world, process, Kind::Compiler, image.in_shell()).or_miss()?;
        command.folder = world.real_folder(&absolute(&command.folder, folder.as_bytes())).or_miss()?;
        let folder = String::from_utf8(command.folder.clone()).or_miss()?;
        let start = Self {
            steps,
            process,
            command,
            folder,
            products: HashSet::new(),
            glance: Glance::default(),
            logs: logs.into(),
            grounds: Mutex::default(),
        };
        let is_new = |(name, empty): (&&str, &Vec<u8>)| {
            let path = start.path(name);
            let has_no_entry = || world.read(&path, 64).or_miss().as_ref() == Some(empty);
            world.is_writable(&path)
                && match world.look(&path, Depth::Kind).or_miss().map(|it| it.fact) {
                    Some(Fact::File { has_twin: false, .. }) => has_no_entry(),
                    fact => fact == Some(Fact::Absent),
                }
        };
        let is_fresh = logs::NAMES.iter().zip(&start.logs.lock().unwrap().files).all(is_new);
        is_fresh.then_some(start)
    }

    /// In the sandbox, if no link lies on the way.
    fn path(&self, name: &str) -> Vec<u8> {
        let folder = if name.starts_with('/') { "" } else { &self.folder };
        canonical(&format!("{folder}/{name}")).as_bytes().to_vec()
    }

    fn load(&self, name: &str) -> Option<String> {
        let (world, path) = (&self.steps.world, self.path(name));
        world.open_parent(&path).or_miss().filter(|_| !name.contains(".."))?;
        let fact = world.look(&path, Depth::Content).or_miss()?.fact;
        let Fact::File { content: Some(digest), .. } = fact else { return None };
        let bytes = world.read(&path, LARGEST_FILE).or_miss().filter(|it| Digest::of(it) == digest)?;
        self.grounds.lock().unwrap().insert(path, (Depth::Content, fact));
        String::from_utf8(bytes).or_miss()
    }

    /// Gives whether it has replayed the edge.
    fn take(&self, manifest: &Manifest, edge: &Edge) -> Result<bool> {
        let (steps, began) = (self.steps, Instant::now());
        let Some((program, command, mut replay, depfile)) = self.find(manifest, edge) else {
            return Ok(false);
        };
        let (output, line) = (&edge.outputs[0], String::from_utf8_lossy(&command.image.arguments[2]));
        // Ninja would make such a file first, if it knew of it.
        let Some(headers) = logs::headers(&depfile, output)
            .filter(|all| all.iter().all(|it| !manifest.makers.contains_key(&**it)))
        else {
            return Ok(false);
        };
        let mut step = steps.begin(&program, &command.image, &command.folder);
        let failed = || format!("cannot replay the step `{}`", step.label);
        steps.replay(&replay, &mut Streams::of_ninja(), None).with_context(failed)?;
        let object = replay.step.made.remove(0).path;
        let Found { fact, stat } = steps.world.look(&object, Depth::Size).with_context(failed)?;
        self.logs.lock().unwrap().add(&line, output, modified(&stat.with_context(failed)?), &headers);

        let mut grounds = self.grounds.lock().unwrap();
        let absences = replay.step.absent.drain(..).map(|path| (path, Depth::Kind, Fact::Absent));
        for (path, depth, fact) in replay.inputs.drain(..).chain(absences) {
            if grounds.get(&path).is_none_or(|known| known.0 < depth) && !steps.world.is_fixed(&path) {
                grounds.insert(path, (depth, fact));
            }
        }
        grounds.insert(object, (Depth::Size, fact));
        drop(grounds);
        step.note_replay(&replay);
        steps.finish(&program, step, began);
        Ok(true)
    }

    /// A stored compile that has printed nothing, and has made only its object and a list of its headers. That list
    /// comes last, and is taken out of the replay, since ninja removes it. Nothing that it found absent is a product.
    fn find(&self, manifest: &Manifest, edge: &Edge) -> Option<(Program, Command, Replay, String)> {
        let (steps, value) = (self.steps, |name| manifest.value(edge, name));
        let is_usual = value("deps")? == "gcc" && value("rspfile")?.is_empty() && value("pool")? != "console";
        if !is_usual || edge.outputs.len() != 1 || steps.watch.spec.cancel.is_set() {
            return None;
        }
        let mut command = self.command.clone();
        command.image.arguments.push(value("command")?.into_bytes());
        let program = Program::recognise(&steps.world, self.process, &command.image, &[]).or_miss()??;
        let streams = Streams::of_ninja();
        let keys =
            steps.keys(&command, &streams).or_miss().filter(|_| program.kind.has(Exception::TiedTimes))?;
        let mut replay =
            steps.find(&keys, self.process, &streams, Some(&self.glance), &|_, step| Some(step))?;

        let (step, depfile) = (&mut replay.step, self.path(&value("depfile")?));
        let What::File(list) = step.made.extract_if(.., |it| it.path == depfile).next()?.what else {
            return None;
        };
        let [object] = &mut step.made[..] else { return None };
        let is_plain = object.path == self.path(&edge.outputs[0])
            && matches!(std::mem::replace(&mut object.time, Time::Ago(0)), Time::Ago(_))
            && [&object.path, &depfile].iter().all(|it| step.absent.contains(it))
            && step
                .absent
                .iter()
                .all(|it| [&object.path, &depfile].contains(&it) || !self.products.contains(it))
            && step.removed.is_empty()
            && !step.needs_quiet
            && !replay.has_failed
            && replay.printed.iter().all(Vec::is_empty);
        let list = String::from_utf8(replay.contents.remove(&list.digest).filter(|_| is_plain)?).or_miss()?;
        Some((program, command, replay, list))
    }
}
