//! A compiler's looks into its toolchain are logged, and not held, and so are those that find nothing and a linker's at its many objects. Each must
//! count all the same.

use serde_json::json;

use super::Trial;
use crate::pinned::channel::Channel;
use crate::support::Report;

/// A compiler that asks about the paths among its arguments, each in the way that its first letter says. It first
/// makes each kind of call often enough to have it diverted. The last argument says how it ends.
const COMPILER: &str = r#"
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/prctl.h>
    #include <sys/stat.h>
    #include <sys/wait.h>
    #include <unistd.h>
    const char *maker = "Free Software Foundation, Inc";
    static long ask(char how, const char *path) {
        char text[64] = "";
        struct stat found;
        if (how == 's') return stat(path, &found) ? -1 : found.st_size;
        if (how == 'a') return access(path, F_OK);
        if (how == 'c') return chdir(path);
        if (how == 'r') return unlink(path);
        if (how == 'd') return fstatat(open(path, O_PATH), "it", &found, 0) ? -1 : found.st_size;
        if (how == 'z') return usleep(20000);
        if (how == 'w') {
            sigset_t all;
            sigfillset(&all), sigprocmask(SIG_BLOCK, &all, 0), prctl(PR_SET_NAME, "waiting");
            return sigwaitinfo(&all, 0) < 0;
        }
        if (how == 'l') return readlink(path, text, 63);
        int file = open(path, O_RDONLY);
        return file < 0 || read(file, text, 1) < 0 || close(file) ? -1 : text[0];
    }
    static void *tell(void *word) { dprintf(1, "%ld ", ask(*(char *) word, (char *) word + 1)); return 0; }
    int main(int count, char **words) {
        char *end = words[--count];
        for (long round = strcmp(end, "full") ? 50 : 210000; round--;) ask("salo"[round % 4], "/usr/bin/none");
        if (!strcmp(end, "child") && fork()) return wait(0) < 0;
        if (!strcmp(end, "child")) execl(words[0], words[0], words[1], "pipe", NULL);
        if (!strcmp(end, "fork") && fork()) return wait(0) < 0;
        for (int at = 1; at < count; at++) {
            pthread_t thread;
            if (strcmp(end, "thread")) tell(words[at]);
            else if (pthread_create(&thread, 0, tell, words[at]) || pthread_join(thread, 0)) return 2;
        }
        if (!strcmp(end, "exec")) execl("/bin/true", "true", NULL);
        if (!strcmp(end, "pipe")) raise(SIGPIPE);
    }
"#;

const FILES: &str = "echo a > read; echo 1 > sized; ln -s t link; ln -s /build/own stray";
const QUESTIONS: &str = "o/engine/kit/read s/engine/kit/sized l/engine/kit/link a/engine/kit/absent";

fn channel() -> Channel {
    let channel = Channel::new();
    channel.project.write("tool.c", COMPILER);
    channel.project.sh("mkdir -p s tool/bin; cc -O1 tool.c -o tool/bin/cc -pthread");
    channel
}

/// The toolchain has this version of a package, which the script `files` makes.
fn build(channel: &Channel, version: usize, files: &str, script: &str) -> Report {
    channel.publish("data", &version.to_string(), json!({}), &format!("{FILES}; {files}"));
    channel.project.define(
        &format!(
            r#"tools = [source("tool"), host_tools("bash"), pinned_tools("kit", conda = ["data={version}"])]
           default = derivation("app", src = source("s"), tools = tools, script = {script:?})"#
        )
        .replace("\n           ", "\n"),
    );
    channel.project.engine(&["lock"]).expect(0);
    channel.project.realize(&["-v"])
}

/// The ways in which the compiler can go on after its questions. Each is one step.
const ENDS: &str = "exit exec fork thread full";

fn assert_each_end(report: &Report, said: &str, run: u64, change: &str) {
    assert_eq!(report.steps("app"), (run, 5 - run), "{change}: {}", report.stderr);
    assert!(!report.stderr.contains("not kept"), "{}", report.stderr);
    ENDS.split(' ').for_each(|end| assert_eq!(report.text(end), said, "{end}"));
}

#[test]
fn each_logged_call_is_an_input_however_the_process_goes_on() {
    let channel = channel();
    let script = format!("for end in {ENDS}; do cc {QUESTIONS} $end > $out/$end; done");
    let changes = [
        ("", "97 2 1 -1", 5),
        ("echo > unasked", "97 2 1 -1", 0),
        ("echo b > read", "98 2 1 -1", 5),
        ("echo 12 > sized", "97 3 1 -1", 5),
        ("ln -sf tt link", "97 2 2 -1", 5),
        ("echo > absent", "97 2 1 0", 5),
    ];
    for (version, (files, said, run)) in changes.into_iter().enumerate() {
        let report = build(&channel, version, &format!("true; {files}"), &script);
        assert_each_end(&report, said, run, files);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_run_is_not_kept_if_its_log_is_lost_or_leads_to_a_file_that_can_change() {
    let channel = channel();
    let report = build(&channel, 1, "", "$(type -P cc) o/engine/kit/read child");
    assert!(report.stderr.contains("killed by SIGPIPE"), "{}", report.stderr);
    for (round, (own, steps)) in
        [("a", (1, 0)), ("b", (1, 0)), ("b", (0, 1)), ("c", (1, 0))].into_iter().enumerate()
    {
        channel.project.write("s/own", own);
        let report = build(&channel, 1, "", &format!("cc o/engine/kit/stray exit > $out/o # {round}"));
        assert_eq!((report.steps("app"), report.text("o")), (steps, own.as_bytes()[0].to_string()));
        assert_eq!(report.stderr.contains("leads out of its toolchain"), round == 0, "{}", report.stderr);
    }
}

#[test]
fn that_a_path_of_the_stage_is_no_link_is_an_input() {
    let channel = channel();
    let states =
        [("touch it", "-1", 1), ("touch it other", "-1", 0), ("ln -s abc it", "3", 1), ("touch it", "-1", 0)];
    for (round, (first, said, run)) in states.into_iter().enumerate() {
        let report =
            build(&channel, 1, "", &format!("{first}; cc l/build l/build/it exit > $out/o # {round}"));
        assert_eq!(
            (report.steps("app"), report.text("o")),
            ((run, 1 - run), format!("-1 {said}")),
            "{first}"
        );
    }
}

#[test]
fn that_a_path_of_the_stage_is_absent_is_an_input() {
    let channel = channel();
    let questions = "oit s/build/a/b/it adangling ldangling ogone rgone ogone ca oit c/build";
    let changes = [
        ("true", "-1 -1 -1 4 97 0 -1 0 -1 0", 5),
        ("echo > unasked", "-1 -1 -1 4 97 0 -1 0 -1 0", 0),
        ("echo a > it", "97 -1 -1 4 97 0 -1 0 -1 0", 5),
        ("mkdir a/b; echo 1 > a/b/it", "-1 2 -1 4 97 0 -1 0 -1 0", 5),
        ("echo > none", "-1 -1 0 4 97 0 -1 0 -1 0", 5),
        ("echo b > a/it", "-1 -1 -1 4 97 0 -1 0 98 0", 5),
    ];
    for (change, said, run) in changes {
        let script = format!(
            "mkdir a; ln -s none dangling; {change}
             for end in {ENDS}; do echo a > gone; cc s/build {questions} $end | cut -d' ' -f2- > $out/$end; done"
        );
        assert_each_end(&build(&channel, 1, "", &script), said, run, change);
    }
}

/// Another process makes a change while the compiler waits, at the question `w`. Gives what engine says.
fn with_change(channel: &Channel, first: &str, questions: &str, meanwhile: &str) -> String {
    let script = format!(
        "{first}; cc {questions} exit < /dev/null > /dev/null & \
         until grep -q waiting /proc/$!/comm; do sleep 0.01; done; {meanwhile}; kill -USR1 $!; wait $!"
    );
    build(channel, 1, "", &script).stderr
}

#[test]
fn a_run_is_not_kept_if_a_path_that_it_found_absent_has_appeared() {
    let channel = channel();
    for meanwhile in ["mkdir a; echo > a/it", "echo > a"] {
        let said = with_change(&channel, "true", "s/build oa/it w", meanwhile);
        assert!(said.contains("is not kept: /build/a") && said.contains("changed while it ran"), "{said}");
    }
}

/// Makes so many files that a compiler which asks about them, as in `$many`, logs any path from then on.
const MANY: &str =
    "mkdir -p many a/b; touch many/{1..60}; many=$(printf 'smany/%s ' {1..60})'z smany/1 smany/1 smany/1'
    echo a > read; echo 1 > a/b/sized; ln -s t link; echo 1 > a/it; echo a > gone";

#[test]
fn each_call_that_is_noted_late_is_an_input() {
    let channel = channel();
    let questions = "oread s/build/a/b/sized llink aabsent da ogone rgone ogone ca/b osized c/build";
    let changes = [
        ("true", "97 2 1 -1 2 97 0 -1 0 49 0", 5),
        ("echo > unasked", "97 2 1 -1 2 97 0 -1 0 49 0", 0),
        ("echo b > read", "98 2 1 -1 2 97 0 -1 0 49 0", 5),
        ("echo 12 > a/b/sized", "97 3 1 -1 2 97 0 -1 0 49 0", 5),
        ("ln -sf tt link", "97 2 2 -1 2 97 0 -1 0 49 0", 5),
        ("echo > absent", "97 2 1 0 2 97 0 -1 0 49 0", 5),
        ("echo 12 > a/it", "97 2 1 -1 3 97 0 -1 0 49 0", 5),
    ];
    for (change, said, run) in changes {
        let script = format!(
            "{MANY}; {change}; for end in {ENDS}; do echo a > gone; cc $many {questions} $end > /tmp/$end; \
             cut -d' ' -f65- /tmp/$end > $out/$end; done"
        );
        let report = build(&channel, 1, "", &script);
        assert_each_end(&report, said, run, change);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_run_is_not_kept_if_a_call_that_is_noted_late_may_have_found_something_else() {
    let cases = [
        ("oread", "echo b > read", "/build/read changed"),
        ("oread", "mv gone read", "/build/read changed"),
        ("sa/b/sized", "mv a/b a/old; mv other a/b", "/build/a"),
        ("llink", "ln -sf tt link", "/build/link changed"),
        ("a../proc/self/fd/0", "true", "leads into /proc"),
    ];
    let (channel, promise) = (channel(), "the next run will allow for that");
    let run = |round: &str, questions: &str, meanwhile: &str| {
        let first = format!("{MANY}; cp -r a/b other; : {round}");
        with_change(&channel, &first, &format!("$many {questions}"), meanwhile)
    };
    let forget = || channel.project.sh(r#"rm -r "$ENGINE_STORE"/records/step-*"#);
    for (question, meanwhile, why) in cases {
        // The change comes before the call, but nothing in the log shows that.
        let said = run("first", &format!("w {question}"), meanwhile);
        assert!(said.contains(why) && said.contains(promise), "{why}: {said}");
        let said = run("again", &format!("w {question}"), meanwhile);
        assert!(!said.contains(promise), "{said}");
        forget();
    }
    for (question, meanwhile, why) in cases.into_iter().chain([("oread", "rm read", "/build/read changed")]) {
        let said = run("first", &format!("{question} w"), meanwhile);
        assert!(said.contains(why) && said.contains("is not kept"), "{why}: {said}");
        forget();
    }
}

#[test]
fn each_linker_depends_on_all_of_many_objects() {
    let (trial, count) = (Trial::new(), 60);
    (0..count)
        .for_each(|n| trial.write(&format!("s/lib/{n}.s"), &format!(".data\n.globl a{n}\na{n}: .byte 1\n")));
    trial.script(
        &["gcc", "as", "ar", "ld.gold", "ld.lld"],
        "for it in lib/*.s; do as $it -o ${it%s}o; done; ar rcsD $out/all.a lib/*.o
         for it in bfd gold lld; do gcc -shared -fuse-ld=$it lib/*.o -o $out/$it.so; done",
    );
    trial.expect(count + 4, 0);
    trial.expect(0, count + 4);
    trial.write("s/lib/9.s", ".data\n.globl a9\na9: .byte 2\n");
    trial.expect(5, count - 1);
}
