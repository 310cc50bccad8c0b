//! A compiler's looks into its toolchain are logged, and not held. Each must count all the same.

use serde_json::json;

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
    #include <sys/stat.h>
    #include <sys/wait.h>
    #include <unistd.h>
    const char *maker = "Free Software Foundation, Inc";
    static long ask(char how, const char *path) {
        char text[64] = "";
        struct stat found;
        if (how == 's') return stat(path, &found) ? -1 : found.st_size;
        if (how == 'a') return access(path, F_OK);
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

#[test]
fn each_logged_call_is_an_input_however_the_process_goes_on() {
    let (channel, ends) = (channel(), "exit exec fork thread full");
    let script = format!("for end in {ends}; do cc {QUESTIONS} $end > $out/$end; done");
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
        assert_eq!(report.steps("app"), (run, 5 - run), "{files}: {}", report.stderr);
        assert!(!report.stderr.contains("not kept"), "{}", report.stderr);
        ends.split(' ').for_each(|end| assert_eq!(report.text(end), said, "{end}"));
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
