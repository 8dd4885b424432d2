//! What can be limited, and the syntax of `rdma.max`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::syntax::{self, SyntaxError, Word};

/// As in the kernel.
const LARGEST_COUNT: u64 = i32::MAX as u64;

/// Something that is counted, and can be limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Resource {
    /// Open devices.
    HcaHandle,
    /// Objects, one each whatever the size: the sum of the next four kinds.
    HcaObject,
    /// Endpoints.
    Endpoints,
    /// Completion queues.
    CompletionQueues,
    /// Regions and windows.
    Regions,
    /// Address handles.
    AddressHandles,
    /// Memory that is mapped for the device.
    PinnedBytes,
    /// The pieces in which it is mapped.
    DmaMappings,
    /// Delivery contexts.
    Contexts,
}

impl Resource {
    /// Every one, in the order in which they are shown.
    #[doc(hidden)]
    pub const ALL: [Self; 9] = [
        Self::HcaHandle,
        Self::HcaObject,
        Self::Endpoints,
        Self::CompletionQueues,
        Self::Regions,
        Self::AddressHandles,
        Self::PinnedBytes,
        Self::DmaMappings,
        Self::Contexts,
    ];

    /// Its key in a limit line.
    pub fn key(self) -> &'static str {
        match self {
            Self::HcaHandle => "hca_handle",
            Self::HcaObject => "hca_object",
            Self::Endpoints => "endpoints",
            Self::CompletionQueues => "completion_queues",
            Self::Regions => "regions",
            Self::AddressHandles => "address_handles",
            Self::PinnedBytes => "pinned_bytes",
            Self::DmaMappings => "dma_mappings",
            Self::Contexts => "contexts",
        }
    }

    pub(super) fn is_object(self) -> bool {
        matches!(
            self,
            Self::Endpoints | Self::CompletionQueues | Self::Regions | Self::AddressHandles
        )
    }

    fn named(word: Word) -> Option<Self> {
        Self::ALL.into_iter().find(|resource| word.is(resource.key()))
    }

    /// `None` for `max`.
    fn read_value(self, word: Word) -> Result<Option<u64>, SyntaxError> {
        if word.is("max") {
            return Ok(None);
        }
        let (value, expected) = match self {
            Self::PinnedBytes => (size(word.text), "a size such as 4096, 4K or 2GiB".into()),
            _ => (
                syntax::number(word.text).filter(|&count| count <= LARGEST_COUNT),
                format!("a number from 0 to {LARGEST_COUNT}"),
            ),
        };
        let problem = || format!("is no value for {self}; write {expected}, or max");
        value.map(Some).ok_or_else(|| word.error(problem()))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

fn size(text: &str) -> Option<u64> {
    syntax::number(text).or_else(|| {
        let (digits, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let shift = match unit.to_ascii_lowercase().as_str() {
            "b" => 0,
            "k" | "kib" => 10,
            "m" | "mib" => 20,
            "g" | "gib" => 30,
            "t" | "tib" => 40,
            _ => return None,
        };
        syntax::number(digits)?.checked_mul(1 << shift)
    })
}

/// Hard limits, read from and written as `KEY=N …`. A key that is left out has none.
///
/// ```
/// use uenic::policy::{Limits, Resource};
///
/// let limits: Limits = "hca_handle=2 pinned_bytes=4K endpoints=max".parse()?;
/// assert_eq!(limits.get(Resource::PinnedBytes), Some(4096));
/// assert_eq!(limits.to_string(), "hca_handle=2 pinned_bytes=4096");
/// # Ok::<(), uenic::policy::SyntaxError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Limits(BTreeMap<Resource, u64>);

impl Limits {
    /// The most of `resource` that may be held.
    pub fn get(&self, resource: Resource) -> Option<u64> {
        self.0.get(&resource).copied()
    }

    /// Whether nothing is limited.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn apply(&mut self, change: &Change) {
        match change.value {
            Some(value) => self.0.insert(change.resource, value),
            None => self.0.remove(&change.resource),
        };
    }
}

impl FromStr for Limits {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let mut limits = Self::default();
        for item in items(text)? {
            match item {
                Item::Device(word) => return Err(word.error("is not of the form KEY=N")),
                Item::Change(_, change) => limits.apply(&change),
            }
        }
        Ok(limits)
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.write_str(&pairs.join(" "))
    }
}

pub(super) struct Change {
    resource: Resource,
    /// `None` lifts the limit.
    value: Option<u64>,
}

enum Item<'a> {
    Device(Word<'a>),
    Change(Word<'a>, Change),
}

fn items(text: &str) -> Result<Vec<Item<'_>>, SyntaxError> {
    let words = syntax::lines(text).flat_map(|line| syntax::words(line, &['=']));
    let (mut words, mut items) = (words.peekable(), Vec::new());
    while let Some(word) = words.next() {
        let has_equals = words.next_if(|next| next.is("=")).is_some();
        let value = if has_equals { words.next() } else { None };
        items.push(match (Resource::named(word), value) {
            (Some(resource), Some(value)) => {
                Item::Change(word, Change { resource, value: resource.read_value(value)? })
            }
            (Some(key), None) => {
                return Err(word.error(format!("has no value; write {key}=N or {key}=max")));
            }
            (None, None) if !has_equals && !word.is("=") => Item::Device(word),
            (None, _) => {
                let keys = Resource::ALL.map(Resource::key).join(", ");
                return Err(word.error(format!("is not a key; the keys are {keys}")));
            }
        });
    }
    Ok(items)
}

/// Reads any number of `DEVICE KEY=N …`, and gives each change with its device.
pub(super) fn read_rules(text: &str) -> Result<Vec<(Word<'_>, Change)>, SyntaxError> {
    let (mut device, mut changes) = (None, Vec::new());
    let mut items = items(text)?.into_iter().peekable();
    while let Some(item) = items.next() {
        match (item, device) {
            (Item::Device(word), _) if !matches!(items.peek(), Some(Item::Change(..))) => {
                return Err(word.error("is not followed by any KEY=N"));
            }
            (Item::Device(word), _) => device = Some(word),
            (Item::Change(_, change), Some(device)) => changes.push((device, change)),
            (Item::Change(key, _), None) => {
                return Err(key.error("comes before any device; start with its name, or with *"));
            }
        }
    }
    if changes.is_empty() {
        return Err(Word { text: "", line: 1 }.error("is empty; write DEVICE KEY=N …"));
    }
    Ok(changes)
}
