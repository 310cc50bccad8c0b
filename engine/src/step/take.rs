//! Takes one step from its start to its end, doing the least work that is sound.

use std::time::Instant;

use super::audit;
use super::command::Command;
use super::kernel::Image;
use super::programs::{Program, is_compiler};
use super::record::Recording;
use super::replay::{self, Replay};
use super::stored::{self, Recorded};
use super::streams::Streams;
use super::watch::{Held, Order, Watch};
use super::world::{World, show};
use super::{Mode, Uncached, why};
use crate::{Event, StepCounts};

/// What the steps of one run of a stage share.
pub(super) struct Steps<'a> {
    pub watch: &'a Watch<'a>,
    pub world: World<'a>,
    /// The stage's `steps` argument.
    pub named: &'a [String],
}

impl Steps<'_> {
    pub fn take(&self, held: Held, program: &Program, image: Image) {
        let (run, label, began) = (self.watch.run, program.label(&image), Instant::now());
        if let Some(rehearsal) = run.rehearsal.as_ref().filter(|_| is_compiler(&program.name))
            && let Ok(folder) = held.process().link("cwd")
        {
            rehearsal
                .lock()
                .unwrap()
                .compiles
                .push((show(&folder).into_owned().into(), program.words(&image)));
        }
        let mut is_reused = None;
        if let Err(why) = self.reuse_or_run(held, program, image, &label, &mut is_reused) {
            run.note_step(&label, format!("it is not kept: {why}"));
            run.session
                .emit(Event::Note(&format!("{}: the step `{label}` is not kept: {why}", run.stage.name)));
        }
        let is_reused = is_reused.unwrap_or_else(|| self.count(false));
        run.session.emit(Event::Step { stage: run.stage, label: &label, began, is_reused });
    }

    /// Sets `is_reused` when it has counted the step.
    fn reuse_or_run(
        &self,
        mut held: Held,
        program: &Program,
        image: Image,
        label: &str,
        is_reused: &mut Option<bool>,
    ) -> Result<(), Uncached> {
        let (run, world, process) = (self.watch.run, &self.world, *held.process());
        let began = if program.may_tie(process)? { None } else { Some(self.watch.disk.now()?) };
        let command = Command::inspect(world, process, program.kind, image)?;
        let mut streams = Streams::inspect(process, &command)?;
        let key = command.key(&streams);
        let earlier = match run.mode {
            Mode::Afresh => stored::forget(world, key).map(|()| None)?,
            _ => replay::find(world, key, process, &streams),
        };
        if let Some(replay) = earlier.as_ref().filter(|_| run.mode == Mode::On) {
            *is_reused = Some(self.count(true));
            match self.replay(replay, &mut streams, began) {
                Ok(()) => held.send(Order::Finish),
                Err(error) => self.watch.fail(error.context(format!("cannot replay the step `{label}`"))),
            }
            return Ok(());
        }
        *is_reused = Some(self.count(false));
        let recorded = Recording::start(self.watch, world, held, &command, streams)?.follow()?;
        match run.mode {
            Mode::Audit => earlier.iter().for_each(|it| audit::compare(run, label, &it.step, &recorded.step)),
            _ => self.keep(key, label, &command, recorded)?,
        }
        Ok(())
    }

    fn replay(&self, replay: &Replay, streams: &mut Streams, began: Option<i64>) -> anyhow::Result<()> {
        let run = self.watch.run;
        run.taken.lock().unwrap().push(replay.name);
        run.note_native(replay.step.processor.is_some());
        run.note_wants(replay.wants.clone());
        replay.perform(&self.world, &self.watch.disk, began, streams)
    }

    fn keep(
        &self,
        key: engine_store::Digest,
        label: &str,
        command: &Command,
        step: Recorded,
    ) -> Result<(), Uncached> {
        let (run, why) = (self.watch.run, why::compare(self.watch.run, label, command, &step));
        let kept = self.world.layout.pending.keep(self.world.store, key, step)?;
        run.taken.lock().unwrap().extend(kept);
        run.note_step(label, why);
        Ok(())
    }

    fn count(&self, is_reused: bool) -> bool {
        let run = self.watch.run;
        let mut counts = run.steps.lock().unwrap();
        let StepCounts { run: ran, reused } = &mut *counts;
        *if is_reused { reused } else { ran } += 1;
        run.session.emit(Event::Steps(run.stage, *counts));
        is_reused
    }
}
