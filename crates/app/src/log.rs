//! What a run has written since the last commit. Like the store, it keeps the head and the tail.

use std::collections::VecDeque;

use tidemill_store::{LOG_HEAD_BYTES, LOG_TAIL_BYTES, LogPiece};

/// The store drops whole pieces, so this is how far it can go past its limits.
const PIECE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct LogBuffer {
    written: u64,
    pieces: VecDeque<LogPiece>,
}

impl LogBuffer {
    pub fn write(&mut self, text: &str) {
        match self.pieces.back_mut() {
            _ if text.is_empty() => return,
            Some(last) if last.text.len() < PIECE_BYTES => last.text += text,
            _ => self.pieces.push_back(LogPiece { start: self.written, text: text.into() }),
        }
        self.written += text.len() as u64;
        let tail = self.written.saturating_sub(LOG_TAIL_BYTES);
        self.pieces.retain(|piece| piece.start < LOG_HEAD_BYTES || piece.end() > tail);
    }

    pub fn take(&mut self) -> impl Iterator<Item = LogPiece> + use<> {
        std::mem::take(&mut self.pieces).into_iter()
    }
}
