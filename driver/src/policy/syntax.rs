//! What the two text formats share: words, comments, and errors that name the line and the word.

/// An error shows no more of a word.
const SHOWN_CHARACTERS: usize = 64;

/// A mistake in a limit line or a partition file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: \"{word}\" {problem}")]
#[non_exhaustive]
pub struct SyntaxError {
    /// Counted from 1.
    pub line: usize,
    /// The word at which it went wrong.
    pub word: String,
    /// The rest of a sentence that starts with the word.
    pub problem: String,
}

/// A word, or one mark of punctuation.
#[derive(Clone, Copy)]
pub(super) struct Word<'a> {
    pub(super) text: &'a str,
    pub(super) line: usize,
}

impl Word<'_> {
    pub(super) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub(super) fn error(&self, problem: impl Into<String>) -> SyntaxError {
        let word = self.text.chars().take(SHOWN_CHARACTERS).collect();
        SyntaxError { line: self.line, word, problem: problem.into() }
    }
}

/// The lines of `text` with their numbers, whichever system ended them, and without comments.
pub(super) fn lines(text: &str) -> impl Iterator<Item = Word<'_>> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines.zip(1..).map(|(text, line)| Word {
        text: text.split_once('#').map_or(text, |(code, _)| code),
        line,
    })
}

/// Cuts `piece` at white space, and around each of `marks`.
pub(super) fn words<'a>(piece: Word<'a>, marks: &[char]) -> Vec<Word<'a>> {
    // Files that were joined have a byte-order mark in the middle, too.
    let is_space = |any: char| any.is_whitespace() || any == '\u{feff}';
    let runs = piece.text.split(is_space).flat_map(|run| run.split_inclusive(marks));
    let parts = runs.flat_map(|run| {
        let (word, mark) = run.split_at(run.strip_suffix(marks).unwrap_or(run).len());
        [word, mark]
    });
    parts.filter(|text| !text.is_empty()).map(|text| Word { text, line: piece.line }).collect()
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    let hexadecimal = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let (digits, radix) = hexadecimal.map_or((text, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}
