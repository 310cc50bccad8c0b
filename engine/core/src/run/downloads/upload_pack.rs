//! The server's side of a clone or a fetch, in version 0 of git's smart HTTP protocol.
//!
//! It always sends one stored pack, whatever the client wants or has. So it needs no git, and gives the same answer
//! on every machine. A shallow clone gets the whole history too, which the protocol allows.

use engine_store::Costless;

use crate::model::GitRef;

/// Over HTTP, git insists on the first.
const CAPABILITIES: &str = "multi_ack_detailed ofs-delta shallow deepen-since deepen-not deepen-relative \
                            allow-tip-sha1-in-want allow-reachable-sha1-in-want";
const FLUSH: &str = "0000";

fn packet(line: &str) -> String {
    format!("{:04x}{line}\n", line.len() + 5)
}

/// The answer to `info/refs`.
pub(super) fn advertise(refs: &[GitRef]) -> String {
    // A clone takes only what branches and tags reach.
    let name =
        |it: &GitRef| it.name.clone().unwrap_or_else(|| format!("refs/heads/pinned-by-engine/{}", it.commit));
    let mut named: Vec<_> = refs.iter().map(|it| (name(it), it)).collect();
    named.sort();
    let mut lines = Vec::new();
    for (name, GitRef { commit, tag, .. }) in named {
        lines.push(format!("{} {name}", tag.as_ref().unwrap_or(commit)));
        lines.extend(tag.as_ref().map(|_| format!("{commit} {name}^{{}}")));
    }
    lines.first_mut().into_iter().for_each(|first| *first += &format!("\0{CAPABILITIES}"));
    let refs: String = lines.iter().map(|line| packet(line)).collect();
    format!("{}{FLUSH}{refs}{FLUSH}", packet("# service=git-upload-pack"))
}

/// The answer to one round of `git-upload-pack`, and whether the pack follows it. `None` if the request is malformed.
pub(super) fn negotiate(mut request: &[u8]) -> Option<(String, bool)> {
    let (mut deepens, mut has_any, mut is_done) = (false, false, false);
    while let Some((length, _)) = request.split_first_chunk::<4>() {
        let length = usize::from_str_radix(&String::from_utf8_lossy(length), 16).or_miss()?.max(4);
        let (packet, rest) = request.split_at_checked(length)?;
        deepens |= packet[4..].starts_with(b"deepen");
        has_any |= packet[4..].starts_with(b"have ");
        is_done |= packet[4..].starts_with(b"done");
        request = rest;
    }
    // An empty list of shallow commits, and then that none of the client's is known.
    let (shallow, nak) =
        (if deepens { FLUSH } else { "" }, if has_any || is_done { packet("NAK") } else { String::new() });
    Some((format!("{shallow}{nak}"), is_done))
}

#[cfg(test)]
mod tests {
    use super::negotiate;

    #[test]
    fn the_pack_comes_when_the_client_is_done() {
        let answer = |text: &str| negotiate(text.as_bytes());
        assert_eq!(answer("000bwant a\n00000009done\n"), Some(("0008NAK\n".into(), true)));
        assert_eq!(answer("000bwant a\n000ddeepen 1\n0000"), Some(("0000".into(), false)));
        assert_eq!(answer("000bwant a\n0000000bhave b\n0000"), Some(("0008NAK\n".into(), false)));
        assert_eq!([answer("00ffwant"), answer("want a")], [None, None]);
    }
}
