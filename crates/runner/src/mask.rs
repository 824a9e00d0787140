//! Keeps credentials out of a command's log, wherever its output happens to be cut.

use tidemill_model::redact;

/// A longer line goes to the log in parts.
const LONGEST_LINE: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Mask {
    /// Longest first, so that one that holds another is masked whole.
    hidden: Vec<String>,
    unfinished: Vec<u8>,
    /// What was last shown did not end its line.
    is_mid_line: bool,
}

impl Mask {
    /// Output is masked a line at a time, so each line of the value is hidden by itself.
    pub fn hide(&mut self, value: &str) {
        let lines = value.split(['\n', '\r']).map(str::trim);
        // A lone bracket of a key file in JSON gives nothing away.
        let telling = lines.filter(|line| !line.is_empty() && (line.len() > 3 || *line == value.trim()));
        self.hidden.extend(telling.map(Into::into));
        self.hide_within(value);
    }

    pub fn hide_within(&mut self, text: &str) {
        self.hidden.extend(redact::credentials(text).into_iter().map(|password| text[password].into()));
        self.hidden.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    /// Takes more output, and returns what is now safe to show.
    pub fn push(&mut self, output: &[u8]) -> String {
        self.unfinished.extend(output);
        let line_end = self.unfinished.iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
        let mut shown = self.take(line_end.map_or(0, |at| at + 1));
        if self.unfinished.len() > LONGEST_LINE {
            shown += &self.flush();
        }
        shown
    }

    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// As much of the unfinished line as is safe to show.
    pub fn flush(&mut self) -> String {
        self.take(self.safe_cut())
    }

    pub fn finish(&mut self) -> String {
        let rest = self.take(self.unfinished.len());
        if self.is_mid_line { rest + "\n" } else { rest }
    }

    /// Late in the unfinished line, but inside no character and nothing that is, or may become, a hidden value.
    fn safe_cut(&self) -> usize {
        let line = &self.unfinished;
        let straddles = |cut: usize, value: &[u8]| {
            let mut starts = cut.saturating_sub(value.len() - 1)..cut;
            starts.any(|start| line[start..].iter().zip(value).all(|(a, b)| a == b))
        };
        let splits_character = |cut: usize| line.get(cut).map_or(!line[cut - 1].is_ascii(), |byte| byte & 0xC0 == 0x80);
        let is_safe =
            |cut: &usize| !splits_character(*cut) && !self.hidden.iter().any(|it| straddles(*cut, it.as_bytes()));
        // Output that is nothing but pieces of characters must not pile up.
        (1..=line.len()).rev().find(is_safe).unwrap_or(if line.len() > 8 * LONGEST_LINE { line.len() } else { 0 })
    }

    fn take(&mut self, bytes: usize) -> String {
        let mut text = String::from_utf8_lossy(&self.unfinished[..bytes]).into_owned();
        self.unfinished.drain(..bytes);
        self.is_mid_line = if text.is_empty() { self.is_mid_line } else { !text.ends_with('\n') };
        for value in &self.hidden {
            text = text.replace(value, redact::MASK);
        }
        redact::masked(&text).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(secret: &str, output: &str, cut: usize) -> String {
        let mut mask = Mask::default();
        mask.hide(secret);
        let shown: String = output.as_bytes().chunks(cut).map(|chunk| mask.push(chunk)).collect();
        shown + &mask.finish()
    }

    #[test]
    fn a_credential_is_masked_wherever_the_output_is_cut() {
        let cases = [
            ("hunter2", "é hunter2 b\nhunter2", "é ******** b\n********\n"),
            ("{\n  first line\n  second\n}", "{\n  first line\n  second\n}\n", "{\n  ********\n  ********\n}\n"),
            ("postgres://app:pw1@db/x", "password pw1\n", "password ********\n"),
            ("other", "to postgres://app:pw@db/x\n", "to postgres://app:********@db/x\n"),
        ];
        for (secret, output, expected) in cases {
            (1..=output.len()).for_each(|cut| assert_eq!(shown(secret, output, cut), expected));
        }
    }

    #[test]
    fn a_pause_shows_all_but_what_may_become_a_credential() {
        let mut mask = Mask::default();
        mask.hide("hunter2");
        let shown = ["working... ", "hunt", "er2."].map(|output| mask.push(output.as_bytes()) + &mask.flush());
        assert_eq!((shown, mask.finish()), (["working... ", "", "********."].map(String::from), "\n".into()));
    }

    #[test]
    fn a_line_without_end_is_not_cut_inside_a_credential_or_a_character() {
        for cut in [1000, 1001, 1002, 1003, 8191] {
            let expected = "é********".repeat(9000) + "\n";
            assert!(shown("hunter2", &"éhunter2".repeat(9000), cut) == expected, "{cut}");
        }
    }
}
