//! Takes a part: a run of `cicc`, `ptxas` or `cudafe++` within a step of nvcc's.
//!
//! nvcc itself runs as ever, and chooses each command. A part is recorded twice, on its own and within the step. When
//! it is replayed, the step notes the stored facts as if it had seen them.

use std::sync::Arc;
use std::time::Instant;

use super::census::{Family, Part};
use super::command::Command;
use super::exceptions::{Kind, is_for_nvcc_alone};
use super::fact::{Depth, Fact};
use super::holes::Holes;
use super::kernel::Image;
use super::programs::Program;
use super::record::Recording;
use super::relay::{self, Deeds, Reply};
use super::replay::Replay;
use super::stored::{self, Facts, StepName};
use super::streams::Streams;
use super::take::Steps;
use super::watch::{Held, Order};
use super::{Mode, News, Uncached};

pub(super) fn take(steps: &Steps, held: Held, program: &Program, image: Image) {
    let (spec, label, began) = (steps.watch.spec, program.label(&image), Instant::now());
    let is_reused = reuse_or_run(steps, held, image, &label).unwrap_or_else(|why| {
        spec.audience.hear(News::NotKept { label: &label, why: &why });
        false
    });
    spec.audience.hear(News::Ended { label: &label, began, is_reused });
    let counts = &mut spec.report().counts;
    *if is_reused { &mut counts.parts_reused } else { &mut counts.parts_run } += 1;
}

/// Gives whether it was replayed.
fn reuse_or_run(steps: &Steps, mut held: Held, image: Image, label: &str) -> Result<bool, Uncached> {
    let (watch, world, process) = (steps.watch, &steps.world, *held.process());
    let began = watch.disk.now()?;
    let mut command = Command::inspect(world, process, Kind::Compiler, image)?;
    command.drop_variables(is_for_nvcc_alone);
    let mut streams = Streams::inspect(&held, &command)?;
    let holes = Holes::cut(world, &mut command)?;
    let keys = steps.keys(&command, &streams)?;
    let fill =
        |name: StepName, step| holes.fill(world, &stored::part(world.store, name.tree, stored::HOLES)?, step);
    let earlier =
        (watch.spec.mode == Mode::On).then(|| steps.find(&keys, process, &streams, None, &fill)).flatten();
    let join = |family| {
        let (relay, line) = relay::connect();
        watch.census.change(process, |member| member.part = Some(Arc::new(Part { family, relay })));
        line
    };
    if let Some((replay, deeds)) =
        earlier.and_then(|it| deeds_of(steps, &it, &holes, &streams).map(|deeds| (it, deeds)))
    {
        let line = join(Arc::default());
        held.send(Order::Finish(0));
        // Its only call is the one to exit, which wakes the step's recorder.
        if line.next().and_then(|_| line.reply(Reply::Enter(deeds))).is_some() {
            match steps.replay(&replay, &mut streams, Some(began)) {
                Ok(()) => drop(line.reply(Reply::Named(replay.name))),
                Err(error) => watch.fail(error.context(format!("cannot replay the step `{label}`"))),
            }
        }
        return Ok(true);
    }
    streams.lose_sight(world, process)?;
    let recording = Recording::new(watch, world, process, &command, streams, None)?;
    let family = Arc::<Family>::default();
    let line = join(family.clone());
    let temporary = command.keyed.iter().find_map(|it| it.strip_prefix(b"TMPDIR=")).unwrap_or(b"/tmp");
    recording.follow_part(held, family, line, temporary, |mut recorded| {
        holes.take_from(&mut recorded)?;
        steps.keep(keys, recorded)
    })?;
    Ok(false)
}

fn deeds_of(steps: &Steps, replay: &Replay, holes: &Holes, streams: &Streams) -> Option<Deeds> {
    let step = Some(&replay.step).filter(|it| !it.needs_quiet && !replay.has_failed)?;
    let mut seen: Facts = stored::part(steps.world.store, replay.name.tree, stored::TOOLCHAIN)?;
    seen.extend(replay.inputs.iter().cloned().chain(holes.facts()));
    seen.extend(step.absent.iter().map(|path| (path.clone(), Depth::Kind, Fact::Absent)));
    seen.sort_by(|a, b| a.0.cmp(&b.0));
    Some(Deeds {
        seen,
        removed: step.removed.clone(),
        made: step.made.iter().map(|it| it.path.clone()).collect(),
        printed: streams.to_files(&replay.printed),
        needs_empty_streams: step.needs_empty_streams,
        is_native: step.processor.is_some(),
    })
}
