//! Results on standard output; notes and progress on standard error.

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value};

use crate::transfer::Destination;
use crate::{Global, interrupt};

const LONGEST_ANSWER_BYTES: u64 = 256;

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

    /// Like [`report`](Self::report), but on standard error if standard output carries a file.
    pub fn report_beside(
        &self,
        is_stdout_taken: bool,
        json: &Value,
        lines: &[String],
    ) -> Result<()> {
        if !is_stdout_taken {
            return self.report(json, lines);
        }
        for line in self.render(json, lines) {
            let _ = writeln!(io::stderr(), "{line}");
        }
        Ok(())
    }

    /// Asks `question` on standard error, and fails unless the answer is yes or `-y` was given.
    pub fn confirm(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let _ = write!(io::stderr(), "{} [y/N] ", escape(question));
        let answer = read_answer()?;
        if !answer.ends_with('\n') {
            let _ = writeln!(io::stderr());
        }
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ if answer.is_empty() => bail!("nobody answered, so nothing was done; -y answers yes"),
            _ => bail!("the answer was not yes, so nothing was done"),
        }
    }

    fn render(&self, json: &Value, lines: &[String]) -> Vec<String> {
        if self.json { vec![escape_json(json)] } else { lines.iter().map(escape).collect() }
    }
}

/// Reads a line on a thread of its own, since a signal does not end a read.
fn read_answer() -> Result<String> {
    let (sender, line) = mpsc::channel();
    let read = move || {
        let mut answer = Vec::new();
        let _ = io::stdin().lock().take(LONGEST_ANSWER_BYTES).read_until(b'\n', &mut answer);
        sender.send(String::from_utf8_lossy(&answer).into_owned())
    };
    std::thread::Builder::new().spawn(read).context("could not start a thread")?;
    loop {
        match line.recv_timeout(interrupt::CHECK_PERIOD) {
            Err(RecvTimeoutError::Timeout) => interrupt::check()?,
            answer => return Ok(answer.unwrap_or_default()),
        }
    }
}

/// Prints one line of a result, which must be safe for a terminal already.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        written => written.context("could not write to standard output"),
    }
}

/// Whether `path` is `-`, or another name for the pipe or file that is standard output.
pub fn is_stdout(path: &Path) -> bool {
    matches!(Destination::prepare(path), Ok(Destination::Stdout(_)))
}

/// Fails now if [`write_file`] foreseeably would.
pub fn check_writable(path: &Path) -> Result<()> {
    let destination = Destination::prepare(path);
    destination.map(drop).with_context(|| format!("could not write {}", path.display()))
}

/// Writes a file that appears whole or not at all. Returns whether `path` meant standard output.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<bool> {
    let write = || match Destination::prepare(path)? {
        Destination::Stdout(mut file) => file.write_all(bytes).map(|()| true),
        Destination::Device(mut file) => file.write_all(bytes).map(|()| false),
        Destination::Fifo(path) => std::fs::write(path, bytes).map(|()| false),
        Destination::Draft(mut draft) => {
            draft.file.write_all(bytes)?;
            draft.file.sync_all()?;
            draft.publish().map(|()| false)
        }
    };
    match write() {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        written => written.with_context(|| format!("could not write {}", path.display())),
    }
}

/// Prints one line on standard error. If that fails there is nobody left to tell.
pub fn note(text: impl Display) {
    // One write, so that a script never reads half a line.
    let _ = io::stderr().write_all(format!("uenic: {}\n", escape(text)).as_bytes());
}

/// Spells out whatever a terminal would act on or hide.
pub fn escape(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character {
            '"' | '\'' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// The same value as JSON in which a terminal would act on nothing. `serde_json` lets DEL, the
/// 8-bit controls and changes of direction through.
pub fn escape_json(value: &Value) -> String {
    let mut escaped = String::new();
    for character in value.to_string().chars() {
        match character {
            ' '..='~' => escaped.push(character),
            _ if character.escape_debug().len() == 1 => escaped.push(character),
            _ => {
                let mut units = [0; 2];
                let units = character.encode_utf16(&mut units).iter();
                escaped.extend(units.map(|unit| format!("\\u{unit:04x}")));
            }
        }
    }
    escaped
}

/// Named counters as the fields of a JSON object.
pub fn fields(counters: impl IntoIterator<Item = (&'static str, u64)>) -> Map<String, Value> {
    counters.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// A line for each field of an object. An object or a list within it is indented beneath its name.
pub fn lines_of(fields: &Value, indent: &str) -> Vec<String> {
    let deeper = format!("{indent}  ");
    let lines = |(name, value): (&String, &Value)| {
        let within: Vec<String> = match value {
            Value::Object(_) => lines_of(value, &deeper),
            Value::Array(items) => items.iter().map(|item| deeper.clone() + &plain(item)).collect(),
            _ => return vec![format!("{indent}{name}: {}", plain(value))],
        };
        let none = if within.is_empty() { " -" } else { "" };
        [vec![format!("{indent}{name}:{none}")], within].concat()
    };
    fields.as_object().into_iter().flatten().flat_map(lines).collect()
}

/// A value as a person reads it: text without quotes, and a dash for nothing.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Rows beneath their header, which is in capitals, with each column as wide as it needs.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> Vec<String> {
    let header: Vec<String> = header.iter().map(|name| name.to_uppercase()).collect();
    let rows = || [&header].into_iter().chain(rows);
    let width =
        |column| rows().filter_map(|row| row.get(column)).map(|c: &String| c.chars().count()).max();
    let widths: Vec<usize> = (0..header.len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows().map(line).collect()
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
    use super::*;

    #[test]
    fn json_keeps_its_value_and_spells_out_terminal_controls() {
        let value = Value::from("µ\"\x1b\x7f\u{9b}\u{202e}\u{e0001}");
        let text = escape_json(&value);
        assert_eq!(text, r#""µ\"\u001b\u007f\u009b\u202e\udb40\udc01""#);
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }

    #[test]
    fn terminal_controls_are_spelled_out_and_ordinary_text_is_kept() {
        assert_eq!(escape("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(escape("the peer's \"µs\""), "the peer's \"µs\"");
    }
}
