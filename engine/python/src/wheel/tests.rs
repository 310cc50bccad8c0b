//! Pins the bytes of one small wheel, so that a change to them cannot pass without a new recipe.

use std::fs;
use std::sync::Arc;

use engine_base::{Cancel, Host};
use engine_core::model::{Events, Libraries};
use engine_store::Digest;

use super::*;

const PYPROJECT: &str = "[project]\nname = 'a'\nversion = '1'\n";

fn define(pyproject: &str, change: impl FnOnce(&mut WheelArguments)) -> Wheel {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("pyproject.toml"), pyproject).unwrap();
    let mut arguments = WheelArguments {
        project: project.path().into(),
        folders: vec!["a".into()],
        has_python: false,
        version: None,
        requires: Vec::new(),
        abi3: None,
        repair: RepairArguments::default(),
    };
    change(&mut arguments);
    Wheel::new(arguments).unwrap()
}

#[test]
fn the_ingredients_hold_what_shapes_the_wheel_and_nothing_else() {
    let plain = define(PYPROJECT, |_| ()).ingredients();
    assert_eq!(define(&format!("{PYPROJECT}# note\n[tool.other]\nx = 1\n"), |_| ()).ingredients(), plain);
    let changed = [
        define(&format!("{PYPROJECT}description = 'x'"), |_| ()),
        define(&format!("{PYPROJECT}scripts.a = 'a:main'"), |_| ()),
        define(PYPROJECT, |arguments| arguments.folders[0] = "b".into()),
        define(PYPROJECT, |arguments| arguments.repair.strip = true),
        define(PYPROJECT, |arguments| arguments.abi3 = Some("3.9".into())),
        define(PYPROJECT, |arguments| arguments.repair.manylinux = Some("2_28".into())),
        define(PYPROJECT, |arguments| arguments.has_python = true),
        define(PYPROJECT, |arguments| arguments.repair.external.push("libx.so".into())),
        define(PYPROJECT, |arguments| fs::write(arguments.project.join("LICENSE"), "x").unwrap()),
    ];
    changed.iter().for_each(|wheel| assert_ne!(wheel.ingredients(), plain, "{wheel:?}"));
}

#[test]
fn a_recipe_always_gives_the_same_bytes() {
    let [tree, out, store] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let text: String = (0..300_000u64).map(|number| format!("{}\n", number * number % 9973)).collect();
    fs::write(tree.path().join("numbers.txt"), text).unwrap();
    let job = Job {
        out: out.path(),
        scratch: out.path(),
        trees: &[tree.path().into()],
        host: &Host::new([], "/".into()),
        libraries: &Libraries::default(),
        platform: Platform::HOST,
        store: &Store::open(store.path()).unwrap(),
        events: &Events(Arc::new(|_| ())),
        warn: &|_| (),
        spare_slot: &|| None,
        offline: true,
        cancel: &Cancel::new().unwrap(),
        log: &|_| (),
        progress: &|_, _| (),
        script: &|_| unreachable!("a pure wheel runs no Python"),
    };
    define(PYPROJECT, |_| ()).run(&job).unwrap();
    let digest = Digest::of(&fs::read(out.path().join("a-1-py3-none-any.whl")).unwrap());
    assert_eq!((RECIPE, format!("{digest:.16}").as_str()), ("4", "54b8f10d04f9de6b"));
}
