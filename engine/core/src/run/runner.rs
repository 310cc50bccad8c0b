//! What the runs on this machine share: the job budget, the memory, and the way to a cluster.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use engine_base::{Cancel, Host};
use engine_sandbox::budget::Budget;
use engine_sandbox::step::Room;
use engine_store::Store;

use super::memory::Memory;
use super::remote::Executor;
use crate::model::{Events, Request, UrlPrefix};
use crate::results::downloads::SharedDownloads;

pub(crate) struct Runner {
    /// Made when a request first runs. It lies in the store, so it is dropped first.
    budget: Mutex<Option<Arc<Budget>>>,
    /// The same for the commands of scripts whose steps go to a cluster.
    wide_budget: Mutex<Option<Arc<Budget>>>,
    pub store: Arc<Store>,
    pub host: Host,
    pub cancel: Arc<Cancel>,
    pub events: Events,
    pub terms: Terms,
    pub memory: Memory,
    pub room: Arc<Room>,
    /// How many requests are running or could be.
    pub runnable: AtomicUsize,
}

#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub jobs: usize,
    pub offline: bool,
    /// Whether this process is an action on a cluster.
    pub is_on_worker: bool,
    pub executor: Option<Arc<Executor>>,
    /// Whether it gets steps, and not whole scripts.
    pub sends_steps: bool,
    /// For downloads: the address that takes the place of each prefix.
    pub mirrors: BTreeMap<UrlPrefix, String>,
    pub shared: Option<Arc<dyn SharedDownloads>>,
}

impl Runner {
    pub fn new(store: Arc<Store>, host: Host, cancel: Arc<Cancel>, events: Events, terms: Terms) -> Self {
        let (budget, wide_budget, memory, room, runnable) = Default::default();
        Self { budget, wide_budget, store, host, cancel, events, terms, memory, room, runnable }
    }

    pub fn budget(&self) -> Result<Arc<Budget>> {
        self.made_once(&self.budget, self.terms.jobs)
    }

    pub fn wide_budget(&self, executor: &Executor) -> Result<Arc<Budget>> {
        self.made_once(&self.wide_budget, executor.jobs)
    }

    fn made_once(&self, budget: &Mutex<Option<Arc<Budget>>>, jobs: usize) -> Result<Arc<Budget>> {
        let mut budget = budget.lock().unwrap();
        Ok(match &*budget {
            Some(budget) => budget.clone(),
            None => budget.insert(Budget::new(&self.store, jobs)?).clone(),
        })
    }

    /// The one that runs the whole script.
    pub fn executor_for(&self, request: &Request) -> Option<&Executor> {
        self.cluster_for(request).filter(|_| !self.terms.sends_steps)
    }

    pub fn executor_for_steps(&self, request: &Request) -> Option<&Executor> {
        self.cluster_for(request).filter(|_| self.terms.sends_steps && request.command.steps.is_some())
    }

    /// The network, GPUs and SDKs are this machine's own.
    fn cluster_for(&self, request: &Request) -> Option<&Executor> {
        let travels = !request.command.network && request.gpu.is_none() && request.sdks.is_empty();
        self.terms.executor.as_deref().filter(|_| travels)
    }
}
