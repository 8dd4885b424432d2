//! How a manager's requests reach the device's owner, which may change between two of them.

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::Application;
use crate::control::{
    self, Client, Lost, Owner, Place, RETRY_PAUSE, Refusal, Reply, Request, SILENT_OWNER_GRACE,
    Server, Visit, Welcome,
};
use crate::device::target::{Medium, Target};
use crate::nic::Card;
use crate::nic::clock::{Clock, WallClock};
use crate::pci::Function;
use crate::{Backend, Device, Error, Options, Result, lock};

/// How long to look for an owner that cannot be asked yet, or any more.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
/// How many owners in a row may leave under one request.
const MAX_REROUTES: usize = 64;

pub(super) struct Link {
    pub(super) name: String,
    pub(super) backend: Backend,
    pub(super) clock: Arc<dyn Clock>,
    /// `None` if no other process can name the device.
    target: Option<Target>,
    /// With no owner to be found, it may open the device itself.
    may_open: bool,
    options: Options,
    state: Mutex<State>,
}

struct State {
    route: Route,
    /// How many routes have ended.
    epoch: u64,
    /// A new owner would know nothing of the lease, so none is looked for meanwhile.
    has_lease: bool,
}

enum Route {
    Own(Own),
    Remote(Client),
    /// The device is left to an application until then.
    Vacant {
        until: Instant,
    },
}

/// The owner is in this process.
struct Own {
    // In the order in which they must go.
    visit: Visit,
    _server: Option<Serving>,
    owner: Arc<Owner>,
    application: Option<Device>,
}

struct Serving {
    owner: Arc<Owner>,
    _server: Server,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.owner.claims.stay_for_lease();
    }
}

impl Route {
    fn own(owner: Arc<Owner>, server: Option<Server>, application: Option<Device>) -> Self {
        Self::Own(Own {
            visit: Visit::new(Arc::clone(&owner), std::process::id()),
            _server: server.map(|server| Serving { owner: Arc::clone(&owner), _server: server }),
            owner,
            application,
        })
    }

    /// Opens the device, and serves other managers.
    fn hold(target: &Target, options: &Options) -> Result<Self> {
        let (name, backend, card, device) = match target.open()? {
            Medium::Function(function, backend) => {
                let card = Card::for_manager(function, &target.name())?;
                (target.name(), backend, Some(Arc::new(card)), None)
            }
            Medium::Sockets { local, reason } => {
                let device = Device::on_sockets(local, reason, options)?;
                (device.info().name, Backend::Udp, None, Some(device))
            }
        };
        let place = Place::of_open(target, &name);
        let owner = Arc::new(Owner::new(name, backend, card, device, options.clone()));
        let server = place.and_then(|place| Server::start(&owner, &place).ok());
        Ok(Self::own(owner, server, None))
    }

    /// A free device is opened before any socket is believed, so none can pose as its owner.
    fn find(target: &Target, options: &Options) -> Result<Self> {
        let start = Instant::now();
        loop {
            let is_last_try = start.elapsed() >= SEARCH_TIMEOUT;
            let refusal = match Self::hold(target, options) {
                Ok(own) => return Ok(own),
                Err(refusal) => refusal,
            };
            let refusal = match Client::find(target) {
                Ok(Some(client)) => return Ok(Self::Remote(client)),
                Err(obstacle) if matches!(refusal, Error::InUse { .. }) => obstacle,
                Ok(None) | Err(_) => refusal,
            };
            if is_last_try || !matches!(refusal, Error::InUse { .. }) {
                return Err(refusal);
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    fn welcome(&self) -> Option<(Welcome, u32)> {
        match self {
            Self::Own(own) => Some((own.owner.welcome(), std::process::id())),
            Self::Remote(client) => Some((client.welcome.clone(), client.pid)),
            Self::Vacant { .. } => None,
        }
    }
}

impl State {
    /// Ends a route whose owner has gone or is going.
    fn vacate(&mut self, has_successor: bool) {
        self.epoch += 1;
        self.route = Route::Vacant { until: Instant::now() };
        if has_successor {
            // Counted from now that the device has been closed.
            self.route = Route::Vacant { until: Instant::now() + SILENT_OWNER_GRACE };
        }
    }
}

impl Link {
    fn new(
        route: Route,
        clock: Arc<dyn Clock>,
        target: Option<Target>,
        options: Options,
        may_open: bool,
    ) -> Arc<Self> {
        let (Welcome { name, backend, .. }, _) = route.welcome().expect("a new route has an owner");
        // The owner may spell a path differently, but it knows best which ports it has.
        let name = target.as_ref().filter(|_| backend != Backend::Udp).map_or(name, Target::name);
        let state = Mutex::new(State { route, epoch: 0, has_lease: false });
        let link = Arc::new(Self { name, backend, clock, target, may_open, options, state });
        link.offer_to_leave(&lock(&link.state).route);
        link
    }

    pub(super) fn open(target: Target, options: &Options) -> Result<Arc<Self>> {
        let route = Route::find(&target, options)?;
        let target = match (target, route.welcome()) {
            (Target::Udp { local, .. }, Some((own, _))) if local.port() == 0 => {
                Target::parse(&own.name)?
            }
            (target, _) => target,
        };
        Ok(Self::new(route, WallClock::shared(), Some(target), options.clone(), true))
    }

    pub(super) fn attach(target: Target) -> Result<Option<Arc<Self>>> {
        let route = Client::find(&target)?.map(Route::Remote);
        Ok(route
            .map(|r| Self::new(r, WallClock::shared(), Some(target), Options::default(), false)))
    }

    pub(super) fn within(device: &Device) -> Arc<Self> {
        let owner = device.shared.owner().unwrap_or_else(|| Owner::application(device, None));
        let route = Route::own(owner, None, Some(device.clone()));
        Self::new(route, Arc::clone(device.shared.nic.clock()), None, Options::default(), false)
    }

    pub(super) fn on_function(
        function: Box<dyn Function>,
        backend: Backend,
        name: String,
    ) -> Result<Arc<Self>> {
        let clock = function.clock();
        let card = Arc::new(Card::for_manager(function, &name)?);
        let owner = Arc::new(Owner::new(name, backend, Some(card), None, Options::default()));
        Ok(Self::new(Route::own(owner, None, None), clock, None, Options::default(), false))
    }

    fn offer_to_leave(self: &Arc<Self>, route: &Route) {
        let Route::Own(Own { owner, _server: Some(_), .. }) = route else { return };
        let link = Arc::downgrade(self);
        owner.claims.leave_by(move || {
            let link = Weak::clone(&link);
            // The visit that asks cannot wait for its own end. Without a thread, the next
            // request does this.
            let _ = thread::Builder::new().name("uenic-leave".into()).spawn(move || {
                let Some(link) = link.upgrade() else { return };
                let mut state = lock(&link.state);
                if matches!(&state.route, Route::Own(own) if own.owner.claims.is_leaving()) {
                    state.vacate(true);
                }
            });
        });
    }

    pub(super) fn is_tenant(&self) -> bool {
        let is_tenant = |device: &Device| device.shared.is_tenant;
        matches!(&lock(&self.state).route, Route::Own(own) if own.application.iter().any(is_tenant))
    }

    pub(super) fn application(&self) -> Option<Application> {
        let (Welcome { is_application, program, broker, .. }, pid) =
            lock(&self.state).route.welcome()?;
        is_application.then_some(Application { pid, program, broker })
    }

    /// Changes whenever the owner does.
    pub(super) fn epoch(&self) -> u64 {
        lock(&self.state).epoch
    }

    /// Makes this manager the device's owner. An application is never asked to leave.
    pub(super) fn own(self: &Arc<Self>) -> Result<Arc<Owner>> {
        let mut state = lock(&self.state);
        let is_own = matches!(&state.route, Route::Own(own) if !own.owner.claims.is_leaving());
        if let Some(target) = self.target.as_ref().filter(|_| !is_own && !state.has_lease) {
            state.vacate(false);
            state.route = control::take_over(target, || Route::hold(target, &self.options))?.0;
            self.offer_to_leave(&state.route);
        }
        match &state.route {
            Route::Own(own) if !own.owner.is_application => Ok(Arc::clone(&own.owner)),
            _ => Err(Error::InUse {
                device: self.name.clone(),
                cause: "this needs the device to itself, but an application has it open".into(),
                remedy: "stop that first".into(),
            }),
        }
    }

    pub(super) fn call(self: &Arc<Self>, request: &Request) -> Result<Reply> {
        let mut state = lock(&self.state);
        let answer = self.deliver(&mut state, request);
        match request {
            Request::TakeLease { .. } if answer.is_ok() => state.has_lease = true,
            Request::ReturnLease => state.has_lease = false,
            _ => {}
        }
        answer
    }

    fn deliver(self: &Arc<Self>, state: &mut State, request: &Request) -> Result<Reply> {
        for _ in 0..MAX_REROUTES {
            let answer = match &mut state.route {
                Route::Own(own) => Ok(own.visit.answer(request)),
                Route::Remote(client) => client.call(request),
                // What is to be given back has gone with the former owner.
                Route::Vacant { .. }
                    if state.has_lease || matches!(request, Request::FreeTap { .. }) =>
                {
                    break;
                }
                &mut Route::Vacant { until } => {
                    state.route = self.find_again(until)?;
                    self.offer_to_leave(&state.route);
                    continue;
                }
            };
            match answer {
                Ok(Err(Refusal::Leaving { has_successor })) => state.vacate(has_successor),
                Err(Lost::Gone) => state.vacate(false),
                Ok(answer) => return answer.map_err(|refusal| refusal.into_error(&self.name)),
                Err(lost) => {
                    state.vacate(false);
                    return Err(lost.into_error(&self.name));
                }
            }
        }
        Err(Lost::Gone.into_error(&self.name))
    }

    fn find_again(&self, vacant_until: Instant) -> Result<Route> {
        let gone = || Lost::Gone.into_error(&self.name);
        let target = self.target.as_ref().ok_or_else(gone)?;
        while Instant::now() < vacant_until {
            match Client::find(target)? {
                Some(client) => return Ok(Route::Remote(client)),
                None => thread::sleep(RETRY_PAUSE),
            }
        }
        match self.may_open {
            true => Route::find(target, &self.options),
            false => Client::find(target)?.map(Route::Remote).ok_or_else(gone),
        }
    }
}
