//! Faults that stop work halfway.

use super::site::Site;
use crate::support::{Done, Project};

fn emptied(project: Project) -> Project {
    project.sh(r#"chmod -R u+rwX "$ENGINE_STORE" 2>/dev/null || true; rm -rf "$ENGINE_STORE""#);
    project
}

pub fn kill_import(site: &mut Site) -> Option<String> {
    let new = emptied(site.with_store("new"));
    let what = site.kill(&new, "a first import", &["realize"]);
    site.check(&new, &format!("{what:?}"));
    what
}

pub fn kill_build(site: &mut Site) -> Option<String> {
    (0..3).for_each(|_| drop(site.edit()));
    site.kill(&site.team.clone(), "a build", &["realize"])
}

pub fn kill_replay(site: &mut Site) -> Option<String> {
    site.change_script();
    site.kill(&site.team.clone(), "a replay", &["realize"])
}

/// A machine with the tools in its store, and nothing else.
pub fn reader(site: &Site) -> Project {
    let reader = site.team.reader().with_store("reader");
    reader.sh("rm -f result; mkdir -p ../tools");
    reader.within("../tools").realize(&["../project:kept"]);
    reader.engine(&["gc"]).expect(0);
    reader
}

pub fn kill_download(site: &mut Site) -> Option<String> {
    site.team.push();
    let reader = reader(site);
    let what = site.kill(&reader, "a download", &["realize"]);
    site.check(&reader, &format!("{what:?}"));
    what
}

pub fn kill_push(site: &mut Site) -> Option<String> {
    site.edit();
    site.change_script();
    site.realize(&[]);
    let what = site.kill(&site.team.writer(), "a push", &["push"]);
    site.check(&reader(site), &format!("{what:?}"));
    site.team.push();
    assert!(!site.team.files().iter().any(|it| it.to_str().unwrap().contains(".part")), "{what:?}");
    what
}

pub fn kill_gc(site: &mut Site) -> Option<String> {
    site.edit();
    site.sh("rm result");
    site.kill(&site.team.clone(), "gc", &["gc"])
}

pub fn crowd(site: &mut Site) -> Option<String> {
    let new = emptied(site.with_store("new"));
    let start = |n| new.start(if n % 5 == 4 { &["gc"] } else { &["realize"] });
    let all: Vec<_> = (0..20).map(start).collect();
    all.into_iter().for_each(|child| drop(Done::of(child).expect(0)));
    site.check(&new, "a crowd");
    Some("16 processes with gc on a new store".to_owned())
}

/// The store moves to a small file system, which is filled, and emptied again for the next build.
pub fn full_disk(site: &mut Site) -> Option<String> {
    site.engine(&["gc"]).expect(0);
    site.edit();
    site.change_script();
    let most = site.dice.pick(&[200, 2500]);
    let free = site.dice.below(most);
    let script = r#"
        mkdir -p ../disk; mount -t tmpfs -o size=1G none ../disk; cp -a "$ENGINE_STORE" ../disk/store
        export ENGINE_STORE=$PWD/../disk/store
        [ $((FREE % 2)) = 0 ] || "$ENGINE" realize kept --no-link >/dev/null 2>&1
        mount -o remount,size=$(($(df -k --output=used ../disk | tail -1) + FREE))k ../disk
        "$ENGINE" realize --no-link >/dev/null || echo $?
        mount -o remount,size=1G ../disk
        rm -rf ../got; "$ENGINE" realize --no-link --out ../got >/dev/null; ls -A "$ENGINE_STORE/tmp""#;
    let status = site
        .with_variable("SCRIPT", script)
        .with_variable("FREE", free.to_string())
        .sh(r#"unshare -Urm bash -ec "$SCRIPT""#);
    assert!(["", "1", "2"].contains(&&*status), "{free} KiB free: {status}");
    site.check(site, "a full disk");
    site.sh("diff -r result/ ../got");
    (!status.is_empty()).then(|| format!("a full disk: {free} KiB free"))
}

fn failed(site: &mut Site, command: &str, what: String) -> Option<String> {
    site.edit();
    site.change_script();
    let child =
        site.command("bash").env("ENGINE", crate::support::binary()).args(["-c", command]).spawn().unwrap();
    let done = Done::of(child);
    assert!(matches!(done.status, Some(0..=2)), "{what}: {}", done.stderr);
    (done.status != Some(0) || site.read("../calls").contains("INJECTED")).then_some(what)
}

pub fn failing_write(site: &mut Site) -> Option<String> {
    let most = site.dice.pick(&[4, 700]);
    let limit = site.dice.below(most);
    site.write("../calls", "");
    failed(
        site,
        &format!(r#"trap '' XFSZ; ulimit -f {limit}; exec "$ENGINE" realize"#),
        format!("a failing write: past {limit} KiB"),
    )
}

/// strace lets go of each program that engine starts, so only engine's own calls fail.
pub fn failing_call(site: &mut Site) -> Option<String> {
    let calls = site.dice.pick(&[
        "?rename,?renameat,renameat2",
        "?mkdir,mkdirat",
        "?link,linkat,copy_file_range",
        "?unlink,unlinkat",
        "fchmod,utimensat",
    ]);
    let nth = 1 + site.dice.below(12);
    let command = format!(
        r#"exec strace -fb execve -o ../calls -e trace='{calls}' -e inject='{calls}:error=EIO:when={nth}' "$ENGINE" realize"#
    );
    failed(site, &command, format!("a failing system call: {calls} {nth}"))
}
