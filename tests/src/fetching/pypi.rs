//! `fetch_pypi`, with each way of telling pip where to look.

use super::servers::{Daemon, Server, answer};
use super::{CONTENT, LOGIN, project, sha256};
use crate::support::Project;

const FILE: &str = "My_Pkg-1.0+cpu.tar.gz";
const PAGE: &str =
    r#"<a data-requires-python=">=3" href="../../files/My_Pkg-1.0%2Bcpu.tar.gz#sha256=0">x</a>"#;

fn fetching(file: &str) -> Project {
    let project = project();
    project
        .define(&format!(r#"default = fetch_pypi("pkg", file = "{file}", sha256 = "{}")"#, sha256(CONTENT)));
    project
}

/// The index `/html` speaks PEP 503, and `/json` PEP 691. Both want a login.
fn index() -> Server {
    Server::new(|request| match &*request.path {
        _ if request.header("authorization") != Some(LOGIN) => answer(401, "", ""),
        "/html/my-pkg/" => answer(200, "Content-Type: text/html\r\n", PAGE),
        "/json/my-pkg/" => answer(
            200,
            "Content-Type: application/vnd.pypi.simple.v1+json\r\n",
            format!(r#"{{"files": [{{"filename": "{FILE}", "url": "/files/{FILE}"}}]}}"#),
        ),
        path if path.starts_with("/files/") => answer(200, "", CONTENT),
        _ => answer(404, "", ""),
    })
}

#[test]
fn every_source_gives_the_file_under_one_key() {
    let (project, server) = (fetching(FILE), index());
    let at = |path: &str| format!("http://ann:sesame@{}/{path}", server.host);
    project.write(&format!("files/{FILE}"), CONTENT);
    project.write("simple/my-pkg/index.html", PAGE);
    project.write("pip.conf", &format!("\u{feff}[install]\r\nindex-url = {}\r\n", at("html")));
    project.write("../config/pip/pip.conf", &format!("[install]\nindex_url = {}\n", at("json")));
    let cases: [&[(&str, String)]; 8] = [
        &[("PIP_INDEX_URL", at("html"))],
        &[("PIP_INDEX_URL", at("json/"))],
        &[("PIP_INDEX_URL", at("empty")), ("PIP_EXTRA_INDEX_URL", format!("{} {}", at("none"), at("html")))],
        &[("PIP_INDEX_URL", format!("file://{}", project.path("simple").display()))],
        &[("PIP_NO_INDEX", "1".into()), ("PIP_FIND_LINKS", "absent files".into())],
        &[("PIP_NO_INDEX", "1".into()), ("PIP_FIND_LINKS", at("html/my-pkg/"))],
        &[("PIP_CONFIG_FILE", "pip.conf".into())],
        &[("PIP_CONFIG_FILE", String::new())],
    ];
    let mut keys = Vec::new();
    for (number, variables) in cases.iter().enumerate() {
        let fresh = project.with_store(&format!("store {number}"));
        let report =
            variables.iter().fold(fresh, |it, (name, value)| it.with_variable(name, value)).realize(&[]);
        assert_eq!(report.text(FILE), CONTENT);
        keys.push(report.field("key"));
    }
    keys.dedup();
    assert_eq!(keys.len(), 1);
}

#[test]
fn a_misspelt_file_gets_a_suggestion() {
    let server = index();
    let project = fetching("my_pkg-1.0.tar.gz");
    let project = project.with_variable("PIP_INDEX_URL", format!("http://ann:sesame@{}/html", server.host));
    assert!(
        !project.refused(1, &["no such file", &format!("did you mean `{FILE}`")]).stderr.contains("sesame")
    );
}

#[test]
fn with_no_index_the_error_names_the_setting() {
    let project = fetching(FILE);
    project.with_variable("PIP_NO_INDEX", "yes").engine(&["realize"]).saying(&["PIP_FIND_LINKS"]);
    let without_pip = project.with_variable("PATH", project.path("nothing"));
    without_pip.engine(&["realize", "--offline"]).saying(&["no pip to ask", "PIP_INDEX_URL"]);
}

#[test]
fn pips_certificates_and_proxy_apply() {
    let project = fetching(FILE);
    project.write(FILE, CONTENT);
    project.write("links", &format!(r#"<a href="{FILE}">x</a>"#));
    let (server, proxy) = (Daemon::tls(&project), Daemon::proxy(&project));
    let project = project.with_variable("PIP_NO_INDEX", "1");
    let project = project.with_variable("PIP_FIND_LINKS", format!("https://{}/links", server.host));
    project.with_variable("PIP_TRUSTED_HOST", "example.org").refused(1, &["certificate"]);
    project.with_store("second").with_variable("PIP_TRUSTED_HOST", &server.host).realize(&[]);
    let project = project.with_variable("PIP_PROXY", format!("http://ann:sesame@{}", proxy.host));
    assert_eq!(project.with_variable("PIP_CERT", "root.pem").realize(&[]).text(FILE), CONTENT);
    assert!(project.read("proxy.log").contains(&format!("CONNECT {}", server.host)));
}

#[test]
fn a_stall_ends_after_pips_timeout_and_is_tried_again() {
    let server = Server::stalling(|request| match request.repeats {
        0 => Vec::new(),
        1 => answer(200, "", CONTENT).strip_suffix(b"content").unwrap().to_vec(),
        _ => answer(200, "", CONTENT),
    });
    let project = fetching(FILE).with_variable("PIP_NO_INDEX", "1").with_variable("PIP_TIMEOUT", "1");
    let project = project.with_variable("PIP_FIND_LINKS", format!("{}/{FILE}", server.address));
    assert_eq!(project.realize(&[]).text(FILE), CONTENT);
    let log = project.engine(&["log", "pkg"]).expect(0).stdout;
    assert!(log.contains("nothing for 1 s (try 1") && log.contains("nothing for 1 s (try 2"), "{log}");
}
