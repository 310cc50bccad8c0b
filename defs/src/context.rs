//! What the built-in functions share while a definition is evaluated.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use engine_base::Origin;
use engine_core::model::{Stage, ToolchainSpec};
use engine_core::realize::Reader;
use nix::time::ClockId;
use starlark::any::ProvidesStaticType;
use starlark::codemap::FileSpan;
use starlark::environment::FrozenModule;
use starlark::eval::Evaluator;

use crate::Options;

/// For the definition's own code. Stages that it reads may take any time.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The processor time of this thread, so that a busy machine does not make a definition fail.
fn time_spent() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("every Linux has this clock").into()
}

thread_local! {
    /// Starlark gives an attribute no evaluator, so a probe finds its context here.
    static CURRENT: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
}

/// What lasts from one evaluation of a definition to the next.
#[derive(Default)]
pub struct Memory {
    pub(crate) library: RefCell<HashMap<String, FrozenModule>>,
    printed: RefCell<Printed>,
}

/// How often each text was printed from each line.
type Printed = HashMap<(String, String), usize>;

#[derive(ProvidesStaticType)]
pub(crate) struct Context<'a> {
    pub reader: Reader<'a>,
    pub options: &'a Options,
    pub memory: &'a Memory,
    printed: RefCell<Printed>,
    /// Every stage that was defined, in order.
    pub stages: RefCell<Vec<Arc<Stage>>>,
    /// Those of them that are probes.
    pub probes: RefCell<Vec<Arc<Stage>>>,
    /// Every pinned toolchain that was defined, once.
    pub pinned: RefCell<Vec<Arc<ToolchainSpec>>>,
    /// The user's files, by the name that Starlark knows them by.
    pub files: RefCell<HashMap<String, Origin>>,
    /// `None` while a module is being loaded.
    pub modules: RefCell<HashMap<PathBuf, Option<FrozenModule>>>,
    deadline: Cell<Duration>,
    deferred: RefCell<Option<anyhow::Error>>,
}

impl<'a> Context<'a> {
    pub fn new(reader: Reader<'a>, options: &'a Options, memory: &'a Memory) -> Self {
        let (printed, stages, probes, pinned, files, modules, deferred) = Default::default();
        let deadline = Cell::new(time_spent() + TIME_LIMIT);
        Self { reader, options, memory, printed, stages, probes, pinned, files, modules, deadline, deferred }
    }

    pub fn of<'e>(eval: &Evaluator<'_, 'a, 'e>) -> &'a Context<'e> {
        eval.extra.and_then(|extra| extra.downcast_ref()).expect("every evaluator is given a context")
    }

    /// Does work during which [`Context::with_current`] gives this context.
    pub fn as_current<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(*const ());
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _restore = Restore(CURRENT.replace(std::ptr::from_ref(self).cast()));
        work()
    }

    pub fn with_current<T>(work: impl FnOnce(&Context) -> T) -> T {
        // SAFETY: the pointer is set only while `as_current` borrows the context further up this
        // thread's stack, and `work` takes any lifetime, so it cannot keep the reference.
        let context = unsafe { CURRENT.get().cast::<Context>().as_ref() };
        work(context.expect("values are used only while their definition is evaluated"))
    }

    /// Whether no earlier evaluation has printed this as often.
    pub fn is_news(&self, origin: &Origin, text: &str) -> bool {
        let (key, mut now, mut ever) = (
            (origin.to_string(), text.to_owned()),
            self.printed.borrow_mut(),
            self.memory.printed.borrow_mut(),
        );
        let (now, ever) = (now.entry(key.clone()).or_default(), ever.entry(key).or_default());
        *now += 1;
        std::mem::replace(ever, (*ever).max(*now)) < *now
    }

    /// Keeps an error from a place where Starlark takes none. It fails the file that is being evaluated.
    pub fn defer(&self, error: anyhow::Error) {
        self.deferred.borrow_mut().get_or_insert(error);
    }

    pub fn check_deferred(&self) -> anyhow::Result<()> {
        self.deferred.take().map_or(Ok(()), Err)
    }

    /// The innermost call in a file of the user's. Relative paths start at that file.
    pub fn origin(&self, eval: &Evaluator) -> Origin {
        let mut calls = (0..eval.call_stack_count()).filter_map(|depth| eval.call_stack_nth_location(depth));
        calls.find_map(|call| self.locate(&call)).unwrap_or_default()
    }

    /// `None` in the standard library.
    pub fn locate(&self, span: &FileSpan) -> Option<Origin> {
        let file = self.files.borrow().get(span.filename())?.clone();
        Some(Origin { line: span.file.find_line(span.span.begin()) + 1, ..file })
    }

    /// Does work that does not count against the limits on time and memory.
    pub fn off_the_clock<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = time_spent();
        let result = crate::limits::counting(None, work);
        self.deadline.set(self.deadline.get() + (time_spent() - started));
        result
    }

    pub fn is_overdue(&self) -> bool {
        time_spent() > self.deadline.get()
    }
}

pub(crate) fn folder_of(origin: &Origin) -> &Path {
    origin.path.parent().unwrap_or(Path::new("/"))
}
