//! Stages that run cargo: where their crates come from, and what an edit compiles.

use crate::fetching::servers::{Server, answer, file};
use crate::support::{NOTHING, Project};

const BUILD: &str = r#"default = derivation("app", src = source("."), tools = [host_tools("cc", "cargo")],
                                            script = "cargo build --release; target/release/app > $out/said")"#;

/// A project whose user has a mirror, which wants a token. It has the crate `word` 1.0.0.
fn with_mirror() -> (Project, Server) {
    let project = Project::defined(BUILD);
    let folder = project.root().join("site");
    let server = Server::new(move |request| match request.header("authorization") {
        Some("sesame") => file(&folder, request),
        _ => answer(401, "", ""),
    });
    let address = &server.address;
    project.write(
        "../site/config.json",
        &format!(r#"{{"dl": "{address}/{{crate}}-{{version}}.crate", "auth-required": true}}"#),
    );
    let settings = format!(
        "source.crates-io.replace-with = 'mine'\nregistry.global-credential-providers = ['cargo:token']
         registries.mine = {{ index = 'sparse+{address}/', token = 'sesame' }}\n"
    );
    project.write("../cargo/config.toml", &settings);
    publish(&project, "1.0.0");
    project.write("src/main.rs", "fn main() { print!(\"{}\", word::WORD) }\n");
    depend(&project, "word = '1'");
    (project.with_variable("CARGO_HOME", project.root().join("cargo")), server)
}

fn publish(project: &Project, version: &str) {
    project.sh(&format!(
        r#"cd ../site; name=word-{version}; mkdir -p $name/src wo/rd
        printf '[package]\nname = "word"\nversion = "{version}"\n' > $name/Cargo.toml
        echo 'pub const WORD: &str = "{version}";' > $name/src/lib.rs; tar czf $name.crate $name
        sum=$(sha256sum < $name.crate | cut -c-64)
        echo '{{"name":"word","vers":"{version}","deps":[],"features":{{}},"cksum":"'$sum'"}}' >> wo/rd/word"#
    ));
}

fn depend(project: &Project, lines: &str) {
    let package = "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'\n[workspace]";
    project.write("Cargo.toml", &format!("{package}\n[dependencies]\n{lines}\n"));
}

#[test]
fn crates_come_by_their_checksums_through_the_users_settings() {
    let (project, _server) = with_mirror();
    project.sh("cargo generate-lockfile; sed -i 's/}$/,\"yanked\":true}/' ../site/wo/rd/word");
    publish(&project, "1.1.0");
    project.engine(&["realize", "--offline"]).expect(1).saying(&["without --offline"]);
    let report = project.realize(&["--locked", "--provenance", "../provenance"]);
    assert_eq!(
        (report.built(), report.text("said")),
        (vec!["app".into(), "cargo-crates".into()], "1.0.0".into())
    );
    assert!(project.read("../provenance").contains("pkg:cargo/word@1.0.0"));
    assert!(!project.path("engine.lock").exists());
    assert_eq!(project.sh("grep -rl sesame ../store || true"), "");

    // Neither cargo's own copies nor the server are trusted.
    project.sh("sed -i s/1.0.0/edited/ ../cargo/registry/src/*/word-1.0.0/src/lib.rs");
    assert_eq!(project.with_store("second").realize(&["--offline"]).text("said"), "1.0.0");
    project.sh("rm -r ../cargo/registry; cp ../site/word-1.1.0.crate ../site/word-1.0.0.crate");
    project.with_store("third").refused(1, &["cargo-crates", "checksum"]);
}

#[test]
fn with_no_cargo_lock_they_are_pinned_in_engine_lock() {
    let (project, _server) = with_mirror();
    project.engine(&["realize", "--locked"]).expect(2).saying(&["no Cargo.lock", "engine.lock"]);
    assert_eq!(project.realize(&[]).text("said"), "1.0.0");
    assert!(!project.read("engine.lock").contains("://") && !project.path("Cargo.lock").exists());
    publish(&project, "1.1.0");
    assert_eq!(project.realize(&["--locked", "--offline"]).built(), NOTHING);

    depend(&project, "word = '>=1, <2'");
    project.engine(&["realize", "--locked"]).expect(2).saying(&["engine.lock"]);
    assert_eq!(project.realize(&[]).text("said"), "1.0.0");
    project.engine(&["lock"]).expect(0);
    assert_eq!(project.realize(&["--locked"]).text("said"), "1.1.0");
    depend(&project, "word = '2'");
    project.refused(2, &["cannot choose the crates for Cargo.toml", "word"]);
}

#[test]
fn git_and_another_registry_give_what_cargo_lock_names() {
    let (project, _server) = with_mirror();
    let commit = "git add -A; git -c user.name=t -c user.email=t@example.org commit -qm t";
    project.write("../far/Cargo.toml", "[workspace]\nmembers = ['far']\npackage.version = '2.0.0'\n");
    project.write("../far/far/Cargo.toml", "[package]\nname = 'far'\nversion.workspace = true\n");
    project.write("../far/far/src/lib.rs", "pub const WORD: &str = \"locked\";\n");
    project.sh(&format!("cd ../far; git init -qb a/b; {commit}"));
    let far = format!("far = {{ git = 'file://{}/far', branch = 'a/b' }}", project.root().display());
    depend(&project, &format!("{far}\nword = {{ version = '1', registry = 'mine' }}"));
    project.write("src/main.rs", "fn main() { print!(\"{} {}\", far::WORD, word::WORD) }\n");
    project.sh(&format!("cargo generate-lockfile; rm -r ../cargo/git; cd ../far; sed -i s/locked/moved/ far/src/lib.rs; {commit}"));
    assert_eq!(project.realize(&["--locked"]).text("said"), "locked 1.0.0");
}

#[test]
fn an_edit_compiles_the_crates_that_it_reaches_and_an_old_target_folder_never_counts() {
    let project = Project::defined(BUILD);
    depend(&project, "middle.path = 'middle'\nbeside.path = 'beside'");
    for (name, more, code) in [
        ("inner", "", "pub fn word() -> &'static str { \"old\" }"),
        ("middle", "inner.path = '../inner'", "pub use inner::word;"),
        ("beside", "", "pub fn word() -> u8 { 1 }"),
    ] {
        let manifest = format!("[package]\nname = '{name}'\nedition = '2021'\n[dependencies]\n{more}\n");
        project.write(&format!("{name}/Cargo.toml"), &manifest);
        project.write(&format!("{name}/src/lib.rs"), code);
    }
    project.write("src/main.rs", "fn main() { print!(\"{}{}\", middle::word(), beside::word()) }\n");
    project.sh("cargo build --release");
    let (all, _) = project.realize(&["--locked"]).steps("app");
    let after = |edit: &str| {
        project.sh(edit);
        let report = project.realize(&[]);
        assert_eq!(report.text("said"), project.sh("cargo run -q --release"));
        report.steps("app").0
    };
    assert!(all >= 4);
    assert_eq!(after("sed -i s/old/new/ inner/src/lib.rs"), 3);
    assert_eq!(after("sed -i s/1/2/ beside/src/lib.rs"), 2);
    assert_eq!(after("echo >> src/main.rs"), 1);
}

#[test]
fn a_project_with_vendored_crates_asks_for_none() {
    let (project, server) = with_mirror();
    project.sh(
        "mkdir .cargo; cargo vendor --respect-source-config > ../settings; mv ../settings .cargo/config.toml",
    );
    project.sh("rm -r ../cargo/registry");
    let asked = server.paths().len();
    let report = project.realize(&["--locked"]);
    assert_eq!(
        (report.built(), report.text("said"), server.paths().len()),
        (vec!["app".into()], "1.0.0".into(), asked)
    );
}
