//! The firmware's [`Datapath`], on the core's peripherals.

use core::sync::atomic::{Ordering, compiler_fence};

use uenic_firmware::datapath::{
    Egress, Frame, FrameWord, HEAD_BYTES, HeadWords, Headers, HostSpan, PortSettings,
};
use uenic_firmware::wire::Out;
use uenic_firmware::wire::envelope::PADDING_BYTES;
use uenic_firmware::wire::net::Ip;
use uenic_firmware::{Datapath, Instant};
use uenic_firmware_iface::retained;
use uenic_regs::local::datapath::{DOORBELL, FRAME, PLACE, TRANSMIT};
use uenic_regs::local::system::EVENTS;
use uenic_regs::{Bus, Readable, ipv6, port, tss_jobs};
use zerocopy::FromBytes;

use crate::peripherals::{self, Bar, bar, datapath, system};

/// The hardware. There must be only one, as it lends out retained memory.
pub struct Hardware;

struct HeadRegister;

impl Out for HeadRegister {
    #[inline(always)]
    fn put(&mut self, word: u32) {
        datapath().head.write(word);
    }
}

#[inline(always)]
fn set_address(address: u64) {
    datapath().address_low.write(address as u32);
    datapath().address_high.write((address >> 32) as u32);
}

/// Queues a frame's head, and returns the bits of `TRANSMIT` that go with it.
#[inline(always)]
fn write_head(head: &(impl Headers + ?Sized), egress: Egress) -> u32 {
    head.write(&mut HeadRegister);
    let spare_bytes = match head.len_bytes() {
        0 => 0,
        len_bytes => (PADDING_BYTES + len_bytes).wrapping_neg() as u32 % 4,
    };
    let seal = TRANSMIT::SEAL.val(egress.seal.into()) + TRANSMIT::DOMAIN.val(egress.domain.into());
    (seal + TRANSMIT::LOOP_BACK.val(egress.loop_back.into()) + TRANSMIT::TRIM.val(spare_bytes))
        .value
}

impl Datapath for Hardware {
    /// About 20 µs of work.
    const BATCH: u32 = 16;
    const SHUNS_LONG_WAY: bool = true;
    const TAKES_TWO_FRAMES: bool = true;
    /// Well within the 2.1 s that the alarm can count.
    const LONGEST_SLEEP_NS: u64 = 1_000_000_000;

    #[inline(always)]
    fn now(&self) -> Instant {
        Instant(system().now_ns())
    }

    fn port(&self) -> PortSettings {
        let port = bar().port();
        let [_, _, a, b] = port.mac_high().get().to_be_bytes();
        let [c, d, e, f] = port.mac_low().get().to_be_bytes();
        let link = port.link().extract();
        let ipv6_at = |at: u32| Ip::v6([0, 4, 8, 12].map(|offset| Bar.read32(at + offset)));
        let (ip, prefix_len, gateway) = match ipv6_at(ipv6::ADDRESS_0_OFFSET) {
            none if none.is_unspecified() => (
                Ip::v4(port.ipv4().get()),
                link.read(port::LINK::PREFIX_LEN),
                Ip::v4(port.gateway().get()),
            ),
            ip => (ip, bar().ipv6().prefix().get(), ipv6_at(ipv6::GATEWAY_0_OFFSET)),
        };
        PortSettings {
            mac: [a, b, c, d, e, f],
            ip,
            prefix_len: prefix_len as u8,
            gateway: (!gateway.is_unspecified()).then_some(gateway),
            mtu_bytes: link.read(port::LINK::MTU) as u16,
            port_block: None,
        }
    }

    #[inline(never)]
    fn domain_of(&self, job: u32) -> u8 {
        let has_job = |&slot: &u32| Bar.read32(tss_jobs::OFFSET + 4 * slot) == job.wrapping_add(1);
        (0..bar().tss().domains().get()).find(has_job).map_or(0, |slot| slot as u8 + 1)
    }

    fn admin_address(&self) -> u64 {
        let admin = bar().admin();
        u64::from(admin.address_high().get()) << 32 | u64::from(admin.address_low().get())
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        let doorbell = datapath().doorbell.read();
        DOORBELL::PENDING.is_set(doorbell).then(|| {
            datapath().doorbell_taken.write(0);
            DOORBELL::NUMBER.read(doorbell) as u16
        })
    }

    fn fetch(&mut self, from: HostSpan) {
        set_address(from.address);
        datapath().fetch.write(from.len_bytes);
    }

    fn take_fetched(&mut self, into: &mut [u8]) -> bool {
        if !EVENTS::FETCHED.is_set(system().events.read()) {
            return false;
        }
        match <[u32]>::mut_from_bytes(into) {
            Ok(words) => peripherals::copy_fetched(words),
            Err(odd) => peripherals::copy_fetched_bytes(odd.into_src()),
        }
        datapath().fetch_taken.write(0);
        true
    }

    #[inline(always)]
    fn publish(&mut self, address: u64, bytes: &[u8]) {
        let (words, odd) = bytes.as_chunks();
        let (last, words) = match words.split_last() {
            Some((&last, words)) if odd.is_empty() => (u32::from_le_bytes(last), words),
            _ => {
                datapath().data_trim.write(4 - odd.len() as u32);
                (odd.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)), words)
            }
        };
        set_address(address);
        for &word in words {
            datapath().data.write(u32::from_le_bytes(word));
        }
        datapath().publish.write(last);
    }

    fn interrupt(&mut self, vector: u16) {
        datapath().interrupt.write(vector.into());
    }

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let mut buffer = [0; _];
        let (frame, words) = self.peek_words(&mut buffer)?;
        head.copy_from_slice(
            &words.map(u32::to_be_bytes).as_flattened()[PADDING_BYTES..][..HEAD_BYTES],
        );
        Some(frame.into())
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn peek_words<'a>(&mut self, _: &'a mut HeadWords) -> Option<(FrameWord, &'a HeadWords)> {
        const {
            assert!(
                FRAME::SEALED.shift == 16 && FRAME::MIRRORED.shift == 17 && FRAME::IPV6.shift == 18
            );
            assert!(FRAME::REFUSAL.shift == 19 && FRAME::DOMAIN.shift == 24);
        }
        let word = datapath().frame.read();
        compiler_fence(Ordering::Acquire);
        // SAFETY: there is a frame, and the firmware is done with its words when it releases it.
        (word != 0).then(|| (FrameWord(word), unsafe { peripherals::head() }))
    }

    #[inline(always)]
    fn place(&mut self, offset_bytes: usize, to: HostSpan) {
        set_address(to.address);
        datapath().place.write((offset_bytes as u32) << PLACE::OFFSET.shift | to.len_bytes);
    }

    #[inline(always)]
    fn release_frame(&mut self) {
        compiler_fence(Ordering::Release);
        datapath().release.write(0);
    }

    #[inline(always)]
    fn can_transmit(&mut self) -> bool {
        EVENTS::ROOM.is_set(system().events.read())
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        self.transmit_words(head, payload, egress);
    }

    fn reply(&mut self, head: &[u8], egress: Egress) {
        self.reply_words(head, egress);
    }

    #[inline(always)]
    fn transmit_words(
        &mut self,
        head: &(impl Headers + ?Sized),
        payload: HostSpan,
        egress: Egress,
    ) {
        set_address(payload.address);
        datapath().transmit.write(write_head(head, egress) | payload.len_bytes);
    }

    #[inline(always)]
    fn reply_words(&mut self, head: &(impl Headers + ?Sized), egress: Egress) {
        datapath().transmit.write(write_head(head, egress) | TRANSMIT::FENCED::SET.value);
    }

    #[inline(always)]
    fn is_tracing(&self) -> bool {
        false
    }

    fn set_mirror(&mut self, is_on: bool) {
        datapath().mirror.write(is_on.into());
    }

    #[allow(unsafe_code)]
    fn retained(&mut self) -> &mut retained::Memory {
        // SAFETY: it is borrowed from the only `Hardware`, and the crash handler never returns.
        unsafe { peripherals::retained() }
    }
}
