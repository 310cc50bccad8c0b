//! Downloads: mirrors, redirects, retries, logins, proxies and TLS.

use super::servers::{Daemon, Server, answer};
use super::{CONTENT, LOGIN, interrupt, project, sha256};
use crate::support::{NOTHING, Project};

fn define(project: &Project, urls: &[String]) {
    project.define(&format!(r#"default = fetch("pkg", url = {urls:?}, sha256 = "{}")"#, sha256(CONTENT)));
}

fn fetching(url: String) -> Project {
    let project = project();
    define(&project, &[url]);
    project
}

fn good_server() -> Server {
    Server::new(|_| answer(200, "", CONTENT))
}

#[test]
fn a_bad_mirror_gives_way_to_the_next_and_the_first_names_the_file() {
    let server = Server::new(|request| match &*request.path {
        "/busy" => answer(503, "", ""),
        "/wrong" => answer(200, "", "something else, and longer"),
        "/good" => answer(200, "", CONTENT),
        _ => answer(404, "", ""),
    });
    let (project, paths) = (project(), ["/caf%C3%A9%201.txt", "/busy", "/wrong", "/good", "/unused"]);
    define(&project, &paths.map(|path| format!("{}{path}", server.address)));
    let report = project.realize(&[]);
    assert_eq!(report.names(), ["café 1.txt"]);
    assert_eq!(report.text("café 1.txt"), CONTENT);
    assert_eq!(server.paths(), paths[..4]);
}

#[test]
fn a_wrong_or_empty_hash_shows_the_real_one() {
    let (project, server) = (project(), good_server());
    for hash in ["0".repeat(64), String::new()] {
        project.define(&format!(r#"default = fetch("pkg", "{}/f", "{hash}")"#, server.address));
        project.refused(1, &[&format!("sha256 = \"{}\"", sha256(CONTENT)), "engine.star:1"]);
    }
    assert_eq!(server.paths().len(), 2);
}

#[test]
fn a_bad_argument_is_a_fault_of_the_definition() {
    fetching("vendor/f.tgz".into()).refused(2, &["engine.star:1", "vendor/f.tgz", "source()"]);
}

#[test]
fn passing_faults_are_tried_again() {
    let server = Server::new(|request| match request.repeats {
        0 => answer(503, "", ""),
        1 => answer(200, "", CONTENT).strip_suffix(b"content").unwrap().to_vec(),
        _ => answer(200, "", CONTENT),
    });
    let project = fetching(format!("{}/f", server.address));
    assert_eq!(project.realize(&[]).text("f"), CONTENT);
    let log = project.engine(&["log", "pkg"]).expect(0).stdout;
    assert!(log.contains("503") && log.contains("broke off"), "{log}");
}

#[test]
fn tries_are_few_and_a_lasting_fault_gets_one() {
    let server = Server::new(|request| answer(request.path[1..].parse().unwrap(), "", ""));
    let project = project();
    define(&project, &[404, 502].map(|status| format!("{}/{status}", server.address)));
    project.refused(1, &["404 Not Found", "502 Bad Gateway (try 4 of 4)"]);
    assert_eq!(server.paths(), ["/404", "/502", "/502", "/502", "/502"]);
}

#[test]
fn a_body_labelled_as_compressed_is_kept_as_it_is() {
    let server = Server::new(|_| answer(200, "Content-Encoding: gzip\r\n", CONTENT));
    assert_eq!(fetching(format!("{}/f", server.address)).realize(&[]).text("f"), CONTENT);
}

#[test]
fn a_login_follows_redirects_on_its_own_server_alone() {
    let storage = good_server();
    let onward = format!("Location: {}/blob\r\n", storage.address);
    let front = Server::new(move |request| match &*request.path {
        "/f" => answer(301, "Location: moved\r\n", ""),
        _ => answer(307, &onward, ""),
    });
    assert_eq!(fetching(format!("http://ann:ses%61me@{}/f", front.host)).realize(&[]).text("f"), CONTENT);
    assert_eq!(front.requests()[1].header("authorization"), Some(LOGIN));
    assert_eq!(storage.requests()[0].header("authorization"), None);
}

#[test]
fn a_redirect_may_not_loop_or_lead_to_a_file() {
    let project = project();
    project.write("local", CONTENT);
    let local = format!("Location: file://{}\r\n", project.path("local").display());
    let server = Server::new(move |request| {
        answer(302, if request.path == "/a" { "Location: /a\r\n" } else { &local }, "")
    });
    define(&project, &["a", "b"].map(|path| format!("{}/{path}", server.address)));
    project.refused(1, &["more than 20 times", "not an http(s) address"]);
}

#[test]
fn logins_are_used_but_never_kept_or_shown() {
    let server = Server::new(|request| match request.header("authorization") {
        Some(LOGIN) => answer(200, "", CONTENT),
        _ => answer(401, "", ""),
    });
    let project = fetching(format!("http://bob:sesame@{}/f", server.host));
    assert!(!project.refused(1, &["401", ".netrc"]).stderr.contains("sesame"));
    define(&project, &[format!("http://ann:sesame@{}/f", server.host)]);
    let keys = project.realize(&[]).field("key");
    let shown = project.sh("$ENGINE show; $ENGINE log pkg");
    assert!(shown.contains(&server.host) && !shown.contains("sesame"), "{shown}");
    assert_eq!(project.sh(r#"grep -rl sesame "$ENGINE_STORE" || true"#), "");

    define(&project, &[format!("{}/f", server.address)]);
    project.write("netrc", "machine 127.0.0.1 login ann password sesame");
    assert_eq!(project.with_store("second").realize(&[]).field("key"), keys);
}

#[test]
fn offline_uses_the_store_and_files_alone() {
    let server = good_server();
    let project = fetching(format!("{}/f", server.address));
    project.engine(&["realize", "--offline"]).expect(1).saying(&["--offline"]);
    project.realize(&[]);
    assert_eq!(project.realize(&["--offline"]).built(), NOTHING);
    project.write("copy", CONTENT);
    define(
        &project,
        &[format!("{}/f", server.address), format!("file://{}", project.path("copy").display())],
    );
    assert_eq!(project.realize(&["--offline"]).text("f"), CONTENT);
    assert_eq!(server.paths().len(), 1);
}

#[test]
fn proxy_variables_are_followed() {
    let server = good_server();
    let project = fetching(format!("{}/f", server.address));
    let proxy = Daemon::proxy(&project);
    let address = format!("http://ann:sesame@{}", proxy.host);
    project.with_variable("http_proxy", &proxy.host).refused(1, &["407"]);
    project
        .with_variable("http_proxy", "gopher://127.0.0.1")
        .engine(&["realize"])
        .saying(&["http_proxy is not"]);
    let cases = [
        ("http_proxy", "", true),
        ("HTTP_PROXY", "example.org", true),
        ("all_proxy", "", true),
        ("https_proxy", "", false),
        ("http_proxy", "example.org, 127.0.0.1", false),
        ("ALL_PROXY", "*", false),
    ];
    for (number, (name, exempt, is_used)) in cases.into_iter().enumerate() {
        let project = project.with_store(&format!("store {number}")).with_variable(name, &address);
        assert_eq!(project.with_variable("NO_PROXY", exempt).realize(&[]).text("f"), CONTENT);
        assert_eq!(server.requests()[number].header("via").is_some(), is_used, "{name}, less {exempt}");
    }
}

#[test]
fn tls_needs_a_known_root_and_works_through_a_proxy() {
    let project = project();
    project.write("f", CONTENT);
    let (server, proxy) = (Daemon::tls(&project), Daemon::proxy(&project));
    define(&project, &[format!("https://{}/f", server.host)]);
    let refusal = project.refused(1, &["certificate", "SSL_CERT_FILE"]);
    assert!(!refusal.stderr.contains("try 2"), "{}", refusal.stderr);
    project.with_variable("SSL_CERT_FILE", "f").engine(&["realize"]).saying(&["holds no certificate"]);

    let trusting = project.with_variable("SSL_CERT_FILE", "root.pem");
    assert_eq!(trusting.realize(&[]).text("f"), CONTENT);
    let proxied =
        trusting.with_store("second").with_variable("https_proxy", format!("ann:sesame@{}", proxy.host));
    assert_eq!(proxied.realize(&[]).text("f"), CONTENT);
    assert!(project.read("proxy.log").contains(&format!("CONNECT {}", server.host)));
}

#[test]
fn ctrl_c_ends_a_stalled_download() {
    let server = Server::stalling(|_| answer(200, "", CONTENT).strip_suffix(b"content").unwrap().to_vec());
    interrupt(&fetching(format!("{}/f", server.address)), &server);
}
