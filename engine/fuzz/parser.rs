//! Gives libFuzzer the parser that `ENGINE_FUZZ_PARSER` names.
//!
//! Without that variable, it writes each parser's samples into a folder of that name under the current one.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use engine_base::fuzz::{Named, Target};

const TARGETS: [&[Named]; 4] = [
    engine_base::fuzz::TARGETS,
    engine_sandbox::fuzz::TARGETS,
    engine_core::fuzz::TARGETS,
    engine_python::fuzz::TARGETS,
];

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let Ok(wanted) = std::env::var("ENGINE_FUZZ_PARSER") else {
        for (name, target) in TARGETS.concat() {
            fs::create_dir_all(name).unwrap();
            for (number, seed) in target().seeds.iter().enumerate() {
                fs::write(format!("{name}/sample-{number}"), seed).unwrap();
            }
        }
        std::process::exit(0);
    };
    TARGETS.concat().iter().find(|(name, _)| *name == wanted).expect("there is no such parser").1()
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| (TARGET.check)(input));
