//! Large files: compressed by several threads, only once, and past the 4 GiB of plain zip.

use super::{Wheel, package};

const CHECK: &str = r#"python3 -c "
import glob, zipfile
wheel = zipfile.ZipFile(*glob.glob('result/*.whl'))
print(wheel.testzip(), max(entry.file_size for entry in wheel.infolist()))""#;

#[test]
fn a_large_file_is_compressed_once_and_to_the_same_bytes_by_any_number_of_jobs() {
    let project = package("");
    project.sh("seq 600000 > ops/numbers; head -c 1M /dev/urandom > ops/noise");
    let first = project.realize(&["-j4"]);
    assert_eq!(project.elsewhere("other").realize(&["-j1"]).field("digest"), first.field("digest"));
    let was_reused =
        || project.engine(&["log", "wheel"]).stdout.contains("ops/numbers was compressed before");
    assert!(!was_reused());

    project.write("ops/more.py", "");
    let edited = project.realize(&[]);
    assert!(was_reused());
    assert_eq!(project.sh(CHECK), "None 4088895");
    project.sh(r#"find "$ENGINE_STORE/blobs" -type f -size +1100k -size -2000k -exec truncate -s 9 {} +"#);
    project.sh(r#"rm -r "$ENGINE_STORE"/records/result-*"#);
    assert_eq!(project.realize(&[]).field("digest"), edited.field("digest"));
    assert!(!was_reused());
}

#[test]
fn a_file_may_be_larger_than_4_gib() {
    let project = package("");
    project.define("default = wheel('wheel', {'ops': derivation('zeros', 'truncate -s 4097M $out/zeros')})");
    assert!(Wheel::of(&project).text("/RECORD").contains(",4296015872\n"));
    assert_eq!(project.sh(CHECK), "None 4296015872");
}
