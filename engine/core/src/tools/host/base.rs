//! What every stage has. It comes from the system's folders, so that the caller's `PATH` rarely matters.

use std::path::{Path, PathBuf};

use anyhow::Result;
use engine_base::problem;
use rayon::prelude::*;

use super::closure::Closure;
use super::locate::locate;
use super::{folder_of, loader, name_of};

const UTILITIES: &str = "sh bash env \
    [ arch b2sum base32 base64 basename cat chgrp chmod chown cksum comm cp csplit cut date dd df dirname du \
    echo expand expr false fmt fold groups head id install join link ln ls md5sum mkdir mkfifo mktemp mv nice \
    nl nohup nproc numfmt od paste pr printenv printf pwd readlink realpath rm rmdir seq sha1sum sha224sum \
    sha256sum sha384sum sha512sum shuf sleep sort split stat sum sync tac tail tee test timeout touch tr true \
    truncate tsort tty uname unexpand uniq unlink wc whoami yes \
    sed grep egrep fgrep awk find xargs diff diff3 cmp patch \
    tar gzip gunzip zcat bzip2 bunzip2 bzcat xz unxz xzcat \
    which hostname getopt getconf ldd locale flock setsid";

/// Where scripts expect these, whatever the system.
const FIXED: [&str; 3] = ["/bin/sh", "/bin/bash", "/usr/bin/env"];

/// So that a program built by one stage runs in the next.
const LIBRARIES: &str = "libc.so.6 libm.so.6 libmvec.so.1 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1 \
    libresolv.so.2 libanl.so.1 libnss_files.so.2 libnss_dns.so.2 libgcc_s.so.1 libstdc++.so.6";

pub(super) fn add(closure: &Closure) -> Result<Vec<(String, PathBuf)>> {
    let system = [PathBuf::from("/usr/bin"), PathBuf::from("/bin")];
    UTILITIES.par_split_whitespace().for_each(|name| {
        // Scripts among these need only a shell and each other.
        if let Some(path) = closure.add_first(&system, name) {
            closure.add_whole(&path);
        } else if let Ok(Some(path)) = locate(closure, name) {
            closure.add_whole(&path);
            link(closure, &system[0].join(name), path);
        }
    });
    for path in FIXED.map(Path::new).into_iter().filter(|path| closure.add(path).is_none()) {
        let name = name_of(path);
        let found = match closure.add_first(&system, &name) {
            Some(found) => found,
            None => locate(closure, &name)?.ok_or_else(|| {
                problem!("every stage needs `{name}`, which is not installed").hint(format!("install {name}"))
            })?,
        };
        link(closure, path, found);
    }

    // musl lies in `/lib`, and the compiler's libraries in `/usr/lib`.
    if let Some(folder) = loader::system_folder(closure) {
        let under_usr = Path::new("/usr").join(folder.strip_prefix("/").unwrap_or(&folder));
        closure.add_each(&[folder, under_usr], LIBRARIES.split_whitespace());
    }
    for locale in ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"] {
        closure.add_whole(locale.as_ref());
    }
    Ok(vec![("bash".into(), "/bin/bash".into())])
}

fn link(closure: &Closure, path: &Path, target: PathBuf) {
    let folder = closure.add(folder_of(path)).unwrap_or_else(|| folder_of(path).into());
    closure.found().links.entry(folder.join(name_of(path))).or_insert(target);
}
