//! An endpoint's queue-pair state, and the calls that move it.

use uenic_firmware_iface::admin::{self, AdminStatus, ModifyEndpoint, QueryEndpoint};

use crate::device::shared::refused;
use crate::{Endpoint, Error, Result};

/// What an endpoint does for now, from [`Endpoint::state`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndpointState {
    /// Nothing. A [restart](Endpoint::restart) passes through this and the next two.
    Reset,
    /// It takes receives, but peers cannot reach it.
    Init,
    /// Peers reach it, but it cannot send.
    ReadyToReceive,
    /// It sends and receives.
    ReadyToSend,
    /// It has been [drained](Endpoint::drain), so that new sends wait.
    SendsDrained,
    /// Its send queue is [broken](crate::Event::SendQueueBroken). Peers still reach it.
    SendsFailed,
    /// It has been [flushed](Endpoint::flush), or its receive queue is broken.
    Error,
}

impl EndpointState {
    fn from_code(code: u8) -> Option<Self> {
        Some(match admin::EndpointState::from_code(code)? {
            admin::EndpointState::Reset => Self::Reset,
            admin::EndpointState::Init => Self::Init,
            admin::EndpointState::ReadyToReceive => Self::ReadyToReceive,
            admin::EndpointState::ReadyToSend => Self::ReadyToSend,
            admin::EndpointState::SendsDrained => Self::SendsDrained,
            admin::EndpointState::SendsFailed => Self::SendsFailed,
            admin::EndpointState::Error => Self::Error,
        })
    }
}

impl Endpoint {
    /// Asks the device for its queue-pair state. A new endpoint is ready to send.
    pub fn state(&self) -> Result<EndpointState> {
        let answer = self.device.ask(&QueryEndpoint { handle: self.handle })?;
        let code = answer.map_err(refused::<QueryEndpoint>)?[0];
        EndpointState::from_code(code)
            .ok_or_else(|| self.device.fail(format!("the firmware reports endpoint state {code}")))
    }

    /// Lets the sends that have begun finish, and has the others wait until
    /// [`resume`](Self::resume). [`Event::SendsDrained`](crate::Event::SendsDrained) tells when.
    pub fn drain(&mut self) -> Result<()> {
        self.enter(admin::EndpointState::SendsDrained)
    }

    /// Goes on sending after [`drain`](Self::drain).
    pub fn resume(&mut self) -> Result<()> {
        self.enter(admin::EndpointState::ReadyToSend)
    }

    /// Puts a direct endpoint in the error state: all that it holds or is given completes as
    /// [`Flushed`](crate::Failure::Flushed), and peers find it gone.
    pub fn flush(&mut self) -> Result<()> {
        self.check_is_direct()?;
        self.enter(admin::EndpointState::Error)
    }

    /// Flushes what a direct endpoint holds, and makes it ready again at the same address, from any
    /// state. When it returns, those completions are in the queue.
    pub fn restart(&mut self) -> Result<()> {
        self.check_is_direct()?;
        self.enter(admin::EndpointState::Reset)?;
        self.sink.await_flush(self.handle)?;
        self.bring_up()
    }

    pub(super) fn bring_up(&self) -> Result<()> {
        use admin::EndpointState::{Init, ReadyToReceive, ReadyToSend};
        [Init, ReadyToReceive, ReadyToSend].into_iter().try_for_each(|state| self.enter(state))
    }

    fn enter(&self, state: admin::EndpointState) -> Result<()> {
        self.device.catch_up();
        let command = ModifyEndpoint { handle: self.handle, state: state as u8, reserved: [0; 3] };
        match self.device.ask(&command)? {
            Ok(_) => Ok(()),
            Err(AdminStatus::IllegalParameter) => Err(Error::InvalidArgument(format!(
                "an endpoint cannot go from {:?} to {state:?}; restart it",
                self.state()?
            ))),
            Err(status) => Err(refused::<ModifyEndpoint>(status)),
        }
    }

    fn check_is_direct(&self) -> Result<()> {
        match self.sink.books.lock().agent(self.handle).0.overflow_buffers() {
            None => Ok(()),
            Some(_) => Err(Error::Unsupported(
                "a matching endpoint cannot be flushed or restarted; drop it instead".into(),
            )),
        }
    }
}
