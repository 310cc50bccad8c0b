//! The sandbox of a default container, beside the one of namespaces in a container that allows them.

use super::{OPEN, inside};
use crate::support::{Done, Project};

/// Each line is run by itself, and what it prints and its status go into the output.
const TRIALS: &str = r#"
    id; uname -n; cat /proc/sys/kernel/hostname; umask; ls -A / /engine /inputs /dev /etc
    stat -c '%n %U %G %a %Y' / /usr /usr/bin/bash /engine /inputs $A $A/f $A/large /build/given
    stat -c '%n %U %a' /build /tmp ~ $out /dev/shm
    tar -cC $A . | sha256sum
    echo bad > $A/f
    echo bad >> $A/large
    cd $A; touch new
    cd $A/d; rm ../f
    mkdir /usr/new; mkdir -p $A/d; mkdir /new
    chmod 600 $A/f; touch $A/f; chown 1000 $A/f; truncate -s 0 $A/f
    ln -s $A/f link; echo bad > link; rm link
    exec 3< $A/f; echo bad > /proc/self/fd/3; echo bad > /dev/fd/3
    ln $A/f hard; ln given $out/hard
    mv $A/f moved; cat moved; rmdir $out
    test -w $A/f || test -w /usr || echo closed
    python3 -c 'import os; os.fchmod(os.open(os.environ["A"] + "/f", os.O_RDONLY), 0o600)' 2>&1 | tail -1
    python3 -c 'import os; open("/tmp/x", "w"); os.rename("/tmp/x", "/build/x")' 2>&1 | tail -1
    cat <(echo one) /dev/stdin <<< two; echo three > /dev/stdout; echo four | tee /dev/stderr > /dev/null
    head -c 5 /dev/zero | od -c; head -c 9 /dev/urandom | wc -c; echo x > /dev/full; test -c /dev/null
    readlink /proc/self/exe /proc/self/cwd /proc/self/root; realpath /proc/self/cwd/given; grep -c /usr/bin/grep /proc/self/maps
    ln -s /dev/zero z; ln -s /proc/self s; head -c 3 z | wc -c; stat -Lc %F z; head -1 s/status; cd /dev; head -c 2 zero | wc -c
    echo 1 > /proc/sys/vm/drop_caches; grep -c ^MemTotal /proc/meminfo
    mkdir d; touch d/{c,a,b}; chmod 700 d; tar -c d | tar -xpC /tmp; ls -U /tmp/d; stat -c %a /tmp/d
    mkdir many; (cd many; seq 3000 | xargs touch); ls -U many | sha256sum; rm -r many
    python3 -c 'import os; m, s = os.openpty(); os.write(s, b"a"); print(os.read(m, 1))'
    python3 net.py
    cc -o prog -xc - <<< 'int main(void) { return 7; }'; strace -o /dev/null ./prog
    echo 'int a = x;' > bad.c; cc -c bad.c 2> log; cat log
"#;

/// The container has servers of its own, on port 8099 and under the abstract name `outer`.
const NETWORK: &str = r#"
    from socket import *
    def attempt(what):
        try: print(what())
        except OSError as error: print(error.strerror)
    attempt(lambda: socket().connect(("127.0.0.1", 8099)))
    attempt(lambda: socket(AF_UNIX).connect("\0outer"))
    attempt(lambda: socket().connect((open("address").read().strip(), 8099)))
    attempt(lambda: socket(type=SOCK_DGRAM).sendto(b"a", (open("address").read().strip(), 8099)))
    for family, name in [(AF_INET, ("127.0.0.1", 0)), (AF_UNIX, "\0inner"), (AF_UNIX, "file")]:
        server, client = socket(family), socket(family)
        server.bind(name); server.listen(); client.connect(server.getsockname()); client.send(b"own")
        print(server.accept()[0].recv(9))
    server = socket(type=SOCK_DGRAM); server.bind(("127.0.0.1", 0))
    socket(type=SOCK_DGRAM).sendto(b"own", server.getsockname()); print(server.recv(9))
"#;

const SERVERS: &str = r#"
import socket, subprocess, sys
tcp, unix = socket.create_server(("", 8099)), socket.socket(socket.AF_UNIX)
unix.bind("\0outer"); unix.listen()
sys.exit(subprocess.call(sys.argv[1:]))
"#;

fn realize(project: &Project, flags: &str, store: &str) -> Done {
    inside(
        project,
        flags,
        &format!("ENGINE_STORE=../{store} python3 ../servers.py engine realize --json --no-link"),
    )
    .expect(0)
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn a_stage_sees_what_it_sees_in_namespaces() {
    let project = Project::defined(
        r#"
        a = derivation("a", script = "echo good > $out/f; seq 50000 > $out/large; mkdir $out/d")
        default = derivation("s", src = source("s"), inputs = {"A": a}, tools = host_tools("cc", "python3", "strace"), script = """
            while read -r line; do echo "> $line"; bash -c "$line" < /dev/null 2>&1 || echo "status $?"; done < trials | cat > $out/seen
        """)
        "#,
    );
    project.write("s/trials", TRIALS);
    project.write("s/given", "");
    project.write("s/net.py", NETWORK);
    // The container's own, in a network that leads nowhere.
    project.write("s/address", "172.30.99.2");
    project.write("../servers.py", SERVERS);
    project.sh("docker network create --internal --subnet 172.30.99.0/24 engine-test-own || true");
    let own = "--network=engine-test-own --ip 172.30.99.2";
    let [open, default] = [(format!("{own} {OPEN}"), "open"), (own.to_owned(), "default")]
        .map(|(flags, store)| realize(&project, &flags, store).report());
    project.sh("docker network rm engine-test-own");
    assert_eq!(project.sh("ls ../default | grep -c lent-0; ls ../open | grep -c lent-0 || true"), "1\n0");
    let seen = default.text("seen");
    for (ours, theirs) in seen.lines().zip(open.text("seen").lines()) {
        assert_eq!(ours, theirs, "{seen}");
    }
    assert_eq!((default.field("key"), default.field("digest")), (open.field("key"), open.field("digest")));
    assert!(
        seen.contains("Read-only file system")
            && seen.contains("Network is unreachable")
            && seen.matches("b'own'").count() == 4,
        "{seen}"
    );
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn steps_serve_both_kinds_of_sandbox_in_one_store() {
    let project = Project::defined(
        r#"
        a = derivation("a", src = source("t"), script = "seq 50000 > $out/large; cp n $out")
        default = derivation("s", src = source("s"), inputs = {"A": a}, tools = host_tools("cc"), script = """
            for file in *.c; do cc -c $file; done; cp *.o $out; stat -c %U $A/large > $out/owner
        """)
        "#,
    );
    project.write("../servers.py", SERVERS);
    for number in 0..4 {
        project.write(&format!("s/{number}.c"), "int a;");
    }
    for (round, flags) in ["", OPEN, "", OPEN].into_iter().enumerate() {
        project.write("s/0.c", &format!("int a{round};"));
        project.write("t/n", &round.to_string());
        let report = realize(&project, flags, "both").report();
        assert_eq!(
            (report.steps("s"), report.text("owner")),
            (if round == 0 { (4, 0) } else { (1, 3) }, "builder".into())
        );
    }
}

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn nothing_outlives_a_stage_and_a_failure_can_be_entered() {
    let project = Project::defined(
        r#"
        left = derivation("left", tools = host_tools("strace"), script = "set -m; sleep 901 & strace -o /dev/null sleep 902 & sleep 0.5")
        slow = derivation("slow", script = "sleep 903 & sleep 904", timeout = 0.5)
        bad = derivation("bad", script = "echo half > kept; false")
        tool = derivation("tool", script = "cp /bin/true $out")
        "#,
    );
    let script = r#"
        engine realize left; ! engine realize slow; ! grep -a '^sleep' /proc/*/cmdline
        ! engine realize bad; engine shell bad -- cat kept; engine shell bad -- cat kept; engine run tool"#;
    let done = inside(&project, "", script).expect(2).saying(&["timed out", "denies namespaces"]);
    assert!(done.stdout.ends_with("\nhalf\nhalf\n") && !done.stdout.contains("sleep"), "{}", done.stdout);
}
