//! Reads the tables of a page of the manual, so that a row without a check fails.

/// The cells of each row of the first table under `heading`, without their backquotes.
pub fn rows(page: &str, heading: &str) -> Vec<Vec<String>> {
    let (_, section) =
        page.split_once(&format!("\n## {heading}\n")).expect("the page has that heading");
    let table = section.lines().skip_while(|line| !line.starts_with('|'));
    let cells =
        |line: &str| line[1..].split('|').map(|cell| cell.trim().replace('`', "")).collect();
    table.take_while(|line| line.starts_with('|')).skip(2).map(cells).collect()
}
