//! What a failed request means to the user, and whether another try may help.

use std::error::Error;
use std::io;
use std::time::Duration;

use engine_base::{Cause, Problem, problem};
use reqwest::header::RETRY_AFTER;

use super::retry::Fault;
use super::{Reply, address};

/// `may_come_up` says whether a server that refuses the connection is worth waiting for.
pub(super) fn diagnose(error: reqwest::Error, may_come_up: bool) -> Fault {
    let error = error.without_url();
    let causes: Vec<_> = std::iter::successors(Some(&error as &(dyn Error + 'static)), |cause| {
        // `io::Error::source` skips the error that it wraps.
        match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => (*cause).source(),
        }
    })
    .collect();
    let root = causes.last().map(|cause| address::scrub(&cause.to_string())).unwrap_or_default();
    match causes.iter().find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            let hint =
                "if a private authority signed the server's certificate, name its root in SSL_CERT_FILE";
            return Fault::Lasting(problem!("{root}").hint(hint));
        }
        Some(_) => return Fault::Lasting(problem!("TLS failed: {root}")),
        None => {}
    }
    if error.is_connect() {
        let problem = problem!("cannot connect: {root}")
            .hint("check the address, the network, and the variables http_proxy, https_proxy and no_proxy");
        let unknown_host = error.is_dns() && !root.contains("Temporary");
        let mut kinds = causes.iter().filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
        let is_down = !may_come_up && kinds.any(|kind| kind == io::ErrorKind::ConnectionRefused);
        let lasting = unknown_host || is_down || root.contains("authentication");
        return if lasting { Fault::Lasting(problem) } else { Fault::Passing(problem, None) };
    }
    Fault::Passing(problem!("the transfer broke off: {root}"), None)
}

impl Reply<'_> {
    /// For a status that the caller did not want.
    pub fn refusal(&self) -> Fault {
        // A date, which is the header's other form, gets a short wait: clocks differ too much to go by it.
        let (status, wait) = (self.status, self.header(RETRY_AFTER).map(|time| time.parse().unwrap_or(2)));
        let problem = Problem {
            cause: Some(Cause::Status(status.as_u16())),
            ..problem!("the server answered {status}")
        };
        match status.as_u16() {
            401 | 403 => Fault::Lasting(problem.hint("if the server needs a login, put it in ~/.netrc")),
            407 => Fault::Lasting(problem.hint("give the proxy's login as http://USER:PASSWORD@HOST:PORT")),
            408 | 425 | 429 | 500 | 502..=504 | 520..=524 => {
                Fault::Passing(problem, wait.map(Duration::from_secs))
            }
            _ => Fault::Lasting(problem),
        }
    }
}
