//! Blanks out a real value that a server repeats, as some do in their error messages.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem;

use crate::common::secret::SecretBytes;

/// A shorter value would turn up by chance.
const MIN_LENGTH: usize = 8;

#[derive(Default)]
pub struct Mask {
    secrets: Vec<SecretBytes>,
    /// The end of what has come, while more of the same word may follow.
    held: Vec<u8>,
}

impl Mask {
    pub fn new(secrets: impl Iterator<Item = SecretBytes>) -> Self {
        let mut secrets: Vec<_> = secrets
            .filter(|it| it.expose().len() >= MIN_LENGTH)
            .collect();
        secrets.dedup();
        let held = Vec::new();
        Self { secrets, held }
    }

    fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        self.secrets.iter().map(SecretBytes::expose)
    }

    pub fn apply_to_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(masked) = self.blank(value.as_bytes()) {
                *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// Takes the next piece of a stream, and returns what can be passed on.
    pub fn apply(&mut self, piece: Bytes) -> Bytes {
        let text = match self.held.is_empty() {
            true => piece,
            false => [&self.held, &piece[..]].concat().into(),
        };
        let mut text = self.blank(&text).map_or(text, Bytes::from);
        self.held = text.split_off(text.len() - self.unfinished(&text)).to_vec();
        text
    }

    /// How much of the end to hold back. The run can see that, and may choose what is echoed, so
    /// it must not depend on how far the text matches a secret.
    fn unfinished(&self, text: &[u8]) -> usize {
        let is_word = |byte: &u8| byte.is_ascii_graphic() && !b"\"<>[]{}".contains(byte);
        let are_words = self.secrets().flatten().all(is_word);
        let could_be_secret = |byte: &&u8| is_word(byte) || !are_words && !byte.is_ascii_control();
        let longest = self.secrets().map(<[u8]>::len).max().unwrap_or(0);
        let end = text.iter().rev().take(longest);
        end.take_while(could_be_secret).count()
    }

    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }

    /// Keeps the length, so that a Content-Length stays true. None if there is nothing to blank.
    fn blank(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for secret in self.secrets() {
            for start in memmem::find_iter(text, secret) {
                masked.get_or_insert_with(|| text.to_vec())[start..][..secret.len()].fill(b'*');
            }
        }
        masked
    }
}

pub struct MaskedBody {
    body: Incoming,
    mask: Mask,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl MaskedBody {
    pub fn new(body: Incoming, mask: Mask) -> Self {
        Self {
            has_ended: body.is_end_stream(),
            body,
            mask,
            trailers: None,
        }
    }
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        while !self.has_ended {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
            let data = match frame.map(Frame::into_data) {
                Some(Ok(data)) => self.mask.apply(data),
                end => {
                    self.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    self.has_ended = true;
                    self.mask.finish()
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            self.mask.apply_to_headers(&mut trailers);
            Ok(Frame::trailers(trailers))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_wherever_the_stream_is_cut() {
        let text = b"a sk-sk-secret, not sk-s";
        for size in 1..text.len() {
            let mut mask = Mask::new([SecretBytes::new(b"sk-secret".to_vec())].into_iter());
            let mut pieces: Vec<Bytes> = (text.chunks(size))
                .map(|piece| mask.apply(piece.to_vec().into()))
                .collect();
            pieces.push(mask.finish());
            assert_eq!(pieces.concat(), b"a sk-*********, not sk-s");
        }
    }

    #[test]
    fn a_good_guess_is_held_back_just_as_a_bad_one_and_a_whole_event_is_not() {
        let passed = |text: &'static str| {
            Mask::new([SecretBytes::new(b"sk-secret".to_vec())].into_iter()).apply(text.into())
        };
        assert_eq!(passed("echo: sk-se"), passed("echo: sk-xx"));
        assert_eq!(passed("data: sk-se\n\n"), "data: sk-se\n\n");
    }
}
