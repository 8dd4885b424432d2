//! What follows a PDS header.

use uenic_transport::wire::Out;
use uenic_transport::wire::ses::{self, Heading, Part, Response};

#[derive(Clone, Copy)]
pub(crate) enum Semantic<'a> {
    Nothing,
    Request(&'a Heading, Part),
    Response(&'a Response),
}

impl Semantic<'_> {
    #[inline(always)]
    pub(crate) fn len_bytes(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Request(..) => ses::REQUEST_BYTES,
            Self::Response(_) => ses::RESPONSE_BYTES,
        }
    }

    #[inline(always)]
    pub(crate) fn write(&self, out: &mut impl Out) {
        match *self {
            Self::Nothing => {}
            Self::Request(heading, part) => heading.write(part, out),
            Self::Response(response) => response.write(out),
        }
    }
}
