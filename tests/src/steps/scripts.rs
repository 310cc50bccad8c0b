//! Scripts named as steps: each way to learn of a file counts, and each way to change one is replayed.

use super::Trial;

/// Puts in the output all that the stage's script could learn of `/build`, but for times.
const SURVEY: &str = r#"
find . ! -name serial ! -name version -printf '%p %y %m %n %l\n' | sort > $out/names
find . -type f ! -name serial ! -name version | sort | xargs grep -a '' > $out/contents"#;

/// Each case is a step's body and a script that runs the step once, with `$v` at 1 and then at 2.
/// The step must be reused while `$v` stays, and run when it changes.
///
/// The order of age of the files that a step looks at is an input. So a script sleeps between writing two
/// of them, or they would fall into one tick of the clock in some runs only.
fn check(trial: &Trial, tools: &[&str], cases: &[(&str, &str)]) {
    for (body, script) in cases {
        println!("step: {body}\nstage: {script}");
        trial.generator(body);
        trial.script(tools, &format!("v=$(< version)\n{script}{SURVEY}"));
        let mut digests = Vec::new();
        for version in ["1", "2"] {
            trial.write("s/version", version);
            let (recorded, replayed, reference) = (trial.build(&[]), trial.build(&[]), trial.reference());
            trial.assert_same(&recorded, &reference);
            trial.assert_same(&replayed, &reference);
            assert_eq!(
                (recorded.steps("app"), replayed.steps("app")),
                ((1, 0), (0, 1)),
                "{}",
                replayed.stderr
            );
            digests.push(reference.field("digest"));
        }
        assert_ne!(digests[0], digests[1], "the case shows nothing");
    }
}

#[test]
fn all_that_a_step_learns_counts() {
    #[rustfmt::skip]
    check(&Trial::new(), &[], &[
        ("echo d/* > o", "mkdir d; touch d/$v; ./gen"),
        ("find d -type d > o", "mkdir -p d/e; if ((v == 1)); then touch d/e/x; else mkdir d/e/x; fi; ./gen"),
        ("stat -c %s f > o", "truncate -s $v f; ./gen"),
        ("stat -c %Y f > o", "touch -d @$v f; ./gen"),
        ("readlink l > o", "ln -s $v l; ./gen"),
        ("cat l/../f > o", "mkdir -p 1/d 2/d; echo one > 1/f; echo two > 2/f; ln -s $v/d l; ./gen"),
        ("test -x f; echo $? > o", "touch f; chmod $((5 + v))00 f; ./gen"),
        ("test -e d/2; echo $? > o", "mkdir d; touch d/$v; ./gen"),
        ("test -e l; echo $? > o", "ln -s 2 l; touch $v; ./gen"),
        ("test 1 -nt 2; echo $? > o", "touch $v; sleep 0.02; touch $((3 - v)); ./gen"),
        ("test a -nt b; echo $? > o", "touch b; sleep 0.02; touch a; ((v == 1)) || touch -r b a; ./gen"),
        ("mv 1 f; test f -nt 2; echo $? > o", "touch $v; sleep 0.02; touch $((3 - v)); ./gen"),
        ("stat -c %Y d > o", "mkdir d; touch -d @$v d; ./gen"),
        ("rmdir d; echo $? > o", "mkdir d; ((v == 1)) || touch d/f; ./gen"),
        ("echo $WORD > o", "WORD=$v ./gen"),
        ("umask > o", "umask 0${v}2; ./gen"),
        ("pwd > /build/o", "mkdir 1 2; (cd $v; /build/gen)"),
        ("./helper > o", "printf '#!/bin/sh\\necho %s' $v > helper; chmod +x helper; ./gen"),
        ("exec 5< f; cat /dev/fd/5 /tmp/f ~/f > o", "touch f /tmp/f; echo $v > ~/f; ./gen"),
    ]);
}

#[test]
fn all_that_a_step_changes_is_replayed() {
    #[rustfmt::skip]
    check(&Trial::new(), &[], &[
        ("echo more >> log", "echo $v > log; ./gen; echo last >> log"),
        ("printf X 1<> f", "echo abc$v > f; ./gen"),
        ("mv f g", "echo $v > f; sleep 0.02; echo old > g; ./gen"),
        ("mv a t; mv b a; mv t b", "echo $v > a; sleep 0.02; echo b > b; ./gen"),
        ("mkdir -p t/d; cp f t/d; mv t final", "echo $v > f; ./gen"),
        ("rm -r d; cp f d", "mkdir -p d/e; touch d/e/$v; sleep 0.02; echo $v > f; ./gen"),
        ("rm f; mkdir f; mv g f", "touch f; sleep 0.02; echo $v > g; ./gen"),
        ("chmod 500 f; chmod 750 d", "echo $v > f; mkdir d; ./gen"),
        ("ln -sfn $(< f) l; mkdir -pm 700 a/b; ln -s nowhere a/b/l", "echo $v > f; ln -s old l; ./gen"),
        ("cat f > l", "echo $v > f; ln -s target l; ./gen"),
        ("cp -p f g", "echo x > f; chmod 640 f; touch -d @$v f; ./gen; stat -c %Y g > time"),
        ("sed -i s/a/b/ f", "echo a$v > f; ./gen"),
        ("cp f t; ln t g; rm t", "echo $v > f; ./gen"),
        ("cp f $out/copy; cp f 'é and\nspace'", "echo $v > f; ./gen; rm é*"),
    ]);
}

#[test]
fn all_that_a_step_prints_is_replayed() {
    #[rustfmt::skip]
    check(&Trial::new(), &[], &[
        ("cat f; echo error >&2", "echo $v > f; ./gen > o 2> e"),
        ("echo a; cat f >&2; echo c", "echo $v > f; { echo before; ./gen; echo after; } > o 2>&1"),
        ("cat f; echo appended", "echo $v > f; echo old > o; ./gen >> o"),
        ("cat f > /dev/stdout; echo b > /dev/stderr", "echo $v > f; ./gen 2>&1 | cat > o"),
        ("seq 100000; cat f", "echo $v > f; ./gen | sha256sum > o"),
    ]);
}

#[test]
fn a_python_script_depends_on_its_modules_and_on_what_it_lists() {
    let trial = Trial::new();
    trial.write(
        "s/gen.py",
        "
        import os, pathlib, words
        sizes = [(it.name, it.stat().st_size) for it in sorted(pathlib.Path('specs').iterdir())]
        pathlib.Path('t').write_text(f'{words.FIRST} {sizes}')
        os.replace('t', 'o')
        ",
    );
    trial.write("s/words.py", "FIRST = 'a'");
    trial.write("s/specs/x", "1");
    trial.script(&["python3"], "python3 gen.py; cp o $out");
    trial.expect(1, 0);
    trial.write("s/specs/x", "2");
    assert_eq!(trial.expect(0, 1).text("o"), "a [('x', 1)]");
    for (path, text) in [("s/specs/x", "22"), ("s/specs/y", ""), ("s/words.py", "FIRST = 'b'")] {
        trial.write(path, text);
        trial.expect(1, 0);
    }
    assert_eq!(trial.expect(0, 1).text("o"), "b [('x', 2), ('y', 0)]");
}

#[test]
fn a_replay_keeps_files_in_their_order_of_age() {
    #[rustfmt::skip]
    check(&Trial::new(), &[], &[
        ("mv a c", "echo $v > a; sleep 0.02; touch b; sleep 0.02; ./gen; [ b -nt c ]"),
        ("cp -p a c", "echo $v > a; sleep 0.02; ./gen; [ ! c -nt a ]; [ ! a -nt c ] || exit 1"),
        ("cp version a; sleep 0.02; touch b", "./gen; [ b -nt a ]"),
        ("sleep 0.02; cp version a", "touch b; ./gen; [ a -nt b ]"),
    ]);
}
