//! What `wheel` refuses, and what it says.

use super::{HEAD, define, package};

#[test]
fn a_bad_field_is_named_with_its_line() {
    let project = package("");
    project.write_bytes("latin.md", b"ok\ncaf\xe9\n");
    for (line, words) in [
        ("dependancies = []", "did you mean `dependencies`"),
        ("description = 'open", "not valid TOML"),
        ("description = \"a\\nName: b\"", "must be one line"),
        ("description =\u{a0}'a'", "U+00A0"),
        ("dependencies = 'numpy'", "must be a list"),
        ("dependencies = ['numpy=1']", "not a requirement"),
        ("requires-python = '3.9'", ">=3.9"),
        ("readme = 'absent.md'", "absent.md, which cannot be read"),
        ("readme = 'README'", "content-type"),
        ("readme = {text = 'a', content-type = 'text/html'}", "text/markdown"),
        ("license = 'Apache-2'", "did you mean `Apache-2.0`"),
        ("license = 'MIT OR'", "SPDX"),
        ("license = {text = 'a'}\nlicense-files = []", "beside `license-files`"),
        ("license-files = ['COPY*']", "matches no file"),
        ("license-files = ['../LICENSE']", "not a valid pattern"),
        ("authors = [{email = 'nobody'}]", "not one email address"),
        ("keywords = ['a', 1]", "`project.keywords[1]` must be a string"),
        ("urls.'a, b' = 'https://example.org'", "no comma"),
        ("optional-dependencies = {a_b = [], A-B = []}", "second spelling"),
        ("scripts.ops = 'ops'", "package.module:function"),
        ("scripts.'../ops' = 'ops:main'", "not a valid name"),
        ("entry-points.console_scripts.ops = 'ops:main'", "[project.scripts]"),
        ("entry-points.my.group.ops = 'ops'", "in quotes"),
        ("dynamic = ['readme']", "only `version` and `dependencies`"),
    ] {
        project.write_bytes("pyproject.toml", format!("{HEAD}{line}\n"));
        project.refused(2, &["project/pyproject.toml:4", "engine.star:1", words]);
    }
    for line in ["readme = 'latin.md'", "license-files = ['latin.md']"] {
        project.write_bytes("pyproject.toml", format!("{HEAD}{line}\n"));
        project.refused(2, &["latin.md:2", "UTF-8"]);
    }
}

#[test]
fn the_definition_and_the_table_must_agree() {
    let project = package("");
    let dynamic = "[project]\nname = 'ops'\ndynamic = ['version', 'dependencies']";
    for (table, arguments, words) in [
        (HEAD, "project = 'ops'", "there is no pyproject.toml"),
        ("[tool.poetry]\nname = 'ops'", "", "no [project] table"),
        ("[project]\nname = 'my ops'\nversion = '1'", "", "not a valid name"),
        ("[project]\nname = 'ops'", "version = '1'", "dynamic = [\"version\"]"),
        (&format!("{HEAD}dynamic = ['version']"), "", "also listed in `dynamic`"),
        (HEAD, "version = '2'", "is 1.0, but `wheel` is given 2"),
        (HEAD, "requires = ['numpy']", "dynamic = [\"dependencies\"]"),
        (dynamic, "", "pass `version"),
        (dynamic, "version = 'main'", "not a version"),
        (dynamic, "version = '1', requires = ['a b']", "not a requirement"),
    ] {
        project.write("pyproject.toml", table);
        define(&project, arguments);
        project.refused(2, &["engine.star:1", words]);
    }
}

#[test]
fn contents_that_a_wheel_cannot_hold_are_named() {
    let project = package("");
    for (folder, script, status, words) in [
        ("../up", "true", 2, ["../up", "outside the wheel"]),
        ("ops", "echo other > __init__.py", 1, ["ops/__init__.py", "different bytes"]),
        (".", "touch ops", 1, ["disagree on ops", "folder"]),
        ("ops", "ln -s /bin/sh shell", 1, ["ops/shell", "outside the wheel"]),
        ("ops", "ln -s absent link", 1, ["ops/link", "not in the wheel"]),
        ("ops", "ln -s a b; ln -s b a", 1, ["ops/a", "loop"]),
        ("ops", "ln -s . again", 1, ["ops/again", "a folder that holds it"]),
        ("ops", r"touch a\\b", 1, ["backslash", "rename it"]),
        (".", "mkdir k-1.dist-info; touch k-1.dist-info/RECORD", 1, ["k-1.dist-info", "leave it out"]),
        (".", "mkdir -p ops-0.9.data/data; touch ops-0.9.data/data/a", 1, ["ops-0.9.data", "ops-1.0.data"]),
        ("ops-1.0.data/bin", "touch a", 1, ["ops-1.0.data/bin/a", "scripts"]),
    ] {
        let more = format!("derivation('more', {:?})", format!("cd $out; {script}"));
        project.define(&format!("default = wheel('wheel', {{'ops/': source('ops'), '{folder}': {more}}})"));
        project.refused(status, &words).saying(&["engine.star:1"]);
    }
}
