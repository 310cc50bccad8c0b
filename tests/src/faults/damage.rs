//! Faults that change what is stored, and a clock that goes back.

use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::interruptions::reader;
use super::site::Site;

/// As a disk would: the file keeps its mode and its time.
fn alter(path: &Path, change: impl FnOnce(&File, u64)) {
    let before = path.metadata().unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    let file = File::options().read(true).write(true).open(path).unwrap();
    change(&file, before.len());
    file.set_times(FileTimes::new().set_modified(before.modified().unwrap()))
        .and(file.set_permissions(before.permissions()))
        .unwrap();
}

fn flip(site: &mut Site, path: &Path) {
    // A version that has become a later one is refused, as it must be.
    let mask = if path.ends_with("format") { 0x80 } else { 1 << site.dice.below(8) };
    alter(path, |file, size| {
        let (at, mut byte) = (site.dice.below(size as usize) as u64, [0]);
        file.read_exact_at(&mut byte, at).and_then(|()| file.write_all_at(&[byte[0] ^ mask], at)).unwrap();
    });
}

fn find(site: &Site, arguments: &str) -> Vec<PathBuf> {
    site.sh(&format!(r#"find "$ENGINE_STORE"{arguments} -type f -size +0 | sort"#))
        .lines()
        .map(Into::into)
        .collect()
}

/// The store holds little but what the next build needs, so most flips are met.
pub fn flip_in_store(site: &mut Site) -> Option<String> {
    site.engine(&["gc"]).expect(0);
    site.sh("touch ../mark");
    site.edit();
    site.change_script();
    site.realize(&[]);
    let kinds = [
        ("a record", "/records"),
        ("a record", "/records -newer ../mark"),
        ("a blob", "/blobs"),
        ("a blob", "/blobs -cnewer ../mark"),
        ("a blob", "/blobs -cnewer ../mark -size +127k"),
        ("a mounted file", "/mounts"),
        ("a mounted file", "/mounts -size +127k"),
        ("an output", "/outputs"),
        ("the format", "/format"),
    ];
    let (kind, arguments) = site.dice.pick(&kinds);
    let all = find(site, arguments);
    let path = all.get(site.dice.below(all.len().max(1)))?.clone();
    flip(site, &path);
    site.may_have_hit_link = ["outputs", "link-1"].iter().any(|it| path.to_str().unwrap().contains(it));
    let what = format!("a flipped byte in {kind}: {}", path.display());
    site.check(site, &what);
    // This build reads what the last could do without.
    site.edit();
    site.change_script();
    Some(what)
}

pub fn flip_in_cache(site: &mut Site) -> Option<String> {
    let _ = fs::remove_dir_all(&site.team.cache);
    site.team.push();
    let all = site.team.files();
    let path = all[site.dice.below(all.len())].clone();
    flip(site, &path);
    let what = format!("a flipped byte in a cache: {}", path.display());
    site.check(&reader(site), &what);
    Some(what)
}

/// engine syncs nothing in the store, so any file that the last build wrote may be empty, cut short or gone.
pub fn power_loss(site: &mut Site) -> Option<String> {
    site.sh("touch ../mark");
    site.edit();
    site.change_script();
    site.realize(&[]);
    let (all, spared) = (find(site, " -cnewer ../mark"), site.dice.pick(&[0, 3, 30]));
    for path in all.iter() {
        match site.dice.below(3 + spared) {
            0 => alter(path, |file, _| file.set_len(0).unwrap()),
            1 => alter(path, |file, size| file.set_len(size / 2).unwrap()),
            2 => fs::remove_file(path).unwrap(),
            _ => {}
        }
    }
    site.may_have_hit_link = true;
    Some(format!("power loss: {} files", all.len()))
}

/// An edit keeps its file's size and gets an earlier time, and engine's own clock is put back too.
pub fn clock_back(site: &mut Site) -> Option<String> {
    let (path, seconds) = (site.edit(), site.dice.pick(&[2, 600, 86_400, 400_000_000]));
    let script = format!(
        r#"touch -d '{seconds} seconds ago' {path}; export NO_FAKE_STAT=1 DONT_FAKE_MONOTONIC=1
           for command in realize gc; do faketime -f -{seconds} "$ENGINE" $command; done; cp result/all ../early"#
    );
    site.sh(&script);
    site.check(site, "the clock");
    site.sh("cmp result/all ../early");
    Some(format!("the clock going back: {seconds} s"))
}
