//! Registries, their logins, and the forms in which an image is packed.

use super::{ARCH, project, runs};
use crate::fetching::servers::{Daemon, Server, answer, file};
use crate::support::{Project, repository};

/// `settings` are more lines of its configuration.
pub fn registry(project: &Project, settings: &str) -> Daemon {
    project.write(
        "../registry.yml",
        &format!("version: 0.1\nstorage: {{filesystem: {{rootdirectory: ../registry}}}}\n{settings}\n"),
    );
    let project =
        project.with_path(repository().join("target/servers/docker-registry/usr/bin").to_str().unwrap());
    Daemon::start(&project, "REGISTRY_HTTP_ADDR=127.0.0.1:$PORT exec docker-registry serve ../registry.yml")
}

const COPY: &str = "skopeo --insecure-policy copy -q --dest-tls-verify=false";

#[test]
fn every_packing_gives_the_same_key() {
    let project = project();
    let server = registry(&project, "");
    let (host, other) = (&server.host, if ARCH == "amd64" { "arm64" } else { "amd64" });
    project.sh(&format!(
        r#"cd ..; mkdir own other; echo own > own/version; echo other > other/version
        pack.py image {other} base other; theirs=$(cat image/index.json); pack.py image $ARCH base own
        {COPY} oci:image:1 oci:zstd:1 --dest-compress-format zstd; grep -rq tar+zstd zstd/blobs
        {COPY} oci:image:1 docker-archive:saved.tar:a/b:1; gzip -k saved.tar
        {COPY} oci:image:1 docker://{host}/a/docker:1 --format v2s2
        THEIRS=$theirs python3 -c '
import hashlib, json, os
def entry(index, arch): return json.loads(index)["manifests"][0] | {{"platform": {{"os": "linux", "architecture": arch}}, "annotations": {{}}}}
kind = "application/vnd.oci.image.index.v1+json"
both = [entry(os.environ["THEIRS"], "{other}"), entry(open("image/index.json").read(), "{ARCH}")]
text = json.dumps({{"schemaVersion": 2, "mediaType": kind, "manifests": both}})
digest = hashlib.sha256(text.encode()).hexdigest()
open("image/blobs/sha256/" + digest, "w").write(text)
tag = {{"mediaType": kind, "digest": "sha256:" + digest, "size": len(text), "annotations": {{"org.opencontainers.image.ref.name": "1"}}}}
json.dump({{"schemaVersion": 2, "manifests": [tag]}}, open("image/index.json", "w"))'
        {COPY} --all oci:image:1 docker://{host}/a/both:1"#
    ));
    let local =
        ["oci:../image:1", "oci:../zstd:1", "docker-archive:../saved.tar", "docker-archive:../saved.tar.gz"];
    let all =
        local.map(str::to_owned).into_iter().chain(["docker", "both"].map(|it| format!("{host}/a/{it}:1")));
    let mut keys = Vec::from_iter(all.enumerate().map(|(number, reference)| {
        runs(&project, &reference, "cat /version");
        let report = project.with_store(&format!("store {number}")).realize(&[]);
        assert_eq!(report.text("said"), "own", "{reference}");
        report.field("key")
    }));
    keys.dedup();
    assert_eq!(keys.len(), 1);
    assert!(!project.read("engine.lock").contains(host));
    project.engine(&["realize", "--offline"]).expect(1).saying(&["offline"]);
    runs(&project, &format!("{host}/a/both:2"), "");
    project.refused(1, &["404", "the tag"]);
}

#[test]
fn dockers_logins_and_helpers_are_used() {
    let project = project();
    let project = project.with_variable("DOCKER_CONFIG", project.path("../docker")).with_path("../helpers");
    project.sh("htpasswd -Bbc ../users ann 'hush:é'; pack.py ../image $ARCH ../base");
    let server = registry(&project, "auth: {htpasswd: {realm: test, path: ../users}}");
    let host = &server.host;
    project.sh(&format!("{COPY} --dest-creds ann:hush:é oci:../image:1 docker://{host}/a:1"));
    runs(&project, &format!("{host}/a:1"), "echo ran");
    project.refused(1, &["401", &format!("docker login {host}")]);

    project.sh(&format!(
        "skopeo login --tls-verify=false --authfile ../docker/config.json -u ann -p hush:é {host}"
    ));
    assert_eq!(project.realize(&[]).text("said"), "ran");
    project
        .write("../docker/config.json", &format!("\u{feff}{{\"credHelpers\": {{\"{host}\": \"own\"}}}}\r\n"));
    project.with_store("second").refused(2, &["docker-credential-own", "PATH"]);
    let helper = format!(
        "#!/bin/sh\ntest \"$1 $(cat)\" = 'get {host}' && echo '{{\"Username\": \"ann\", \"Secret\": \"hush:é\"}}'\n"
    );
    project.write_program("../helpers/docker-credential-own", &helper);
    assert_eq!(project.with_store("second").realize(&[]).text("said"), "ran");
}

/// Public registries give out tokens, and keep their layers on other servers. These two servers stand in for them.
#[test]
fn a_token_goes_to_the_registry_alone() {
    let project = project().with_variable("DOCKER_CONFIG", "/nowhere");
    let manifest =
        project.sh("pack.py ../image $ARCH ../base; grep -o '[0-9a-f]\\{64\\}' ../image/index.json");
    let blobs = project.path("../image/blobs/sha256");
    let others = Server::new(move |request| match request.path.strip_prefix("/token?") {
        _ if request.header("authorization").is_some() => answer(400, "", ""),
        Some("scope=repository%3Aa%2Fb%3Apull&service=s") => answer(200, "", r#"{"access_token": "sesame"}"#),
        _ => file(&blobs, request),
    });
    let address = others.address.clone();
    let server = Server::new(move |request| match request.header("authorization") {
        Some("Bearer sesame") => {
            let name = request.path.rsplit_once(':').map_or(&*manifest, |it| it.1);
            answer(307, &format!("Location: {address}/{name}\r\n"), "")
        }
        _ => {
            answer(401, &format!("WWW-Authenticate: Bearer realm=\"{address}/token\",service=\"s\"\r\n"), "")
        }
    });
    runs(&project, &format!("{}/a/b:1", server.host), "echo ran");
    assert_eq!(project.realize(&[]).text("said"), "ran");
}
