//! A stage's log, bounded in size.

use std::sync::Mutex;

/// So much is kept of a log's start, and at least so much of its end.
const KEPT: usize = 8 << 20;
const LONGEST_LINE: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Log(Mutex<State>);

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    dropped: usize,
    /// The length of the last line, if it has not ended yet.
    open: usize,
}

impl Log {
    /// Calls `on_line` with each line that ends in `more`.
    pub fn append(&self, more: &[u8], on_line: impl Fn(&str)) {
        let state = &mut *self.0.lock().unwrap();
        for piece in more.split_inclusive(|byte| *byte == b'\n') {
            state.bytes.extend(piece);
            state.open += piece.len();
            if piece.ends_with(b"\n") || state.open > LONGEST_LINE {
                let start = state.bytes.len() - std::mem::take(&mut state.open);
                on_line(String::from_utf8_lossy(&state.bytes[start..]).trim_end());
            }
        }
        if state.bytes.len() > 3 * KEPT {
            state.dropped += state.bytes.drain(KEPT..state.bytes.len() - KEPT).len();
        }
    }

    pub fn clear(&self) {
        *self.0.lock().unwrap() = State::default();
    }

    pub fn ends_within_a_line(&self) -> bool {
        self.0.lock().unwrap().open > 0
    }

    pub fn bytes(&self) -> Vec<u8> {
        let state = self.0.lock().unwrap();
        if state.dropped == 0 {
            return state.bytes.clone();
        }
        let gap = format!("\n[engine: {} bytes of this log are left out]\n", state.dropped);
        [&state.bytes[..KEPT], gap.as_bytes(), &state.bytes[KEPT..]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_start_and_its_end() {
        let log = Log::default();
        log.append(b"first\n", |_| {});
        (0..4 * KEPT / 50_000)
            .for_each(|_| log.append(&[b'x'; 50_000], |line| assert!(line.len() < 2 * LONGEST_LINE)));
        log.append(b"\nlast\n", |_| {});
        let text = String::from_utf8(log.bytes()).unwrap();
        assert!(text.starts_with("first\n") && text.ends_with("\nlast\n") && text.contains("left out"));
        assert!(text.len() < 3 * KEPT + 100);
    }
}
