//! `match`.

use engine_base::problem;
use regex_lite::RegexBuilder;
use starlark::environment::GlobalsBuilder;
use starlark::starlark_module;
use starlark::values::none::NoneOr;

#[starlark_module]
pub(super) fn register(globals: &mut GlobalsBuilder) {
    fn r#match(pattern: &str, text: &str) -> anyhow::Result<NoneOr<Vec<String>>> {
        let expression = RegexBuilder::new(pattern).multi_line(true).build().map_err(|error| {
            problem!("{pattern:?} is no regular expression: {error}")
                .hint("look-around and back-references are not supported")
        })?;
        Ok(NoneOr::from_option(expression.captures(text).map(|found| {
            let groups = found.iter().skip(usize::from(found.len() > 1));
            groups.map(|group| group.map_or("", |it| it.as_str()).to_owned()).collect()
        })))
    }
}
