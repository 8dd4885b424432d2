//! Changes to a JSON value that leave it JSON. Most changes to its text would not.

use serde_json::Value;

use crate::input::Input;

const MOST_EDITS: usize = 8;
/// As edits, this adds nothing to one of the values.
pub const NO_EDIT: [u8; 4] = [1, 0, 0, 0];

fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(all) => all.iter().map(count).sum(),
        Value::Object(all) => all.values().map(count).sum(),
        _ => 0,
    }
}

/// Value number `nth`, in the order of the text.
fn find<'a>(value: &'a mut Value, nth: &mut usize) -> Option<&'a mut Value> {
    let Some(rest) = nth.checked_sub(1) else { return Some(value) };
    *nth = rest;
    match value {
        Value::Array(all) => all.iter_mut().find_map(|inner| find(inner, nth)),
        Value::Object(all) => all.values_mut().find_map(|inner| find(inner, nth)),
        _ => None,
    }
}

/// Each edit names a value, and what becomes of it.
pub fn edit(mut whole: Value, edits: &[u8]) -> Vec<u8> {
    let mut input = Input(edits);
    for _ in 0..MOST_EDITS {
        if input.is_empty() {
            break;
        }
        let mut nth = usize::from(input.half()) % count(&whole);
        let value = find(&mut whole, &mut nth).expect("there are that many");
        let text = |input: &mut Input| {
            let len = input.byte();
            String::from_utf8_lossy(input.take(len.into())).into_owned()
        };
        match (input.below(5), value) {
            (0, value) => {
                let step = i64::from(input.byte().cast_signed());
                if let Some(number) = value.as_u64() {
                    *value = number.wrapping_add_signed(step).into();
                }
            }
            (1, Value::Array(all)) if !all.is_empty() => {
                all.push(all[input.below(all.len())].clone())
            }
            (2, Value::Array(all)) => all.truncate(input.byte().into()),
            (1 | 2, Value::Object(all)) if !all.is_empty() => {
                let key = all.keys().nth(input.below(all.len())).cloned().unwrap_or_default();
                all.remove(&key).map(|inner| all.insert(text(&mut input), inner));
            }
            (1 | 2, value @ Value::String(_)) | (3, value) => *value = text(&mut input).into(),
            (1, value) => *value = input.word().into(),
            (2, value) => *value = u64::from_le_bytes(input.array()).into(),
            (_, value) => *value = input.pick(&[None, Some(false), Some(true)]).into(),
        }
    }
    whole.to_string().into()
}
