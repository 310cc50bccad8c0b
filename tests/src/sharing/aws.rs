//! S3 as people set it up. MinIO is the server and the token service; stand-ins give its credentials out in the other ways.

use super::servers::minio;
use super::{Team, warnings};
use crate::fetching::servers::{Server, answer};
use crate::support::Project;

const KEYS: &str = r#"{"AccessKeyId": "ann", "SecretAccessKey": "hush-hush", "Token": ""}"#;
const ROLE: &str = "arn:aws:iam::123456789012:role/builder";

fn with(project: &Project, variables: &[(&str, &str)]) -> Project {
    variables.iter().fold(project.clone(), |it, (name, value)| it.with_variable(name, value))
}

#[test]
fn each_source_of_credentials_serves_or_is_named() {
    let mut team = Team::chain();
    let server = minio(&team);
    let s3 = format!("http://{}", server.host);
    let stand_in = Server::new(|request| {
        match (&*request.path, request.header("x-aws-ec2-metadata-token")) {
            ("/web", _)
                if request.body.contains("WebIdentityToken=a%2Bb")
                    && request.body.contains("role%2Fbuilder") =>
            {
                answer(
                    200,
                    "",
                    "<AccessKeyId>ann</AccessKeyId><SecretAccessKey>hush-hush</SecretAccessKey><SessionToken></SessionToken>",
                )
            }
            ("/task", _) if request.header("authorization") == Some("a+b") => answer(200, "", KEYS),
            ("/latest/api/token", _) => answer(200, "", "pass"),
            ("/latest/meta-data/iam/security-credentials/", Some("pass")) => answer(200, "", "builder"),
            ("/latest/meta-data/iam/security-credentials/builder", Some("pass")) => answer(200, "", KEYS),
            _ => answer(403, "", "<Code>AccessDenied</Code>"),
        }
    });
    let near = &stand_in.address;
    team.write("../token", "a+b\r\n");
    let profile =
        |name: &str, lines: &str| format!("[profile {name}]\nregion = eu-west-9\nservices = own\n{lines}\n");
    let role = |name: &str, lines: &str| profile(name, &format!("role_arn = {ROLE}\n{lines}"));
    let config = [
        format!(
            "[default]\nservices = own\n[services own]\ns3 =\n  endpoint_url = {s3}\nsts =\n  endpoint_url = {s3}\n"
        ),
        profile("keys", "aws_access_key_id = ann\naws_secret_access_key = hush-hush"),
        profile("wrong", "aws_access_key_id = ann\naws_secret_access_key = hush-wrong"),
        role("role", "source_profile = keys"),
        role("refused", "source_profile = wrong"),
        role(
            "instance",
            &format!("credential_source = Ec2InstanceMetadata\nec2_metadata_service_endpoint = {near}"),
        ),
        role("web", "web_identity_token_file = ../token"),
        role("circle", "source_profile = circle"),
        role("bare", ""),
    ];
    team.write("../aws", &config.concat());
    team.cache = "s3://team/c".into();
    let machine = |project: &Project, variables: &[(&str, &str)]| {
        with(&project.with_variable("AWS_CONFIG_FILE", "../aws"), variables)
    };
    machine(&team.writer(), &[("AWS_PROFILE", "role")]).engine(&["push"]).expect(0);

    let (web, task) = (format!("{near}/web"), format!("{near}/task"));
    let (identity, task) =
        (("AWS_WEB_IDENTITY_TOKEN_FILE", "../token"), ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*task));
    let good: [&[(&str, &str)]; 6] = [
        &[("AWS_PROFILE", "role")],
        &[("AWS_PROFILE", "instance")],
        &[("AWS_PROFILE", "web"), ("AWS_ENDPOINT_URL_STS", &web)],
        &[identity, ("AWS_ROLE_ARN", ROLE), ("AWS_ENDPOINT_URL_STS", &web)],
        &[task, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "../token")],
        &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", near)],
    ];
    for variables in good {
        let report = machine(&team.reader(), variables).realize(&[]);
        assert_eq!(
            (report.having("downloaded").len(), warnings(&report)),
            (2, 0),
            "{variables:?}: {}",
            report.stderr
        );
    }
    let bad: [(&[(&str, &str)], _); 7] = [
        (&[("AWS_PROFILE", "refused")], "STS answered 403"),
        (&[("AWS_PROFILE", "circle")], "leads back to itself"),
        (&[("AWS_PROFILE", "bare")], "no credentials to assume it with"),
        (&[identity], "AWS_ROLE_ARN is not"),
        (&[identity, ("AWS_ROLE_ARN", "other"), ("AWS_ENDPOINT_URL_STS", &web)], "AccessDenied"),
        (&[task], "the container's AWS credentials"),
        (&[], "may be refusing to let you read"),
    ];
    for (variables, words) in bad {
        let report = machine(&team.reader(), variables).realize(&[]);
        assert!(
            warnings(&report) == 1 && report.stderr.contains(words) && !report.stderr.contains("hush"),
            "{words}: {}",
            report.stderr
        );
    }
}

/// The proxy sees the whole address, so no name has to be looked up.
#[test]
fn the_bucket_can_go_in_the_servers_name() {
    let team = Team::chain();
    team.write("../aws", "[profile hosted]\ns3 =\n    addressing_style = virtual\n");
    for (query, start) in [
        ("", "http://s3.localhost/team/"),
        ("&style=virtual", "http://team.s3.localhost/v1/"),
        ("&profile=hosted", "http://team.s3.localhost/v1/"),
        ("&profile=hosted&style=path", "http://s3.localhost/team/"),
    ] {
        let proxy = Server::new(|_| answer(404, "", ""));
        let cache = format!("s3://team?endpoint=http://s3.localhost{query}");
        let variables = [
            ("http_proxy", &*proxy.address),
            ("no_proxy", "none"),
            ("AWS_CONFIG_FILE", "../aws"),
            ("ENGINE_CACHE", &cache),
        ];
        with(&team.reader(), &variables).realize(&[]);
        assert!(proxy.paths()[0].starts_with(start), "{:?}", proxy.paths());
    }
}

#[test]
fn a_faulty_region_is_shown() {
    let project = Team::chain().reader();
    project.write("../aws", "[default]\nregion = eu-west-1 # ours\n");
    let variables =
        [("AWS_CONFIG_FILE", "../aws"), ("ENGINE_CACHE", "s3://team?endpoint=http://127.0.0.1:9")];
    with(&project, &variables).engine(&["realize"]).expect(2).saying(&["eu-west-1 # ours", "AWS profile"]);
}

#[test]
fn a_reader_who_may_not_list_the_bucket_gets_no_warning() {
    let team = Team::chain();
    let server = Server::new(|request| match request.path.starts_with("/team/v1/probe") {
        true => answer(200, "", ""),
        false => answer(403, "", "<Code>AccessDenied</Code>"),
    });
    let report = team
        .reader()
        .with_variable("ENGINE_CACHE", format!("s3://team?endpoint={}", server.address))
        .realize(&[]);
    assert_eq!((warnings(&report), report.built().len()), (0, 2), "{}", report.stderr);
}
