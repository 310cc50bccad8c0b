//! The table with which a release ends.

use std::sync::Arc;

use anyhow::Result;
use engine_core::model::{Outcome, Stage, Status};
use engine_core::realize::Session;
use engine_python::file_name::WheelName;
use engine_python::release::{Folder, Part};
use engine_store::Node;
use indicatif::HumanBytes;

use crate::{github, report};

/// How the names of a build's stages end.
const STAGES: [&str; 5] = ["", "-requires", "-build", "-wheel", "-pack"];

/// For each release among these stages.
pub fn of_releases(session: &Session, targets: &[Arc<Stage>]) -> Result<()> {
    for (release, folder) in targets.iter().filter_map(|it| Some((it, it.recipe::<Folder>()?))) {
        let outcomes = session.outcomes();
        let mut rows = vec![["build", "tag", "size", "tests", "time"].map(str::to_owned).to_vec()];
        for (part, stage) in folder.parts.iter().zip(release.inputs().filter_map(|it| it.stage())) {
            rows.push(row(session, &outcomes, part, stage)?);
        }
        if let Err(error) = github::add_table(&release.name, &rows) {
            report::to_stderr(&report::warning(&format!("the job gets no summary: {error:#}")));
        }
        report::to_stderr(report::table(&release.name, rows).trim_end());
    }
    Ok(())
}

fn row(session: &Session, outcomes: &[Outcome], part: &Part, last: &Arc<Stage>) -> Result<Vec<String>> {
    let is_own =
        |it: &&Outcome| it.stage.name.strip_prefix(&last.name).is_some_and(|end| STAGES.contains(&end));
    let own = Vec::from_iter(outcomes.iter().filter(is_own));
    let tests =
        match (session.inputs.output(last), own.iter().find(|it| matches!(it.status, Status::Failed(_)))) {
            (Some(_), _) => part.test.clone(),
            (_, Some(failed)) if failed.stage.name == last.name => "failed".to_owned(),
            (_, Some(_)) => "not run: the build failed".to_owned(),
            _ => "not run".to_owned(),
        };
    // A wheel that has failed its test is still worth naming.
    let wheel = own.iter().find(|it| it.stage.name.ends_with("-wheel")).and_then(|it| it.output());
    let files = session.inputs.output(last).or(wheel).map(|it| session.inputs.store.tree(it)).transpose()?;
    let (tag, size) = match files.as_ref().and_then(|it| it.iter().next()) {
        Some((name, Node::File { size, .. })) => {
            (tag(&name.to_string_lossy()), HumanBytes(*size).to_string())
        }
        _ => Default::default(),
    };
    let ran = Vec::from_iter(own.iter().filter(|it| report::has_run(it)).map(|it| it.time.as_secs_f64()));
    let time = match (ran.is_empty(), session.inputs.output(last)) {
        (false, _) => format!("{:.1} s", ran.iter().sum::<f64>()),
        (true, Some(_)) => "reused".to_owned(),
        (true, None) => String::new(),
    };
    Ok(vec![part.label.clone(), tag, size, tests, time])
}

/// Of a wheel with several platforms, it names the first.
fn tag(file: &str) -> String {
    let Some(WheelName { python, abi, platform, .. }) = WheelName::parse(file) else {
        return file.to_owned();
    };
    let usual = platform.split('.').find(|it| it.starts_with("manylinux_"));
    format!("{python}-{abi}-{}", usual.unwrap_or(platform))
}
