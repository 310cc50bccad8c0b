//! What a stage sees of an image's layers.

use super::{project, runs};
use crate::support::{NOTHING, Project};

/// Each layer is a Python list of `(name, text)`. A text may be `->TARGET`, `=>TARGET` for a hard link, or `/` for a folder.
fn pack(project: &Project, layers: &[&str]) {
    project.python(&format!(
        r#"
import io, tarfile
for number, entries in enumerate([{}]):
    with tarfile.open(f"../{{number}}.tar", "w") as tar:
        for name, text in entries:
            entry = tarfile.TarInfo(name)
            entry.type = {{"->": tarfile.SYMTYPE, "=>": tarfile.LNKTYPE, "/": tarfile.DIRTYPE, "|": tarfile.FIFOTYPE}}.get(text[:2], tarfile.REGTYPE)
            entry.linkname, entry.size = ("", len(text)) if entry.isreg() else (text[2:], 0)
            tar.addfile(entry, io.BytesIO(text.encode()))
"#,
        layers.join(", ")
    ));
    project.sh("pack.py ../image $ARCH PATH=/opt/none:/bin VENDOR=é LD_LIBRARY_PATH=/opt/lib HOME=/root ../base ../?.tar");
}

#[test]
fn whiteouts_hard_links_and_links_that_point_out() {
    let project = project();
    let outside = project.root().join("outside");
    std::fs::create_dir(&outside).unwrap();
    pack(
        &project,
        &[
            &format!(
                "[('opt/gone/a', 'x'), ('opt/emptied/old', 'x'), ('opt/one', 'first'), ('opt/two', '=>opt/one'), ('opt/pipe', 'x'),
                  ('up', '->../../..'), ('out', '->{}'), ('real/kept', 'x'), ('alias', '->real'), ('build/own', 'x'), ('opt/kind/a', 'x')]",
                outside.display()
            ),
            "[('opt/emptied/new', 'x'), ('opt/emptied/.wh..wh..opq', ''), ('opt/.wh.gone', ''), ('opt/one', 'second'), ('opt/pipe', '|'),
              ('opt/three', '=>/opt/two'), ('up/escaped', 'inside'), ('../../climbed', 'too'), ('out/file', 'x'), ('bin/more', 'x'),
              ('alias', '/'), ('alias/.wh..wh..opq', ''), ('opt/kind', 'file')]",
        ],
    );
    runs(
        &project,
        "oci:../image:1",
        "echo $(ls -A /opt /opt/emptied /real /build /tmp); echo $(cat /opt/{one,two,three,kind} /escaped /climbed); \
         ls /usr/bin/more; echo $VENDOR $PATH $LD_LIBRARY_PATH $HOME; ! (: > /opt/new) 2> /dev/null",
    );
    assert_eq!(
        project.realize(&[]).text("said"),
        "/build: /opt: emptied kind one three two /opt/emptied: new /real: kept /tmp:\nsecondfirstfirstfileinsidetoo\n\
         /usr/bin/more\né /inputs/.bin:/opt/none:/bin:/usr/bin /opt/lib /home/engine-build"
    );
    assert_eq!(outside.read_dir().unwrap().count(), 0);
}

#[test]
fn the_lock_decides_and_a_layer_is_read_once() {
    let project = project();
    pack(&project, &["[('version', 'one')]"]);
    runs(&project, "oci:../image:1", "cat /version");
    project.engine(&["realize", "--locked"]).expect(2).saying(&["engine.lock", "`vendor`"]);
    let first = project.realize(&[]);
    assert!(!project.read("engine.lock").contains("image:1"));

    pack(&project, &["[('version', 'two')]"]);
    let again =
        project.with_store("other").with_variable("PATH", "/nowhere").realize(&["--locked", "--offline"]);
    assert_eq!((again.field("key"), again.text("said")), (first.field("key"), "one".into()));
    assert_eq!(project.realize(&[]).built(), NOTHING);
    project.sh("rm $(find ../image/blobs -size +100k)");
    project.engine(&["lock"]).expect(0);
    let second = project.realize(&[]);
    assert_eq!((second.text("said"), second.steps("k")), ("two".into(), (1, 0)));
    project.with_store("third").refused(2, &["cannot install the image `vendor`", "blobs/sha256"]);
}

#[test]
fn a_result_is_shared_with_no_image_at_hand_and_can_be_released() {
    let project = project();
    pack(&project, &["[('version', 'one')]"]);
    runs(&project, "oci:../image:1", "cat /version");
    project.write(".gitignore", "result*\n");
    project.realize(&[]);
    project.commit_all();
    let project = crate::sharing::Team::new(project);
    project.writer().realize(&["--release", "--push"]);
    project.engine(&["verify"]).expect(0);
    project.sh("rm -r ../image");
    let shared = project.reader().realize(&[]);
    assert_eq!((shared.text("said"), shared.built()), ("one".into(), Vec::new()));
}

#[test]
fn faults_name_their_cause() {
    let project = project();
    pack(&project, &["[('a', '->b'), ('b', '->a'), ('a/c', 'x')]"]);
    for (tools, words) in [
        ("image('v', 'oci:../image:2')", &["no tag `2`", "it has: 1"][..]),
        ("image('v', 'oci:../none:1')", &["none/index.json"]),
        ("image('v', 'A B')", &["no image's reference", "docker-archive:FILE"]),
        ("image('v', 'docker-archive:engine.star')", &["engine.star", "docker save"]),
        ("image('v', 'oci:../image:1', arch = 'arm')", &["\"aarch64\""]),
        ("[image('v', 'oci:../image:1'), host_tools('cc')]", &["both image(v) and host_tools(cc)"]),
        ("[image('v', 'oci:../image:1'), image('w', 'oci:../image:1')]", &["both image(v) and image(w)"]),
        ("image('v', 'oci:../image:1')", &["the entry \"a/c\""]),
    ] {
        project.define(&format!("default = derivation('k', tools = {tools}, script = '')"));
        assert_ne!(project.engine(&["realize"]).saying(words).status, Some(0));
    }
    runs(&project, "oci:../image:1", "");
    project.sh("rm engine.lock; pack.py ../image $ARCH ../base/lib");
    project.refused(2, &["no /bin/bash"]);
    project.sh("rm engine.lock; pack.py ../image s390x ../base");
    project.refused(2, &["linux/s390x", "`arch`"]);

    // The size is refused before any layer is asked for.
    project.python(
        r#"
import hashlib, json
blob = {"digest": "sha256:" + "0" * 64, "size": 40 << 30}
text = json.dumps({"config": blob, "layers": [blob, blob]})
digest = hashlib.sha256(text.encode()).hexdigest()
open("../image/blobs/sha256/" + digest, "w").write(text)
entry = {"digest": "sha256:" + digest, "size": 1, "annotations": {"org.opencontainers.image.ref.name": "1"}}
json.dump({"manifests": [entry]}, open("../image/index.json", "w"))
"#,
    );
    project.refused(1, &["limit of 64 GiB"]);
    project.sh(
        "pack.py ../image $ARCH ../base; for it in $(find ../image/blobs -size +100k); do echo >> $it; done",
    );
    project.with_store("other").refused(1, &["is damaged", "sha256:"]);
}
