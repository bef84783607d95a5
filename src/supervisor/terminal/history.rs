//! The end of a run's output, kept to be drawn again on another terminal.

use std::collections::VecDeque;
use std::fmt::Write;
use std::num::NonZeroU16;

const MOST_BYTES: usize = 1 << 20;
const MOST_LINES: usize = 2000;

#[derive(Default)]
pub struct History {
    bytes: VecDeque<u8>,
    is_cut: bool,
    /// How many bytes have come since `take_new`.
    new: usize,
}

impl History {
    pub fn push(&mut self, output: &[u8]) {
        let excess = (self.bytes.len() + output.len()).saturating_sub(MOST_BYTES);
        self.is_cut |= excess > 0;
        self.bytes.drain(..excess.min(self.bytes.len()));
        self.bytes.extend(output);
        self.new = (self.new + output.len()).min(self.bytes.len());
    }

    pub fn take_new(&mut self) -> Vec<u8> {
        let start = self.bytes.len() - std::mem::take(&mut self.new);
        self.bytes.range(start..).copied().collect()
    }

    /// From the start of a line.
    pub fn bytes(&mut self) -> &[u8] {
        let bytes = &*self.bytes.make_contiguous();
        let start = memchr::memchr(b'\n', bytes).filter(|_| self.is_cut);
        &bytes[start.map_or(0, |newline| newline + 1)..]
    }

    /// Whether it still tells which screen its first bytes were drawn on.
    pub fn is_whole(&self) -> bool {
        !self.is_cut
    }
}

/// The lines that `output` left on the main screen, with the cursor where it was. Replaying the
/// bytes themselves would ask the run's old questions of the new terminal, which would type replies.
pub fn render(output: &[u8], (rows, columns): (NonZeroU16, NonZeroU16)) -> String {
    let mut model = vt100::Parser::new(rows, columns, MOST_LINES);
    model.process(output);
    if model.screen().alternate_screen() {
        model.process(b"\x18\x1b[?1049l");
    }
    let (screen, mut text) = (model.screen_mut(), String::new());
    // A width that is not the screen's makes each row stand alone.
    let width = columns.get().saturating_add(1);
    let ending = |is_wrapped| if is_wrapped { "\x1b[m" } else { "\x1b[m\r\n" };
    for offset in (1..=screen.scrollback_len()).rev() {
        screen.set_scrollback(offset);
        text.extend(screen.rows_formatted(0, width).next());
        text.push_str(ending(screen.row_wrapped(0)));
    }
    screen.set_scrollback(0);
    let (row, column) = screen.cursor_position();
    let used = (0..)
        .zip(screen.rows(0, width))
        .filter(|(_, it)| !it.is_empty());
    let last = used.last().map_or(row, |(number, _)| row.max(number));
    for (number, line) in (0..=last).zip(screen.rows_formatted(0, width)) {
        text.push_str(&line);
        text.push_str(ending(number == last || screen.row_wrapped(number)));
    }
    if last > row {
        let _ = write!(text, "\x1b[{}A", last - row);
    }
    let _ = write!(
        text,
        "\x1b[{}G{}",
        column + 1,
        screen.attributes_formatted()
    );
    text
}
