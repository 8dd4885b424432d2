//! How long a tenant's frames may hold up those behind them.
//!
//! A frame that needs something from host memory stays the oldest until that has come. While jobs
//! share the device, each may have that for half of the time; beyond it, its peers must try again.

use uenic_transport::Instant;
use uenic_transport::receiver::Denial;
use uenic_transport::storage::{Id, Storage};

use crate::objects::Endpoint;
use crate::{Datapath, Station};

/// What a job that has held nothing up lately may go beyond its half.
const GRACE_NS: u32 = 40_000;

impl<S: Storage> Station<S> {
    /// Lets the oldest frame begin to wait only if its endpoint's job has time left. One that has
    /// begun goes on, as part of an atomic may be done.
    #[inline(never)]
    pub(crate) fn may_wait(
        &mut self,
        id: Id<Endpoint>,
        datapath: &impl Datapath,
    ) -> Result<(), Denial> {
        if self.waiting.is_none() {
            let (now, tenant) = (datapath.now(), self.objects.endpoints[id].tenant);
            if now.after(GRACE_NS) < self.jobs.of(tenant).paid_up_at {
                return Err(Denial::Busy);
            }
            self.waiting = Some((tenant, now));
        }
        Ok(())
    }

    /// The oldest frame has gone.
    #[inline(always)]
    pub(crate) fn end_wait(&mut self, now: Instant) {
        self.errand.end();
        if let Some((tenant @ Some(_), since)) = self.waiting.take()
            && self.jobs.are_several()
        {
            let paid_up_at = &mut self.jobs.of_mut(tenant).paid_up_at;
            *paid_up_at = since.max(*paid_up_at) + 2 * now.ns_since(since);
        }
    }
}
