//! Reads htsim's connection-matrix files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::str::{FromStr, SplitWhitespace};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use uenic::sim::cluster::{Flow, LATEST, MAX_FLOWS, Start, Topology, Traffic, Trigger, Uplink};

const LONGEST_LINE_BYTES: u64 = 4096;
/// How much of a word that is wrong is shown.
const SHOWN_CHARS: usize = 40;

/// What a file describes.
#[derive(Debug, Default, PartialEq)]
pub struct Matrix {
    pub traffic: Traffic,
    pub failures: Vec<Uplink>,
    /// Where each flow stands.
    pub flow_lines: Vec<usize>,
}

/// What the header can count, as it is spelled.
const HEADINGS: [&str; 4] = ["Nodes", "Connections", "Triggers", "Failures"];

struct Reader<'a> {
    topology: &'a Topology,
    line: usize,
    matrix: Matrix,
    /// For each of [`HEADINGS`], its count and its line.
    header: [Option<(usize, usize)>; 4],
    /// For each trigger's id, its place in `triggers`.
    trigger_places: BTreeMap<u64, u32>,
    /// Each trigger's id, the line that first names it, and its kind once that is read.
    triggers: Vec<(u64, usize, Option<Trigger>)>,
}

pub fn read_file(path: &Path, topology: &Topology) -> Result<Matrix> {
    let file = File::open(path).with_context(|| format!("could not read {}", path.display()))?;
    read(BufReader::new(file), topology).with_context(|| path.display().to_string())
}

pub fn read(mut input: impl BufRead, topology: &Topology) -> Result<Matrix> {
    let mut reader = Reader {
        topology,
        line: 0,
        matrix: Matrix::default(),
        header: [None; 4],
        trigger_places: BTreeMap::new(),
        triggers: Vec::new(),
    };
    let mut bytes = Vec::new();
    while input.by_ref().take(LONGEST_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        reader.line += 1;
        let is_whole = bytes.ends_with(b"\n") || (bytes.len() as u64) < LONGEST_LINE_BYTES;
        reader.take_line(&bytes, is_whole).with_context(|| format!("line {}", reader.line))?;
        if !is_whole {
            input.skip_until(b'\n')?;
        }
        bytes.clear();
    }
    reader.finish()
}

fn shown(word: &str) -> String {
    format!("`{}`", word.chars().take(SHOWN_CHARS).collect::<String>())
}

/// The words of a line.
struct Words<'a>(SplitWhitespace<'a>);

impl<'a> Words<'a> {
    fn value_of(&mut self, name: &str) -> Result<&'a str> {
        self.0.next().with_context(|| format!("`{name}` needs a value after it"))
    }

    fn number<T: FromStr>(&mut self, name: &str) -> Result<T> {
        whole_number(self.value_of(name)?, name)
    }
}

fn whole_number<T: FromStr>(word: &str, name: &str) -> Result<T> {
    word.parse().map_err(|_| match word.bytes().all(|byte| byte.is_ascii_digit()) {
        true if !word.is_empty() => anyhow!("{} is too large for `{name}`", shown(word)),
        _ => anyhow!("`{name}` needs a whole number from 0 on, and not {}", shown(word)),
    })
}

fn set_once<T>(slot: &mut Option<T>, value: T, name: &str) -> Result<()> {
    ensure!(slot.replace(value).is_none(), "`{name}` is given twice");
    Ok(())
}

impl Reader<'_> {
    fn take_line(&mut self, bytes: &[u8], is_whole: bool) -> Result<()> {
        ensure!(
            !bytes.contains(&0),
            "this is not plain text; if it is UTF-16, save the matrix as UTF-8"
        );
        ensure!(is_whole || bytes.contains(&b'#'), "it is longer than {LONGEST_LINE_BYTES} bytes");
        let text = String::from_utf8_lossy(bytes).to_lowercase();
        let text = text.trim_start_matches('\u{feff}');
        ensure!(
            !text.trim_end().contains('\r'),
            "it ends in a bare carriage return; use LF or CRLF"
        );
        let text = text.split('#').next().unwrap_or_default().replace("->", " -> ");
        let mut words = Words(text.split_whitespace());
        let Some(first) = words.0.next() else { return Ok(()) };
        if let Some(heading) = HEADINGS.iter().position(|it| it.eq_ignore_ascii_case(first)) {
            return self.take_heading(heading, words);
        }
        match first {
            "trigger" => self.take_trigger(words),
            "failure" => self.take_failure(words),
            _ if words.0.next() == Some("->") => self.take_flow(first, words),
            _ => bail!(
                "{} starts no flow, trigger, failure or heading; a flow reads \
                 `3->0 id 1 start 0 size 2000000`",
                shown(first)
            ),
        }
    }

    fn take_heading(&mut self, heading: usize, mut words: Words<'_>) -> Result<()> {
        let name = HEADINGS[heading];
        let (count, hosts) = (words.number(name)?, self.topology.hosts() as usize);
        if let Some(word) = words.0.next() {
            bail!("nothing follows the count of `{name}`, but here is {}", shown(word));
        }
        if heading == 0 {
            ensure!(
                count <= hosts,
                "the matrix has {count} nodes, but the fabric has only {hosts} hosts"
            );
        }
        ensure!(count <= MAX_FLOWS, "`{name}` is {count}, and the most is {MAX_FLOWS}");
        set_once(&mut self.header[heading], (count, self.line), name)
    }

    fn trigger_named(&mut self, id: u64) -> Result<u32> {
        ensure!(self.triggers.len() < MAX_FLOWS, "there are more than {MAX_FLOWS} triggers");
        Ok(*self.trigger_places.entry(id).or_insert_with(|| {
            self.triggers.push((id, self.line, None));
            self.triggers.len() as u32 - 1
        }))
    }

    fn take_flow(&mut self, from: &str, mut words: Words<'_>) -> Result<()> {
        let (from, to): (u32, u32) = (whole_number(from, "->")?, words.number("->")?);
        let [Some((nodes, _)), Some((connections, _)), ..] = self.header else {
            bail!("`Nodes N` and `Connections C` must come before the first flow");
        };
        let last = from.max(to);
        ensure!(
            (last as usize) < nodes,
            "there is no node {last}: there are {nodes}, numbered from 0"
        );
        ensure!(
            self.matrix.flow_lines.len() < connections,
            "this is one flow more than `Connections {connections}` says"
        );
        let (mut bytes, mut at, mut waits_for, mut on_sent, mut on_received, mut id, mut priority) =
            Default::default();
        while let Some(name) = words.0.next() {
            let mut trigger = |slot| set_once(slot, self.trigger_named(words.number(name)?)?, name);
            match name {
                "trigger" => trigger(&mut waits_for),
                "send_done_trigger" => trigger(&mut on_sent),
                "recv_done_trigger" => trigger(&mut on_received),
                "size" => set_once(&mut bytes, words.number(name)?, name),
                "start" => set_once(&mut at, start_time(words.value_of(name)?)?, name),
                // Neither changes how a flow is sent.
                "id" => set_once(&mut id, words.number::<u64>(name)?, name),
                "prio" => set_once(&mut priority, words.number::<i64>(name)?, name),
                _ => bail!(
                    "a flow has no {}; it has id, start, size, trigger, send_done_trigger and \
                     recv_done_trigger",
                    shown(name)
                ),
            }?;
        }
        let start = match (at, waits_for) {
            (Some(at), None) => Start::At(at),
            (None, Some(trigger)) => Start::Trigger(trigger),
            (None, None) => bail!("the flow has neither a `start` nor a `trigger`"),
            _ => bail!("the flow has both a `start` and a `trigger`; keep one"),
        };
        let bytes = bytes.context("the flow has no `size`")?;
        ensure!(bytes > 0, "the flow's `size` is 0; give at least one byte");
        self.matrix.traffic.flows.push(Flow { from, to, bytes, start, on_sent, on_received });
        self.matrix.flow_lines.push(self.line);
        Ok(())
    }

    fn take_trigger(&mut self, mut words: Words<'_>) -> Result<()> {
        let (mut id, mut kind, mut count) = (None, None, None);
        while let Some(name) = words.0.next() {
            match name {
                "id" => set_once(&mut id, words.number(name)?, name)?,
                "count" => set_once(&mut count, words.number(name)?, name)?,
                "oneshot" | "multishot" | "barrier" => {
                    ensure!(kind.replace(name).is_none(), "the trigger is of two kinds");
                }
                _ => bail!("a trigger is oneshot, multishot or barrier, and not {}", shown(name)),
            }
        }
        let trigger = match (kind, count) {
            (Some("barrier"), Some(count @ 1..)) => Trigger::Barrier(count),
            (Some("barrier"), _) => bail!("a barrier needs a `count` of at least 1"),
            (Some("oneshot"), None) => Trigger::Barrier(1),
            (Some(_), None) => Trigger::Multishot,
            (Some(_), Some(_)) => bail!("only a barrier has a `count`"),
            (None, _) => bail!("the trigger needs a kind: oneshot, multishot or barrier"),
        };
        let id = id.context("the trigger has no `id`")?;
        let place = self.trigger_named(id)?;
        let former = self.triggers[place as usize].2.replace(trigger);
        ensure!(former.is_none(), "trigger {id} is defined twice");
        Ok(())
    }

    fn take_failure(&mut self, mut words: Words<'_>) -> Result<()> {
        let (mut tier, mut switch, mut link) = (None, None, None);
        while let Some(name) = words.0.next() {
            match name {
                "switch_type" => set_once(&mut tier, words.value_of(name)?, name),
                "switch_id" => set_once(&mut switch, words.number(name)?, name),
                "link_id" => set_once(&mut link, words.number(name)?, name),
                _ => bail!(
                    "a failure has switch_type, switch_id and link_id, but no {}",
                    shown(name)
                ),
            }?;
        }
        let uplink = match (tier, switch, link) {
            (Some("tor"), Some(switch), Some(link)) => Uplink::Leaf { switch, link },
            (Some("agg"), Some(switch), Some(link)) => Uplink::Spine { switch, link },
            (Some(tier), Some(_), Some(_)) => {
                bail!("a failure takes an uplink of a TOR or an AGG, and not of {}", shown(tier))
            }
            _ => bail!("a failure needs a switch_type, a switch_id and a link_id"),
        };
        ensure!(self.topology.has(uplink), "the fabric has no {uplink}");
        ensure!(self.matrix.failures.len() < MAX_FLOWS, "there are more than {MAX_FLOWS} failures");
        self.matrix.failures.push(uplink);
        Ok(())
    }

    fn finish(mut self) -> Result<Matrix> {
        let [Some(_), Some(_), ..] = self.header else {
            bail!("line {}: the file ends without `Nodes N` and `Connections C`", self.line.max(1));
        };
        for &(id, line, kind) in &self.triggers {
            let kind =
                kind.with_context(|| format!("line {line}: no line defines trigger {id}"))?;
            self.matrix.traffic.triggers.push(kind);
        }
        let found = [self.matrix.flow_lines.len(), self.triggers.len(), self.matrix.failures.len()];
        for ((name, stated), found) in HEADINGS.iter().zip(self.header).skip(1).zip(found) {
            if let Some((count, line)) = stated.filter(|&(count, _)| count != found) {
                bail!("line {line}: it says `{name} {count}`, but the file has {found}");
            }
        }
        if let (0, Some((_, line))) = (found[0], self.header[1]) {
            bail!("line {line}: the matrix has no flow");
        }
        Ok(self.matrix)
    }
}

fn start_time(word: &str) -> Result<Duration> {
    let most = LATEST.as_micros();
    let us = word.parse::<f64>().ok().filter(|us| (0.0..=most as f64).contains(us));
    let us = us.with_context(|| {
        format!("`start` needs 0 to {most} microseconds, and not {}", shown(word))
    })?;
    Ok(Duration::from_nanos((1e3 * us).round() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "Nodes 16\nConnections 2\nTriggers 1\nFailures 1\n\
        3->0 id 1 start 2.5 size 2000000 send_done_trigger 7\n\
        0->3 id 2 trigger 7 size 10\n\
        trigger id 7 oneshot\n\
        failure switch_type AGG switch_id 5 link_id 1\n";

    fn parse(text: impl AsRef<[u8]>) -> Result<Matrix> {
        read(text.as_ref(), &Topology::fat_tree(4).unwrap())
    }

    #[test]
    fn every_way_of_saving_a_matrix_reads_alike() {
        let start = Start::At(Duration::from_nanos(2500));
        let flows = vec![
            Flow { start, on_sent: Some(0), ..Flow::new(3, 0, 2_000_000) },
            Flow { start: Start::Trigger(0), ..Flow::new(0, 3, 10) },
        ];
        let traffic = Traffic { flows, triggers: vec![Trigger::Barrier(1)] };
        for text in [
            PLAIN.to_owned(),
            PLAIN.replace('\n', "\r\n"),
            format!("\u{feff}{PLAIN}"),
            PLAIN.replace(' ', "\t"),
            PLAIN.replace(' ', " \u{a0} "),
            PLAIN.replace('\n', " # é\n\n \n"),
            PLAIN.replace("->", " -> "),
            PLAIN.to_uppercase(),
            PLAIN.trim_end().into(),
            format!("#{}\n{PLAIN}", "x".repeat(10_000)),
        ] {
            let matrix = parse(&text).unwrap();
            assert_eq!(matrix.traffic, traffic, "{text:?}");
            assert_eq!(matrix.failures, [Uplink::Spine { switch: 5, link: 1 }]);
        }
    }

    #[test]
    fn a_wrong_matrix_names_the_line_and_the_cause() {
        for (right, wrong, expected) in [
            ("Nodes 16", "Nodes 17", "line 1: the matrix has 17 nodes, but the fabric has only 16"),
            ("Nodes 16", "Nodes 3", "line 5: there is no node 3"),
            ("Nodes 16\n", "", "line 4: `Nodes N` and `Connections C` must come before"),
            (
                "Connections 2",
                "Connections 3",
                "line 2: it says `Connections 3`, but the file has 2",
            ),
            ("Connections 2", "Connections 1", "line 6: this is one flow more"),
            ("Connections 2", "Connections 99999999999", "line 2: `Connections` is 99999999999"),
            ("size 10", "size -1", "line 6: `size` needs a whole number from 0 on, and not `-1`"),
            ("size 10", "size 99999999999999999999", "line 6: `99999999999999999999` is too large"),
            ("size 10", "size", "line 6: `size` needs a value"),
            ("size 10", "size 0", "line 6: the flow's `size` is 0"),
            ("size 10", "", "line 6: the flow has no `size`"),
            ("size 10", "size 1 size 2", "line 6: `size` is given twice"),
            ("size 10", "sise 10", "line 6: a flow has no `sise`"),
            ("size 10", "size 1 start 0", "line 6: the flow has both"),
            ("start 2.5", "start nan", "line 5: `start` needs 0 to"),
            ("0->3", "0=>3", "line 6: `0=>3` starts no flow"),
            ("trigger 7 size", "trigger 8 size", "line 6: no line defines trigger 8"),
            ("oneshot", "barrier", "line 7: a barrier needs a `count`"),
            (
                "link_id 1",
                "link_id 2",
                "line 8: the fabric has no uplink 2 of aggregation switch 5",
            ),
            ("Nodes", "N\0o\0", "line 1: this is not plain text"),
            (PLAIN, "", "line 1: the file ends without"),
        ] {
            let error = format!("{:#}", parse(PLAIN.replace(right, wrong)).unwrap_err());
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let input = BufReader::new(std::io::repeat(b'x'));
        let error = read(input, &Topology::fat_tree(4).unwrap()).unwrap_err();
        assert_eq!(format!("{error:#}"), "line 1: it is longer than 4096 bytes");
    }
}
