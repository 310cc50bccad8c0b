//! Files over HTTP and HTTPS, and servers that fail.

use std::time::Duration;

use super::Site;
use crate::fetching::servers::{Daemon, Server, answer};
use crate::support::{NOTHING, Project};

const GET: &str = "curl -fsS $SITE/deps/a.txt > $out/got";

#[test]
fn a_file_is_pinned_once_and_the_next_run_has_the_same_key() {
    let site = Site::new();
    site.script("'curl'", GET);
    for flag in ["--locked", "--offline"] {
        site.engine(&["realize", flag]).expect(2).saying(&[
            "engine.lock has no pin for",
            "/deps/a.txt",
            flag,
        ]);
    }
    assert_eq!((site.server.paths().len(), site.path("engine.lock").exists()), (0, false));

    let first = site.realize(&[]);
    assert_eq!(first.text("got"), "one");
    assert!(site.read("engine.lock").contains(&site.sh("sha256sum < ../site/deps/a.txt | cut -c-64")));
    let again = site.realize(&["--locked"]);
    assert_eq!((again.built(), again.field("key")), (NOTHING.map(String::from).into(), first.field("key")));
    site.script("'curl'", &format!("{GET}; curl -fsSI $SITE/deps/a.txt > $out/head"));
    assert!(site.realize(&["--locked", "--offline"]).text("head").contains("Content-Length: 3"));
    site.engine(&["verify"]).expect(0);
    assert_eq!(
        site.engine(&["shell", "--", "bash", "-c", "curl -s $SITE/deps/a.txt"]).expect(0).stdout,
        "one"
    );
    assert_eq!(site.server.paths(), ["/deps/a.txt"]);
}

#[test]
fn other_bytes_than_the_pins_fail_the_stage_even_if_the_script_would_go_on() {
    let site = Site::new();
    site.script("'curl'", &format!("{GET} || true"));
    site.realize(&[]);
    let other = site.with_store("other");
    other.engine(&["realize", "--offline"]).expect(1).saying(&["the store lacks it"]);
    site.write("../site/deps/a.txt", "two");
    other.refused(1, &["a.txt", "engine.lock says", "`engine lock`"]);
    site.sh("mv ../site/deps/a.txt ..");
    other.refused(1, &["is gone from its server"]);
    site.sh("mv ../a.txt ../site/deps");
    site.engine(&["lock", "--locked"]).expect(0);
    assert_eq!(site.realize(&[]).text("got"), "one");
    site.engine(&["lock", "app"]).expect(0);
    assert_eq!(site.realize(&[]).text("got"), "two");
}

#[test]
fn not_found_is_pinned_and_an_address_that_is_not_listed_asks_no_server() {
    let site = Site::new();
    site.script("'curl'", "curl -fs $SITE/deps/b.txt > $out/got || echo fallback > $out/got");
    assert_eq!(site.realize(&[]).text("got"), "fallback");
    site.write("../site/deps/b.txt", "late");
    assert_eq!(site.with_store("other").realize(&[]).text("got"), "fallback");

    site.write("../site/deps-other/a.txt", "other");
    let address = &site.server.address;
    let line = format!(r#"downloads = ["{address}/deps", "{address}/deps-other"]"#);
    site.script("'curl'", "curl -fs --path-as-is $SITE/deps/../deps-other/a.txt > $out/got");
    site.refused(1, &[&format!("{address}/deps-other/a.txt"), &line]);
    site.script("'curl'", "curl -s $SITE/deps-other/a.txt > $out/got");
    for _ in ["built", "reused"] {
        site.refused(0, &["warning: stage `app`: it got a 404", &line]);
    }
    assert_eq!(site.server.paths(), ["/deps/b.txt"]);
}

#[test]
fn a_server_that_fails_pins_nothing_and_ends_the_stage_at_once() {
    let cut_short = || b"HTTP/1.1 200 X\r\nContent-Length: 9\r\n\r\none".to_vec();
    let replies = [(answer(503, "", ""), "503"), (answer(403, "", ""), ".netrc"), (cut_short(), "broke off")];
    for (reply, words) in replies {
        let site = Site::of(Project::new(), Server::new(move |_| reply.clone()));
        site.script("'curl'", &format!("{GET} || true; sleep 1000"));
        site.refused(1, &["/deps/a.txt", words, "nothing is pinned"]);
        assert!(!site.path("engine.lock").exists());
    }
}

#[test]
fn a_script_that_would_not_wait_for_a_slow_server_runs_again() {
    let slow = Server::new(|_| {
        std::thread::sleep(Duration::from_secs(4));
        answer(200, "", "one")
    });
    let site = Site::of(Project::new(), slow);
    site.script("'curl'", "curl -fs --max-time 2 $SITE/deps/a.txt > $out/got || echo fallback > $out/got");
    for store in ["first", "with the pin"] {
        assert_eq!(site.with_store(store).realize(&[]).text("got"), "one");
    }
}

#[test]
fn logins_and_headers_stay_on_their_own_side() {
    let server = Server::new(|request| match (request.path.as_str(), request.header("authorization")) {
        ("/deps/a.txt", Some("Basic YW5uOnNlc2FtZQ==")) => answer(302, "Location: /signed?t=sesame\r\n", ""),
        ("/signed?t=sesame", _) => answer(200, "X-Token: sesame\r\n", "one"),
        _ => answer(401, "", ""),
    });
    let site = Site::of(Project::new(), server);
    site.write("../netrc", "machine 127.0.0.1 login ann password sesame");
    let script = "curl -fsSi -u a:b -H 'X-Leak: 1' $SITE/deps/a.txt > $out/got; env >> $out/got
                  curl -s -d x -w '%{http_code}' $SITE/deps/a.txt > $out/post";
    site.script("'curl'", script);
    let report = site.with_variable("NETRC", site.path("../netrc")).realize(&["-v"]);
    assert!(report.text("got").contains("\r\n\r\none"));
    assert_eq!(report.text("post"), "405");
    for text in [report.text("got"), report.stderr, site.read("engine.lock")] {
        assert!(!text.contains("sesame"), "{text}");
    }
    assert!(site.server.requests().iter().all(|it| it.header("x-leak").is_none()));
    assert_eq!(site.server.requests().len(), 2);
}

#[test]
fn each_usual_client_gets_https_from_the_users_mirror_through_their_proxy() {
    let project = Project::new();
    let (tls, proxy) = (Daemon::tls(&project), Daemon::proxy(&project));
    project.sh("seq 3000000 > large");
    let mirrors = format!("[mirrors]\n'https://deps.invalid/files' = 'https://{}/'\n", tls.host);
    project.write("../config/engine/config.toml", &mirrors);
    project.define(
        r#"
        tools = [pinned_tools("python", pypi = ["requests"]), host_tools("curl", "wget", "cmake")]
        default = derivation("app", tools = tools, downloads = ["https://deps.invalid"], script = """
            cd $out; url=https://deps.invalid/files/large
            curl -fsS -o curl $url; wget -q -O wget $url
            python3 -c "import urllib.request as it; it.urlretrieve('$url', 'urllib')"
            python3 -c "import requests; open('requests', 'wb').write(requests.get('$url').content)"
            echo "file(DOWNLOAD $url $out/cmake TLS_VERIFY ON)" > /tmp/get; cmake -P /tmp/get
        """)
        "#,
    );
    project.engine(&["lock"]).expect(0);
    project.refused(1, &["certificate"]);
    let user = project.with_variable("SSL_CERT_FILE", project.path("root.pem"));
    user.with_variable("https_proxy", format!("http://ann:sesame@{}", proxy.host)).realize(&[]);
    project.sh(
        "for it in curl wget urllib requests cmake; do cmp large result/$it; done; grep CONNECT proxy.log",
    );
    assert!(!project.read("engine.lock").contains("127.0.0.1"));
}

#[test]
fn a_bad_prefix_is_refused_where_it_is_written() {
    for (arguments, words) in [
        ("downloads = ['example.org']", "not an http or https address"),
        ("downloads = ['https://me:pw@example.org']", ".netrc"),
        ("downloads = [], network = True, output_hash = ''", "both"),
    ] {
        Project::defined(&format!("default = derivation('a', '', {arguments})"))
            .refused(2, &[words, "engine.star:1"]);
    }
}
