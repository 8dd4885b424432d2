//! Reads OpenSM's `partitions.conf`, with IP addresses where it has GUIDs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;

use super::syntax::{self, SyntaxError, Word};
use super::{DEFAULT_PARTITION, Membership, Partition, Partitions};

const LONGEST_FILE_BYTES: u64 = 1 << 20;
/// These serve InfiniBand's tables, multicast and IPoIB, so they are read and have no effect.
const IDLE_FLAGS: [&str; 2] = ["indx0", "ipoib"];
const IDLE_SETTINGS: [&str; 7] = ["rate", "mtu", "sl", "scope", "q_key", "tclass", "flowlabel"];
const ABSENT_PORTS: [&str; 2] = ["all_switches", "all_routers"];

type Parsed<T> = Result<T, SyntaxError>;

/// What stands between commas: `word`, or `word=value`.
struct Entry<'a> {
    word: Word<'a>,
    value: Option<Word<'a>>,
}

#[derive(Default)]
struct Rule<'a> {
    header: Vec<Word<'a>>,
    colon: Option<Word<'a>>,
    members: Vec<Word<'a>>,
}

impl Partitions {
    /// The text of a partition file, which must be at most 1 MiB. Bytes that are not UTF-8 are
    /// replaced, so they are a mistake only outside comments.
    pub fn read_text(path: &Path) -> io::Result<String> {
        let mut bytes = Vec::new();
        File::open(path)?.take(LONGEST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        let refuse = |why: &str| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        match bytes.len() as u64 {
            len if len > LONGEST_FILE_BYTES => refuse("it is longer than 1 MiB"),
            _ if bytes.contains(&0) => refuse("it is UTF-16, or not text; save it as UTF-8"),
            _ => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        }
    }
}

impl FromStr for Partitions {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Parsed<Self> {
        let rules = rules(text)?;
        let headers = rules.iter().map(Header::read).collect::<Parsed<Vec<_>>>()?;
        let mut table = BTreeMap::new();
        for (rule, (header, key)) in rules.iter().zip(headers.iter().zip(keys(&headers)?)) {
            let partition = table.entry(key).or_insert_with(|| without_rules(key));
            if partition.name.is_empty() {
                partition.name = header.name.text.into();
            }
            for entry in entries(&rule.members)? {
                add_member(partition, &entry, header.default_membership)?;
            }
        }
        let default = table.entry(DEFAULT_PARTITION);
        let default = default.or_insert_with(|| without_rules(DEFAULT_PARTITION));
        if default.name.is_empty() {
            default.name = "Default".into();
        }
        Ok(Self::Table(table.into_values().collect()))
    }
}

fn without_rules(key: u16) -> Partition {
    let is_default = key == DEFAULT_PARTITION;
    Partition {
        name: String::new(),
        key,
        all: is_default.then_some(Membership::Limited),
        manager: is_default.then_some(Membership::Full),
        ports: BTreeMap::new(),
    }
}

/// Only a rule's first colon is punctuation: later ones belong to IPv6 addresses.
fn rules(text: &str) -> Parsed<Vec<Rule<'_>>> {
    let (mut rules, mut rule) = (Vec::new(), Rule::default());
    for word in syntax::lines(text).flat_map(|line| syntax::words(line, &['=', ',', ';'])) {
        match (word.text.split_once(':'), rule.colon) {
            (_, None) if word.is(";") => {
                if let Some(first) = rule.header.first() {
                    return Err(first.error("starts a rule that has no \":\" before its ports"));
                }
            }
            _ if word.is(";") => rules.push(std::mem::take(&mut rule)),
            (Some(_), Some(colon)) if word.text.parse::<IpAddr>().is_err() => {
                return Err(word.error(format!(
                    "is not an IPv6 address; does the rule of line {} lack its \";\"?",
                    colon.line
                )));
            }
            (_, Some(_)) => rule.members.push(word),
            (None, None) => rule.header.push(word),
            (Some((before, after)), None) => {
                let part = |text| Some(Word { text, ..word }).filter(|word| !word.text.is_empty());
                rule.header.extend(part(before));
                rule.members.extend(part(after));
                rule.colon = Some(Word { text: ":", ..word });
            }
        }
    }
    // A file that was cut short must not pass for a shorter list.
    match rule.header.first().copied().or(rule.colon) {
        Some(first) => Err(first.error("starts a rule that does not end with \";\"")),
        None => Ok(rules),
    }
}

/// A comma or the end of a line parts two entries.
fn entries<'a>(words: &[Word<'a>]) -> Parsed<Vec<Entry<'a>>> {
    let is_mark = |word: &Word| word.is("=") || word.is(",");
    let (mut words, mut entries) = (words.iter().copied().peekable(), Vec::new());
    while let Some(word) = words.find(|word| !word.is(",")) {
        if word.is("=") {
            return Err(word.error("has nothing before it"));
        }
        let value = words.next_if(|next| next.is("=")).map(|_| {
            words.next_if(|next| !is_mark(next)).ok_or_else(|| word.error("has no value after ="))
        });
        let value = value.transpose()?;
        let last = value.unwrap_or(word);
        if let Some(next) = words.next_if(|next| !next.is(",") && next.line == last.line) {
            return Err(next.error(format!("follows \"{}\" with no comma between", last.text)));
        }
        entries.push(Entry { word, value });
    }
    Ok(entries)
}

struct Header<'a> {
    /// Its text may be empty.
    name: Word<'a>,
    key: Option<u16>,
    default_membership: Membership,
}

impl<'a> Header<'a> {
    fn read(rule: &Rule<'a>) -> Parsed<Self> {
        let line = rule.header.first().copied().or(rule.colon).map_or(1, |word| word.line);
        let is_named = rule.header.first().is_some_and(|word| !word.is("=") && !word.is(","));
        let unnamed = (!is_named).then_some(Word { text: "", line });
        let words: Vec<_> = unnamed.into_iter().chain(rule.header.iter().copied()).collect();
        let mut entries = entries(&words)?.into_iter();
        let first = entries.next().expect("there is a name, if an empty one");
        let (name, key) = match first.value {
            // As in OpenSM, a number alone is a key.
            None if syntax::number(first.word.text).is_some() => {
                (Word { text: "", line }, Some(first.word))
            }
            key => (first.word, key),
        };
        if name.text.contains(|any: char| any.is_control() || any == char::REPLACEMENT_CHARACTER) {
            return Err(name.error("is no name: it is not printable UTF-8"));
        }
        let key = key.map(read_key).transpose()?;
        let mut header = Self { name, key, default_membership: Membership::Limited };
        for entry in entries {
            match entry.value {
                Some(value) if entry.word.is("defmember") => {
                    header.default_membership = membership(value)?;
                }
                None if IDLE_FLAGS.iter().any(|flag| entry.word.is(flag)) => {}
                _ if is_idle_setting(&entry) => {}
                _ => {
                    return Err(entry.word.error(format!(
                        "is not a flag; there are defmember=full|limited|both, {}, and {}=N",
                        IDLE_FLAGS.join(", "),
                        IDLE_SETTINGS.join("=N, "),
                    )));
                }
            }
        }
        Ok(header)
    }
}

fn read_key(word: Word) -> Parsed<u16> {
    let key = syntax::number(word.text).and_then(|key| u16::try_from(key).ok());
    let key = key.map(|key| key & DEFAULT_PARTITION).filter(|&key| key != 0);
    key.ok_or_else(|| word.error("is not a partition key; write one from 0x0001 to 0x7fff"))
}

/// Each rule's key. One that gives none takes that of its name, else the highest that is free:
/// low ones would capture the jobs that have those ids.
fn keys(headers: &[Header]) -> Parsed<Vec<u16>> {
    let name = |header: &Header| header.name.text.to_ascii_lowercase();
    let mut by_name = BTreeMap::from([("default".to_owned(), DEFAULT_PARTITION)]);
    by_name.extend(headers.iter().rev().filter_map(|header| Some((name(header), header.key?))));
    let taken: std::collections::BTreeSet<_> = headers.iter().filter_map(|it| it.key).collect();
    let mut free = (1..DEFAULT_PARTITION).rev().filter(|key| !taken.contains(key));
    let key_of = |header: &Header| {
        let named = by_name.get(&name(header)).copied().filter(|_| !header.name.text.is_empty());
        let key = header.key.or(named).or_else(|| free.next());
        let key = key.ok_or_else(|| header.name.error("has no key, and none is left"))?;
        by_name.entry(name(header)).or_insert(key);
        Ok(key)
    };
    headers.iter().map(key_of).collect()
}

fn membership(word: Word) -> Parsed<Membership> {
    match word.text.to_ascii_lowercase().as_str() {
        "full" | "both" => Ok(Membership::Full),
        "limited" => Ok(Membership::Limited),
        _ => Err(word.error("is not a membership; write full, limited or both")),
    }
}

fn is_idle_setting(Entry { word, value }: &Entry) -> bool {
    IDLE_SETTINGS.iter().any(|setting| word.is(setting))
        && value.is_some_and(|value| syntax::number(value.text).is_some())
}

fn add_member(partition: &mut Partition, entry: &Entry, default: Membership) -> Parsed<()> {
    let Entry { word, value } = entry;
    let is_multicast = word.is("mgid") && value.is_some_and(|id| id.text.parse::<IpAddr>().is_ok());
    if is_multicast || is_idle_setting(entry) {
        return Ok(());
    }
    let kind = || value.map_or(Ok(default), membership);
    if let Ok(ip) = word.text.parse::<IpAddr>() {
        partition.ports.insert(ip.to_canonical(), kind()?);
    } else if word.is("all") || word.is("all_cas") {
        partition.all = Some(kind()?);
    } else if word.is("self") {
        partition.manager = Some(kind()?);
    } else if ABSENT_PORTS.iter().any(|port| word.is(port)) {
        kind()?;
    } else {
        return Err(word.error("is not a port; write an IP address, ALL or SELF"));
    }
    Ok(())
}
