//! `engine shell` and `engine run`.

use crate::support::{Project, masks, seen};

#[test]
fn a_shell_shows_what_a_failure_left_until_the_stage_changes() {
    let project = Project::defined(
        r#"
        base = write_files("base", {"f": "given"})
        default = derivation("a", src = source("s"), inputs = {"BASE": base}, script = "touch left /tmp/t $out/half; grep -q ok f")
        "#,
    );
    let _masks = masks();
    project.write("s/f", "no");
    let look = ["shell", "--", "sh", "-c", "echo $PWD $(cat $BASE/f) $(ls . /tmp $out); exit 7"];
    insta::assert_snapshot!(seen(&project, &look), @r#"
     building  base
        built  base TIME
     entering  a            before its script; `bash -euo pipefail /inputs/.script` runs the script
    /build given .: f /engine/a: /tmp:
    exit 7
    "#);
    project.refused(1, &["`engine shell a` opens its sandbox"]);
    insta::assert_snapshot!(seen(&project, &look), @r#"
     entering  a            as its failed run left it; `bash -euo pipefail /inputs/.script` runs the script
    /build given .: f left /engine/a: half /tmp: t
    exit 7
    "#);
    assert_eq!(project.sh(r#"echo ls | "$ENGINE" shell --fresh"#), "f");
    assert_eq!(project.sh(r#""$ENGINE" shell -c 'ls | wc -l'"#), "2");
    project.write("s/f", "ok");
    project.engine(&look).expect(7).saying(&["it has changed since it failed"]);
    project.realize(&[]);
    assert_eq!(project.sh(r#"ls "$ENGINE_STORE/failed""#), "");
}

#[test]
fn a_shell_on_a_terminal_has_job_control_and_gives_the_terminal_back() {
    let project = Project::defined(r#"default = derivation("a", script = "")"#);
    project.with_variable("TERM", "dumb").python(
        r#"
        import os, pty, subprocess, termios
        master, slave = pty.openpty()
        before = termios.tcgetattr(slave)
        shell = subprocess.Popen([os.environ["ENGINE"], "shell"], stdin=slave, stdout=slave, stderr=slave)
        def wait(text):
            seen = b""
            while text not in seen:
                seen += os.read(master, 1000)
            return seen
        assert b"job control" not in wait(b"(a) /build $ ")
        os.write(master, b"sh -c 'echo sleep$((1 + 1)); exec sleep 100'\n")
        wait(b"sleep2")
        os.write(master, b"\x03")
        wait(b"/build $ ")
        os.write(master, b"exit\n")
        assert shell.wait(60) == 130
        assert termios.tcgetattr(slave) == before
        "#,
    );
}

#[test]
fn a_program_runs_with_its_runtime_on_the_users_files() {
    let project = Project::defined(
        r#"
        cc = host_tools("cc")
        lib = derivation("lib", tools = cc, script = "echo 'int f(void) { return 5; }' | cc -shared -xc - -o $out/libf.so")
        one = derivation("one", tools = cc, runtime = lib, script = """
            mkdir $out/bin
            echo 'int f(void); int main(void) { return f(); }' | cc -xc - -L/engine/lib -lf -Wl,-rpath,/engine/lib -o $out/bin/five
        """)
        two = derivation("two", script = """
            printf '#!/bin/sh\\ncat - "$1" > copy' > $out/join; cp $out/join $out/other; chmod +x $out/*
        """)
        "#,
    );
    let _masks = masks();
    project.engine(&["run", "one"]).expect(5);
    project.write("a file", "there");
    assert_eq!(project.sh(r#"echo hi | "$ENGINE" run two -p join -- 'a file'; cat copy"#), "hi\nthere");
    assert_eq!(project.sh(r#""$ENGINE" run two other -- 'a file'; cat copy"#), "there");
    insta::assert_snapshot!(seen(&project, &["run", "two"]), @r#"
    error: stage `two` has several programs
      --> engine.star:7
    hint: choose with `--program` among join, other
    exit 2
    "#);
    insta::assert_snapshot!(seen(&project, &["run", "lib"]), @r#"
    error: stage `lib` has no program in `bin` or at the top of its output
      --> engine.star:2
    hint: give a program's path with `--program`; to run code from a wheel, install it or use `check_wheel`
    exit 2
    "#);
}

/// A device file and a text file stand in for the GPU and its driver.
#[test]
fn a_gpu_is_shown_only_where_it_is_asked_for_and_its_driver_is_in_the_key() {
    let project = Project::defined(
        r#"
        LOOK = "{ head -c 1 /dev/nvidiactl | wc -c; cat ${LD_LIBRARY_PATH-}/libcuda.so.1; echo -n x > /proc/self/comm; } > $out/f"
        default = derivation("with", gpu = True, script = LOOK + "; test ! -w /proc/sys/kernel/hostname")
        without = derivation("without", script = "test ! -e /dev/nvidiactl")
        "#,
    );
    let install = |version: &str| {
        project.sh(&format!("rm -rf driver; mkdir driver; cd driver; echo {version} > libcuda.so.{version}; ln -s libcuda.so.{version} libcuda.so.1"))
    };
    let on = |device: &str, command: &str| {
        project.sh(&format!(r#"LD_LIBRARY_PATH=$PWD/driver bwrap --bind / / --dev /dev {device} "$ENGINE" {command} 2>&1 || echo $?"#))
    };
    let gpu = "--dev-bind /dev/zero /dev/nvidiactl --dev-bind /dev/zero /dev/nvidia-uvm";
    for version in ["570", "580"] {
        install(version);
        let said = on(gpu, "realize default without");
        assert!(said.contains("built  with ") && !said.contains("failed"), "{said}");
        assert_eq!(project.read("result-with/f"), format!("1\n{version}\n"));
    }
    assert!(on(gpu, "shell without --gpu -- ls /dev/nvidiactl").ends_with("\n/dev/nvidiactl"));
    project.sh("touch driver/{libnvidia-tileiras.so.580,libdxcore.so,libother.so}");
    let listed = on(gpu, "shell without --gpu -- ls -m /inputs/.gpu");
    assert!(
        listed.contains("libdxcore.so") && listed.contains("tileiras") && !listed.contains("libother"),
        "{listed}"
    );

    // After a boot, the helper makes the device.
    let booted = "--dev-bind /dev/zero /dev/nvidiactl";
    project.write_program("helper/nvidia-modprobe", "#!/bin/sh\nexit 1\n");
    let with_helper = format!(r#"{booted} --setenv PATH "$PWD/helper:$PATH""#);
    assert!(on(&with_helper, "realize").contains("/dev/nvidia-uvm is missing"));
    project.write_program("helper/nvidia-modprobe", "#!/bin/sh\ntouch /dev/nvidia-uvm\n");
    assert!(on(&with_helper, "shell without --gpu -- ls /dev/nvidia-uvm").ends_with("\n/dev/nvidia-uvm"));

    project.sh("mkdir -p ../wsl/drivers/nv_1; touch ../wsl/drivers/nv_1/libcuda.so.1.1");
    let wsl = r#"--dev-bind /dev/zero /dev/dxg --tmpfs /usr/lib $(printf -- '--ro-bind %s %s ' $(ls -d /usr/lib/* | sed p)) --bind ../wsl /usr/lib/wsl"#;
    assert!(on(wsl, "shell without --gpu -- ls /usr/lib/wsl/drivers/nv_1").ends_with("\nlibcuda.so.1.1"));
    assert!(on("", "realize").ends_with("in Docker, add `--gpus all`\n2"));
}
