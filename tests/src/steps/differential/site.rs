//! A store on a file system of its own, and builds that meet with an accident.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::support::{Dice, Done, Project, binary, descendants};

/// For each number that it reads, it leaves that many KiB free.
const KEEPER: &str = r#"
    mkdir "$ENGINE_STORE"; mount -t tmpfs -o size=8G none "$ENGINE_STORE"; echo
    while read -r free; do
        until mount -o remount,size=$(($(df -k --output=used "$ENGINE_STORE" | tail -1) + free))k "$ENGINE_STORE"; do :; done
        echo
    done 2> /dev/null"#;

/// The file system is mounted in the namespaces of the keeper, which ends with its input.
pub struct Site {
    project: Project,
    keeper: Child,
}

impl Site {
    pub fn new(project: &Project) -> Self {
        let keeper =
            project.command("unshare").args(["-Urm", "bash", "-ec", KEEPER]).stdin(Stdio::piped()).spawn();
        let mut site = Self { project: project.clone(), keeper: keeper.unwrap() };
        site.await_keeper();
        site
    }

    /// The output goes to the folder `got`, beside the project.
    pub fn start(&self) -> Child {
        self.project.sh("rm -rf ../got");
        let mut command = self.project.command("nsenter");
        command
            .args(["-t", &self.keeper.id().to_string(), "-U", "-m", "-w", "--preserve-credentials"])
            .arg(binary());
        command.args(["realize", "--json", "--no-link", "--out", "../got"]).spawn().unwrap()
    }

    /// Gives nothing if the build ended before the chosen compiler ran.
    pub fn kill_a_compiler(&self, dice: &mut Dice) -> Option<Done> {
        let (mut engine, mut spared, spare) = (self.start(), Vec::new(), dice.below(3));
        while engine.try_wait().unwrap().is_none() {
            for id in descendants(engine.id() as i32).into_iter().filter(|id| is_compiling(*id)) {
                if spared.len() < spare && !spared.contains(&id) {
                    spared.push(id);
                // SAFETY: the call takes two numbers.
                } else if !spared.contains(&id) && unsafe { libc::kill(id, libc::SIGKILL) } == 0 {
                    return Some(Done::of(engine));
                }
            }
            sleep(Duration::from_millis(3));
        }
        None
    }

    /// Gives nothing if the build ended before the disk was full.
    pub fn fill_the_disk(&mut self, dice: &mut Dice) -> Option<Done> {
        let mut engine = self.start();
        sleep(Duration::from_millis(dice.below(300) as u64));
        self.leave_free(dice.pick(&[0, 4, 16, 200]));
        let is_in_time = engine.try_wait().unwrap().is_none();
        sleep(Duration::from_millis(dice.below(60) as u64));
        self.leave_free(4 << 20);
        Some(Done::of(engine)).filter(|_| is_in_time)
    }

    fn leave_free(&mut self, kibibytes: usize) {
        writeln!(self.keeper.stdin.as_mut().unwrap(), "{kibibytes}").unwrap();
        self.await_keeper();
    }

    fn await_keeper(&mut self) {
        let said = BufReader::new(self.keeper.stdout.as_mut().unwrap()).lines().next();
        assert!(said.is_some(), "cannot mount a file system in a user namespace");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
    }
}

/// A compiler's driver stands still while engine looks for a stored step, so only one that runs counts.
fn is_compiling(id: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    ["(cc1)", "(as)", "(ld)", "(lto1)", "(clang) R"].iter().any(|name| status.contains(name))
}
