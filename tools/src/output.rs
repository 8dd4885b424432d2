//! Results on standard output; notes and progress on standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value};

use crate::Global;

/// Standard output is a pipe whose reader has seen enough. That ends a command, and is no failure.
#[derive(Debug)]
pub struct ReaderLeft;

impl Display for ReaderLeft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for ReaderLeft {}

impl Global {
    /// Prints a command's result, in the form that was asked for.
    pub fn report(&self, json: &Value, lines: &[String]) -> Result<()> {
        self.render(json, lines).iter().try_for_each(print)
    }

    /// Like [`report`](Self::report), for when standard output carries a file.
    pub fn report_aside(&self, json: &Value, lines: &[String]) {
        for line in self.render(json, lines) {
            let _ = writeln!(io::stderr(), "{line}");
        }
    }

    fn render(&self, json: &Value, lines: &[String]) -> Vec<String> {
        if self.json { vec![json.to_string()] } else { lines.iter().map(escape).collect() }
    }
}

/// Prints one line of a result, which must be safe for a terminal already.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        written => written.context("could not write to standard output"),
    }
}

/// Prints one line on standard error. If that fails there is nobody left to tell.
pub fn note(text: impl Display) {
    // One write, so that a script never reads half a line.
    let _ = io::stderr().write_all(format!("uenic: {}\n", escape(text)).as_bytes());
}

/// Spells out whatever a terminal would act on or hide.
fn escape(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character {
            '"' | '\'' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Named counters as the fields of a JSON object.
pub fn fields(counters: impl IntoIterator<Item = (&'static str, u64)>) -> Map<String, Value> {
    counters.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// A bar that counts bytes. It shows only on a terminal, and goes when it is dropped.
pub fn progress_bar(total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn terminal_controls_are_spelled_out_and_ordinary_text_is_kept() {
        assert_eq!(escape("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(escape("the peer's \"µs\""), "the peer's \"µs\"");
    }
}
