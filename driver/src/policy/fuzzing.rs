//! The policy's files, for the fuzz targets.

use std::time::Duration;

use super::rules::State;
use super::store::{Store, encode};
use super::{JobSpec, SyntaxError, limits};
use crate::JobKeys;

const NOW: Duration = Duration::from_secs(1 << 30);
const REST: Duration = Duration::from_secs(120);

/// Reads `DEVICE KEY=N …`.
pub fn limit_lines(text: &str) -> Result<(), SyntaxError> {
    limits::read_rules(text).map(drop)
}

/// Returns whether it is accepted. Panics if it then does not survive being stored, or holds what
/// no order could have made.
pub fn state_file(bytes: &[u8]) -> bool {
    let store = Store("state.json".into());
    let Ok(mut state) = store.decode(bytes).and_then(|it| State::checked(it, &store)) else {
        return false;
    };
    let stored = encode(&state).expect("it can be written");
    let again = store.decode::<State>(&stored).expect("what we write can be read");
    assert_eq!(encode(&again).ok(), Some(stored));

    state.jobs.wake(NOW, REST);
    state.jobs.resting(NOW, REST);
    let mut ordered = State::default();
    for job in state.jobs.iter() {
        ordered.jobs.create(job.clone(), "", NOW, REST).expect("this job could not be made");
        let key = state.partitions.key_of(job.id, job.partition.as_deref());
        key.map(|key| state.partitions.members(key, None).rules([192, 0, 2, 1].into()));
    }
    for partition in state.partitions.table() {
        assert_eq!(state.partitions.find(&partition.key.to_string()), Some(partition));
        let members = state.partitions.members(partition.key, None);
        assert!(partition.ports.iter().all(|(&ip, &kind)| members.of(ip) == Some(kind)));
    }
    true
}

/// A state file with some of everything.
pub fn sample_state(partitions: &str, key: &str) -> serde_json::Value {
    let make = || -> crate::Result<State> {
        let mut state = State { partitions: partitions.parse()?, ..State::default() };
        let job = JobSpec::new(3).user(1000).limits("regions=4".parse()?).partition("Storage");
        for job in [job.keys(JobKeys::parse(key)?), JobSpec::new(4), JobSpec::new(66)] {
            state.jobs.create(job, "", NOW, REST)?;
        }
        state.jobs.destroy(4, "", NOW)?;
        state.limits.insert("/slurm".parse()?, "pinned_bytes=1G".parse()?);
        Ok(state)
    };
    let bytes = encode(&make().expect("these are fit")).expect("it can be written");
    serde_json::from_slice(&bytes).expect("it is JSON")
}
