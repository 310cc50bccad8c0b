//! Choosing versions that work together. The answer depends on the channel, and not on this machine.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use engine_base::{Problem, problem};
use engine_sandbox::layout::EMULATOR;
use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, PackageName, ParseMatchSpecOptions, RepoDataRecord, Version,
};
use rattler_solve::{CancellationToken, SolveError, SolverImpl, SolverTask, resolvo};

use super::base::UTILITIES;
use super::condarc::CHANNEL;
use super::cross;
use super::listing::Listing;
use crate::model::{Package, PinnedTools, Platform, Warning};
use crate::tools::pinned::Installer;
use crate::tools::pinned::lock::Entry;

/// The versions of conda-forge's sysroot that can run tools. The first that will do is taken.
const GLIBC: [&str; 3] = ["2.28", "2.34", "2.39"];
const LINUX: &str = "4.18";
/// conda's own variable for the version of the GPU's driver. If it is empty, there is none.
const OVERRIDE: &str = "CONDA_OVERRIDE_CUDA";
/// A driver runs what was built for any earlier CUDA, but a package may still set an upper limit.
const DRIVERS: [&str; 4] = ["99", "13.99", "12.99", "11.99"];
const TIME_LIMIT: Duration = Duration::from_secs(300);
const MOST_LINES: usize = 30;

pub(super) fn parse(text: &str) -> Result<MatchSpec> {
    let bad = |why: &dyn std::fmt::Display| problem!("`{text}` is not a conda package: {why}");
    let plain = text.strip_prefix(CHANNEL).and_then(|rest| rest.strip_prefix("::")).unwrap_or(text);
    let spec = MatchSpec::from_str(plain, ParseMatchSpecOptions::lenient())
        .map_err(|error| bad(&error).hint("write a name, as `cmake`, `gxx=13` or `python>=3.11,<3.13`"))?;
    if spec.channel.is_some() || spec.url.is_some() {
        bail!(bad(&"it names a channel or a file").hint(format!("pinned tools come from {CHANNEL} alone")));
    }
    Ok(spec)
}

pub fn names(wanted: &[String]) -> Result<Vec<String>> {
    let specs = wanted.iter().map(|text| parse(text)).collect::<Result<Vec<_>>>()?;
    Ok(specs.iter().filter_map(|spec| Some(spec.name.as_exact()?.as_normalized().to_owned())).collect())
}

/// Fills in the conda packages of `entry`, and keeps those in `kept` where it can. It takes listings that were
/// fetched after `since`.
pub(in super::super) fn solve(
    installer: &Installer,
    tools: &PinnedTools,
    kept: &Entry,
    since: SystemTime,
    entry: &mut Entry,
) -> Result<()> {
    let began = SystemTime::now();
    let load = |since| {
        let platforms =
            [tools.platform].into_iter().chain(tools.platform.is_foreign().then_some(Platform::HOST));
        platforms.map(|it| Listing::load(installer, &tools.name, it, since)).collect::<Result<Vec<_>>>()
    };
    let listings = load(since)?;
    let is_old = listings.iter().any(|it| it.is_older_than(began));
    match solve_with(installer, &listings, tools, kept, entry) {
        // What is asked for may have been published since.
        Err(_) if is_old && !installer.offline && !installer.cancel.is_set() => {
            solve_with(installer, &load(began)?, tools, kept, entry)
        }
        outcome => outcome,
    }
}

/// The listings are that of the toolchain's platform, and then this machine's if that is another. The utilities are
/// solved apart, so that they neither restrict a toolchain's libraries nor add headers to it.
fn solve_with(
    installer: &Installer,
    listings: &[Listing],
    tools: &PinnedTools,
    kept: &Entry,
    entry: &mut Entry,
) -> Result<()> {
    let sysroot = |listing: &Listing| format!("sysroot_{}", listing.platform.subdir());
    let (wanted, mut versions) = (cross::split(tools)?, Vec::new());
    let parts =
        [(&wanted.own, &kept.conda, &mut entry.conda), (&wanted.native, &kept.native, &mut entry.native)];
    for (listing, (wanted, kept, chosen)) in listings.iter().zip(parts) {
        let task = Task::new(*installer, listing, format!("the conda packages of `{}`", tools.name), wanted)?;
        let (glibc, packages) =
            first_that_works(&GLIBC, |glibc| Ok((glibc, task.run_with_cuda(glibc, kept)?)))?;
        task.warn_of_cpu_builds(&tools.name, &packages);
        *chosen = packages;
        // The emulator names a sysroot, but finds the stage's own C library.
        chosen.retain(|it| tools.name != EMULATOR || !it.file.starts_with("noarch/"));
        // What is compiled against a newer sysroot must run too.
        versions.push(glibc.to_owned());
        versions
            .extend(chosen.iter().filter(|it| it.name == sysroot(&listings[0])).map(|it| it.version.clone()));
    }
    let glibc = versions.into_iter().max_by_key(|it| it.parse::<Version>().ok()).unwrap_or_default();

    entry.base.clear();
    for listing in listings {
        let utilities = UTILITIES.iter().filter(|_| !listing.platform.is_foreign());
        let mut wanted: Vec<_> = utilities.map(|name| (*name).to_owned()).collect();
        wanted.extend(["libstdcxx".to_owned(), format!("{}={glibc}", sysroot(listing))]);
        let about = "the shell and utilities that come with conda packages".to_owned();
        entry.base.extend(Task::new(*installer, listing, about, &wanted)?.run(&glibc, None, &kept.base)?);
    }
    // The sysroot needs these only to compile.
    entry.base.retain(|it| !it.name.starts_with("kernel-headers_") && it.name != "tzdata");
    Ok(())
}

/// If no version does, the error is that of the first.
fn first_that_works<'v, T>(versions: &[&'v str], attempt: impl Fn(&'v str) -> Result<T>) -> Result<T> {
    attempt(versions[0]).or_else(|error| versions[1..].iter().find_map(|it| attempt(it).ok()).ok_or(error))
}

struct Task<'a> {
    installer: Installer<'a>,
    platform: Platform,
    about: String,
    specs: Vec<MatchSpec>,
    candidates: Vec<RepoDataRecord>,
}

impl<'a> Task<'a> {
    fn new(installer: Installer<'a>, listing: &Listing, about: String, wanted: &[String]) -> Result<Self> {
        let specs = wanted.iter().map(|text| parse(text)).collect::<Result<Vec<_>>>()?;
        let names = names(wanted)?;
        if let Some(name) = names.iter().find(|name| !listing.has(name)) {
            let mut known: Vec<_> = listing.names().filter(|it| it.len().abs_diff(name.len()) < 4).collect();
            known.sort();
            let platform = listing.platform.subdir();
            let problem = problem!("cannot pin {about}: {CHANNEL} has no package `{name}` for {platform}");
            let mut problem = problem.suggest(name, known).misuse();
            problem.hints.extend(listing.platform.is_foreign().then(|| {
                format!(
                    "if the build only runs it, take this machine's: \"{name}[subdir={}]\"",
                    Platform::HOST.subdir()
                )
            }));
            bail!(problem);
        }
        let candidates = listing.candidates(names)?;
        Ok(Self { installer, platform: listing.platform, about, specs, candidates })
    }

    /// conda offers builds for CUDA only where there is a driver, and a build needs none. So one is taken to be
    /// there if the packages hold CUDA anyway, or cannot do without.
    fn run_with_cuda(&self, glibc: &str, kept: &[Package]) -> Result<Vec<Package>> {
        if let Some((_, version)) = self.installer.host.variables().find(|(name, _)| *name == OVERRIDE) {
            let text = version.to_string_lossy();
            if text.is_empty() {
                return self.run(glibc, None, kept);
            }
            if !text.starts_with(char::is_numeric) || text.parse::<Version>().is_err() {
                let problem = problem!("{OVERRIDE} is {text:?}, which is not a version");
                bail!(problem.hint("write one such as 12.9").misuse());
            }
            return self.run(glibc, Some(&text), kept);
        }
        let plain = self.run(glibc, None, kept);
        if !self.candidates.iter().any(needs_cuda) {
            return plain;
        }
        let Ok(plain) = plain else {
            // With a driver, the error tells what else is in the way.
            return first_that_works(&DRIVERS, |driver| self.run(glibc, Some(driver), kept));
        };
        match plain.iter().find(|it| it.name == "cuda-version") {
            Some(cuda) => self.run(glibc, Some(&cuda.version), kept),
            None => Ok(plain),
        }
    }

    /// For each package that was asked for with no word on its build.
    fn warn_of_cpu_builds(&self, toolchain: &str, chosen: &[Package]) {
        if self.installer.host.variables().any(|(name, value)| name == OVERRIDE && value.is_empty()) {
            return;
        }
        let is_chosen = |record: &&RepoDataRecord| chosen.contains(&package(record));
        let names =
            self.specs.iter().filter(|spec| spec.build.is_none()).filter_map(|spec| spec.name.as_exact());
        for name in names {
            let builds = || self.candidates.iter().filter(|it| it.package_record.name == *name);
            let with_cuda = builds().filter(|it| needs_cuda(it)).map(|it| &it.package_record.version).max();
            if let Some(version) = with_cuda.filter(|_| !builds().filter(is_chosen).any(needs_cuda)) {
                let (name, version) = (name.as_normalized(), version.to_string());
                self.installer.events.warn(Warning::CpuBuild { toolchain, name, version });
            }
        }
    }

    fn run(&self, glibc: &str, cuda: Option<&str>, kept: &[Package]) -> Result<Vec<Package>> {
        self.installer.cancel.check()?;
        let is_kept = |record: &&RepoDataRecord| {
            let name = record.package_record.name.as_normalized();
            kept.iter().any(|it| it.name == name && *it == package(record))
        };
        let token = CancellationToken::new();
        let task = SolverTask {
            specs: self.specs.clone(),
            locked_packages: self.candidates.iter().filter(is_kept).collect(),
            virtual_packages: machine(self.platform, glibc, cuda)?,
            timeout: Some(TIME_LIMIT),
            cancellation_token: Some(token.clone()),
            ..SolverTask::from_iter([&self.candidates])
        };
        let outcome = std::thread::scope(|scope| {
            // Dropping it ends the thread.
            let (_solving, ended) = mpsc::channel::<()>();
            let cancel = self.installer.cancel;
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                    if cancel.is_set() {
                        token.cancel();
                    }
                }
            });
            resolvo::Solver.solve(task)
        });
        self.installer.cancel.check()?;
        Ok(outcome.map_err(|error| self.explain(&error))?.records.iter().map(package).collect())
    }

    fn explain(&self, error: &SolveError) -> Problem {
        let mut problem = problem!("cannot pin {}: no versions fit together", self.about);
        match error {
            SolveError::Unsolvable(reasons) => {
                let lines = reasons.iter().flat_map(|reason| reason.lines()).take(MOST_LINES);
                problem.excerpt = lines.map(|line| line.chars().take(200).collect()).collect();
            }
            SolveError::Cancelled => problem.message += &format!(" within {} s", TIME_LIMIT.as_secs()),
            other => problem.message = format!("cannot pin {}: {other}", self.about),
        }
        problem.hint("change the versions in `conda`, or split the packages between two toolchains").misuse()
    }
}

fn needs_cuda(record: &RepoDataRecord) -> bool {
    record.package_record.depends.iter().any(|it| it.starts_with("__cuda"))
}

/// The machine that packages are chosen for. `cuda` is the version of its driver.
fn machine(platform: Platform, glibc: &str, cuda: Option<&str>) -> Result<Vec<GenericVirtualPackage>> {
    let all = [
        ("__unix", "0", "0"),
        ("__linux", LINUX, "0"),
        ("__glibc", glibc, "0"),
        ("__archspec", "1", platform.arch()),
    ];
    let package = |(name, version, build): (&str, &str, &str)| {
        let name = PackageName::new_unchecked(name);
        Ok(GenericVirtualPackage { name, version: version.parse()?, build_string: build.parse()? })
    };
    all.into_iter().chain(cuda.map(|version| ("__cuda", version, "0"))).map(package).collect()
}

fn package(record: &RepoDataRecord) -> Package {
    let about = &record.package_record;
    Package {
        name: about.name.as_normalized().to_owned(),
        version: about.version.to_string(),
        file: format!("{}/{}", about.subdir, record.identifier),
        sha256: about.sha256.map(hex::encode).unwrap_or_default(),
    }
}
