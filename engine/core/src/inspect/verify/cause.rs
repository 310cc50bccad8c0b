//! Guesses why two runs of a stage gave other bytes.

use std::sync::LazyLock;

use regex_lite::Regex;

/// So much is shown on each side of the first difference.
const CONTEXT: usize = 40;
/// Seconds since 1970, from 2014 to 2096.
const TIMES: std::ops::Range<u64> = 1_400_000_000..4_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Time,
    Path,
    Random,
    Order,
    Jobs,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "a time stamp",
            Self::Path => "a path",
            Self::Random => "a random name or number",
            Self::Order => "an order",
            Self::Jobs => "the job count",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Time => {
                "take the time from $SOURCE_DATE_EPOCH, or leave it out; `gzip -n` and `tar --mtime` do"
            }
            Self::Path => {
                "write no path of the machine into the output; `-ffile-prefix-map` takes a compiler's out"
            }
            Self::Random => {
                "use fixed names and seeds in place of `mktemp`, `$RANDOM`, process ids and UUIDs"
            }
            Self::Order => {
                "sort the list; a set, a hash table or jobs that race give theirs in no fixed order"
            }
            Self::Jobs => "keep $JOBS, which is no part of the key, out of the output",
        }
    }
}

/// What was varied between the two runs.
pub(super) struct Circumstances {
    pub jobs: [usize; 2],
    pub stores: [String; 2],
}

/// Where the two first differ.
pub(super) fn first_difference([one, other]: [&[u8]; 2]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

/// The bytes around a place that pass the test, with at most `most` on each side.
fn around(bytes: &[u8], at: usize, most: usize, test: fn(&u8) -> bool) -> String {
    let before = bytes[..at].iter().rev().take(most).take_while(|it| test(it)).count();
    let after = bytes[at..].iter().take(most).take_while(|it| test(it)).count();
    String::from_utf8_lossy(&bytes[at - before..at + after]).into_owned()
}

/// The printable text around a place.
pub(super) fn text_at(bytes: &[u8], at: usize) -> String {
    around(bytes, at, CONTEXT, |it| matches!(it, b' '..=b'~' | b'\t'))
}

fn word_at(bytes: &[u8], at: usize) -> String {
    around(bytes, at, 4096, |it| it.is_ascii_alphanumeric() || b"/._-:+".contains(it))
}

fn has_same_words(both: [&[u8]; 2]) -> bool {
    let [one, other] = both.map(|bytes| {
        let words = bytes.split(|it| !it.is_ascii_alphanumeric() && !b"._-/".contains(it));
        let mut words: Vec<_> = words.filter(|it| !it.is_empty()).collect();
        words.sort_unstable();
        words
    });
    both[0].len() == both[1].len() && one.len() > 1 && one == other
}

fn is_time(word: &str) -> bool {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"\d\d:\d\d|20\d\d-\d\d-\d\d|(?:^|\D)(?:20\d\d[01]\d[0-3]\d(?:[T_-]?\d{4,6})?|[1-3]\d{9}(?:\d{3}){0,3})(?:$|[^\da-f])";
        Regex::new(pattern).expect("the pattern is valid")
    });
    DATE.is_match(word)
}

impl Circumstances {
    /// The two differ.
    pub fn cause(&self, both: [&[u8]; 2]) -> Option<Cause> {
        static CLOCK: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\d\d:\d\d:\d\d").expect("the pattern is valid"));
        let at = first_difference(both);
        let (words, texts) = (both.map(|it| word_at(it, at)), both.map(|it| text_at(it, at)));
        let all = |test: &dyn Fn(&str) -> bool| words.iter().all(|it| test(it));
        let is_temporary = |word: &str| word.starts_with("/tmp/") || word.contains("tmp.");
        let ends_in_jobs = |(word, jobs): (&String, usize)| {
            word.rsplit(|it: char| !it.is_ascii_digit()).next() == Some(&jobs.to_string())
        };
        let last =
            both[0].iter().rev().zip(both[1].iter().rev()).take_while(|(one, other)| one == other).count();
        // Times as 32-bit numbers, in little-endian order.
        let number = |bytes: &[u8], start: usize| {
            Some(u64::from(u32::from_le_bytes(*bytes.get(start..)?.first_chunk()?)))
        };
        let is_binary_time = (at.saturating_sub(3)..=at).any(|start| {
            let [Some(one), Some(other)] = both.map(|it| number(it, start)) else { return false };
            TIMES.contains(&one)
                && one.abs_diff(other) < 1 << 25
                && both[0].len() - last <= start + 4
                && texts[0].len() < 6
        });
        let names_store = |word: &str, store: &str| {
            word.contains(store) || (word.len() > 8 && store.contains(word) && word.contains('/'))
        };
        Some(if has_same_words(both) {
            Cause::Order
        } else if words.iter().any(|word| self.stores.iter().any(|store| names_store(word, store))) {
            Cause::Path
        } else if words.iter().zip(self.jobs).all(ends_in_jobs) {
            Cause::Jobs
        } else if all(&is_time) || is_binary_time || texts.iter().all(|it| CLOCK.is_match(it)) {
            Cause::Time
        } else if all(&is_temporary) {
            Cause::Random
        } else if words.iter().any(|it| it.starts_with('/') && it.matches('/').count() > 1) {
            Cause::Path
        } else if all(&|it| it.len() >= 3)
            && (words[0].len() == words[1].len() || all(&|it| it.ends_with(|it: char| it.is_ascii_digit())))
        {
            Cause::Random
        } else {
            return None;
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_difference_gets_its_cause() {
        let circumstances =
            Circumstances { jobs: [2, 3], stores: ["/a/store".into(), "/a/store/tmp/1".into()] };
        let cases: &[(&[u8], &[u8], _)] = &[
            (b"built Sat Dec 26 08:41:22 UTC", b"built Sun Dec 27 08:41:25 UTC", Some(Cause::Time)),
            (b"at=1798274482\n", b"at=1798274485\n", Some(Cause::Time)),
            (b"1798274482123456789", b"1798274485923456001", Some(Cause::Time)),
            (b"\0\x10\x20\x30\x6b\0", b"\0\x13\x20\x30\x6b\0", Some(Cause::Time)),
            (b"b.o a.o c.o", b"a.o c.o b.o", Some(Cause::Order)),
            (b"make -j2", b"make -j3", Some(Cause::Jobs)),
            (b"\0/tmp/tmp.Ab3xYz/a.c\0", b"\0/tmp/tmp.9kQ2pL/a.c\0", Some(Cause::Random)),
            (
                b"3f0c9a52-77e1-4c1b-9d0e-1a2b3c4d5e6f",
                b"b81d44c0-02af-4e55-8c31-f6e5d4c3b2a1",
                Some(Cause::Random),
            ),
            (b"in /home/ann/src/a.c", b"in /build/a.c", Some(Cause::Path)),
            (b"\x01\x02", b"\x01\x03\x04", None),
        ];
        for (one, other, cause) in cases {
            assert_eq!(circumstances.cause([one, other]), *cause, "{}", String::from_utf8_lossy(one));
        }
    }
}
