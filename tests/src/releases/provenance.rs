//! Provenance and SBOMs, read by their formats' own libraries, and the release mode.

use crate::support::{Project, masks, seen};

const READ: &str = r#"
import base64, glob, hashlib, json, os, zipfile
from google.protobuf.json_format import ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1.resource_descriptor import ResourceDescriptor
from in_toto_attestation.v1.statement import Statement
from in_toto_attestation.v1 import statement_pb2

def validated(statement):
    Statement.copy_from_pb(ParseDict(statement, statement_pb2.Statement())).validate()
    predicate = ParseDict(statement["predicate"], Provenance())
    for item in [*predicate.build_definition.resolved_dependencies, *predicate.run_details.byproducts]:
        ResourceDescriptor.copy_from_pb(item).validate()
    return statement["predicate"]["buildDefinition"]

def sha256(path):
    return hashlib.sha256(open(path, "rb").read()).hexdigest()
"#;

fn project() -> Project {
    let project = Project::new();
    project.write("../data.txt", "fetched");
    let sum = project.sh("sha256sum ../data.txt | cut -c-64");
    project.define(&format!(
        r#"
        option("level", 2)
        data = fetch("data", "file://{}/data.txt", "{sum}")
        inner = derivation("inner", tools = host_tools("cc"), script = """
            echo 'int a;' | cc -shared -xc - -Wl,-soname,libinner.so.1 -o $out/libinner.so.1
            echo 'int b;' | cc -shared -xc - -xnone -Wl,--no-as-needed $out/libinner.so.1 -o $out/libmiddle.so
        """)
        native = derivation("native", inputs = {{"I": inner}}, tools = host_tools("cc"),
                            script = "echo 'int c;' | cc -shared -xc - -Wl,--no-as-needed -L$I -lmiddle -o $out/k.so")
        default = wheel("wheel", contents = {{"ops": [source("ops"), data, native]}}, sbom = True)
        "#,
        project.root().display()
    ));
    project.write("pyproject.toml", "[project]\nname = 'My.Ops'\nversion = '1+cpu'");
    project.write("ops/__init__.py", "");
    project.commit_all();
    project
}

#[test]
fn provenance_and_the_sbom_are_valid_and_true() {
    let project = project();
    project.realize(&["--provenance", "../plain.json", "--set", "level=3"]);
    let public = project.engine(&["key", "generate", "../secret"]).expect(0).stdout;
    project.realize(&["--provenance", "../signed.json", "--key", "../secret"]);
    let project = project
        .with_variable("PUBLIC", public.trim())
        .with_variable("COMMIT", project.sh("git rev-parse HEAD"));
    project.python(&format!(
        "{READ}{}",
        r#"
[wheel] = glob.glob("result/*.whl")
statement = json.load(open("../plain.json"))
build = validated(statement)
assert statement["subject"] == [{"name": os.path.basename(wheel), "digest": {"sha256": sha256(wheel)}}]
assert build["externalParameters"] == {"definition": "engine.star", "stages": ["wheel"], "options": {"level": "3"}}
named = {item["name"]: item for item in build["resolvedDependencies"]}
assert named["."]["digest"] == {"gitCommit": os.environ["COMMIT"]} and named["."]["annotations"]["dirty"] is False
assert named["data"]["digest"] == {"sha256": sha256("../data.txt")}
assert named["engine.star"]["digest"] == {"sha256": sha256("engine.star")}
assert {"ops", "host_tools(cc)", "shell and utilities"} < set(named)

from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey
public = os.environ["PUBLIC"]
key = SSlibKey(public, "ed25519", "ed25519", {"public": base64.urlsafe_b64decode(public.split(":")[1] + "=").hex()})
envelope = Envelope.from_dict(json.load(open("../signed.json")))
envelope.verify([key], 1)
assert validated(json.loads(envelope.payload))["externalParameters"]["options"] == {"level": "2"}
envelope.payload += b" "
try:
    envelope.verify([key], 1)
    raise SystemExit("a changed payload passed")
except VerificationError:
    pass

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
archive, place = zipfile.ZipFile(wheel), "my_ops-1+cpu.dist-info/"
text = archive.read(place + "sboms/engine.cdx.json").decode()
assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
assert "sboms/engine.cdx.json,sha256=" in archive.read(place + "RECORD").decode()
bom = json.loads(text)
middle, inner = bom["components"]
assert (middle["name"], inner["name"], inner["version"]) == ("libmiddle", "libinner", "1")
assert {middle["bom-ref"], inner["bom-ref"]} == {name for name in archive.namelist() if ".libs/" in name}
assert [(item["ref"], item["dependsOn"]) for item in bom["dependencies"]] == [
    ("pkg:pypi/my-ops@1%2Bcpu", [middle["bom-ref"]]), (middle["bom-ref"], [inner["bom-ref"]]), (inner["bom-ref"], [])]
built = os.popen('"$ENGINE" realize inner --no-link').read().strip()
assert inner["hashes"] == [{"alg": "SHA-256", "content": sha256(built + "/libinner.so.1")}]
"#
    ));
}

#[test]
fn a_release_is_refused_until_a_commit_decides_all_of_it() {
    let (project, _masks) = (Project::new(), masks());
    let release = || seen(&project, &["realize", "--release", "--provenance", "../said.json"]);
    let define = |more: &str| {
        project.define(&format!("default = derivation('a', src = source('s'), script = 'cp f $out', {more})"))
    };
    project.write("s/f", "1");
    define("tools = host_tools('cc')");
    insta::assert_snapshot!(release(), @r#"
    error: stage `a` uses host_tools(cc), which belongs to this machine
      --> engine.star:1
    hint: a release takes all its tools from `pinned_tools` with conda packages, or from an `image`
    exit 2
    "#);
    define("");
    insta::assert_snapshot!(release(), @r#"
    error: stage `a` uses this machine's shell and utilities
      --> engine.star:1
    hint: a release takes all its tools from `pinned_tools` with conda packages, or from an `image`
    exit 2
    "#);
    define("tools = pinned_tools('t', conda = ['zlib'])");
    assert!(release().contains("is outside git"));
    project.commit_all();
    insta::assert_snapshot!(release(), @r#"
    error: there is no engine.lock to pin `t`, and --locked forbids changing that
      --> engine.star:1
    hint: run once without --locked, and commit engine.lock
    exit 2
    "#);
    project.engine(&["lock"]).expect(0);
    insta::assert_snapshot!(release(), @r#"
    error: the work tree PROJECT has changes that are not committed
       | ?? engine.lock
    hint: commit or stash them, or have git ignore them
    exit 2
    "#);
    project.commit_all();
    assert!(release().ends_with("exit 0"));
    project.python(&format!(
        "{READ}{}",
        r#"
build = validated(json.load(open("../said.json")))
assert build["internalParameters"]["release"] and build["internalParameters"]["hermetic"]
[zlib] = [item for item in build["resolvedDependencies"] if item.get("uri", "").startswith("pkg:conda/zlib@")]
assert zlib["digest"]["sha256"] in open("engine.lock").read()
assert "host" not in {item["annotations"]["kind"] for item in build["resolvedDependencies"]}
"#
    ));
    project.sh("git rm -rq --cached s; echo /s > .gitignore");
    project.commit_all();
    assert!(release().contains("PROJECT/s is outside git, or ignored by it"));

    define("tools = pinned_tools('t', conda = ['zlib=1.2.13'])");
    project.realize(&[]);
    assert!(
        project
            .engine(&["explain"])
            .stdout
            .lines()
            .any(|it| it.starts_with("  the package zlib changed: (") && it.ends_with("-> (1.2.13)"))
    );
}
