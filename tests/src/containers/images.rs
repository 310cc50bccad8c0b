//! Images from Docker, and wheels for musl in a container.

use crate::images::sources::registry;
use crate::images::{project, runs, with_tools};
use crate::support::{Project, repository};

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn an_image_from_docker_save() {
    let project = project();
    // Docker leaves a file out of a layer if the one before it had the same size and time.
    project.sh(
        r#"cd ..; echo one > one; echo second > two
        printf 'FROM scratch\nCOPY base /\nCOPY one /v\nCOPY two /v\nENV A="b c"\n' > Dockerfile
        docker build -qt engine-test-saved .; docker save engine-test-saved | gzip > saved.tgz; docker rmi engine-test-saved"#,
    );
    runs(&project, "docker-archive:../saved.tgz", "echo $(cat /v) $A");
    assert_eq!(project.realize(&[]).text("said"), "second b c");
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn musllinux_wheels_import_where_there_is_only_musl() {
    let project = with_tools(&Project::new()).with_variable("IMAGES", repository().join("target/images"));
    let server = registry(&project, "");
    let python = project.sh("ls $IMAGES/musl-run/opt/python");
    let (abi, arch) = (python.split('-').next().unwrap(), std::env::consts::ARCH);
    project.sh(&format!(
        "pack.py ../image $ARCH $IMAGES/musl-build; tar -cC $IMAGES/musl-run . | docker import - engine-test-musl
         skopeo --insecure-policy copy -q --dest-tls-verify=false oci:../image:1 docker://{}/musllinux:1",
        server.host
    ));
    let project = project
        .with_variable(
            &format!("CIBW_MUSLLINUX_{}_IMAGE", arch.to_uppercase()),
            format!("{}/musllinux:1", server.host),
        )
        .with_variable("TOOLS", repository().join("target/corpus/bin"))
        .with_variable("REPOSITORY", repository());
    let table = project.sh(&format!(
        "$TOOLS/python -B $REPOSITORY/scripts/corpus.py --keep . --build {abi}-musllinux_{arch}"
    ));
    assert_eq!(
        table.lines().filter(|it| it.contains("musllinux_1_2") && it.contains("agrees")).count(),
        3,
        "{table}"
    );
    let script =
        "import bitarray._bitarray, markupsafe._speedups, psutil._psutil_linux as it; print(it.__name__)";
    let said = project.sh(&format!(
        r#"for wheel in */project/dist/*.whl; do python3 -m zipfile -e $wheel site; done
        docker run --rm --network none -v "$PWD/site:/site" -w /site engine-test-musl /opt/python/{python}/bin/python3 -Bc '{script}'"#
    ));
    assert_eq!(said, "psutil._psutil_linux");
}
