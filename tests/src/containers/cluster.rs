//! The benchmark's CUDA library, with its steps on three workers in containers.
//!
//! Each worker is a buildbox-casd that runs actions. They share one more, which only stores, and nginx deals out the actions.

use std::net::{TcpListener, TcpStream};

use super::{IMAGE, OPEN};
use crate::remote::casd::Casd;
use crate::remote::proxy::Proxy;
use crate::support::{Done, Project, repository, wait_for};

const DEFINITION: &str = r#"
    cuda = cuda_tools(version = "12.9", architectures = "7.5;8.0;9.0", conda = ["cuda-cuobjdump"])
    default = cmake("k", src = source("library"), tools = cuda)
"#;

/// BuildBox's own sandbox needs namespaces. This stand-in runs an action in its folder, as workers without them do.
const RUNNER: &str = r#"#!/bin/bash
    while [[ $# != 0 && $1 != ./program/* ]]; do
        if [[ $1 == --bind && $3 == / ]]; then cd "$2"; fi
        shift
    done
    exec "$@"
"#;

struct Worker {
    project: Project,
    container: String,
    port: u16,
}

impl Worker {
    /// `flags` are Docker's.
    fn start(project: &Project, storage: &Casd, flags: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let programs = repository().join("target/buildbox");
        let container = project.with_variable("PROGRAMS", programs).sh(&format!(
            r#"in=/programs/buildstream/subprojects/buildbox
            docker run -d --rm --network host {flags} -v "$PROGRAMS:/programs:ro" {} bash -c "mkdir /tmp/casd /tmp/kept
                exec $in/buildbox-casd --bind=127.0.0.1:{port} --reserved=1M --jobs=1 --cas-remote={} \
                --buildbox-run=$in/buildbox-run --runner-arg=--bind-mount=/tmp/kept:/var/cache/engine /tmp/casd""#,
            IMAGE,
            storage.url.replace("grpc:", "http:")
        ));
        wait_for(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { project: project.clone(), container, port }
    }

    /// How many steps and parts have ended on it.
    fn steps(&self) -> usize {
        let list =
            format!("docker exec {} ls /tmp/kept/records/step-shapes-1 2> /dev/null || true", self.container);
        self.project.sh(&list).lines().count()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.project.sh(&format!("docker kill {} || true", self.container));
    }
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn the_bytes_are_those_of_a_local_build_though_a_worker_is_stopped() {
    let project = Project::example("cuda-kernels").with_variable("REPOSITORY", repository());
    project.define(DEFINITION);
    project.sh("python3 $REPOSITORY/bench/workloads/kernel_library.py library");
    let storage = Casd::cache(&project, &[]);
    let mut workers =
        Vec::from_iter((0..3).map(|_| Worker::start(&project, &storage, &format!("{OPEN} --user 1000"))));
    let servers: String = workers.iter().map(|it| format!("server 127.0.0.1:{};", it.port)).collect();
    let proxy = Proxy::beside(
        &project.within("../proxy"),
        &format!("upstream workers {{ least_conn; {servers} }}"),
        "",
        &format!(
            "grpc_read_timeout 1h; location ~ \\.(Execution|Capabilities)/ {{ grpc_pass grpc://workers; }} location / {{ grpc_pass {}; }}",
            storage.url
        ),
    );

    let executor = format!("--executor=grpc://127.0.0.1:{}", proxy.port);
    let mut child = project.start(&["realize", "--json", "--remote-steps", "--executor-jobs=3", &executor]);
    while workers[0].steps() < 16 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    drop(workers.remove(0));
    let there = Done::of(child).expect(0).report();
    println!("{}", there.stderr);
    assert!(there.field("steps")["k"]["remote"].as_u64().unwrap() >= 23, "{}", there.stderr);
    assert!(workers.iter().all(|it| it.steps() > 16));
    let here = project.realize(&["--rebuild", "k"]);
    assert_eq!((here.steps("k").1, here.field("digest")), (0, there.field("digest")));
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn a_worker_in_a_default_container_runs_stages_and_steps() {
    let project = Project::defined(
        r#"default = derivation("k", src = source("s"), tools = host_tools("cc"), script = "cc -c a.c; cp a.o $out; id > $out/id")"#,
    );
    project.write("s/a.c", "int a;");
    let storage = Casd::cache(&project, &[]);
    project.write_program("../bwrap", RUNNER);
    let worker = Worker::start(
        &project,
        &storage,
        &format!("-v {}:/usr/bin/bwrap:ro", project.path("../bwrap").display()),
    );
    let (executor, here) = (format!("--executor=grpc://127.0.0.1:{}", worker.port), project.realize(&[]));
    let whole = project.with_store("whole").realize(&[&executor]);
    assert_eq!((whole.having("remote"), whole.field("digest")), (vec!["k".to_owned()], here.field("digest")));
    let steps = project.with_store("steps").realize(&[&executor, "--remote-steps"]);
    assert_eq!(
        (&steps.field("steps")["k"]["remote"], steps.field("digest")),
        (&1.into(), here.field("digest"))
    );
}
