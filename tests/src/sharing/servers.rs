//! nginx and MinIO on loopback, and the suite on each.

use super::{Team, suite, warnings};
use crate::fetching::servers::{Daemon, Request, Server, answer};
use crate::support::{Project, repository, wait_for};

/// Serves `../www` with WebDAV. `listen` follows the port, and `settings` go into the `server` block.
pub fn nginx(project: &Project, listen: &str, settings: &str) -> Daemon {
    let project = project.within("..");
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path spool;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log access.log; {temporary}
           server {{ listen 127.0.0.1:@PORT@ {listen}; root www; dav_methods PUT MKCOL; client_max_body_size 4m; {settings} }} }}"
    );
    let project = project.with_variable("CONFIG", config).with_nginx();
    let script = r#"mkdir -p www; echo "${CONFIG/@PORT@/$PORT}" > nginx.conf
                    if ((EUID == 0)); then echo 'user root;' >> nginx.conf; fi
                    exec nginx -p "$PWD" -e error.log -c nginx.conf"#;
    Daemon::start(&project, script)
}

/// Has the bucket `team`, in the region `eu-west-9`, for the key `ann` with the secret `hush-hush`.
pub fn minio(project: &Project) -> Daemon {
    let mut tools = project.clone();
    (tools.folder, tools.store) =
        (repository().join("tests/minio"), repository().join("target/servers/store"));
    let program = tools.realize(&["--locked", "--no-link"]).path().join("minio");
    let script = r#"mkdir -p ../s3/team
        export MINIO_ROOT_USER=ann MINIO_ROOT_PASSWORD=hush-hush MINIO_SITE_REGION=eu-west-9
        export MINIO_BROWSER=off MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off
        HOME=$PWD/.. exec "$PROGRAM" server --quiet --address 127.0.0.1:$PORT ../s3"#;
    let server = Daemon::start(&project.with_variable("PROGRAM", program), script);
    let ask = r#"exec 3<>/dev/tcp/${HOST/:/\/}; printf 'GET /minio/health/cluster HTTP/1.0\r\nHost: %s\r\n\r\n' $HOST >&3; head -1 <&3"#;
    wait_for(|| project.with_variable("HOST", &server.host).sh(ask).contains("200"));
    server
}

#[test]
fn nginx_with_webdav() {
    let mut team = Team::chain();
    // It makes no folder by itself, so this covers MKCOL.
    let server = nginx(&team, "", "");
    team.cache = format!("http://{}/a cäche", server.host);
    suite::run(&team, || _ = team.sh("find ../www -size +1M -delete"));
}

#[test]
fn minio_as_s3() {
    let project = Project::new();
    let files = project.with_variable("AWS_CONFIG_FILE", project.path("../aws config"));
    let mut team = Team::new(files.with_variable("AWS_SHARED_CREDENTIALS_FILE", project.path("../aws keys")));
    team.write_bytes(
        "../aws keys",
        "\u{feff}[default]\r\naws_access_key_id = ann\r\naws_secret_access_key=hush-hush\r\n",
    );
    team.write("../keys.json", r#"{"Version": 1, "AccessKeyId": "ann", "SecretAccessKey": "hush-hush"}"#);
    team.write("../aws config", "[profile tool]\ns3 =\n  region = no.such\ncredential_process = cat ../keys.json\n[profile sso]\nsso_session = a\n");
    let server = minio(&team);
    // The address has no region, so the server must correct it.
    team.cache = format!("s3://team/a cäche?endpoint=http://{}", server.host);
    suite::run(&team, || _ = team.sh("rm -r ../s3/team/*/v1/objects"));

    let with = |variables: &[(&str, &str)]| {
        variables.iter().fold(team.reader(), |it, (name, value)| it.with_variable(name, value))
    };
    let plain = [
        ("ENGINE_CACHE", "s3://team/a cäche/"),
        ("AWS_ENDPOINT_URL_S3", &format!("http://{}", server.host)),
        ("AWS_PROFILE", "tool"),
    ];
    assert_eq!(with(&plain).realize(&[]).having("downloaded"), ["copy"]);
    team.define("default = write_files('new', {'f': ''})");
    let missing = team.cache.replace("//team", "//other");
    let cases: [(&[(&str, &str)], _, _); 5] = [
        (
            &[("AWS_ACCESS_KEY_ID", "ann"), ("AWS_SECRET_ACCESS_KEY", "hush-wrong")],
            "SignatureDoesNotMatch",
            1,
        ),
        (&[("AWS_PROFILE", "sso")], "export-credentials", 1),
        (&[("AWS_PROFILE", "absent")], "does not exist", 1),
        (&[("ENGINE_CACHE", &missing)], "NoSuchBucket", 1),
        (&[("AWS_SHARED_CREDENTIALS_FILE", "absent")], "no AWS credentials", 1),
    ];
    for (variables, words, count) in cases {
        let machine = with(variables);
        assert_eq!(warnings(&machine.realize(&[])), count, "{words}");
        let said = machine.engine(&["push", "--key", "../secret"]).expect(1).saying(&[words]).stderr;
        assert!(!said.contains("hush") && !said.contains("X-Amz"), "{said}");
    }
}

#[test]
fn s3_gets_the_headers_that_each_request_takes() {
    let team = Team::chain();
    let server = Server::new(|_| answer(404, "", ""));
    let (secret, class) = ("x-amz-server-side-encryption-customer-key", "x-amz-storage-class");
    let headers = format!("headers = {{ {secret} = 'k', {class} = 'STANDARD' }}");
    team.write(
        "../config/engine/config.toml",
        &format!("[[cache]]\nurl = 's3://team?endpoint={}'\n{headers}", server.address),
    );
    let machine =
        team.with_variable("AWS_ACCESS_KEY_ID", "ann").with_variable("AWS_SECRET_ACCESS_KEY", "hush");
    machine.engine(&["push", "--key", "../secret"]).expect(1);
    let is_write = |request: &Request| request.header("content-type").is_some();
    let requests = server.requests();
    assert!(requests.iter().any(is_write) && !requests.iter().all(is_write));
    for request in &requests {
        for (name, wanted) in [(secret, true), (class, is_write(request)), ("content-md5", is_write(request))]
        {
            // The address lists the headers that are signed.
            assert_eq!(
                (request.header(name).is_some(), request.path.contains(name)),
                (wanted, wanted),
                "{name}"
            );
        }
    }
}
