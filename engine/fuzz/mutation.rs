//! The part of fuzzing that CI has time for: seeded mutations of each parser's samples.
//!
//! `ENGINE_TEST_SEED` picks them, and `ENGINE_TEST_INPUTS` says how many each parser gets.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

/// What parsers trip over: ends of ranges, marks, and letters of several bytes.
const TOKENS: [&[u8]; 28] = [
    b"\0",
    b"\xff",
    b"\x7f",
    b"\xfd\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xfc\0\0\0\x3f",
    b"\xff\xff\xff\x7f",
    b"\n",
    b"\r",
    b"\\\n",
    b" ",
    b"\"",
    b"'",
    b"..",
    b"/",
    b"://",
    b"@",
    b":",
    b";",
    b"#",
    b"%",
    b"-",
    b"=",
    b"[",
    b"(",
    b"99999999999999999999",
    "é".as_bytes(),
    "\u{feff}".as_bytes(),
    "\u{2028}".as_bytes(),
];

#[test]
fn no_sample_or_mutation_breaks_a_parser() {
    for (name, target) in super::TARGETS {
        println!("{name}");
        let target = target();
        target.seeds.iter().for_each(|seed| (target.check)(seed));
        mutate(&target.seeds, target.check);
    }
}

/// `check` must not panic. The input that makes it do so is shrunk and shown.
fn mutate(seeds: &[Vec<u8>], check: impl Fn(&[u8])) {
    let setting = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (cases, rng_seed) =
        (setting("ENGINE_TEST_INPUTS", 1000) as u32, RngSeed::Fixed(setting("ENGINE_TEST_SEED", 1)));
    let edits = vec((0..6, any::<Index>(), any::<Index>(), any::<u8>()), 0..5);
    let mut runner =
        TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() });
    let outcome = runner.run(&(any::<Index>(), edits), |(seed, edits)| {
        let mut input = seed.get(seeds).clone();
        for (kind, place, choice, byte) in edits {
            let at = place.index(input.len() + 1);
            let end = input.len().min(at + usize::from(byte % 12));
            let (token, other) = (*choice.get(&TOKENS), choice.get(seeds));
            let (range, new) = match kind {
                0 => (at..end.min(at + 1), vec![byte]),
                1 => (at..at, token.to_vec()),
                2 => (at..input.len().min(at + token.len()), token.to_vec()),
                3 => (at..end, Vec::new()),
                4 => (at..at, input[at..end].repeat(usize::from(byte))),
                _ => (at..input.len(), other[usize::from(byte).min(other.len())..].to_vec()),
            };
            input.splice(range, new);
        }
        catch_unwind(AssertUnwindSafe(|| check(&input)))
            .map_err(|_| TestCaseError::fail(input.escape_ascii().to_string()))
    });
    if let Err(error) = outcome {
        panic!("{error}");
    }
}
