//! Takes one step from its start to its end, doing the least work that is sound.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use engine_store::{Costless, Digest};
use nix::sys::signal::{Signal, kill};

use super::command::Command;
use super::errand::Errand;
use super::gate::Gate;
use super::glance::Glance;
use super::history::{Cost, Entry, History};
use super::kernel::{Image, Process};
use super::names::is_compiler;
use super::ninja::HeadStarts;
use super::path::show;
use super::programs::{Program, UNFIT};
use super::progress::Course;
use super::record::{Recording, shortcut};
use super::replay::{self, Replay};
use super::room::Usage;
use super::stored::{self, Recorded, Step, StepName};
use super::streams::Streams;
use super::variables::{Loose, Unread};
use super::watch::{Held, Order, Watch};
use super::world::World;
use super::{Mode, News, Uncached, audit, flight, why};

/// In milliseconds. A step that took less is not worth the way to a cluster.
const QUICK: u64 = 250;

/// What the steps of one run of a stage share.
pub(super) struct Steps<'a> {
    pub watch: &'a Watch<'a>,
    pub world: World<'a>,
    /// The stage's `steps` argument.
    pub named: &'a [String],
    pub head_starts: HeadStarts,
    earlier: History,
    /// The trees of those in [`super::Spec::given`].
    given: Option<HashSet<Digest>>,
    course: Mutex<Course>,
    /// The scripts on trial that were not kept. If the stage fails, they may only have failed.
    unfit: Mutex<Vec<Digest>>,
    takes_shortcuts: OnceLock<bool>,
    /// Those of `Exception::Failures`, until the script has ended.
    failures: Mutex<Vec<(Digest, Recorded)>>,
    /// With a cluster, it keeps the steps that stay here to this machine's jobs.
    home: Option<Arc<Gate>>,
}

/// What is known of one step, and what has become of it so far.
pub(super) struct Taking {
    id: u64,
    pub label: String,
    last: Option<Cost>,
    is_reused: bool,
    is_remote: bool,
    cost: Option<Cost>,
    /// Its own and those of its parts.
    names: Vec<StepName>,
}

impl Taking {
    pub fn note_replay(&mut self, replay: &Replay) {
        self.is_reused = !self.is_remote;
        self.names = [replay.name].into_iter().chain(replay.parts.clone()).collect();
    }
}

/// The keys of a command: the one with all its variables, and the one that leaves some out.
pub(super) struct Keys(Digest, Option<(Digest, Loose)>);

impl<'a> Steps<'a> {
    pub fn new(watch: &'a Watch<'a>, world: World<'a>, named: &'a [String]) -> io::Result<Self> {
        let spec = watch.spec;
        let earlier = spec.given.cloned().unwrap_or_else(|| History::load(spec.store, spec.place));
        for Entry { program, cost, .. } in earlier.0.values() {
            cost.inspect(|it| spec.room.kin(spec.place, program).note_end(it.peak));
        }
        spec.report().history = History::default();
        let given = spec.given.map(|it| it.steps().iter().map(|step| step.tree).collect());
        let course = Course::new(&earlier, spec.jobs().size()).into();
        let home = spec.cluster.map(|_| Gate::new(spec.budget)).transpose()?;
        Ok(Self {
            watch,
            world,
            named,
            head_starts: HeadStarts::default(),
            earlier,
            given,
            course,
            unfit: Mutex::default(),
            takes_shortcuts: OnceLock::new(),
            failures: Mutex::default(),
            home,
        })
    }

    pub fn tick(&self) {
        let Watch { spec, census, .. } = self.watch;
        // Each stage ends only its own steps, and then starts again.
        if let Some(step) = spec.room.survey().filter(|_| spec.minds_memory)
            && let Some(family) = census.member(step.root).and_then(|it| it.family)
        {
            step.note_putting_out();
            for thread in census.find(Some(&family), |_| Ok(true)).into_iter().flatten() {
                kill(thread.0, Signal::SIGKILL).or_do_without();
            }
        }
        self.tell();
    }

    /// The script has ended. One that failed has not come to all its steps.
    pub fn end(self, has_succeeded: bool) {
        self.head_starts.end(self.watch.spec, has_succeeded);
        let (spec, mut report) = (self.watch.spec, self.watch.spec.report());
        if has_succeeded {
            self.unfit
                .into_inner()
                .unwrap()
                .into_iter()
                .for_each(|it| spec.store.set(&UNFIT, it, &()).or_do_without());
            let keep =
                |(key, step)| self.world.layout.pending.keep(spec.store, key, step).or_miss().flatten();
            report
                .note_kept(&Vec::from_iter(self.failures.into_inner().unwrap().into_iter().filter_map(keep)));
        } else {
            report.history.fill(self.earlier);
        }
        if spec.given.is_none() && spec.mode != Mode::Audit {
            report.history.save(spec.store, spec.place);
        }
    }

    pub fn take(&self, held: Held, program: &Program, image: Image) {
        let (spec, began) = (self.watch.spec, Instant::now());
        let mut step =
            self.begin(program, &image, &held.process().link("cwd").unwrap_or_else(|_| Vec::new()));
        if let Err(why) = self.reuse_or_run(held, program, image, &mut step) {
            self.unfit.lock().unwrap().extend(program.on_trial);
            spec.note_step(&step.label, format!("it is not kept: {why}"));
            spec.audience.hear(News::NotKept { label: &step.label, why: &why });
        }
        self.finish(program, step, began);
    }

    pub fn begin(&self, program: &Program, image: &Image, folder: &[u8]) -> Taking {
        let (spec, label) = (self.watch.spec, program.label(image));
        if spec.lists_compiles && is_compiler(&program.name) {
            spec.report().compiles.push((show(folder).into_owned().into(), program.words(image)));
        }
        let id = why::short(&[folder, label.as_bytes()].join(&0));
        let cost_in = |history: &History| history.0.get(&id)?.cost;
        let last = cost_in(&spec.report().history).or(cost_in(&self.earlier));
        Taking { id, label, last, is_reused: false, is_remote: false, cost: None, names: Vec::new() }
    }

    fn reuse_or_run(
        &self,
        mut held: Held,
        program: &Program,
        image: Image,
        step: &mut Taking,
    ) -> Result<(), Uncached> {
        let (spec, world, process) = (self.watch.spec, &self.world, *held.process());
        let began = if program.may_tie(process)? { None } else { Some(self.watch.disk.now()?) };
        let command = Command::inspect(world, process, program.kind, image)?;
        let mut streams = Streams::inspect(&held, &command)?;
        let keys = self.keys(&command, &streams)?;
        let shared = keys.1.as_ref().filter(|_| spec.mode == Mode::On);
        let lead = shared.and_then(|(key, _)| flight::lead_or_wait(world, spec.cancel, *key));
        let find = || self.find(&keys, process, &streams, None, &|_, step| Some(step));
        let mut earlier = if spec.mode == Mode::Afresh { None } else { find() };
        step.is_reused = earlier.is_some() && spec.mode == Mode::On;
        if !step.is_reused {
            self.course.lock().unwrap().begin(step.id, step.last.map_or(0, |it| it.millis));
        }
        let ticket = OnceLock::new();
        if earlier.is_none() {
            let free_slot = || self.home.as_ref()?.try_pass(None).or_miss();
            let stays = || free_slot().is_some_and(|it| ticket.set(it).is_ok());
            earlier = self.send(program, &command, &streams, step, &stays, find);
        }
        if let Some(replay) = earlier.as_ref().filter(|_| spec.mode != Mode::Audit) {
            drop(lead);
            step.note_replay(replay);
            spec.report().unsent.extend(step.names.iter().filter(|_| step.is_remote));
            match self.replay(replay, &mut streams, began) {
                Ok(()) => held.send(Order::Finish(replay.has_failed.into())),
                Err(error) => {
                    self.watch.fail(error.context(format!("cannot replay the step `{}`", step.label)))
                }
            }
            return Ok(());
        }

        let _ticket = ticket.into_inner().or_else(|| self.home.as_ref().map(|gate| gate.pass(None)));
        let usage = Usage::new(spec.room, process, step.last, spec.room.kin(spec.place, &program.name));
        let _seat = if spec.minds_memory { usage.sit(|| world.is_standing()) } else { usage.squeeze_in() };
        let (started, has_parts) = (Instant::now(), program.has_parts() && spec.mode != Mode::Audit);
        let mut recording = Recording::new(self.watch, world, process, &command, streams, lead.as_ref())?;
        let listener = recording.confine(
            held,
            usage.clone(),
            has_parts,
            *self.takes_shortcuts.get_or_init(|| shortcut::is_allowed(spec)),
        )?;
        let (recorded, parts) = recording.follow(listener);
        let mut millis = started.elapsed().as_millis() as u64;
        if recorded.is_err() {
            usage.note_shortcut();
            millis = millis.max(step.last.map_or(0, |it| it.millis));
        }
        usage.note_end();
        (step.cost, step.names) = (Some(Cost { peak: usage.peak(), millis }), parts);
        let recorded = recorded?;
        if spec.mode == Mode::Audit {
            earlier.iter().for_each(|it| audit::compare(spec, &step.label, it, &recorded));
            return Ok(());
        }
        let why = why::compare(spec, &step.label, &command, &recorded);
        step.names.extend(self.keep(keys, recorded)?);
        spec.note_step(&step.label, why);
        Ok(())
    }

    /// If the steps are to be replaced, this also forgets those that the keys lead to.
    pub fn keys(&self, command: &Command, streams: &Streams) -> Result<Keys, Uncached> {
        let arch = self.world.layout.arch;
        let keys = Keys(command.key(arch, streams), command.loose_key(arch, streams));
        if self.watch.spec.mode == Mode::Afresh {
            keys.1
                .iter()
                .map(|it| it.0)
                .chain([keys.0])
                .try_for_each(|key| stored::forget(&self.world, key))?;
        }
        Ok(keys)
    }

    /// `adapt` may change a stored step, or pass it over.
    pub fn find(
        &self,
        Keys(key, loose): &Keys,
        process: Process,
        streams: &Streams,
        glance: Option<&Glance>,
        adapt: &dyn Fn(StepName, Step) -> Option<Step>,
    ) -> Option<Replay> {
        let is_trusted = |name: StepName| {
            let is_own = || self.watch.spec.report().taken.contains(&name);
            self.given.as_ref().is_none_or(|given| given.contains(&name.tree) || is_own())
        };
        let adapt = |name, step| adapt(name, step).filter(|_| is_trusted(name));
        let mut keys = loose.iter().map(|(key, loose)| (*key, Some(loose))).chain([(*key, None)]);
        keys.find_map(|(key, loose)| replay::find(&self.world, glance, key, loose, process, streams, &adapt))
    }

    /// Has the cluster run the step, if there is one and that is worth it. Gives the replay of that run.
    fn send(
        &self,
        program: &Program,
        command: &Command,
        streams: &Streams,
        step: &mut Taking,
        stays: &dyn Fn() -> bool,
        find: impl Fn() -> Option<Replay>,
    ) -> Option<Replay> {
        let spec = self.watch.spec;
        let is_worth_it = spec.mode != Mode::Audit && step.last.is_none_or(|it| it.millis >= QUICK);
        let (cluster, _) = spec.cluster.filter(|_| is_worth_it)?;
        let mut errand = Errand::new(&step.label, &program.words(&command.image), command, streams)?;
        errand.last_time = step.last.map(|it| Duration::from_millis(it.millis));
        if spec.mode == Mode::On {
            errand.history = self.earlier.only(step.id);
        }
        let history = cluster.run(errand, stays)?;
        let replay = find();
        step.is_remote = replay.is_some();
        if step.is_remote {
            step.cost = history.0.get(&step.id).and_then(|it| it.cost);
            spec.note_step(&step.label, "it ran on the executor".to_owned());
        } else {
            cluster.note_miss(&step.label);
        }
        replay
    }

    pub fn replay(&self, replay: &Replay, streams: &mut Streams, began: Option<i64>) -> anyhow::Result<()> {
        let mut report = self.watch.spec.report();
        report.taken.extend([replay.name].iter().chain(&replay.parts));
        report.is_native |= replay.step.processor.is_some();
        report.wants.extend(replay.wants.clone());
        drop(report);
        replay.perform(&self.world, &self.watch.disk, began, streams)
    }

    pub fn keep(&self, Keys(key, loose): Keys, mut step: Recorded) -> Result<Option<StepName>, Uncached> {
        let loose = loose.filter(|_| step.is_plain);
        let (loose_key, unread) =
            loose.and_then(|(key, it)| Some((key, Unread::of(&self.world, it, &step)?))).unzip();
        step.unread = unread;
        let key = loose_key.unwrap_or(key);
        if step.has_failed {
            self.failures.lock().unwrap().push((key, step));
            return Ok(None);
        }
        let kept = self.world.layout.pending.keep(self.world.store, key, step)?;
        self.watch.spec.report().note_kept(kept.as_slice());
        Ok(kept)
    }

    pub fn finish(&self, program: &Program, step: Taking, began: Instant) {
        self.watch.spec.audience.hear(News::Ended { label: &step.label, began, is_reused: step.is_reused });
        let mut report = self.watch.spec.report();
        let counts = &mut report.counts;
        *if step.is_reused { &mut counts.reused } else { &mut counts.run } += 1;
        counts.remote += u32::from(step.is_remote);
        let entry = report.history.0.entry(step.id).or_default();
        (entry.program, entry.cost) = (program.name.clone(), step.cost.or(step.last));
        entry.count += 1;
        entry.steps.extend(step.names);
        drop(report);
        self.course.lock().unwrap().end(step.id, step.last.map_or(0, |it| it.millis));
        self.tell();
    }

    fn tell(&self) {
        let progress = self.course.lock().unwrap().progress();
        if progress.done + progress.running > 0 {
            self.watch.spec.audience.hear(News::Progress(progress));
        }
    }
}
