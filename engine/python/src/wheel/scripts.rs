//! Scripts that must start on another machine: their first lines, and starters for moved programs.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use engine_core::model::Job;
use engine_sandbox::layout::{BUILD, INPUTS, STAGES};

use super::contents::{File, Files, leaf};

/// Longer than any first line that Linux reads.
const LONGEST_LINE: u64 = 4096;

/// The name that a file gets in `bin`, if it goes there.
pub(super) fn name(member: &str) -> Option<&str> {
    member.split_once('/').filter(|(top, _)| top.ends_with(".data"))?.1.strip_prefix("scripts/")
}

pub(super) fn is_in_sandbox(path: &Path) -> bool {
    [STAGES, BUILD, INPUTS].iter().any(|folder| path.starts_with(folder))
}

/// A script that runs the program at this path in site-packages.
pub(super) fn starter(program: &str) -> String {
    // A JSON string is a Python string too.
    let program = serde_json::Value::from(program);
    format!(
        r#"#!python
import os
import signal
import sys

PROGRAM = {program}

# Python ignores these, and the program would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
for folder in sys.path:
    path = os.path.join(folder, PROGRAM)
    if os.path.isfile(path):
        os.execv(path, [path] + sys.argv[1:])
sys.exit("%s: %s is not installed" % (sys.argv[0], PROGRAM))
"#
    )
}

/// Rewrites each `#!` line that names a program in a sandbox.
pub(super) fn fix_first_lines(files: &mut Files, job: &Job) -> Result<()> {
    for (at, (member, file)) in files.iter_mut().enumerate() {
        job.cancel.check()?;
        let mut fix = || -> Result<()> {
            let (mut reader, mut line) =
                (BufReader::with_capacity(256, fs::File::open(&file.source)?), Vec::new());
            if !reader.fill_buf()?.starts_with(b"#!") {
                return Ok(());
            }
            reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
            let is_script = name(member).is_some();
            let Some(line) = str::from_utf8(&line).ok().and_then(|line| portable(line, is_script)) else {
                return Ok(());
            };
            let path = job.scratch.join(format!("script-{at}"));
            let mut fixed = fs::File::create(&path)?;
            writeln!(fixed, "{line}")?;
            io::copy(&mut reader, &mut fixed)?;
            *file = File::at(path, file.is_executable)?;
            Ok(())
        };
        fix().with_context(|| format!("cannot read {member}"))?;
    }
    Ok(())
}

/// `None` if the line may stay.
fn portable(line: &str, is_script: bool) -> Option<String> {
    let words: Vec<_> = line.strip_prefix("#!")?.split_whitespace().collect();
    if !words.iter().take(2).any(|word| is_in_sandbox(word.as_ref())) {
        return None;
    }
    let mut words = words.into_iter().skip_while(|word| matches!(leaf(word), "env" | "-S"));
    let program = leaf(words.next()?);
    let arguments: String = words.map(|word| format!(" {word}")).collect();
    let is_python = program.strip_prefix("python").is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    let program = if is_python { "python3" } else { program };
    Some(match program {
        // Installers put the environment's own Python there.
        "python3" if is_script => format!("#!python{arguments}"),
        "sh" => format!("#!/bin/sh{arguments}"),
        _ if arguments.is_empty() => format!("#!/usr/bin/env {program}"),
        _ => format!("#!/usr/bin/env -S {program}{arguments}"),
    })
}
