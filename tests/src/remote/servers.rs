//! Addresses, credentials and digest functions.

use std::cell::RefCell;
use std::net::TcpListener;

use super::casd::Casd;
use super::proxy::Proxy;
use crate::sharing::{Team, suite, warnings};
use crate::support::Project;

const STAGE: &str = r#"default = derivation("t", script = "env > $out/f")"#;

#[test]
fn a_cache_is_used_with_its_own_digest_function_and_instance() {
    let mut team = Team::chain();
    let casd = Casd::cache(&team, &["--digest-function=SHA512", "--local-server-instance=team"]);
    team.cache = format!("{}/team", casd.url);
    team.push();
    let report = team.reader().realize(&[]);
    assert_eq!(report.having("downloaded"), ["big", "small"]);
    assert_eq!(report.text("word"), "shared");

    team.cache = format!("{}/other", casd.url);
    let report = team.reader().realize(&[]);
    assert_eq!((report.built().len(), warnings(&report)), (2, 1), "{}", report.stderr);
}

#[test]
fn bad_settings_are_refused_with_no_credential_shown() {
    let project = Project::defined(STAGE);
    for (flags, word) in [
        (&["--executor", "https://me:hunter2@127.0.0.1"][..], "grpc://HOST:PORT"),
        (&["--executor", "127.0.0.1:8980"], "grpc://HOST:PORT"),
        (&["--executor", "grpc://127.0.0.1", "--executor-header", "hunter2"], "NAME=VALUE"),
        (&["--executor", "grpc://127.0.0.1", "--executor-header", "a b=hunter2"], "cannot be sent"),
    ] {
        let done = project.engine(&[&["realize"], flags].concat()).expect(2).saying(&[word]);
        assert!(!done.stderr.contains("hunter2"), "{}", done.stderr);
    }
}

#[test]
fn a_silent_executor_is_no_hang() {
    let (project, silent) = (Project::defined(STAGE), TcpListener::bind("127.0.0.1:0").unwrap());
    let settings = format!("[executor]\nurl = 'grpc://{}'\ntimeout = 1", silent.local_addr().unwrap());
    project.write("../config/engine/config.toml", &settings);
    project.refused(1, &["silent for 1 s"]);
}

#[test]
fn a_cache_passes_the_suite() {
    let mut team = Team::chain();
    let casd = Casd::cache(&team, &[]);
    team.cache = casd.url.clone();
    let casd = RefCell::new(casd);
    suite::run(&team, || casd.borrow_mut().evict(&team));
}

/// nginx asks for a client certificate, a token and a header, and cuts a stream that is silent for 2 s.
#[test]
fn an_executor_is_reached_through_a_strict_proxy() {
    let project = Project::defined(r#"default = derivation("t", script = "sleep 3; env > $out/f")"#);
    let casd = Casd::executor(&project, &[]);
    let settings = project.within("../config/engine");
    settings.write("token", "hunter2\r\n");
    settings.sh("for name in server client; do
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.key \
            -out $name.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE; done");
    let server = format!(
        r#"ssl_certificate server.pem; ssl_certificate_key server.key;
        ssl_client_certificate client.pem; ssl_verify_client on;
        if ($http_authorization != "Bearer hunter2") {{ return 401; }}
        if ($http_x_team != ops) {{ return 403; }}
        location / {{ grpc_pass {0}; }}
        location ~ /Execute$ {{ grpc_pass {0}; grpc_read_timeout 2s; }}"#,
        casd.url
    );
    let proxy = Proxy::start(&settings, "ssl", &server);
    let port = proxy.port;
    settings.write(
        "config.toml",
        &format!(
            "[executor]\nurl = 'grpcs://127.0.0.1:{port}'\nroots = 'server.pem'\nclient_certificate = 'client.pem'\n\
             client_key = 'client.key'\ntoken_file = 'token'\nheaders = {{ x-team = 'ops' }}\n\
             platform = {{ OSFamily = 'linux' }}"
        ),
    );
    project.with_variable("ENGINE_EXECUTOR_TOKEN", "wrong").refused(1, &["401", "check its token"]);
    let report = project.realize(&[]);
    assert_eq!(report.having("remote"), ["t"]);
    assert!(!report.text("f").contains("hunter2"));
}

#[test]
fn a_blob_that_its_entry_outlived_is_built_and_pushed_again() {
    let mut team = Team::chain();
    let mut casd = Casd::cache(&team, &[]);
    team.define("default = derivation('t', script = 'head -c 3000000 /dev/urandom > $out/f')");
    team.cache = casd.url.clone();
    team.push();
    casd.evict(&team);
    let report = team.reader().realize(&[]);
    assert_eq!((report.built().len(), warnings(&report)), (1, 1), "{}", report.stderr);
    team.push();
    assert_eq!(team.reader().realize(&[]).having("downloaded"), ["t"]);
}
