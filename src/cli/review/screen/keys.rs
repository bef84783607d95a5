//! What each key of the review does.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::decision::{Decision, Fate};
use super::search::Search;
use super::session::{Dialog, Ending, Focus, Session};
use crate::changes::{Conflict, Take};

impl Session<'_> {
    pub fn press(&mut self, key: KeyEvent) -> Option<Ending> {
        use KeyCode::*;

        self.notice = None;
        // A terminal sends Esc and a key that follows closely just as it sends Alt and that key.
        if key.modifiers.contains(KeyModifiers::ALT) {
            self.press(Esc.into());
        }
        let code = match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
            (true, Char('c')) => return Some(Ending::Quit),
            (true, Char('z')) => return Some(Ending::Suspend),
            (true, Char('d' | 'f')) => PageDown,
            (true, Char('u' | 'b')) => PageUp,
            (true, _) => return None,
            (false, code) => code,
        };
        if self.search.is_typing {
            if self.search.type_key(code) {
                self.find(true);
            }
            return None;
        }
        match (self.dialog.take(), code) {
            (Some(Dialog::Quit), Char('q' | 'y')) => return Some(Ending::Quit),
            (Some(Dialog::Quit), Char('c')) => self.dialog = Some(Dialog::Commit),
            (Some(Dialog::Commit), Char('y') | Enter) => {
                return Some(Ending::Commit { discard: false });
            }
            (Some(Dialog::Commit), Char('D')) if self.may_discard() => {
                return Some(Ending::Commit { discard: true });
            }
            (Some(_), _) => {}
            (None, Char('q')) if self.decisions.choices() > 0 => self.dialog = Some(Dialog::Quit),
            (None, Char('q')) => return Some(Ending::Quit),
            (None, Char('/')) => {
                self.search = Search {
                    is_typing: true,
                    ..Search::default()
                }
            }
            // These would otherwise drop a file, for anybody used to less or vi.
            (None, Char(key @ ('n' | 'N'))) if self.search.is_active() => self.find(key == 'n'),
            (None, Esc) if self.search.is_active() => self.search = Search::default(),
            (None, Char('t')) => return Some(Ending::Timeline),
            (None, Char('u')) => self.go_to_unread(),
            (None, Char('o')) => self.unfold(),
            (None, Char('?')) => self.dialog = Some(Dialog::Help),
            (None, Char('c')) => self.dialog = Some(Dialog::Commit),
            (None, code) => {
                self.navigate(code);
                self.decide(code);
            }
        }
        None
    }

    fn navigate(&mut self, code: KeyCode) {
        use KeyCode::*;

        match (code, self.focus) {
            (Tab, Focus::List) | (Enter | Right, _) => self.focus = Focus::Diff,
            (Tab | BackTab | Esc | Left, _) => self.focus = Focus::List,
            (Down | Char('j'), Focus::List) | (Char(']'), _) => self.go_to_item(self.position + 1),
            (Up | Char('k'), Focus::List) | (Char('['), _) => {
                self.go_to_item(self.position.saturating_sub(1))
            }
            (Home | Char('g'), Focus::List) => self.go_to_item(0),
            (End | Char('G'), Focus::List) => self.go_to_item(usize::MAX),
            (Down | Char('j'), Focus::Diff) => self.step_down(),
            (Up | Char('k'), Focus::Diff) => self.step_up(),
            (Home | Char('g'), Focus::Diff) => self.scroll_to(0),
            (End | Char('G'), Focus::Diff) => self.scroll_to(usize::MAX),
            (PageDown, _) => self.scroll_to(self.page_top + self.height),
            (PageUp, _) => self.scroll_to(self.page_top.saturating_sub(self.height)),
            _ => {}
        }
    }

    fn decide(&mut self, code: KeyCode) {
        match code.as_char() {
            Some(' ') => self.mark(!self.is_marked_kept()),
            Some(key @ ('y' | 'n' | 'd')) => {
                self.mark(key == 'y');
                self.advance();
            }
            Some(key @ ('Y' | 'N')) => {
                (self.decisions.made.iter_mut()).for_each(|each| each.set_kept(key == 'Y'))
            }
            Some('s') => self.split_section(),
            Some('a') => self.accept(),
            Some('b') => self.take(Take::Box),
            Some('h') => self.take(Take::Host),
            Some('m') => self.take(Take::Markers),
            _ => {}
        }
    }

    /// The edits that a key acts on, if it does not act on the whole item.
    fn current_edits(&self) -> Option<std::ops::Range<usize>> {
        let section = self
            .page
            .sections
            .get(self.section)
            .filter(|_| self.focus == Focus::Diff)?;
        Some(section.edits.clone())
    }

    fn is_marked_kept(&self) -> bool {
        match self.current_edits() {
            Some(edits) => self.decision().keeps_edit(edits.start),
            None => self.decisions.fate(self.position) != Fate::Dropped,
        }
    }

    fn mark(&mut self, is_kept: bool) {
        let edits = self.current_edits();
        let decision = &mut self.decisions.made[self.position];
        match edits.zip(self.page.diff.as_ref()) {
            Some((edits, diff)) => decision.set_edits_kept(diff, edits, is_kept),
            None => decision.set_kept(is_kept),
        }
        if is_kept && self.decisions.fate(self.position) == Fate::Held {
            self.notice =
                Some("Still held: a accepts what the host would run; b, h or m settles a conflict");
        }
    }

    fn advance(&mut self) {
        if self.current_edits().is_some() && self.section + 1 < self.page.sections.len() {
            self.go_to_section(self.section + 1);
        } else if self.notice.is_none() {
            self.go_to_item(self.position + 1);
        }
    }

    fn split_section(&mut self) {
        match self.current_edits() {
            Some(edits) if edits.len() > 1 => {
                self.split.insert(edits.start);
                self.lay_out(self.page.width);
            }
            Some(_) => self.notice = Some("This hunk has no unchanged lines to split at"),
            None => {
                self.notice =
                    Some("Only a hunk of an edited file can be split; press Enter to choose one")
            }
        }
    }

    fn accept(&mut self) {
        if !self.runs_on_host() {
            return self.notice =
                Some("The host would not run this, so there is nothing to accept");
        }
        self.keep_if_dropped().is_accepted ^= true;
    }

    fn take(&mut self, take: Take) {
        self.notice = match (self.conflict(), take) {
            (None, _) => Some("This is not a conflict"),
            (Some(Conflict::Unwritable(_)), Take::Box | Take::Markers) => {
                Some("You cannot write this on the host")
            }
            (Some(Conflict::Hidden), Take::Box | Take::Markers) => {
                Some("A hidden file is never replaced")
            }
            (Some(Conflict::Repository | Conflict::CutShort), Take::Markers) => {
                Some("This cannot have conflict markers; press b or h")
            }
            _ => None,
        };
        if self.notice.is_none() {
            let decision = self.keep_if_dropped();
            decision.take = (decision.take != Some(take)).then_some(take);
        }
    }

    fn keep_if_dropped(&mut self) -> &mut Decision {
        if self.decisions.fate(self.position) == Fate::Dropped {
            self.decisions.made[self.position].set_kept(true);
        }
        &mut self.decisions.made[self.position]
    }
}
