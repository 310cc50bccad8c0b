//! Writing the folder in which a package is installed into the files that name it.

use memchr::{memchr, memmem};

pub(super) fn in_text(bytes: &[u8], placeholder: &str, prefix: &str) -> Vec<u8> {
    let (mut out, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for at in memmem::find_iter(bytes, placeholder) {
        out.extend_from_slice(&bytes[done..at]);
        out.extend_from_slice(prefix.as_bytes());
        done = at + placeholder.len();
    }
    out.extend_from_slice(&bytes[done..]);
    out
}

/// Pads each C string to its old length, so that nothing moves. `None` if the prefix does not fit.
pub(super) fn in_binary(mut bytes: Vec<u8>, placeholder: &str, prefix: &str) -> Option<Vec<u8>> {
    if prefix.len() > placeholder.len() {
        return None;
    }
    let (finder, mut done) = (memmem::Finder::new(placeholder), 0);
    while let Some(found) = finder.find(&bytes[done..]) {
        let start = done + found;
        let rest = start + placeholder.len();
        done = memchr(0, &bytes[rest..]).map_or(bytes.len(), |length| rest + length);
        let mut string = in_text(&bytes[start..done], placeholder, prefix);
        string.resize(done - start, 0);
        bytes[start..done].copy_from_slice(&string);
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_in_a_binary_keep_their_places() {
        let bytes = b"x\0-L/holder/a:/holder/b\0y\0/holder".to_vec();
        assert_eq!(
            in_binary(bytes.clone(), "/holder", "/new").unwrap(),
            b"x\0-L/new/a:/new/b\0\0\0\0\0\0\0y\0/new\0\0\0"
        );
        assert_eq!(in_binary(bytes, "/holder", "/far/too/long"), None);
    }

    #[test]
    fn text_may_grow() {
        assert_eq!(in_text(b"#!/p/sh\n/p/p", "/p", "/long"), b"#!/long/sh\n/long/long");
    }
}
