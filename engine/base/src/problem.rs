//! Errors that tell the user what to do.

use std::sync::Arc;
use std::{fmt, io};

/// A line of a definition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// The file as messages name it.
    pub file: Arc<str>,
    /// The file's absolute path.
    pub path: Arc<std::path::PathBuf>,
    pub line: usize,
    /// The file that the command line named, which is this one or loads it.
    pub root: Arc<str>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What failed, where it was defined, and the remedy.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub message: String,
    pub origin: Option<Origin>,
    /// Lines to quote: the end of a log, or a piece of a definition.
    pub excerpt: Vec<String>,
    pub hints: Vec<String>,
    /// Whether the fault lies in the definition or the settings, and not in a build.
    pub is_misuse: bool,
    pub cause: Option<Cause>,
}

/// What code may act on. None of it reads a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The store lost something that doing the work again can put back.
    Damage,
    /// A server refused, with this status.
    Status(u16),
    /// The kernel would not map this user into a namespace.
    UserMap,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Adds a hint if one of `known` is close to `name`.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let distance =
            |other: &S| strsim::damerau_levenshtein(&name.to_lowercase(), &other.as_ref().to_lowercase());
        let near = known
            .into_iter()
            .filter(|other| distance(other) <= (name.chars().count() / 3).max(1))
            .min_by_key(distance);
        match near {
            Some(near) => self.hint(format!("did you mean `{}`?", near.as_ref())),
            None => self,
        }
    }

    /// Sets the place, unless a more exact one is known.
    #[must_use]
    pub fn at(mut self, origin: &Origin) -> Self {
        self.origin.get_or_insert_with(|| origin.clone());
        self
    }

    #[must_use]
    pub fn misuse(mut self) -> Self {
        self.is_misuse = true;
        self
    }

    pub fn is_damage(&self) -> bool {
        self.cause == Some(Cause::Damage)
    }

    pub fn with_hints(&self) -> String {
        self.hints.iter().fold(self.message.clone(), |text, hint| format!("{text}\nhint: {hint}"))
    }

    /// Flattens an error and its causes into one message. It keeps what a `Problem` among them says.
    pub fn of(error: &anyhow::Error) -> Self {
        let mut problem =
            error.chain().find_map(|cause| cause.downcast_ref::<Self>()).cloned().unwrap_or_default();
        problem.message = format!("{error:#}");
        if error.chain().any(|cause| matches!(cause.downcast_ref(), Some(engine_store::Error::Damaged(_)))) {
            problem.cause = Some(Cause::Damage);
        }
        let is_full = |cause: &(dyn std::error::Error + 'static)| {
            let kind = cause.downcast_ref().map(io::Error::kind);
            matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
        };
        if problem.hints.is_empty() && error.chain().any(is_full) {
            return problem.hint("make room on that disk; `engine gc` makes the store smaller");
        }
        problem
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// A [`Problem`] with a formatted message.
#[macro_export]
macro_rules! problem {
    ($($format:tt)*) => { $crate::Problem::new(format!($($format)*)) };
}
