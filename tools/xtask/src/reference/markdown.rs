//! Writes a module of `firmware-iface` as Markdown.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use syn::{Expr, ExprLit, Lit};

use super::items::{Constant, Item, Kind, Member, Module};
use super::values::Values;

/// Its introduction, its public constants, and a table for each item.
pub fn module(module: &Module, values: &Values) -> Result<String> {
    let mut text = module.doc.trim_end().to_owned() + "\n";
    text += &constants(&module.constants, module, values)?;
    for item in &module.items {
        write!(text, "\n### `{}`\n\n", item.name)?;
        text += &body(item, module, values).context(item.name.clone())?;
    }
    Ok(relink(&text, values))
}

fn constants(constants: &[Constant], module: &Module, values: &Values) -> Result<String> {
    let mut rows = Vec::new();
    for Constant { name, doc, value, .. } in constants.iter().filter(|found| found.is_public) {
        let number = values.number(value, module).context(name.clone())?;
        let is_hex = match value {
            Expr::Lit(ExprLit { lit: Lit::Int(text), .. }) => text.to_string().starts_with("0x"),
            _ => name.ends_with("MAGIC"),
        };
        let number = if is_hex { format!("0x{number:X}") } else { number.to_string() };
        rows.push(vec![format!("`{name}`"), number, doc.clone()]);
    }
    Ok(table(&["Constant", "Value"], rows))
}

fn body(item: &Item, module: &Module, values: &Values) -> Result<String> {
    fn rows<T>(
        members: &[Member<T>],
        cells: impl Fn(usize, &T) -> Vec<String>,
    ) -> Vec<Vec<String>> {
        let row = |(index, member): (usize, &Member<T>)| {
            let mut row = cells(index, &member.value);
            row.insert(1, format!("`{}`", member.name));
            row.push(member.doc.clone());
            row
        };
        members.iter().enumerate().map(row).collect()
    }
    let (mut facts, table) = match &item.kind {
        Kind::Layout { opcode, bytes, fields } => {
            let (mut rows, mut offset) = (Vec::new(), 0);
            for Member { name, doc, value } in fields {
                let (kind, size) = values.describe(value, module)?;
                let name = format!("`{name}`");
                rows.push(vec![offset.to_string(), size.to_string(), name, kind, doc.clone()]);
                offset += size;
            }
            // The compiler has checked the stated size, so this checks the offsets.
            let bytes = values.number(bytes, module)?;
            ensure!(offset == bytes, "its fields add up to {offset} bytes, not {bytes}");
            let opcode = opcode.map(|code| format!("Command {code}, with ")).unwrap_or_default();
            (format!("{opcode}{bytes} bytes. "), table(&["Offset", "Size", "Field", "Type"], rows))
        }
        Kind::Codes(codes) => {
            let rows = rows(codes, |_, code| vec![code.to_string()]);
            (String::new(), table(&["Code", "Name"], rows))
        }
        Kind::Events(events) => {
            let rows = rows(events, |_, (code, names)| vec![code.to_string(), names.join(", ")]);
            (String::new(), table(&["Code", "Name", "Arguments"], rows))
        }
        Kind::Counters(counters) => {
            let rows = rows(counters, |index, ()| vec![(8 * index).to_string()]);
            (String::new(), table(&["Offset", "Counter"], rows))
        }
        Kind::Group(group) => (String::new(), constants(group, module, values)?),
        Kind::Bits(parts) => {
            (String::new(), table(&["Bits", "Field"], rows(parts, |_, bits| vec![bits.clone()])))
        }
    };
    write!(facts, "{}\n{table}", item.doc.trim_end())?;
    Ok(facts)
}

/// A table whose last column is each row's meaning; nothing if it has no rows.
fn table(titles: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rule = " --- |".repeat(titles.len() + 1);
    let mut text = format!("\n| {} | Meaning |\n|{rule}\n", titles.join(" | "));
    for row in rows {
        for cell in row {
            let words: Vec<_> = cell.split_whitespace().collect();
            text += &format!("| {} ", words.join(" ").replace('|', "\\|"));
        }
        text += "|\n";
    }
    text
}

/// Turns rustdoc's links into links within the page, or into plain text.
fn relink(text: &str, values: &Values) -> String {
    let is_definition = |line: &&str| line.starts_with('[') && line.contains("]: ");
    let text: String = text.split_inclusive('\n').filter(|line| !is_definition(line)).collect();
    let (mut linked, mut rest) = (String::new(), text.as_str());
    while let Some((before, link)) = rest.split_once('[')
        && let Some((label, after)) = link.split_once(']')
    {
        let target = after.strip_prefix('(').and_then(|target| target.split_once(')'));
        let name = label.trim_matches('`').split("::").next().unwrap_or_default();
        linked += before;
        linked += &match (values.has_item(name), label.starts_with('`') || target.is_some()) {
            (true, _) => format!("[{label}](#{})", anchor(name)),
            (false, true) => label.to_owned(),
            (false, false) => format!("[{label}]"),
        };
        rest = target.map_or(after, |(_, after)| after);
    }
    (linked + rest).replace("\n\n\n", "\n\n")
}

/// What a link to this heading names.
pub fn anchor(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    heading.to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(source: &str) -> Result<String> {
        let modules = [Module::parse("sample", source)?];
        module(&modules[0], &Values::of(&modules))
    }

    #[test]
    fn offsets_sizes_constants_and_links_are_worked_out() {
        let page = page(
            "//! See [`Inner`](crate::Inner) and [the rest](crate::rest).
             const LEN: usize = 1 << 1;
             /// Where.
             pub const END: usize = 4 + LEN * size_of::<Inner>();
             layout! { Inner [3] { pub a: u8, pub b: U16 } }
             commands! { Outer = 9 [14] { pub inner: [Inner; LEN], #[doc = \"A | B\"] pub c: U64 } }",
        );
        let page = page.unwrap();
        for line in [
            "See [`Inner`](#inner) and the rest.",
            "| `END` | 10 | Where. |",
            "Command 9, with 14 bytes.",
            "| 0 | 6 | `inner` | 2 × [`Inner`](#inner) |",
            "| 6 | 8 | `c` | u64 | A \\| B |",
        ] {
            assert!(page.contains(line), "no `{line}` in:\n{page}");
        }
    }

    #[test]
    fn what_cannot_be_described_is_an_error() {
        for (source, reason) in [
            ("novel! {}", "the macro `novel`"),
            ("layout! { Odd [5] { pub a: U32 } }", "add up to 4 bytes, not 5"),
            ("layout! { Odd [4] { pub a: Mystery } }", "the size of `Mystery`"),
            ("pub const X: u8 = Y;", "which constant `Y`"),
        ] {
            let error = format!("{:#}", page(source).unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
