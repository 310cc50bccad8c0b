//! One head start: finds the stored compile of each edge, replays it, and writes ninja's logs.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result};
use engine_base::parallel::few_or_many;
use engine_store::{Costless, Digest};

use super::logs::{self, Logs, Version};
use super::manifest::{Edge, Manifest, canonical};
use super::roll::{Compile, Entry, Ground, Roll};
use crate::step::command::Command;
use crate::step::exceptions::{Exception, Kind};
use crate::step::fact::{Depth, Fact};
use crate::step::glance::Glance;
use crate::step::kernel::{Image, Process};
use crate::step::path::{absolute, parent};
use crate::step::programs::Program;
use crate::step::replay::{self, Replay};
use crate::step::stored::{self, Time, What};
use crate::step::streams::{Streams, is_null};
use crate::step::take::Steps;
use crate::step::world::{Found, modified};

const LARGEST_FILE: u64 = 1 << 30;

type Contents = HashMap<Digest, Vec<u8>>;

/// An edge that may be a compile.
struct Job<'a> {
    /// In the roll.
    key: Digest,
    line: String,
    output: &'a str,
    depfile: Vec<u8>,
}

/// One ninja's.
pub struct Start<'a> {
    steps: &'a Steps<'a>,
    process: Process,
    /// A compiler's as ninja would start it, but for the line.
    command: Command,
    folder: String,
    /// All that the build files can make, and the folders on the way.
    products: HashSet<Vec<u8>>,
    glance: Glance,
    logs: Mutex<Logs>,
    /// Those that are not in the roll.
    grounds: Mutex<Vec<Ground>>,
}

impl<'a> Start<'a> {
    pub fn new(steps: &'a Steps<'a>, process: Process, image: &Image, folder: &str) -> Option<Self> {
        let (watch, world) = (steps.watch, &steps.world);
        // It prints less, which only the log may show.
        let is_unread = |number| {
            process
                .opened(number)
                .or_miss()
                .flatten()
                .is_some_and(|it| is_null(&it) || watch.sandbox.is_log(&it))
        };
        if !is_unread(1) || !is_unread(2) {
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

    pub fn load(&self, name: &str) -> Option<String> {
        let (world, path) = (&self.steps.world, self.path(name));
        world.open_parent(&path).or_miss().filter(|_| !name.contains(".."))?;
        let fact = world.look(&path, Depth::Content).or_miss()?.fact;
        let Fact::File { content: Some(digest), .. } = fact else { return None };
        let bytes = world.read(&path, LARGEST_FILE).or_miss().filter(|it| Digest::of(it) == digest)?;
        self.grounds.lock().unwrap().push((path, Depth::Content, fact));
        String::from_utf8(bytes).or_miss()
    }

    /// Replays these edges where it can. Gives what those compiles rest on, if there were any.
    pub fn replay(mut self, manifest: &Manifest, edges: &[&Edge]) -> Result<Option<Vec<Ground>>> {
        let (steps, spec) = (self.steps, self.steps.watch.spec);
        for output in manifest.edges.iter().filter(|it| !it.is_phony()).flat_map(|it| &it.outputs) {
            let mut path = &self.path(output)[..];
            while self.products.insert(path.to_vec()) {
                path = parent(path);
            }
        }
        let key = Digest::of_fields("roll", [spec.place.as_ref(), self.folder.as_bytes()]);
        let mut roll = Roll::load(spec.store, key, self.setting());
        // A worker replays only the steps that it was given.
        let known = Mutex::new(Some(std::mem::take(&mut roll.compiles)).filter(|_| spec.given.is_none()));
        let verdicts = Vec::from_iter(roll.grounds.iter().map(|_| OnceLock::new()));
        let holds =
            |at: &u32| *verdicts[*at as usize].get_or_init(|| self.holds(&roll.grounds[*at as usize]));
        // Ninja would make such a file first, if it knew of it.
        let makes_none_of = |headers: &[&str]| headers.iter().all(|it| !manifest.makers.contains_key(*it));
        let (again, new) = (Mutex::new(HashMap::new()), Mutex::new(Vec::new()));
        few_or_many(edges, spec.budget.size(), |_, edge| {
            let Some(job) = self.job(manifest, edge).filter(|_| !spec.cancel.is_set()) else { return Ok(()) };
            let known = known.lock().unwrap().as_mut().and_then(|all| all.remove(&job.key));
            if let Some(it) =
                known.filter(|it| it.grounds.iter().all(holds) && self.is_still_open(&it.compile))
                && let Some(contents) = replay::contents(&steps.world, &it.compile.step)
                && let headers = Vec::from_iter(it.headers.iter().map(|at| &*roll.headers[*at as usize]))
                && makes_none_of(&headers)
            {
                let compile = self.take(&job, it.compile, contents, &headers)?;
                again.lock().unwrap().insert(job.key, Entry { compile, ..it });
            } else if let Some((it, contents)) = self.find(&job)
                && let headers = Vec::from_iter(it.headers.iter().map(String::as_str))
                && makes_none_of(&headers)
            {
                let compile = self.take(&job, it.compile, contents, &headers)?;
                new.lock().unwrap().push((job.key, Entry { compile, ..it }));
            }
            Ok(())
        })?;
        let (new, mut grounds) =
            (new.into_inner().unwrap(), std::mem::take(&mut *self.grounds.lock().unwrap()));
        roll.compiles = again.into_inner().unwrap();
        let has_grown = !new.is_empty();
        if has_grown {
            roll.add(new);
        } else if roll.compiles.is_empty() {
            return Ok(None);
        }
        for (name, bytes) in logs::NAMES.iter().zip(&self.logs.lock().unwrap().files) {
            replay::write(&steps.world, &self.path(name), bytes).context("cannot write ninja's logs")?;
        }
        let lasting = roll.save(spec.store, key, has_grown);
        grounds.extend(lasting.into_iter().filter(|(path, ..)| !steps.world.is_fixed(path)));
        Ok(Some(grounds))
    }

    /// With an edge's command, it settles the step's keys, which program that is, and the facts on the toolchain.
    fn setting(&self) -> Digest {
        let layout = &self.steps.world.layout;
        let key = self.command.key(layout.arch, &Streams::of_ninja());
        Digest::of_fields(env!("CARGO_PKG_VERSION"), [key, layout.root])
    }

    fn job<'e>(&self, manifest: &Manifest, edge: &'e Edge) -> Option<Job<'e>> {
        let value = |name| manifest.value(edge, name);
        let is_usual = value("deps")? == "gcc" && value("rspfile")?.is_empty() && value("pool")? != "console";
        let [output] = &edge.outputs[..] else { return None };
        let (line, depfile) = (value("command").filter(|_| is_usual)?, self.path(&value("depfile")?));
        let key = Digest::of_fields("edge", [line.as_bytes(), output.as_bytes(), &depfile]);
        Some(Job { key, line, output, depfile })
    }

    /// Nothing that a compile has found absent may be a product.
    fn holds(&self, (path, depth, fact): &Ground) -> bool {
        !(*fact == Fact::Absent && self.products.contains(path)) && self.steps.world.holds(path, *depth, fact)
    }

    /// For a compile from the roll, whose grounds hold: whether a look-up would find it too.
    fn is_still_open(&self, compile: &Compile) -> bool {
        let world = &self.steps.world;
        compile.step.absent.iter().all(|path| world.is_absent(path, None, world.layout.began))
            && replay::may_be_done(world, &compile.step, self.process, &Streams::of_ninja())
            && stored::is_entered(world.store, &compile.name)
    }

    /// A stored compile that has printed nothing, and has made only its object and a list of its headers. That list
    /// comes last, and is taken out of the replay, since ninja removes it. Nothing that it found absent is a product.
    fn find(&self, job: &Job) -> Option<(Entry<Ground, String>, Contents)> {
        let (steps, streams, mut command) = (self.steps, Streams::of_ninja(), self.command.clone());
        command.image.arguments.push(job.line.clone().into_bytes());
        let program = Program::recognise(&steps.world, self.process, &command.image, &[]).or_miss()??;
        let keys =
            steps.keys(&command, &streams).or_miss().filter(|_| program.kind.has(Exception::TiedTimes))?;
        let Replay { name, mut step, has_failed, wants, inputs: mut grounds, parts, printed, mut contents } =
            steps.find(&keys, self.process, &streams, Some(&self.glance), &|_, step| Some(step))?;

        let What::File(list) = step.made.extract_if(.., |it| it.path == job.depfile).next()?.what else {
            return None;
        };
        let [object] = &mut step.made[..] else { return None };
        let others =
            Vec::from_iter(step.absent.extract_if(.., |it| *it != object.path && *it != job.depfile));
        let is_plain = object.path == self.path(job.output)
            && matches!(std::mem::replace(&mut object.time, Time::Ago(0)), Time::Ago(_))
            && [&object.path, &job.depfile].iter().all(|it| step.absent.contains(it))
            && !others.iter().any(|it| self.products.contains(it))
            && step.removed.is_empty()
            && !step.needs_quiet
            && !has_failed
            && printed.iter().all(Vec::is_empty);
        let list = String::from_utf8(contents.remove(&list.digest).filter(|_| is_plain)?).or_miss()?;
        let headers = logs::headers(&list, job.output)?.into_iter().map(String::from).collect();
        grounds.extend(others.into_iter().map(|path| (path, Depth::Kind, Fact::Absent)));
        let compile = Compile { name, parts, compiler: program.through_shell?, step, wants };
        Some((Entry { compile, grounds, headers }, contents))
    }

    /// Replays the compile, and gives it back.
    fn take(&self, job: &Job, compile: Compile, contents: Contents, headers: &[&str]) -> Result<Compile> {
        let (steps, began, Compile { name, parts, compiler, step, wants }) =
            (self.steps, Instant::now(), compile);
        let (program, mut image) = (Program::of_compiler(&compiler), self.command.image.clone());
        image.arguments.push(job.line.clone().into_bytes());
        let mut taking = steps.begin(&program, &image, &self.command.folder);
        let (inputs, printed) = (Vec::new(), vec![Vec::new(); step.printed.len()]);
        let replay = Replay { name, step, has_failed: false, wants, inputs, parts, printed, contents };
        let failed = || format!("cannot replay the step `{}`", taking.label);
        steps.replay(&replay, &mut Streams::of_ninja(), None).with_context(failed)?;
        let object = self.path(job.output);
        let Found { fact, stat } = steps.world.look(&object, Depth::Size).with_context(failed)?;
        self.logs.lock().unwrap().add(&job.line, job.output, modified(&stat.with_context(failed)?), headers);
        let own = [(object, Depth::Size, fact), (job.depfile.clone(), Depth::Kind, Fact::Absent)];
        self.grounds.lock().unwrap().extend(own);
        taking.note_replay(&replay);
        steps.finish(&program, taking, began);
        Ok(Compile { name, compiler, parts: replay.parts, step: replay.step, wants: replay.wants })
    }
}
