//! What a failed request means to the user, and whether another try may help.

use std::error::Error;
use std::io;
use std::time::Duration;

use engine_base::{Cause, Problem, problem};
use reqwest::StatusCode;

use super::address;
use super::retry::Fault;

pub(super) fn diagnose(error: &(dyn Error + 'static), timeout: Duration) -> Fault {
    let causes: Vec<_> = std::iter::successors(Some(error), |cause| {
        // `io::Error::source` skips the error that it wraps.
        match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => (*cause).source(),
        }
    })
    .collect();
    let root = causes.last().map(|cause| address::scrub(&cause.to_string())).unwrap_or_default();
    let http = causes.iter().find_map(|cause| cause.downcast_ref::<reqwest::Error>());
    match causes.iter().find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            let hint =
                "if a private authority signed the server's certificate, name its root in SSL_CERT_FILE";
            return Fault::Lasting(problem!("{root}").hint(hint));
        }
        Some(_) => return Fault::Lasting(problem!("TLS failed: {root}")),
        None => {}
    }
    if http.is_some_and(reqwest::Error::is_connect) {
        let problem = problem!("cannot connect: {root}")
            .hint("check the address, the network, and the variables http_proxy, https_proxy and no_proxy");
        let unknown_host = http.is_some_and(reqwest::Error::is_dns) && !root.contains("Temporary");
        let lasting = unknown_host || root.contains("authentication");
        return if lasting { Fault::Lasting(problem) } else { Fault::Passing(problem, None) };
    }
    if http.is_some_and(reqwest::Error::is_timeout) {
        let seconds = timeout.as_secs_f64();
        return Fault::Passing(problem!("the server sent nothing for {seconds} s"), None);
    }
    Fault::Passing(problem!("the transfer broke off: {root}"), None)
}

pub(super) fn refusal(status: StatusCode, retry_after: Option<u64>) -> Fault {
    let problem =
        Problem { cause: Some(Cause::Status(status.as_u16())), ..problem!("the server answered {status}") };
    match status.as_u16() {
        401 | 403 => Fault::Lasting(problem.hint("if the server needs a login, put it in ~/.netrc")),
        407 => Fault::Lasting(problem.hint("give the proxy's login as http://USER:PASSWORD@HOST:PORT")),
        408 | 425 | 429 | 500 | 502..=504 | 520..=524 => {
            Fault::Passing(problem, retry_after.map(Duration::from_secs))
        }
        _ => Fault::Lasting(problem),
    }
}
