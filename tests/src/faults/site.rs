//! A project with a fetch, a source, steps and a wheel, whose right output is worked out without engine.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::time::{Duration, Instant};

use crate::sharing::Team;
use crate::support::{Dice, Project};

const DEFINITION: &str = r#"
    data = fetch("data", "file://@ROOT@/data", "@SUM@")
    parts = derivation("parts", src = source("src"), steps = ["shout"], script = """
        # @SALT@
        for name in *.txt; do ./shout $name $out/$name; done
    """)
    joined = derivation("joined", inputs = {"PARTS": parts, "DATA": data, "MANY": source("many")},
                        script = "cat $PARTS/* $DATA/data $MANY/0/0 $MANY/large > $out/all")
    packed = wheel("packed", contents = {"ops": joined})
    default = derivation("last", inputs = {"J": joined, "W": packed}, script = "cp $J/all $W/*.whl $out")
    kept = derivation("kept", inputs = {"DATA": data}, script = "cp $DATA/data $out/all")
"#;
const DATA: &str = "fetched\n";

pub struct Site {
    pub team: Team,
    pub dice: Dice,
    /// In the order in which the output holds them.
    files: BTreeMap<(u8, String), String>,
    definition: String,
    /// How long each kind of work took when nothing stopped it.
    times: BTreeMap<&'static str, Duration>,
    /// Whether the last fault may have hit the files behind the link that is never built again.
    pub may_have_hit_link: bool,
}

impl Deref for Site {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.team
    }
}

impl Site {
    pub fn new(seed: u64) -> Self {
        let project = Project::new();
        project.write("../data", DATA);
        project.write("pyproject.toml", "[project]\nname = 'ops'\nversion = '1'");
        project.write_program("src/shout", "#!/bin/sh\ntr a-z A-Z < $1 > $2\n");
        // Enough for a view to be changed in place of being made anew.
        (1..1100).for_each(|n| project.write(&format!("many/{}/{n}", n / 100), ""));
        let definition = DEFINITION
            .replace("@ROOT@", project.root().to_str().unwrap())
            .replace("@SUM@", &project.sh("sha256sum ../data | cut -c-64"));
        let names = (0..4)
            .map(|n| (0, format!("src/{n}.txt")))
            .chain([(2, "many/0/0".into()), (2, "many/large".into())]);
        let files = names.map(|name| (name, String::new())).collect();
        let mut site = Self {
            team: Team::new(project),
            dice: Dice(seed),
            files,
            definition,
            times: BTreeMap::new(),
            may_have_hit_link: true,
        };
        site.files.clone().into_keys().for_each(|name| site.change(name));
        site.change_script();
        site.recover("the first build");
        site
    }

    fn change(&mut self, name: (u8, String)) {
        // Of one size, and often one of a few, so that results and steps are met again.
        let number = if self.dice.below(3) == 0 { self.dice.below(1_000_000) } else { self.dice.below(3) };
        let text = format!("{} {number:06}\n", name.1)
            .repeat(if name.1.ends_with("large") || name.1.ends_with("3.txt") { 16_000 } else { 1 });
        self.write_bytes(&name.1, &text);
        self.files.insert(name, text);
    }

    /// Gives the file's path.
    pub fn edit(&mut self) -> String {
        let name = self.files.keys().nth(self.dice.below(self.files.len())).unwrap().clone();
        self.change(name.clone());
        name.1
    }

    /// Makes the stage run again, with all its steps replayed.
    pub fn change_script(&mut self) {
        let salt = self.dice.below(1_000_000).to_string();
        self.define(&self.definition.replace("@SALT@", &salt));
    }

    fn expected(&self) -> String {
        let part = |rank| {
            self.files.iter().filter(|((it, _), _)| *it == rank).map(|(_, text)| &**text).collect::<String>()
        };
        part(0).to_uppercase() + DATA + &part(2)
    }

    /// Runs the command, and kills it at a random moment of the time that such work takes.
    pub fn kill(&mut self, project: &Project, work: &'static str, arguments: &[&str]) -> Option<String> {
        let (mut child, began) = (project.start(arguments), Instant::now());
        let wait =
            self.times.get(work).map_or(Duration::MAX, |time| *time * self.dice.below(1000) as u32 / 1000);
        while began.elapsed() < wait {
            if child.try_wait().unwrap().is_some() {
                let time = self.times.entry(work).or_insert(began.elapsed());
                *time = (*time + began.elapsed()) / 2;
                return None;
            }
            std::thread::sleep(Duration::from_micros(300));
        }
        child.kill().unwrap();
        child.wait().unwrap().code().is_none().then(|| format!("kill -9 of {work}: after {wait:?}"))
    }

    /// The build must succeed, with the right bytes in the output and in its wheel, and leave nothing behind.
    #[track_caller]
    pub fn check(&self, project: &Project, what: &str) {
        let done = project.engine(&["realize", "--json"]);
        assert_eq!(done.status, Some(0), "{what}\n{}", done.stderr);
        let output = done.report().path();
        let mut wheel =
            zip::ZipArchive::new(fs::File::open(output.join("ops-1-py3-none-any.whl")).unwrap()).expect(what);
        let packed = std::io::read_to_string(wheel.by_name("ops/all").unwrap()).expect(what);
        let (plain, expected) = (fs::read(project.path("result/all")).unwrap(), self.expected());
        assert!(plain == expected.as_bytes() && packed == expected, "{what}: the result is wrong");

        // A killed sandbox takes a moment to end, and holds its locks until then.
        let store = project.store.to_str().unwrap();
        let has_mount = |entry: fs::DirEntry| {
            fs::read_to_string(entry.path().join("mountinfo"))
                .is_ok_and(|it| it.contains(&store[store.find("engine-test").unwrap()..]))
        };
        crate::support::wait_for(|| !fs::read_dir("/proc").unwrap().flatten().any(has_mount));
        let left = || fs::read_dir(project.store.join("tmp")).map_or(0, Iterator::count);
        assert!(
            left() == 0 || (project.engine(&["list"]).status == Some(0) && left() == 0),
            "{what}: temporary files are left"
        );
    }

    pub fn recover(&mut self, what: &str) {
        self.check(self, what);
        if std::mem::take(&mut self.may_have_hit_link) {
            fs::create_dir_all(self.path("../rooted")).unwrap();
            self.within("../rooted").realize(&["../project:kept"]);
        }
        assert_eq!(self.read("../rooted/result/all"), DATA, "{what}: a linked output is lost");
        assert_eq!(self.sh("ls -A | xargs"), "engine.star many pyproject.toml result src", "{what}");
    }
}
