//! Memory that the application owns.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use uenic::{Access, Matching, Request, Selector, Transport};

use crate::node::content;
use crate::rig::{FAULTY, Rig, Setup};

const MAPPING_BYTES: usize = 1 << 16;
/// So that a message starts inside a page, on no boundary.
const SKIPPED_BYTES: usize = 1001;

pub fn foreign_memory_is_filled_in_place_and_no_further(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let peer = a.handle_for(&b);
    rig.set_faults(FAULTY);
    let longest = if setup.transport == Transport::Srd { a.mtu() } else { 70_001 };
    for (number, len) in (1..).zip([0, 1, 999, longest]) {
        let (message, mut target) = (content(number, len), vec![0xEE; len + 10]);
        // SAFETY: both vectors outlive the completions, and are left alone until then.
        let (source, buffer) = unsafe {
            (a.device.foreign_source(&message[..]), b.device.foreign_buffer(&mut target[3..]))
        };
        b.endpoint.receive(buffer.unwrap(), number).unwrap();
        a.endpoint.send(&peer, source.unwrap(), number).unwrap();
        a.expect_sent(number);
        drop(b.expect_message(number, len));
        assert!(target == [&[0xEE; 3], &message[..], &[0xEE; 7]].concat(), "{len} bytes");
    }
}

pub fn read_only_pages_that_are_mapped_anew_send_their_new_bytes(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (peer, len) = (a.handle_for(&b), MAPPING_BYTES - 2 * SKIPPED_BYTES);
    let mut pages = ptr::null_mut();
    for number in 1..=3 {
        // This unmaps the old pages, and leaves no moment at which another test could take the address.
        let place = if number == 1 { MapFlags::empty() } else { MapFlags::FIXED };
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | place);
        // SAFETY: the mapping is this test's, and no buffer of it is left when it is replaced.
        let source = unsafe {
            pages = mmap_anonymous(pages, MAPPING_BYTES, access, flags).unwrap();
            let start = pages.cast::<u8>().add(SKIPPED_BYTES);
            start.copy_from(content(number, len).as_ptr(), len);
            mprotect(pages, MAPPING_BYTES, MprotectFlags::READ).unwrap();
            a.device.foreign_source(ptr::slice_from_raw_parts(start, len)).unwrap()
        };
        b.receive(number, len);
        a.endpoint.send(&peer, source, number).unwrap();
        a.expect_sent(number);
        b.expect_message(number, len);
    }
    // SAFETY: as above.
    unsafe { munmap(pages, MAPPING_BYTES) }.unwrap();
}

pub fn a_null_pointer_is_memory_only_if_it_has_no_bytes(setup: Setup) {
    let rig = Rig::new(setup);
    let node = rig.node(0);
    // SAFETY: neither buffer has a byte that could be used.
    let null =
        |len| unsafe { node.device.foreign_source(ptr::slice_from_raw_parts(ptr::null(), len)) };
    assert_eq!(null(0).unwrap().len(), 0);
    assert!(null(8).unwrap_err().to_string().contains("cannot be 8 bytes at 0x0"));
}

pub fn peers_and_the_owner_see_each_others_writes_to_a_foreign_window(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (peer, word) = (a.handle_for(&b), AtomicU64::new(0));
    let memory = ptr::slice_from_raw_parts_mut(word.as_ptr().cast(), size_of::<u64>());
    // SAFETY: the word outlives the window, and is an atomic.
    let window = unsafe { b.device.foreign_window(memory, Access::new().read().write()) }.unwrap();
    for number in 1..=3u64 {
        let bytes = number.to_ne_bytes();
        a.endpoint.post(Request::write(&peer, &bytes, window.key(), 0), 0).unwrap();
        assert_eq!(a.next().result, Ok(()));
        // A tenant's window is a copy, which each poll brings up to date both ways.
        let mut catch_up = || {
            if setup.backend.has_brokers() {
                b.completions.progress().unwrap();
            }
        };
        catch_up();
        assert_eq!(word.swap(!number, SeqCst), number);
        catch_up();

        let buffer = a.buffer(size_of::<u64>());
        a.endpoint.post(Request::read(&peer, buffer, window.key(), 0), 0).unwrap();
        let read = a.next();
        assert_eq!((read.result, &read.buffer[..]), (Ok(()), &(!number).to_ne_bytes()[..]));
    }
}

pub fn writes_and_reads_take_chains_of_foreign_memory(setup: Setup) {
    const LEN: usize = 20_000;
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (peer, _back) = (a.handle_for(&b), b.handle_for(&a));
    let (mut exposed, message, mut target) =
        (vec![0; LEN + 1], content(1, LEN), vec![0xEE; LEN + 5]);
    let (device, (head, tail)) = (a.device.clone(), target.split_at_mut(SKIPPED_BYTES));
    // SAFETY: the vectors outlive the window and the completions, and are left alone until then.
    let (window, [mut source, rest], [mut sink, end]) = unsafe {
        let window = b.device.foreign_window(&mut exposed[1..], Access::new().read().write());
        let sources = [&message[..7], &message[7..]].map(|it| device.foreign_source(it).unwrap());
        (window.unwrap(), sources, [head, tail].map(|it| device.foreign_buffer(it).unwrap()))
    };
    source.append(rest);
    sink.set_len(SKIPPED_BYTES - 5);
    sink.append(end);
    for request in [
        Request::write(&peer, source, window.key(), 0),
        Request::read(&peer, sink, window.key(), 0),
    ] {
        a.endpoint.post(request, 0).unwrap();
        assert_eq!(a.next().result, Ok(()));
    }
    rig.assert_quiet([&mut b]);
    drop(window);
    assert!(exposed[0] == 0 && exposed[1..] == message);
    let (head, tail) = message.split_at(SKIPPED_BYTES - 5);
    assert!(target == [head, &[0xEE; 5], tail].concat());
}

pub fn tagged_messages_of_any_length_cross_between_foreign_memory(setup: Setup) {
    let rig = Rig::new(setup);
    let config = rig.config().matching(Matching::default().overflow_buffers(4));
    let [mut a, mut b] = [0, 1].map(|host| rig.node_with(host, Default::default(), &config));
    let peer = a.handle_for(&b);
    for (tag, len) in (1..).zip([100, 20_000, (1 << 20) + 9, (1 << 20) + 1]) {
        let (message, mut target) = (content(tag, len), vec![0xEE; len + 7]);
        // SAFETY: both vectors outlive the completions, and are left alone until then.
        let (source, sink) = unsafe {
            (a.device.foreign_source(&message[..]), b.device.foreign_buffer(&mut target[..]))
        };
        b.endpoint.post(Request::receive_matching(sink.unwrap(), Selector::tag(tag)), tag).unwrap();
        a.endpoint.post(Request::send(&peer, source.unwrap()).tag(tag), tag).unwrap();
        let mut done = Vec::new();
        rig.until("both ends have completed", || {
            done.extend(
                [&mut a, &mut b]
                    .map(|node| node.completions.poll().unwrap().next())
                    .into_iter()
                    .flatten()
                    .map(|it| it.result),
            );
            done.len() == 2
        });
        assert_eq!(done, [Ok(()); 2]);
        assert!(target == [&message[..], &[0xEE; 7]].concat(), "{len} bytes");
    }
}
