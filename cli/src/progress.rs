//! Shows the engine's events on standard error: live on a terminal, and as plain lines in a log.

use std::collections::{HashMap, HashSet};
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use console::Style;
use engine_base::Host;
use engine_core::model::{Event, Status};
use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};

use crate::report;

/// How often a log says how far a download or a stage has come.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    verbose: bool,
    /// Whether to leave out stages for which nothing was done.
    quiet: bool,
    terminal: Option<MultiProgress>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    bars: HashMap<String, ProgressBar>,
    last_logged: HashMap<String, Instant>,
    /// How many steps of each stage the log has told of.
    done: HashMap<String, u32>,
    warned: HashSet<String>,
}

impl Progress {
    pub fn new(host: &Host, verbose: bool, quiet: bool) -> Self {
        if host.variable("NO_COLOR").is_some() {
            console::set_colors_enabled_stderr(false);
        }
        let is_live =
            std::io::stderr().is_terminal() && host.variable("TERM").is_some_and(|name| name != "dumb");
        Self { verbose, quiet, terminal: is_live.then(MultiProgress::new), state: Mutex::default() }
    }

    pub fn show(&self, event: Event) {
        let state = &mut *self.state.lock().unwrap();
        match event {
            Event::Waiting(stage) => {
                self.line(&format!("{:>9}  {:<12} another process is building it", "waiting", stage.name))
            }
            Event::Started(stage) if self.bar(state, &stage.name).is_none() => {
                self.line(&format!("{:>9}  {}", "building", stage.name))
            }
            Event::Output(stage, line) if self.verbose => {
                let name = report::paint(format!("{}>", stage.name), Style::new().dim());
                self.line(&format!("{name} {}", report::plain(line)));
            }
            Event::Output(stage, line) => {
                if let Some(bar) = state.bars.get(&stage.name) {
                    bar.set_message(report::plain(line).replace('\t', " "));
                }
            }
            Event::Steps(stage, progress) => {
                let (name, text) = (&stage.name, || report::progress(progress));
                if let Some(bar) = state.bars.get(name) {
                    bar.set_prefix(format!("{name:<12} {}", text()));
                } else if state.done.get(name) != Some(&progress.done) && self.log(state, name, text) {
                    state.done.insert(name.clone(), progress.done);
                }
            }
            Event::Progress(label, done, total) => self.bytes(state, label, done, total),
            Event::Transferred(label) => self.clear(state, label),
            Event::Pushed { stage, cache, bytes } => {
                let detail =
                    bytes.map_or(format!("{cache} has it"), |it| format!("{} to {cache}", HumanBytes(it)));
                self.line(&format!("{:>9}  {:<12} {detail}", "pushed", stage));
            }
            Event::Tools { verb, name, detail } => {
                self.clear(state, name);
                self.line(format!("{verb:>9}  {name:<12} {detail}").trim_end());
            }
            Event::Finished(outcome) => {
                self.clear(state, &outcome.stage.name);
                if !self.quiet || report::has_run(outcome) {
                    self.line(&report::outcome(outcome));
                }
                if let Status::Failed(problem) = &outcome.status {
                    self.line(&report::problem(problem));
                    crate::github::annotation(problem).inspect(|line| self.line(line));
                }
            }
            Event::Warning(message) if state.warned.insert(message.to_string()) => {
                self.line(&report::warning(&message.to_string()))
            }
            Event::Printed(text) => self.line(text),
            Event::Note(text) if self.verbose => {
                self.line(&format!("{} {text}", report::paint("note:", Style::new().dim())))
            }
            _ => {}
        }
    }

    fn bytes(&self, state: &mut State, label: &str, done: u64, total: Option<u64>) {
        let total = total.map_or(String::new(), |total| format!(" of {}", HumanBytes(total)));
        let text = format!("{}{total}", HumanBytes(done));
        if let Some(bar) = self.bar(state, label) {
            return bar.set_message(text);
        }
        self.log(state, label, || text);
    }

    /// Gives whether it was time for another line.
    fn log(&self, state: &mut State, label: &str, text: impl FnOnce() -> String) -> bool {
        let last = state.last_logged.entry(label.to_owned()).or_insert_with(Instant::now);
        let is_due = last.elapsed() > LOG_INTERVAL;
        if is_due {
            *last = Instant::now();
            self.line(&format!("{:>9}  {label:<12} {}", "at", text()));
        }
        is_due
    }

    fn bar<'s>(&self, state: &'s mut State, label: &str) -> Option<&'s ProgressBar> {
        let terminal = self.terminal.as_ref()?;
        Some(state.bars.entry(label.to_owned()).or_insert_with(|| {
            let style =
                ProgressStyle::with_template("{spinner:>9.cyan}  {prefix} {elapsed:>4}  {wide_msg:.dim}");
            let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
            let bar = terminal.add(bar.with_prefix(format!("{label:<12}")));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        }))
    }

    fn clear(&self, state: &mut State, label: &str) {
        if let (Some(terminal), Some(bar)) = (&self.terminal, state.bars.remove(label)) {
            bar.finish_and_clear();
            terminal.remove(&bar);
        }
    }

    fn line(&self, text: &str) {
        match &self.terminal {
            Some(terminal) => terminal.suspend(|| report::to_stderr(text)),
            None => report::to_stderr(text),
        }
    }
}
