//! `engine verify`.

use anyhow::{Result, bail};
use engine_core::inspect::{Difference, Verdict, Verification};
use engine_core::model::Stage;
use engine_sandbox::step::WrongStep;
use serde_json::{Value, json};

use crate::Exit;
use crate::arguments::Verify;
use crate::report::{self, count};

pub fn run(found: &Verification, flags: &Verify) -> Result<()> {
    let is_same = found.against.as_ref().is_none_or(Vec::is_empty)
        && found.stages.iter().all(|(.., verdict)| matches!(verdict, Verdict::Same | Verdict::Skipped));
    for (.., verdict) in &found.stages {
        if let Verdict::Failed(problem) = verdict {
            report::to_stderr(&report::problem(problem));
        }
    }
    let text = if flags.json { format!("{}\n", as_json(found, is_same)) } else { describe(found, flags) };
    report::to_stdout(text)?;
    if is_same { Ok(()) } else { bail!(Exit(1)) }
}

fn as_json(found: &Verification, is_same: bool) -> Value {
    let stages = found.stages.iter().map(|(stage, is_downloaded, verdict)| {
        let (status, differences) = match verdict {
            Verdict::Same => ("same", &[][..]),
            Verdict::Differs(all, _) => ("differs", &all[..]),
            Verdict::Failed(_) => ("failed", &[][..]),
            Verdict::Skipped => ("unchecked", &[][..]),
        };
        let mut stage = json!({"name": stage.name, "status": status, "downloaded": is_downloaded, "differences": differences});
        if let Verdict::Differs(_, Some(step)) = verdict {
            stage["step"] = json!(step);
        }
        stage
    });
    json!({"same": is_same, "stages": stages.collect::<Vec<_>>(), "against": found.against})
}

fn list(differences: &[Difference]) -> Vec<String> {
    let (mut lines, mut hints) = (Vec::new(), Vec::new());
    for Difference { path, detail, cause } in differences {
        lines.push(format!("  {}: {detail}", path.join(" > ")));
        lines.extend(cause.map(|cause| format!("    likely cause: {}", cause.name())));
        hints.extend(cause.map(|cause| format!("hint: {}", cause.remedy())).filter(|it| !hints.contains(it)));
    }
    [lines, hints].concat()
}

fn describe(found: &Verification, flags: &Verify) -> String {
    let (mut lines, mut same) = (Vec::new(), 0);
    for (stage, is_downloaded, verdict) in &found.stages {
        let Stage { name, origin, .. } = &**stage;
        match verdict {
            Verdict::Same => same += 1,
            Verdict::Skipped => {
                lines.push(format!("stage `{name}` is not checked, since it needs the network"))
            }
            Verdict::Failed(_) => lines.push(format!("stage `{name}` failed when it was built again")),
            Verdict::Differs(differences, step) => {
                let first = if *is_downloaded { "the shared cache's result" } else { "its first build" };
                lines.extend([format!("stage `{name}` differs from {first}"), format!("  --> {origin}")]);
                lines.extend(step.iter().map(|WrongStep { label, file }| {
                    let what = file.as_deref().unwrap_or("what it prints");
                    format!("  the stored step `{label}` is not what a real run gives: {what} differs")
                }));
                lines.extend(list(differences));
                lines.push(format!(
                    "hint: if the stored result is wrong, `engine realize --rebuild {name}` replaces it"
                ));
            }
        }
    }
    let downloaded = found.stages.iter().filter(|(_, it, _)| *it).count();
    let cached =
        if downloaded > 0 { format!("; {downloaded} came from a shared cache") } else { String::new() };
    lines.push(format!("{same} of {} gave the same bytes again{cached}", count(found.stages.len(), "stage")));
    if let Some((file, differences)) = flags.against.as_ref().zip(found.against.as_ref()) {
        let verb = if differences.is_empty() { "is" } else { "differs from" };
        lines.push(format!("{} {verb} what was built here", file.display()));
        lines.extend(list(differences));
    }
    lines.iter().map(|it| report::plain(it) + "\n").collect()
}
