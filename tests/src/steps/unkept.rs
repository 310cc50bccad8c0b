//! A step that cannot be recorded soundly runs each time as it would without steps, and `-v` says why.

use super::Trial;

#[test]
fn scripts_that_reach_beyond_files() {
    let trial = Trial::new();
    #[rustfmt::skip]
    let cases = [
        ("echo tried; exit 3", "./gen > $out/o || echo $? >> $out/o", "exited with status 3"),
        ("echo b > /dev/stdout", "{ ./gen; echo c; } > $out/o", "to which it prints"),
        ("echo last words; kill -9 $$", "./gen > $out/o || echo $? >> $out/o", "killed"),
        ("echo last words; ulimit -f 0; echo > f", "./gen | cat > $out/o || echo $? >> $out/o", "killed"),
        (
            "(until [ -e go ]; do sleep 0.01; done; echo late > t; mv t $out/o) &",
            "./gen; touch go; until [ -e $out/o ]; do sleep 0.01; done",
            "process",
        ),
        ("cat <&7 > $out/o", "echo x > f; ./gen 7< f", "inherits descriptor 7"),
        ("cat > $out/o", "echo piped | ./gen", "standard input"),
        ("cat > $out/o", "echo filed > f; ./gen < f", "standard input"),
        ("cat p > $out/o", "mkfifo p; echo x > p & ./gen", "/build/p"),
        ("echo x > a; ln a b", "./gen; echo y >> a; cp b $out", "hard link"),
        ("echo y >> a", "echo x > a; ln a b; ./gen; cp b $out", "hard link"),
        ("mv d e", "mkdir d; echo x > d/f; ./gen; cp -r e $out", "renames /build/d"),
        ("echo x; cat o > $out/o", "./gen > o", "to which it also prints"),
        ("echo new > /dev/stdout", "echo old > $out/o; ./gen >> $out/o", "to which it prints"),
    ];
    for (body, script, reason) in cases {
        trial.generator(body);
        trial.script(&[], script);
        trial.never_kept(reason);
    }
}

#[test]
fn an_input_that_changes_while_the_step_runs() {
    let trial = Trial::new();
    trial.generator("cat f > $out/o; echo read; until [ \"$(< f)\" = new ]; do sleep 0.01; done");
    trial.script(&[], "echo old > f; ./gen | { read -r; echo new > f; }");
    trial.never_kept("/build/f changed while it ran");
}

#[test]
fn steps_that_append_to_one_file_at_once_lose_no_line() {
    let trial = Trial::new();
    trial.generator("echo $1 a >> log; sleep 0.05; echo $1 b >> log");
    trial.script(&[], "for n in 1 2 3; do ./gen $n & done; wait; sort log > $out/log");
    for _ in 0..3 {
        assert_eq!(trial.checked().text("log").lines().count(), 6);
    }
}

#[test]
fn programs_that_make_their_own_system_calls() {
    let trial = Trial::new();
    trial.write(
        "tool.c",
        r#"
        #include <stdio.h>
        #include <sys/socket.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char **words) {
            char parameters[120] = {0};
            switch (words[1][0]) {
            case 's': close(socket(AF_INET, SOCK_STREAM, 0)); break;
            case 'u': syscall(1000); break;
            case 'r': printf("%d", syscall(SYS_io_uring_setup, 1, parameters) >= 0); return 0;
            }
            putchar(fgetc(fopen("f", "r")));
        }
        "#,
    );
    trial.write("s/f", "1");
    trial.sh("cc -static tool.c -o s/tool");
    trial.script(&[], "./gen > $out/o");

    trial.generator("./tool plain");
    trial.expect(1, 0);
    trial.expect(0, 1);
    trial.write("s/f", "2");
    assert_eq!(trial.expect(1, 0).text("o"), "2");

    trial.generator("./tool socket");
    trial.never_kept("uses a socket");
    trial.generator("./tool unknown");
    trial.never_kept("system call 1000");

    // What passes through a ring cannot be seen, so a step gets none.
    trial.generator("./tool ring");
    assert_eq!(trial.build(&[]).text("o"), "0");
}
