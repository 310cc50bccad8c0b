//! Reads ninja's build files. It gives `None` for what it does not know, such as `subninja`.

use std::borrow::Cow;
use std::collections::HashMap;

/// How deep files may include each other, and variables name each other.
const MOST_NESTING: u32 = 16;

#[derive(Default)]
pub struct Manifest {
    pub variables: HashMap<String, String>,
    /// Their values are not yet expanded.
    rules: HashMap<String, HashMap<String, String>>,
    pub edges: Vec<Edge>,
    /// The edge that makes each path.
    pub makers: HashMap<String, usize>,
    pub defaults: Vec<String>,
}

/// One `build` statement.
pub struct Edge {
    rule: String,
    pub outputs: Vec<String>,
    /// Of every kind.
    pub inputs: Vec<String>,
    /// How many of each are in `$out` and `$in`.
    named: (usize, usize),
    variables: Vec<(String, String)>,
}

impl Edge {
    pub fn is_phony(&self) -> bool {
        self.rule == "phony"
    }

    fn variable(&self, name: &str) -> Option<&String> {
        self.variables.iter().rfind(|it| it.0 == name).map(|it| &it.1)
    }
}

/// Gives the text of a file.
pub type Load<'a> = dyn FnMut(&str) -> Option<String> + 'a;

impl Manifest {
    pub fn read(name: &str, load: &mut Load) -> Option<Self> {
        let mut manifest = Self::default();
        manifest.include(name, load, 0).map(|()| manifest)
    }

    /// What a variable such as `command` comes to for an edge.
    pub fn value(&self, edge: &Edge, name: &str) -> Option<String> {
        let mut text = String::new();
        self.add_value(edge, name, 0, &mut text).map(|()| text)
    }

    fn add_value(&self, edge: &Edge, name: &str, depth: u32, text: &mut String) -> Option<()> {
        // An edge with no variables of its own has those of the file in their place, before its rule's.
        let own = if edge.variables.is_empty() { self.variables.get(name) } else { edge.variable(name) };
        match (name, own) {
            ("in", _) => add_words(&edge.inputs[..edge.named.1], text),
            ("out", _) => add_words(&edge.outputs[..edge.named.0], text),
            _ if name == "in_newline" || depth > MOST_NESTING => return None,
            (_, Some(value)) => text.push_str(value),
            _ => match self.rules.get(&edge.rule)?.get(name) {
                Some(raw) => expand(raw, text, &|name, text| self.add_value(edge, name, depth + 1, text))?,
                None => text.extend(self.variables.get(name).map(String::as_str)),
            },
        }
        Some(())
    }

    /// Expands a text at once, with the variables that the edge and the file have so far.
    fn expanded(&self, raw: &str, edge: Option<&Edge>) -> Option<String> {
        let mut text = String::with_capacity(raw.len());
        expand(raw, &mut text, &|name, text| {
            let value = edge.and_then(|it| it.variable(name)).or(self.variables.get(name));
            text.extend(value.map(String::as_str));
            Some(())
        })?;
        Some(text)
    }

    fn paths(&self, raw: &[&str], edge: Option<&Edge>) -> Option<Vec<String>> {
        let tidy = |path: String| if is_canonical(&path) { path } else { canonical(&path).into_owned() };
        raw.iter().map(|it| self.expanded(it, edge).map(tidy)).collect()
    }

    fn include(&mut self, name: &str, load: &mut Load, depth: u32) -> Option<()> {
        let text = load(name).filter(|it| depth <= MOST_NESTING && !it.contains('\r'))?;
        let mut rest = Rest(&text);
        while rest.find_statement() {
            match rest.name()? {
                "build" => self.add_edge(&mut rest)?,
                word @ ("rule" | "pool") => {
                    let (name, bindings) = (rest.name()?.to_owned(), rest.bindings()?);
                    let bindings = bindings.into_iter().map(|(name, raw)| (name.into(), raw.into()));
                    self.rules.extend((word == "rule").then(|| (name, bindings.collect())));
                }
                "default" => {
                    let paths = self.paths(&rest.paths(), None)?;
                    self.defaults.extend(paths);
                    rest.end_line()?;
                }
                "include" => {
                    self.include(&self.expanded(rest.raw(true), None)?, load, depth + 1)?;
                    rest.end_line()?;
                }
                name => {
                    let value = self.expanded(rest.assignment()?, None)?;
                    self.variables.insert(name.to_owned(), value);
                    rest.end_line()?;
                }
            }
        }
        Some(())
    }

    fn add_edge(&mut self, rest: &mut Rest) -> Option<()> {
        let mut outputs = rest.paths();
        let named_outputs = outputs.len();
        outputs.extend(rest.take("|").map(|()| rest.paths()).unwrap_or_default());
        rest.take(":")?;
        let (rule, mut inputs) = (rest.name()?.to_owned(), rest.paths());
        let named = (named_outputs, inputs.len());
        while !rest.0.starts_with("|@") && rest.take("||").or_else(|| rest.take("|")).is_some() {
            inputs.extend(rest.paths());
        }
        // Validations come before nothing.
        rest.take("|@").map(|()| rest.paths());
        let bind = |(name, raw): (&str, _)| Some((name.to_owned(), self.expanded(raw, None)?));
        let variables = rest.bindings()?.into_iter().map(bind).collect::<Option<_>>()?;
        let mut edge = Edge { rule, outputs: Vec::new(), inputs: Vec::new(), named, variables };
        (edge.outputs, edge.inputs) = (self.paths(&outputs, Some(&edge))?, self.paths(&inputs, Some(&edge))?);
        let at = self.edges.len();
        let is_only_maker = edge.outputs.iter().all(|it| self.makers.insert(it.clone(), at).is_none());
        is_only_maker.then(|| self.edges.push(edge))
    }
}

/// What is left of a file.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    /// Passes over empty lines and comments. Gives whether anything is left.
    fn find_statement(&mut self) -> bool {
        while self.skip_line(&['#', '\n']) {}
        !self.0.is_empty()
    }

    /// If its first mark is one of these.
    fn skip_line(&mut self, marks: &[char]) -> bool {
        let is_meant = self.0.trim_start_matches(' ').starts_with(marks);
        if is_meant {
            self.0 = self.0.split_once('\n').map_or("", |it| it.1);
        }
        is_meant
    }

    /// Also passes over the space that follows.
    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, mut rest) = self.0.split_at(length);
        while let Some(after) = rest.strip_prefix(' ').or_else(|| rest.strip_prefix("$\n")) {
            rest = after;
        }
        self.0 = rest;
        taken
    }

    fn take(&mut self, mark: &str) -> Option<()> {
        self.0.starts_with(mark).then(|| _ = self.advance(mark.len()))
    }

    fn end_line(&mut self) -> Option<()> {
        self.0.strip_prefix('\n').map(|rest| self.0 = rest)
    }

    fn name(&mut self) -> Option<&'a str> {
        let length = self.0.bytes().take_while(|it| is_in_name(it) || *it == b'.').count();
        (length > 0).then(|| self.advance(length))
    }

    /// A value or a path, with its escapes.
    fn raw(&mut self, is_path: bool) -> &'a str {
        let (bytes, mut at) = (self.0.as_bytes(), 0);
        loop {
            at += match &bytes[at..] {
                [] | [b'\n', ..] => return self.advance(at),
                [b' ' | b':' | b'|', ..] if is_path => return self.advance(at),
                [b'$', b'\n', rest @ ..] => 2 + rest.iter().take_while(|it| **it == b' ').count(),
                [b'$', _, ..] => 2,
                _ => 1,
            }
        }
    }

    fn paths(&mut self) -> Vec<&'a str> {
        std::iter::from_fn(|| Some(self.raw(true)).filter(|it| !it.is_empty())).collect()
    }

    fn assignment(&mut self) -> Option<&'a str> {
        self.take("=").map(|()| self.raw(false))
    }

    /// The end of this line, and the indented ones after it.
    fn bindings(&mut self) -> Option<Vec<(&'a str, &'a str)>> {
        let mut all = Vec::new();
        loop {
            self.end_line()?;
            while self.skip_line(&['#']) {}
            if self.skip_line(&['\n']) || self.take(" ").is_none() {
                return Some(all);
            }
            all.push((self.name()?, self.assignment()?));
        }
    }
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(byte)
}

fn expand(mut raw: &str, text: &mut String, add: &dyn Fn(&str, &mut String) -> Option<()>) -> Option<()> {
    while let Some((plain, rest)) = raw.split_once('$') {
        text.push_str(plain);
        raw = match rest.as_bytes() {
            [byte @ (b'$' | b' ' | b':'), ..] => {
                text.push(char::from(*byte));
                &rest[1..]
            }
            [b'\n', ..] => rest[1..].trim_start_matches(' '),
            [b'{', ..] => {
                rest[1..].split_once('}').and_then(|(name, rest)| add(name, text).map(|()| rest))?
            }
            [first, ..] if is_in_name(first) => {
                let (name, rest) = rest.split_at(rest.bytes().take_while(is_in_name).count());
                add(name, text).map(|()| rest)?
            }
            _ => return None,
        };
    }
    text.push_str(raw);
    Some(())
}

/// Quoted as ninja quotes them for the shell.
fn add_words(paths: &[String], text: &mut String) {
    for (at, path) in paths.iter().enumerate() {
        text.extend((at > 0).then_some(' '));
        match path.bytes().all(|it| is_in_name(&it) || b"+./".contains(&it)) {
            true => text.push_str(path),
            false => text.extend(["'", &path.replace('\'', r"'\''"), "'"]),
        }
    }
}

fn is_canonical(path: &str) -> bool {
    path.strip_prefix('/').unwrap_or(path).split('/').all(|name| !matches!(name, "" | "." | ".."))
}

/// As ninja spells a path. It takes `..` back by the text alone.
pub fn canonical(path: &str) -> Cow<'_, str> {
    if is_canonical(path) {
        return path.into();
    }
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if names.pop_if(|last| name == ".." && *last != "..").is_none() {
            names.push(name);
        }
    }
    let start = if path.starts_with('/') {
        "/"
    } else if names.is_empty() {
        "."
    } else {
        ""
    };
    (start.to_owned() + &names.join("/")).into()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz() -> engine_base::fuzz::Target {
    let seed = "f = -O$ 1\nrule cc\n  command = cc ${f} $in $\n  -o $out\n\nbuild é | b: cc ../c$:d | e || f |@ g\n  f = $$\ndefault b\n";
    engine_base::fuzz::Target::bytes(&[seed], |input| {
        let mut text = Some(String::from_utf8_lossy(input).into_owned());
        let Some(manifest) = Manifest::read("", &mut |_| text.take()) else { return };
        for edge in &manifest.edges {
            manifest.value(edge, "command");
            assert!(edge.outputs.iter().all(|path| canonical(path) == *path));
        }
    })
}
