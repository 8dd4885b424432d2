//! `reg`: a card's registers, by name or by offset.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Map, Value, json};
use uenic_regs::{Bus, FieldInfo, REGISTERS, RegisterInfo, otp};

use crate::{BadUsage, Global, device};

#[derive(Subcommand)]
pub enum RegCommand {
    /// Show one register and its fields
    Read {
        /// A name such as control.status, one of its fields such as control.status.ready, or an offset such as 0x44
        #[arg(value_parser = place)]
        register: Place,
    },
    /// Write one register, or one field and keep the others
    Write {
        /// As for `reg read`
        #[arg(value_parser = place)]
        register: Place,
        /// In decimal, or after 0x or 0b
        #[arg(value_parser = number)]
        value: u32,
        /// Even if that breaks an application that owns the card
        #[arg(long)]
        force: bool,
    },
    /// Show every register that can be read, with its fields
    Dump {
        /// Only this block, such as control or port
        #[arg(value_parser = block)]
        block: Option<String>,
    },
}

#[derive(Clone, Copy)]
pub struct Place {
    offset: u32,
    /// `None` in a memory, or where nothing is mapped.
    register: Option<&'static RegisterInfo>,
    field: Option<&'static FieldInfo>,
}

fn number(text: &str) -> Result<u32, String> {
    let text = text.to_ascii_lowercase().replace('_', "");
    let parsed = match text.split_at_checked(2) {
        Some(("0x", digits)) => u32::from_str_radix(digits, 16),
        Some(("0b", digits)) => u32::from_str_radix(digits, 2),
        _ => text.parse(),
    };
    parsed.map_err(|_| "write a number of at most 32 bits, as 68, 0x44 or 0b1000100".into())
}

fn place(text: &str) -> Result<Place, String> {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        let offset = number(text)?;
        let register = REGISTERS.iter().find(|register| register.offset == offset);
        return Ok(Place { offset, register, field: None });
    }
    let name = text.to_ascii_lowercase();
    let named = |name: &str| REGISTERS.iter().find(|register| register.name == name);
    if let Some(register) = named(&name) {
        return Ok(Place { offset: register.offset, register: Some(register), field: None });
    }
    let (register, field) = name
        .rsplit_once('.')
        .and_then(|(register, field)| Some((named(register)?, field)))
        .ok_or("no register has that name; `uenic reg dump` lists them")?;
    match register.fields.iter().find(|known| known.name == field) {
        None => {
            let known: Vec<_> = register.fields.iter().map(|field| field.name).collect();
            Err(format!("the fields of {} are {}", register.name, known.join(", ")))
        }
        field => Ok(Place { offset: register.offset, register: Some(register), field }),
    }
}

fn block_of(register: &RegisterInfo) -> &'static str {
    register.name.split_once('.').map_or(register.name, |(block, _)| block)
}

fn readable() -> impl Iterator<Item = &'static RegisterInfo> {
    REGISTERS.iter().filter(|register| register.readable != 0)
}

fn block(text: &str) -> Result<String, String> {
    let mut blocks: Vec<_> = readable().map(block_of).collect();
    blocks.dedup();
    Some(text.to_ascii_lowercase())
        .filter(|name| blocks.contains(&name.as_str()))
        .ok_or_else(|| format!("the blocks are {}", blocks.join(", ")))
}

fn mask(field: &FieldInfo) -> u32 {
    u32::MAX >> (u32::BITS - field.bits) << field.low_bit
}

pub fn run(global: &Global, command: &RegCommand) -> Result<()> {
    match *command {
        RegCommand::Read { register } => read(global, register),
        RegCommand::Write { register, value, force } => write(global, register, value, force),
        RegCommand::Dump { ref block } => dump(global, block.as_deref()),
    }
}

fn read(global: &Global, place: Place) -> Result<()> {
    if let Some(register) = place.register.filter(|register| register.readable & place.mask() == 0)
    {
        return Err(BadUsage(format!("{} can only be written", place.name(register))).into());
    }
    let word = device::manage(global)?.read_register(place.offset)?;
    match place.register.zip(place.field) {
        Some((register, field)) => {
            let (name, value) = (place.name(register), (word & mask(field)) >> field.low_bit);
            let json = json!({ "name": name, "offset": place.offset, "value": value });
            global.report(&json, &[format!("{name}: {}", show(value))])
        }
        None => global.report(&place.json(word), &place.lines(word)),
    }
}

fn write(global: &Global, place: Place, value: u32, force: bool) -> Result<()> {
    let low_bit = place.field.map_or(0, |field| field.low_bit);
    if let Some(register) = place.register {
        let (name, largest) = (place.name(register), place.mask() >> low_bit);
        if register.writable & place.mask() == 0 {
            return Err(BadUsage(format!("{name} can only be read")).into());
        }
        if value > largest {
            return Err(BadUsage(format!("{name} holds at most {largest}")).into());
        }
    }
    let manager = device::manage(global)?;
    if place.offset == otp::PROGRAM_OFFSET {
        global.confirm("Bits of the write-once storage can never be cleared again. Go on?")?;
    }
    let others = match place.field {
        Some(field) => manager.read_register(place.offset)? & !mask(field),
        None => 0,
    };
    let word = others | value << low_bit;
    manager.write_register(place.offset, word, force)?;
    let name = place.register.map(|register| register.name);
    let line = format!(
        "wrote {word:#010x} to {}",
        name.map_or(format!("{:#06x}", place.offset), str::to_owned)
    );
    global.report(&json!({ "name": name, "offset": place.offset, "value": word }), &[line])
}

fn dump(global: &Global, block: Option<&str>) -> Result<()> {
    let manager = device::manage(global)?;
    // It says so if there is no card.
    manager.read_register(0)?;
    let health = manager.health()?;
    let places =
        readable().filter(|register| block.is_none_or(|block| block == block_of(register)));
    let words: Vec<_> =
        places.map(|register| (Place::of(register), health.read32(register.offset))).collect();
    let json: Value = words.iter().map(|(place, word)| place.json(*word)).collect();
    let lines: Vec<_> = words.iter().flat_map(|(place, word)| place.lines(*word)).collect();
    global.report(&json!({ "registers": json }), &lines)
}

/// Every register that can be read, as JSON.
pub fn decode_all(bus: &dyn Bus) -> Value {
    readable().map(|register| Place::of(register).json(bus.read32(register.offset))).collect()
}

impl Place {
    fn of(register: &'static RegisterInfo) -> Self {
        Self { offset: register.offset, register: Some(register), field: None }
    }

    fn mask(&self) -> u32 {
        self.field.map_or(u32::MAX, mask)
    }

    fn name(&self, register: &RegisterInfo) -> String {
        self.field.map_or(register.name.into(), |field| format!("{}.{}", register.name, field.name))
    }

    fn fields(&self, word: u32) -> impl Iterator<Item = (&'static str, u32)> {
        self.register.into_iter().flat_map(move |register| {
            let fields =
                register.fields.iter().filter(|field| register.readable & mask(field) != 0);
            fields.map(move |field| (field.name, (word & mask(field)) >> field.low_bit))
        })
    }

    fn json(&self, word: u32) -> Value {
        let fields: Map<_, _> =
            self.fields(word).map(|(name, value)| (name.into(), value.into())).collect();
        let name = self.register.map(|register| register.name);
        json!({ "name": name, "offset": self.offset, "value": word, "fields": fields })
    }

    fn lines(&self, word: u32) -> Vec<String> {
        let name = self.register.map_or("", |register| register.name);
        let fields =
            self.fields(word).map(|(name, value)| format!("{:10}{name}: {}", "", show(value)));
        [format!("{:#06x}  {name:<28}{word:#010x}", self.offset)]
            .into_iter()
            .chain(fields)
            .collect()
    }
}

fn show(value: u32) -> String {
    if value < 10 { value.to_string() } else { format!("{value} ({value:#x})") }
}
