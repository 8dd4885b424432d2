//! Two tokio tasks that wait for completions: `cargo run -p uenic --example with_tokio`.

use std::error::Error;
use std::io;

use tokio::io::unix::AsyncFd;
use uenic::{Completion, CompletionQueue, Device, EndpointConfig, Request, Transport};

async fn next(queue: &mut AsyncFd<CompletionQueue>) -> io::Result<Completion> {
    loop {
        if let Some(completion) = queue.get_mut().poll()?.next() {
            return completion.result.map(|()| completion).map_err(io::Error::other);
        }
        queue.get_mut().arm()?;
        queue.readable().await?.clear_ready();
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(echo())
}

#[allow(
    deprecated,
    reason = "the successor of `AsyncFd::new` is unsafe; a queue keeps its one descriptor"
)]
async fn echo() -> Result<(), Box<dyn Error>> {
    let device = Device::open("udp:127.0.0.1:0")?;
    let config = EndpointConfig::new(Transport::Rud);
    let mut asked = AsyncFd::new(device.completion_queue(4)?)?;
    let mut answered = AsyncFd::new(device.completion_queue(4)?)?;
    let mut server = device.endpoint(asked.get_ref(), &config)?;
    let mut client = device.endpoint(answered.get_ref(), &config)?;
    let to_server = device.address_handle(server.address())?;
    server.receive(device.buffer(64)?, 0)?;
    client.receive(device.buffer(64)?, 0)?;

    let serving = tokio::spawn(async move {
        let question = next(&mut asked).await?;
        let source = question.source.ok_or_else(|| io::Error::other("no source"))?;
        let to_client = device.address_handle(source)?;
        server.send(&to_client, question.buffer, 0).map_err(io::Error::other)?;
        next(&mut asked).await.map(drop)
    });

    client.post(Request::send(&to_server, b"gradient").quiet(), 0)?;
    let answer = next(&mut answered).await?;
    assert_eq!(&answer.buffer[..], b"gradient");
    println!("the echo came back");
    Ok(serving.await??)
}
