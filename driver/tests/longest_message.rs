//! The longest message that RUD carries. It needs over 4 GiB of memory, so `cargo test` leaves it
//! out; run it with `cargo test -p uenic --test longest_message`.

use std::time::Duration;

use uenic::{Device, EndpointConfig, Error, Transport};

const LONGEST_BYTES: usize = u32::MAX as usize;
/// Prime, so that the marks fall at every offset in a packet.
const MARK_EVERY_BYTES: usize = 65_521;

/// The first four bytes of each stretch. The rest of the sender's memory is never written.
fn mark(nth: usize) -> [u8; 4] {
    (!(nth as u32)).to_be_bytes()
}

#[test]
fn a_message_of_4_gib_less_one_byte_arrives_intact() -> Result<(), Error> {
    let open = || {
        let device = Device::open("udp:127.0.0.1:0")?;
        let completions = device.completion_queue(1)?;
        let endpoint = device.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
        Ok::<_, Error>((device, completions, endpoint))
    };
    let (a, mut sent, mut sender) = open()?;
    let (b, mut received, mut receiver) = open()?;
    let to_b = a.address_handle(receiver.address())?;

    let refusal = sender.send(&to_b, a.buffer(LONGEST_BYTES + 1)?, 0).unwrap_err();
    assert!(matches!(refusal.error, Error::InvalidArgument(_)));
    let mut message = refusal.buffer;
    message.set_len(LONGEST_BYTES);
    for (nth, stretch) in message.chunks_mut(MARK_EVERY_BYTES).enumerate() {
        stretch[..4].copy_from_slice(&mark(nth));
    }
    message[LONGEST_BYTES - 1] = 0xA5;
    receiver.receive(b.buffer(LONGEST_BYTES)?, 0)?;
    sender.send(&to_b, message, 0)?;

    let [sent, received] = [&mut sent, &mut received]
        .map(|queue| queue.wait(Duration::from_secs(600)).unwrap().next().unwrap());
    assert_eq!((sent.result, received.result), (Ok(()), Ok(())));
    assert_eq!(received.buffer.len(), LONGEST_BYTES);
    assert!(received.buffer[..] == sent.buffer[..]);
    Ok(())
}
