//! Takes one step from its start to its end, doing the least work that is sound.

use std::time::Instant;

use super::command::Command;
use super::kernel::Image;
use super::programs::{Program, is_compiler};
use super::record::Recording;
use super::replay::{self, Replay};
use super::stored::{self, Recorded};
use super::streams::Streams;
use super::variables::Unread;
use super::watch::{Held, Order, Watch};
use super::world::{World, show};
use super::{Mode, News, Uncached, audit, flight, why};

/// What the steps of one run of a stage share.
pub(super) struct Steps<'a> {
    pub watch: &'a Watch<'a>,
    pub world: World<'a>,
    /// The stage's `steps` argument.
    pub named: &'a [String],
}

impl Steps<'_> {
    pub fn take(&self, held: Held, program: &Program, image: Image) {
        let (spec, label, began) = (self.watch.spec, program.label(&image), Instant::now());
        if spec.lists_compiles
            && is_compiler(&program.name)
            && let Ok(folder) = held.process().link("cwd")
        {
            spec.report().compiles.push((show(&folder).into_owned().into(), program.words(&image)));
        }
        let mut is_reused = None;
        if let Err(why) = self.reuse_or_run(held, program, image, &label, &mut is_reused) {
            spec.note_step(&label, format!("it is not kept: {why}"));
            spec.audience.hear(News::NotKept { label: &label, why: &why });
        }
        let is_reused = is_reused.unwrap_or_else(|| self.count(false));
        spec.audience.hear(News::Ended { label: &label, began, is_reused });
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
        let (spec, world, process) = (self.watch.spec, &self.world, *held.process());
        let began = if program.may_tie(process)? { None } else { Some(self.watch.disk.now()?) };
        let command = Command::inspect(world, process, program.kind, image)?;
        let mut streams = Streams::inspect(process, &command)?;
        let key = command.key(world.layout.arch, &streams);
        let loose = command.loose_key(world.layout.arch, &streams);
        let shared = loose.as_ref().filter(|_| spec.mode == Mode::On);
        let lead = shared.and_then(|(key, _)| flight::lead_or_wait(world, spec.cancel, *key));
        let keys = Vec::from_iter(loose.iter().map(|(key, loose)| (*key, Some(loose))).chain([(key, None)]));
        let earlier = match spec.mode {
            Mode::Afresh => {
                keys.iter().try_for_each(|&(key, _)| stored::forget(world, key)).map(|()| None)?
            }
            _ => keys.iter().find_map(|&(key, loose)| replay::find(world, key, loose, process, &streams)),
        };
        if let Some(replay) = earlier.as_ref().filter(|_| spec.mode == Mode::On) {
            drop(lead);
            *is_reused = Some(self.count(true));
            match self.replay(replay, &mut streams, began) {
                Ok(()) => held.send(Order::Finish),
                Err(error) => self.watch.fail(error.context(format!("cannot replay the step `{label}`"))),
            }
            return Ok(());
        }
        *is_reused = Some(self.count(false));
        let mut recorded =
            Recording::start(self.watch, world, held, &command, streams, lead.as_ref())?.follow()?;
        let loose = loose.filter(|_| recorded.is_plain);
        let (loose_key, unread) =
            loose.and_then(|(key, it)| Some((key, Unread::of(world, it, &recorded)?))).unzip();
        recorded.unread = unread;
        match spec.mode {
            Mode::Audit => {
                earlier.iter().for_each(|it| audit::compare(spec, label, &it.step, &recorded.step))
            }
            _ => self.keep(loose_key.unwrap_or(key), label, &command, recorded)?,
        }
        Ok(())
    }

    fn replay(&self, replay: &Replay, streams: &mut Streams, began: Option<i64>) -> anyhow::Result<()> {
        let mut report = self.watch.spec.report();
        report.taken.push(replay.name);
        report.is_native |= replay.step.processor.is_some();
        report.wants.extend(replay.wants.clone());
        drop(report);
        replay.perform(&self.world, &self.watch.disk, began, streams)
    }

    fn keep(
        &self,
        key: engine_store::Digest,
        label: &str,
        command: &Command,
        step: Recorded,
    ) -> Result<(), Uncached> {
        let (spec, why) = (self.watch.spec, why::compare(self.watch.spec, label, command, &step));
        let kept = self.world.layout.pending.keep(self.world.store, key, step)?;
        spec.report().note_kept(kept.as_slice());
        spec.note_step(label, why);
        Ok(())
    }

    fn count(&self, is_reused: bool) -> bool {
        let counts = &mut self.watch.spec.report().counts;
        *if is_reused { &mut counts.reused } else { &mut counts.run } += 1;
        self.watch.spec.audience.hear(News::Counted(*counts));
        is_reused
    }
}
