//! Replacing the firmware on purpose.

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use uenic_firmware_iface::admin::{
    Command, QueryEndpoint, QueryJob, QueryRegion, Quiesce, ReadCounters,
};
use uenic_firmware_iface::restart::{self, EndpointReport};
use zerocopy::FromBytes;

use super::journal::read;
use super::rebuild::{Legacy, Rebuild};
use super::{Ownership, Restart};
use crate::device::admin::Answer;
use crate::device::authority::Authority;
use crate::device::shared::State;
use crate::{Error, Result};

/// Keeps other commands and recoveries away from a device. Posts and polls go on.
///
/// Dropping it [resumes](Self::resume) the device, or recovers it as from a crash.
pub(crate) struct Pause<'a> {
    device: &'a State,
    /// `None` only while it is dropped.
    authority: Option<MutexGuard<'a, Box<dyn Authority>>>,
    /// Once the old firmware has closed everything.
    legacy: Option<Legacy>,
    /// What the application is told. By default that depends on whether everything was closed.
    kind: Option<Restart>,
    stage: Stage,
}

#[derive(PartialEq, Eq)]
enum Stage {
    OldFirmware,
    HalfRebuilt,
    Rebuilt,
    Resumed,
}

impl State {
    pub(crate) fn pause(&self) -> Result<Pause<'_>> {
        let mut authority = self.authority();
        self.healthy()?;
        if authority.ownership().is_none() {
            return Err(Error::Unsupported(
                "only a device's owner can replace its firmware".into(),
            ));
        }
        let authority = Some(authority);
        Ok(Pause { device: self, authority, legacy: None, kind: None, stage: Stage::OldFirmware })
    }
}

/// An error that is only text says what is wrong with the firmware. Nothing here fails the device.
impl Pause<'_> {
    fn owner(&mut self) -> &mut Ownership {
        let owner = self.authority.as_mut().and_then(|authority| authority.ownership());
        owner.expect("only an owner is paused")
    }

    pub(crate) fn ask<C: Command>(&mut self, command: &C) -> Result<Answer, String> {
        self.owner().attempt(C::OPCODE, command.as_bytes())
    }

    /// Takes what the next firmware must go on from, once this one has closed every context.
    /// Without it, a rebuild is like that after a crash.
    pub(crate) fn note_quiesced(&mut self) -> Result<(), String> {
        let progress: restart::Progress = self.query(&Quiesce {})?;
        if progress.stage != restart::Stage::Done as u8 {
            return Err("the firmware has not closed every context".into());
        }
        let journal = &self.owner().journal;
        let endpoints: Vec<_> = journal.endpoints.values().map(|it| it.command.handle).collect();
        let windows = journal.regions.values().filter(|region| region.rights != 0);
        let windows: Vec<_> = windows.map(|window| window.handle).collect();
        let jobs: Vec<_> = journal.jobs.values().map(|it| it.job).collect();
        // The tallies keep the answers.
        windows.into_iter().try_for_each(|handle| self.ask(&QueryRegion { handle }).map(drop))?;
        jobs.into_iter().try_for_each(|job| self.ask(&QueryJob { job }).map(drop))?;
        if self.ask(&ReadCounters {})?.is_ok() {
            self.owner().report();
        }
        let mut unbegun = BTreeMap::new();
        for handle in endpoints {
            let report: EndpointReport = self.query(&QueryEndpoint { handle })?;
            unbegun.insert(handle.index(), report.send_index.get());
        }
        self.legacy = Some(Legacy { unbegun, suspicion_ms: progress.suspicion_ms.get() });
        Ok(())
    }

    pub(crate) fn query<C: Command, T: FromBytes>(&mut self, command: &C) -> Result<T, String> {
        let refusal = |status| format!("the firmware refused {:?} as {status:?}", C::OPCODE);
        self.ask(command)?.map(|body| read(&body)).map_err(refusal)
    }

    /// Makes every object again on a firmware that has just started and is ready. No traffic starts
    /// yet, so it can be repeated on another.
    pub(crate) fn rebuild(&mut self) -> Result<(), Rebuild> {
        self.stage = Stage::HalfRebuilt;
        let legacy = self.legacy.clone().unwrap_or(Legacy::OF_CRASH);
        self.owner().rebuild(&legacy)?;
        self.stage = Stage::Rebuilt;
        Ok(())
    }

    /// Has the application hear of a rebuild as this.
    pub(crate) fn count_as(&mut self, kind: Restart) {
        self.kind = Some(kind);
    }

    /// Like a [rebuild](Self::rebuild), on a firmware that it starts on the host because of `why`.
    pub(crate) fn move_to_host(&mut self, why: &str) -> Result<(), String> {
        self.owner().nic.fall_back(why)?;
        self.count_as(Restart::MoveToHost);
        self.rebuild().map_err(|error| error.to_string())
    }

    /// Lets traffic go on: on the new firmware, or with no rebuild on the old one.
    pub(crate) fn resume(&mut self) -> Result<(), String> {
        let is_orderly = self.legacy.is_some();
        if is_orderly && self.stage == Stage::OldFirmware {
            // It has closed everything, and takes no traffic again.
            self.owner().nic.restart()?;
            self.rebuild().map_err(|error| error.to_string())?;
        }
        match self.stage {
            Stage::OldFirmware => self.owner().admit_peers()?,
            Stage::HalfRebuilt => return Err("the firmware did not take every object".into()),
            Stage::Rebuilt => {
                self.owner().admit_peers()?;
                let usual = if is_orderly { Restart::Update } else { Restart::Recovery };
                let kind = self.kind.unwrap_or(usual);
                self.owner().announce(kind);
            }
            Stage::Resumed => {}
        }
        self.stage = Stage::Resumed;
        Ok(())
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if !self.device.has_failed()
            && let Err(cause) = self.resume().or_else(|cause| self.owner().recover(cause))
        {
            self.device.fail(cause);
        }
        self.authority = None;
        self.device.catch_up();
    }
}
