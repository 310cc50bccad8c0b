//! Web servers that want a login or misbehave. nginx plays each part that it can, and a stand-in the rest.

use std::io::Write;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::servers::nginx;
use super::{Team, warnings};
use crate::fetching::servers::{Daemon, Server, answer, file};
use crate::support::Project;

fn team() -> Team {
    Team::new(Project::defined(
        "default = derivation('a', script = 'head -c 200000 /dev/urandom > $out/big; echo right > $out/f')",
    ))
}

fn configure(team: &Team, settings: &str) {
    team.write("../config/engine/config.toml", &format!("[[cache]]\nurl = '{}'\n{settings}\n", team.cache));
}

/// A build costs one warning, a push fails, and neither shows a credential.
#[track_caller]
fn fails(machine: &Project, words: &str) {
    let report = machine.realize(&["--push", "--key", "../secret"]);
    assert_eq!(
        (report.text("f"), report.built().len(), warnings(&report)),
        ("right".into(), 1, 1),
        "{}",
        report.stderr
    );
    let push = machine.engine(&["push", "--key", "../secret"]).expect(1).saying(&[words]);
    assert!(
        report.stderr.contains(words) && !(report.stderr + &push.stderr).contains("hush"),
        "{}",
        push.stderr
    );
}

#[track_caller]
fn hits(machine: &Project) {
    let report = machine.realize(&[]);
    assert_eq!((report.built().len(), warnings(&report)), (0, 0), "{}", report.stderr);
}

#[test]
fn a_server_that_is_full_read_only_nonsensical_or_down() {
    let mut team = team();
    let server = nginx(
        &team,
        "",
        "create_full_put_path on;
        location /full { if ($request_method = PUT) { return 507; } }
        location /static { dav_methods off; }
        location /small { client_max_body_size 1k; }
        location /page { default_type text/html; return 200 '<html>Sign in</html>'; }
        location /loop { return 307 $uri; }
        location /headless { if ($request_method = HEAD) { return 405; } }
        location ~ ^/moved(.*) { return 302 /headless$1; }",
    );
    for (path, words) in [
        ("full", "is full"),
        ("static", "takes PUT"),
        ("small", "3 MiB"),
        ("page", "web page"),
        ("loop", "redirects"),
    ] {
        team.cache = format!("http://ann:hush@{}/{path}?token=hush", server.host);
        fails(&team.reader(), words);
    }
    team.cache = format!("http://{}/moved", server.host);
    team.push();
    team.push().saying(&["has it"]);
    hits(&team.reader());
    drop(server);
    fails(&team.reader(), "cannot connect");
}

#[test]
fn a_silent_or_dripping_server_is_asked_once() {
    let mut team = team();
    let silent = Server::stalling(|_| Vec::new());
    team.cache = silent.address.clone();
    configure(&team, "timeout = 1");
    fails(&team.reader(), "sent nothing");
    assert_eq!(silent.requests().len(), 2);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    team.cache = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = std::io::Read::read(&mut stream, &mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n");
            while stream.write_all(b".").is_ok() {
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        }
    });
    configure(&team, "timeout = 1");
    fails(&team.reader(), "slow");
}

#[test]
fn a_passing_fault_costs_nothing_and_a_redirect_takes_no_credential_along() {
    let mut team = team();
    team.push();
    let (folder, asked) = (std::path::PathBuf::from(&team.cache), AtomicUsize::new(0));
    let files = Server::new(move |request| match asked.fetch_add(1, Ordering::Relaxed) {
        0 => answer(503, "Retry-After: 0\r\n", ""),
        1 => b"not HTTP".to_vec(),
        _ => file(&folder, request),
    });
    let to = files.address.clone();
    let front = Server::new(move |request| answer(307, &format!("Location: {to}{}\r\n", request.path), ""));
    team.cache = front.address.clone();
    configure(&team, "headers = { X-Team = 'hush' }");
    hits(&team.reader().with_variable("ENGINE_CACHE_TOKEN", "hush"));
    let first = &front.requests()[0];
    assert_eq!(
        ["authorization", "x-team", "cache-control"].map(|it| first.header(it)),
        ["Bearer hush", "hush", "no-cache"].map(Some)
    );
    assert!(files.requests().iter().all(|it| it.header("authorization").or(it.header("x-team")).is_none()));

    let huge = Server::new(|_| answer(200, "", vec![7; 8 << 20]));
    let report = team.reader().with_variable("ENGINE_CACHE", &huge.address).realize(&[]);
    assert!(warnings(&report) == 1 && report.stderr.contains("damaged"), "{}", report.stderr);
}

#[test]
fn tls_with_a_client_certificate_and_a_login() {
    let mut team = team();
    drop(Daemon::tls(&team.within("..")));
    team.write("../users", "ann:{PLAIN}hush/1\n");
    let server = nginx(&team, "ssl", "create_full_put_path on; auth_basic cache; auth_basic_user_file users;
        ssl_certificate server.pem; ssl_certificate_key server.key; ssl_client_certificate root.pem; ssl_verify_client on;");
    team.cache = format!("https://ann:hush%2F1@{}", server.host);
    fails(&team.reader(), "certificate");
    let tls =
        "roots = '../../root.pem'\nclient_certificate = '../../server.pem'\nclient_key = '../../server.key'";
    configure(&team, tls);
    team.push();

    team.cache = format!("https://{}", server.host);
    configure(&team, tls);
    team.write("../netrc", "machine 127.0.0.1 login ann password hush/1\n");
    hits(&team.reader().with_variable("NETRC", "../netrc"));
    team.write("../netrc", "machine 127.0.0.1 login ann password hush/2\n");
    fails(&team.reader().with_variable("NETRC", "../netrc"), "401");
}
