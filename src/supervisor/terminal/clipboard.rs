//! Keeps a run's output from reading or setting the clipboard of the user's terminal.
//!
//! Terminals differ in which operating system commands (OSC) do that, so only known ones pass.

const ESCAPE: u8 = 0x1b;
/// In UTF-8, the control characters U+0080 to U+009F start with this. U+009D starts an OSC.
const C1_LEAD: u8 = 0xc2;
const C1_OSC: u8 = 0x9d;
const BELL: u8 = 0x07;
const CANCELS: [u8; 2] = [0x18, 0x1a];
const TERMINATOR: &[u8] = b"\x1b\\";

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    /// The three states in which bytes are held back.
    Escape,
    C1Lead,
    Number(Option<u16>),
    Dropping,
}

#[derive(Default)]
pub struct ClipboardFilter {
    state: State,
    pub has_refused: bool,
}

/// Titles, colours, the directory, links, notifications, text size and prompt marks.
fn is_harmless(command: u16) -> bool {
    matches!(command, 0..=2 | 4 | 5 | 7..=19 | 21 | 22 | 66 | 99 | 104 | 105 | 110..=119 | 133 | 633 | 777)
}

impl ClipboardFilter {
    /// Adds to `passed` what may go to the terminal.
    pub fn feed(&mut self, mut output: &[u8], passed: &mut Vec<u8>) {
        loop {
            if let State::Text = self.state {
                let plain = memchr::memchr2(ESCAPE, C1_LEAD, output).unwrap_or(output.len());
                passed.extend(output.split_off(..plain).unwrap_or_default());
            }
            let Some(&byte) = output.split_off_first() else {
                return;
            };
            self.state = self.step(self.state, byte, passed);
        }
    }

    fn step(&mut self, state: State, byte: u8, passed: &mut Vec<u8>) -> State {
        match (state, byte) {
            (State::Escape, b']') | (State::C1Lead, C1_OSC) => return State::Number(None),
            // A doubled escape is how tmux and screen are asked to pass a sequence on unread.
            (State::Text | State::Escape | State::Dropping, ESCAPE) => return State::Escape,
            (State::Text, C1_LEAD) => return State::C1Lead,
            (State::Escape, b' '..=b'~') => passed.extend([ESCAPE, byte]),
            // A terminal may skip any other byte, and go on with the sequence.
            (State::Escape, _) => return self.step(State::Text, byte, passed),
            (State::C1Lead, 0x80..=0xbf) => passed.extend([C1_LEAD, byte]),
            (State::C1Lead, _) => return self.step(State::Text, byte, passed),
            (State::Number(number), b'0'..=b'9') => {
                let tens = number.unwrap_or(0).saturating_mul(10);
                return State::Number(Some(tens.saturating_add((byte - b'0').into())));
            }
            (State::Number(Some(number)), b';' | BELL | ESCAPE) if is_harmless(number) => {
                passed.extend(format!("\x1b]{number}").bytes());
                return self.step(State::Text, byte, passed);
            }
            (State::Number(number), _) => {
                // xterm's and kitty's. Others are dropped too, but are seldom about the clipboard.
                self.has_refused |= matches!(number, Some(52 | 5522));
                // As the dropped escape would have, this ends any string that is still open.
                passed.extend(TERMINATOR);
                return self.step(State::Dropping, byte, passed);
            }
            (State::Dropping, _) if byte != BELL && !CANCELS.contains(&byte) => {
                return State::Dropping;
            }
            (State::Dropping, _) => {}
            (State::Text, _) => passed.push(byte),
        }
        State::Text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(output: &[u8], piece: usize) -> Vec<u8> {
        let (mut filter, mut passed) = (ClipboardFilter::default(), Vec::new());
        output
            .chunks(piece)
            .for_each(|it| filter.feed(it, &mut passed));
        passed
    }

    #[test]
    fn ordinary_output_is_unchanged() {
        let output =
            "a£é\x1b[31m\x1b]0;title\x07\x1b]8;;http://a\x1b\\b\x1b]112\x07\x1bP+q4d73\x1b\\\x1b7";
        for piece in 1..output.len() {
            assert_eq!(filtered(output.as_bytes(), piece), output.as_bytes());
        }
    }

    #[test]
    fn no_spelling_reaches_the_clipboard() {
        let starts: [&[u8]; 11] = [
            b"\x1b]52;",
            b"\x1b]0052;",
            b"\x1b]5\n2;",
            b"\x1b]65588;",
            b"\x1b]5522;",
            b"\x1b]1337;Copy=",
            b"\xc2\x9d52;",
            b"\x1b]0;open\x1b]52;",
            b"\x1bPtmux;\x1b\x1b]52;",
            b"\x1b\xc2\x9d52;",
            b"\xc2\x1b]52;",
        ];
        for (start, piece) in starts
            .into_iter()
            .flat_map(|it| [1, 2, 99].map(|piece| (it, piece)))
        {
            for end in ["\x07", "\x1b\\"] {
                let passed = filtered(
                    &[start, b"c;data", end.as_bytes(), b"after"].concat(),
                    piece,
                );
                let passed = String::from_utf8_lossy(&passed);
                assert!(
                    !passed.contains("data") && passed.ends_with("after"),
                    "{passed:?}"
                );
            }
        }
    }

    #[test]
    fn an_interrupted_escape_is_left_out() {
        assert_eq!(filtered(b"\x1b\n]52;c;", 1), b"\n]52;c;");
        assert_eq!(filtered(b"\xc2\x7f\x9d52;", 1), b"\x7f\x9d52;");
    }
}
