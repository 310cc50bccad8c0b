//! Keys, and which results they make usable.

use std::fs;

use super::{Team, warnings};
use crate::support::{NOTHING, Project};

#[test]
fn only_what_a_trusted_key_signed_is_used() {
    let team = Team::chain();
    team.push().saying(&["pushed  big", "pushed  small"]);
    let report = team.reader().realize(&[]);
    assert_eq!(report.having("downloaded"), ["big", "small"]);
    assert_eq!(report.text("link"), "shared");

    let stranger = team.engine(&["key", "generate", "../other"]).stdout;
    let wary = || team.reader().with_variable("ENGINE_TRUST", &stranger);
    let report = wary().realize(&[]);
    assert_eq!((report.built(), warnings(&report)), (vec!["big".into(), "small".into()], 1));
    assert!(report.stderr.contains(&team.public) && report.stderr.contains("do not trust"));

    // A new key takes over with no upload, and displaces no other.
    let before = team.files();
    team.reader().engine(&["push", "--key", "../other"]).expect(0).saying(&["0 B to"]);
    assert_eq!(team.files(), before);
    assert_eq!(wary().realize(&[]).built(), NOTHING);
    assert_eq!(team.reader().realize(&[]).built(), NOTHING);
}

#[test]
fn an_entry_holds_for_its_own_key_alone() {
    let team = Team::new(Project::defined(
        "default = derivation('a', script = 'echo %s > $out/f' % option('word', 'one'))",
    ));
    let entry = |word: &str| {
        let key =
            team.writer().realize(&["--push", "--set", word]).field("key")["a"].as_str().unwrap().to_owned();
        format!("{}/v1/results/{}/{key}", team.cache, &key[..2])
    };
    fs::copy(entry("word=two"), entry("word=one")).unwrap();
    let report = team.reader().realize(&[]);
    assert_eq!((report.built(), report.text("f")), (vec!["a".into()], "one".into()));
    assert!(report.stderr.contains("damaged"), "{}", report.stderr);
}

#[test]
fn each_file_that_is_lost_or_changed_costs_a_rebuild_at_most() {
    let team = Team::chain();
    team.push();
    for file in team.files() {
        let whole = fs::read(&file).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 4;
        for bytes in [Some(flipped), None] {
            bytes.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
            let reader = team.reader();
            let report = reader.realize(&["small", "big", "--no-link"]);
            let outputs = reader.with_variable("JSON", report.json["outputs"].to_string());
            let read = r#"python3 -c 'import json, os; o = json.loads(os.environ["JSON"])
print(open(o["small"] + "/link").read(), sum(map(int, open(o["big"] + "/numbers"))))'"#;
            assert_eq!(outputs.sh(read), "shared 80000200000");
            assert!(warnings(&report) <= 1, "{}", report.stderr);
        }
        // Pushing again mends it.
        team.push();
        assert_eq!(team.reader().realize(&["small", "big"]).built(), NOTHING);
        fs::write(&file, whole).unwrap();
    }
}

#[test]
fn mistakes_with_keys_and_addresses_are_refused() {
    let team = Team::chain();
    let secret = team.read("../secret");
    assert_eq!(team.sh("stat -c %a ../secret"), "600");
    assert_eq!(team.engine(&["key", "show", "../secret"]).stdout.trim(), team.public);
    team.write("../public", &team.public);
    team.sh("cp ../secret ../open; chmod 644 ../open");
    let cases: [(&[&str], &str); 10] = [
        (&["key", "generate", "../secret"], "is there already"),
        (&["realize", "--cache", "c"], "no trusted key"),
        (&["realize", "--cache", "c", "--trust", "abc"], "not a public key"),
        (&["realize", "--cache", "c", "--trust", &secret], "is a secret key"),
        (&["realize", "--cache", "ftp://me:hush@localhost/c", "--trust", &team.public], "ftp://localhost/c"),
        (&["push", "--cache", "c"], "no key to sign with"),
        (&["push", "--key", "../secret"], "no cache to push to"),
        (&["push", "--cache", "c", "--key", "../public"], "holds a public key"),
        (&["push", "--cache", "c", "--key", "../open"], "chmod 600"),
        (&["push", "--cache", "c", "--key", &secret], "ENGINE_SECRET_KEY"),
    ];
    for (arguments, words) in cases {
        let said = team.engine(arguments).expect(2).saying(&[words]).stderr;
        assert!(!said.contains(secret.trim()) && !said.contains("hush"), "{said}");
    }
    assert_eq!(team.read("../secret"), secret);
}

#[test]
fn the_configuration_file_names_caches_in_order_and_no_definition_reads_the_key() {
    let team = Team::chain();
    team.push();
    team.write_bytes("../crlf", format!("\u{feff}{}\r\n\r\n", team.read("../secret").trim()));
    team.sh("chmod 600 ../crlf");
    let config = "key = '../../crlf'\npush = true\n[[cache]]\nurl = '../../own'\n[[cache]]\nurl = '../../a cäche'\nread_only = true\n";
    team.write("../config/engine/config.toml", config);
    let (before, other) = (team.files(), team.with_store("other"));
    assert_eq!(other.realize(&[]).built(), NOTHING);
    team.write("s/word", "new");
    assert!(other.realize(&[]).stderr.contains("pushed  small"));
    assert!(!other.realize(&[]).stderr.contains("pushed"));
    assert_eq!(team.files(), before);
    assert_eq!(team.with_store("third").realize(&[]).having("downloaded"), ["big", "small"]);
    assert_eq!(team.with_store("fourth").realize(&["--no-cache"]).built(), ["big", "small"]);

    team.define("default = write_files('a', {'f': option('key', 'unseen', env = 'ENGINE_SECRET_KEY')})");
    assert_eq!(team.writer().realize(&[]).text("f"), "unseen");
}
