//! The user's conda settings: mirrors, credentials, proxies and certificates.

use super::channel::{Channel, PLATFORM};
use crate::fetching::servers::{Daemon, Server, answer, file};

#[test]
fn each_way_to_name_a_mirror_gives_the_same_lock() {
    let channel = Channel::new();
    let (project, good) = (&channel.project, &channel.server.address);
    let empty = Server::new(|_| answer(404, "", ""));
    let (bad, folder) = (&empty.address, channel.folder.display());
    channel.define(&["greet"]);
    project.engine(&["lock"]).expect(0);
    let lock = channel.lock();
    for setting in [
        format!("custom_channels:\r\n  conda-forge: {good}/"),
        format!("mirrored_channels:\n  conda-forge: [{bad}/conda-forge, {good}/conda-forge]"),
        format!("channels: [defaults, 'file://{folder}/conda-forge/']"),
    ] {
        channel.configure(&format!("\u{feff}channel_alias: {bad}\n{setting}"));
        project.sh("rm engine.lock");
        project.engine(&["lock"]).expect(0);
        assert_eq!(channel.lock(), lock, "{setting}");
    }
    channel.configure(&format!("channel_alias: {bad}"));
    project.engine(&["lock"]).expect(1).saying(&[bad, "404"]);
    project.with_variable("CONDA_CHANNEL_ALIAS", good).engine(&["lock"]).expect(0);
    project.write("../named", &format!("channel_alias: {good}"));
    project.with_variable("CONDARC", "../named").engine(&["lock"]).expect(0);

    channel.configure("ssl_verify: true\nchannel_alias: [secret");
    assert!(!project.engine(&["lock"]).expect(2).saying(&[".condarc:"]).stderr.contains("secret"));
    channel.configure("channel_alias: me:secret@nowhere");
    assert!(!project.engine(&["lock"]).expect(2).saying(&["channel_alias"]).stderr.contains("secret"));
}

#[test]
fn credentials_are_sent_and_never_kept() {
    let channel = Channel::new();
    let folder = channel.folder.clone();
    let private = Server::new(move |request| {
        let mut request = request.clone();
        match request.path.strip_prefix("/t/sesame") {
            Some(path) => request.path = path.to_owned(),
            // `ann:sesame`
            None if request.header("authorization") == Some("Basic YW5uOnNlc2FtZQ==") => {}
            None => return answer(401, "", ""),
        }
        file(&folder, &request)
    });
    let host = &private.host;
    channel.define(&["greet"]);
    let project = channel.project.with_variable("WORD", "sesame");
    for alias in [format!("ann:sesame-wrong@{host}"), format!("{host}/t/wrong-sesame")] {
        channel.configure(&format!("channel_alias: http://{alias}"));
        assert!(!project.engine(&["realize", "-v"]).expect(1).saying(&["401"]).stderr.contains("sesame"));
    }
    let mut keys = Vec::new();
    for (store, alias) in
        [("a", format!("ann:${{WORD}}@{host}")), ("b", format!("{host}/t/$WORD")), ("c", host.clone())]
    {
        channel.configure(&format!("channel_alias: http://{alias}"));
        if store == "c" {
            project.write("../home/.netrc", "machine 127.0.0.1 login ann password sesame");
        }
        let project = project.with_store(store);
        let report = project.realize(&["-v"]);
        assert!(!report.stderr.contains("sesame"));
        assert_eq!(project.sh(r#"grep -rl sesame engine.lock "$ENGINE_STORE/records" || true"#), "");
        keys.push(report.field("key"));
    }
    assert!(keys.iter().all(|key| *key == keys[0]));
}

#[test]
fn a_proxy_is_used() {
    let channel = Channel::new();
    let proxy = Daemon::proxy(&channel.project);
    let address = &channel.server.address;
    channel.configure(&format!(
        "channel_alias: {address}\nproxy_servers:\n  http: http://ann:sesame@{}",
        proxy.host
    ));
    channel.define(&["greet"]);
    assert_eq!(channel.said(&[]), "hello 1.0");
    assert!(channel.project.read("proxy.log").contains("greet-1.0-0.conda"));
}

#[test]
fn certificates_are_checked_and_shown() {
    let channel = Channel::new();
    let project = &channel.project;
    let server = Daemon::tls_for_known_clients(&project.within("../served"));
    channel.define(&["greet"]);
    let with = |settings: &str| {
        channel.configure(&format!("channel_alias: https://{}\n{settings}", server.host));
        project.engine(&["lock"])
    };
    let client = "client_ssl_cert: ../served/server.pem\nclient_ssl_cert_key: ../served/server.key";
    with(client).expect(1).saying(&["certificate"]);
    with("ssl_verify: ../served/root.pem").expect(1);
    with(&format!("{client}\nssl_verify: ../served/root.pem")).expect(0);
    with(&format!("{client}\nssl_verify: false")).expect(0);
}

#[test]
fn a_listing_may_keep_its_packages_elsewhere() {
    let channel = Channel::new();
    channel.define(&["greet"]);
    channel.project.engine(&["lock"]).expect(0);
    let (folder, far) = (channel.folder.join("conda-forge").join(PLATFORM), channel.folder.join("far"));
    std::fs::rename(&folder, &far).unwrap();
    std::fs::create_dir(&folder).unwrap();
    let list =
        |info: &str| std::fs::write(folder.join("repodata.json"), format!(r#"{{"info": {info}}}"#)).unwrap();
    list("{}");
    channel.project.refused(1, &["404"]);
    for (store, base) in [("a", "../../far/".to_owned()), ("b", format!("{}/far", channel.server.address))] {
        list(&format!(r#"{{"base_url": "{base}"}}"#));
        let before = channel.requests_for("repodata.json.zst");
        assert_eq!(channel.project.with_store(store).realize(&["--locked"]).text("said"), "hello 1.0");
        assert_eq!(channel.requests_for("repodata.json.zst"), before + 1);
    }
}

#[test]
fn an_empty_listing_is_not_an_error_page() {
    let channel = Channel::new();
    channel.define(&["greet"]);
    for (listing, status, words) in [
        ("", 2, "has no package"),
        ("{}", 2, "has no package"),
        (r#"{"error": "log in"}"#, 1, "not a list of packages"),
    ] {
        std::fs::write(channel.folder.join(format!("conda-forge/{PLATFORM}/repodata.json")), listing)
            .unwrap();
        channel.project.engine(&["lock"]).expect(status).saying(&[words]);
    }
}
