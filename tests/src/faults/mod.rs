//! A seeded harness: after each fault, the next build must be right with no repair by hand.
//!
//! `ENGINE_TEST_SEED` picks the faults, and `ENGINE_TEST_FAULTS` says how many each of the two tests injects.

mod damage;
mod interruptions;
mod site;

use std::collections::BTreeMap;

use self::site::Site;
use crate::sharing::Team;
use crate::support::{Project, setting};

/// Gives what it did, or `None` if it came too late to be a fault.
type Fault = fn(&mut Site) -> Option<String>;

/// Each kind, and how often it comes in a round.
fn endure(kinds: &[(Fault, usize)]) {
    let (seed, wanted) = (setting("ENGINE_TEST_SEED", 1), setting("ENGINE_TEST_FAULTS", 24) as usize);
    let (mut site, mut tally) = (Site::new(seed), BTreeMap::<String, usize>::new());
    let turns = kinds.iter().flat_map(|(fault, times)| std::iter::repeat_n(fault, *times));
    for (turn, fault) in turns.cycle().enumerate() {
        assert!(turn < 20 * wanted, "most faults come too late");
        let what = fault(&mut site);
        site.recover(&format!("seed {seed}, turn {turn}: {what:?}"));
        what.into_iter()
            .for_each(|what| *tally.entry(what.split(':').next().unwrap().to_owned()).or_default() += 1);
        if tally.values().sum::<usize>() >= wanted {
            break;
        }
    }
    println!("{wanted} faults, none with a wrong result: {tally:#?}");
}

#[test]
fn interrupted_work_leaves_no_wrong_result() {
    use interruptions::*;
    endure(&[
        (kill_import, 2),
        (kill_build, 4),
        (kill_replay, 3),
        (kill_download, 2),
        (kill_push, 2),
        (kill_gc, 2),
        (crowd, 1),
        (full_disk, 3),
        (failing_write, 3),
        (failing_call, 3),
    ]);
}

#[test]
fn a_damaged_store_gives_no_wrong_result() {
    use damage::*;
    endure(&[(flip_in_store, 14), (flip_in_cache, 3), (power_loss, 4), (clock_back, 3)]);
}

#[test]
fn a_damaged_log_does_not_stop_a_push() {
    let team = Team::new(Project::defined(
        "default = derivation('a', script = 'echo said | tr s p; echo > $out/f')",
    ));
    team.realize(&[]);
    team.sh(r#"log=$(grep -rlx paid "$ENGINE_STORE/blobs"); chmod u+w "$log"; echo laid > "$log""#);
    team.push().saying(&["making it again"]);
    assert_eq!(team.reader().realize(&[]).built(), [""; 0]);
    assert_eq!(team.engine(&["log"]).expect(0).stdout, "paid\n");
}
