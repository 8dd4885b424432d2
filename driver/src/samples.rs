//! Tests' access to `tests/samples/`: what released versions have stored or said. A sample is never
//! changed or removed. A new version of a format gets a new one beside it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) fn read(name: &str) -> String {
    let path = format!("{}/tests/samples/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(&path).expect(&path)
}

/// Each line of the sample that starts with `kind` is still understood as a `T`, and still said so.
#[track_caller]
pub(crate) fn assert_spoken<T: Serialize + DeserializeOwned>(name: &str, kind: &str) {
    let text = read(name);
    let of_kind = text.lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' '));
    let messages: Vec<_> = of_kind.collect();
    assert!(!messages.is_empty(), "{name} has no {kind}");
    for message in messages {
        let said = serde_json::to_value(serde_json::from_str::<T>(message).expect(message));
        let (said, old) = (said.unwrap(), serde_json::from_str(message).unwrap());
        assert!(covers(&said, &old), "{message} has become {said}");
    }
}

/// An object may have gained fields.
fn covers(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => {
            fields.iter().all(|(name, old)| new.get(name).is_some_and(|new| covers(new, old)))
        }
        _ => new == old,
    }
}
