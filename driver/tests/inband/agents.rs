//! Classes, transactions, timeouts and retries, in virtual time.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use uenic::inband::{
    Agent, AgentConfig, Delivery, Event, MAX_PAYLOAD_BYTES, PERFORMANCE_CLASS, QueryError,
};
use uenic::sim::{Fabric, Faults, PacketKind};
use uenic::{EndpointConfig, Error, Failure, Transport};

use crate::{CLASS, at, next, question, request, response};

const MOMENT: Duration = Duration::from_millis(1);

/// A client on card 0 and a server on card 1.
fn pair(client: AgentConfig, server: AgentConfig) -> (Fabric, Agent, Agent) {
    let fabric = Fabric::builder().seed(7).build().unwrap();
    let register = |card, config| Agent::register(&fabric.open(card).unwrap(), &config).unwrap();
    let (client, server) = (register(0, client), register(1, server));
    (fabric, client, server)
}

fn plain_pair() -> (Fabric, Agent, Agent) {
    pair(AgentConfig::client(CLASS), AgentConfig::server(CLASS))
}

#[track_caller]
fn failure(agent: &mut Agent) -> (u32, QueryError) {
    match next(agent) {
        Event::Failed { transaction, cause, .. } => (transaction, cause),
        other => panic!("{other:?}"),
    }
}

#[test]
fn responses_find_their_requests_in_any_order() {
    let (_fabric, mut client, mut server) = plain_pair();
    let longest = [7; MAX_PAYLOAD_BYTES];
    let asked = [&b""[..], b"odd", &longest].map(|payload| {
        (client.ask(server.address(), question(payload), &Delivery::default()).unwrap(), payload)
    });
    let requests = asked.map(|_| request(&mut server));
    for request in requests.iter().rev() {
        assert_eq!((request.from, request.partition), (client.address(), 0x7fff));
        server.answer(request, 9, &request.message.payload).unwrap();
    }
    let mut asked = BTreeMap::from(asked);
    while !asked.is_empty() {
        let response = response(&mut client);
        assert_eq!(asked.remove(&response.transaction), Some(&response.message.payload[..]));
        assert_eq!((response.message.code, response.message.attribute), (9, 7));
    }
}

#[test]
fn each_class_has_one_server_which_gets_only_its_requests() {
    let fabric = Fabric::builder().build().unwrap();
    let (near, far) = (fabric.open(0).unwrap(), fabric.open(1).unwrap());
    let serve = |class| Agent::register(&far, &AgentConfig::server(class));
    let (mut first, mut second) = (serve(0).unwrap(), serve(255).unwrap());
    for (class, cause) in [(255, "class 0xff has a server"), (PERFORMANCE_CLASS, "the firmware")] {
        let error = serve(class).unwrap_err();
        assert!(matches!(error, Error::InUse { .. }) && error.to_string().contains(cause));
    }
    let mut client = Agent::register(&near, &AgentConfig::client(255)).unwrap();
    client.ask(at(&fabric, 1), question(b"?"), &Delivery::default()).unwrap();
    assert_eq!(request(&mut second).message, question(b"?"));
    assert_eq!(first.wait(MOMENT).unwrap(), None);
    drop(second);
    serve(255).unwrap();
}

#[test]
fn an_ordinary_endpoint_neither_takes_an_agents_place_nor_reaches_it() {
    let fabric = Fabric::builder().build().unwrap();
    let device = fabric.open(0).unwrap();
    let mut server = Agent::register(&device, &AgentConfig::server(CLASS).untied()).unwrap();
    let mut queue = device.completion_queue(8).unwrap();
    let config = EndpointConfig::new(Transport::Uud).at(0, CLASS.into()).key(0);
    let mut endpoint = device.endpoint(&queue, &config).unwrap();
    let peer = device.address_handle(endpoint.address()).unwrap();
    endpoint.post(uenic::Request::send(&peer, b"?").data(0x7fff_0107 << 32), 0).unwrap();
    assert_eq!(queue.wait(MOMENT).unwrap().next().unwrap().result, Ok(()));
    assert_eq!((server.wait(MOMENT).unwrap(), server.discarded()), (None, 0));
    assert_eq!(device.counters().unwrap().rx_not_ready, 1);
}

#[test]
fn the_partition_is_chosen_for_each_message_and_reported_at_both_ends() {
    let (_fabric, mut client, mut server) =
        pair(AgentConfig::client(CLASS).untied(), AgentConfig::server(CLASS).untied());
    for key in [1, 0x42, 0x7fff] {
        client.ask(server.address(), question(b""), &Delivery::default().partition(key)).unwrap();
        let request = request(&mut server);
        server.answer(&request, 0, b"").unwrap();
        assert_eq!((request.partition, response(&mut client).partition), (key, key));
    }
}

#[test]
fn a_tied_agent_neither_sends_nor_receives_in_another_partition() {
    let (_fabric, mut client, mut server) =
        pair(AgentConfig::client(CLASS).tied_to(0x42), AgentConfig::server(CLASS).tied_to(0x43));
    let elsewhere = Delivery::default().partition(0x43);
    let transaction = client.ask(server.address(), question(b""), &elsewhere).unwrap();
    let cause = QueryError::NotSent(Failure::Partitioned);
    assert_eq!(failure(&mut client), (transaction, cause));

    let transaction = client.ask(server.address(), question(b""), &Delivery::default()).unwrap();
    assert_eq!(failure(&mut client), (transaction, QueryError::TimedOut));
    assert_eq!(server.wait(MOMENT).unwrap(), None);
}

#[test]
fn a_request_is_repeated_after_each_timeout_and_then_given_up() {
    let (fabric, mut client, server) = plain_pair();
    let (times, sent) = mpsc::channel();
    fabric.drop_if(move |it| it.kind() == PacketKind::Data && times.send(it.time()).is_ok());
    let (start, timeout) = (fabric.now(), Duration::from_millis(30));
    let delivery = Delivery::default().timeout(timeout).retries(2);
    let transaction = client.ask(server.address(), question(b""), &delivery).unwrap();

    assert_eq!(failure(&mut client), (transaction, QueryError::TimedOut));
    let ms = |time: Duration| (time - start).as_millis();
    assert_eq!(sent.try_iter().map(ms).collect::<Vec<_>>(), [0, 30, 60]);
    assert_eq!(ms(fabric.now()), 90);
    assert_eq!(client.wait(10 * timeout).unwrap(), None);
}

#[test]
fn a_retry_keeps_its_transaction_id_and_only_one_response_counts() {
    let (_fabric, mut client, mut server) = plain_pair();
    let delivery = Delivery::default().timeout(2 * MOMENT);
    let transaction = client.ask(server.address(), question(b"?"), &delivery).unwrap();
    assert_eq!(client.wait(3 * MOMENT).unwrap(), None);
    let (first, second) = (request(&mut server), request(&mut server));
    assert_eq!((first.transaction, &first), (transaction, &second));

    server.answer(&first, 0, b"!").unwrap();
    server.answer(&second, 0, b"!").unwrap();
    assert_eq!(response(&mut client).transaction, transaction);
    assert_eq!((client.wait(100 * MOMENT).unwrap(), client.discarded()), (None, 1));
}

#[test]
fn a_request_with_no_timeout_goes_once_and_expects_nothing() {
    let (_fabric, mut client, mut server) = plain_pair();
    let once = Delivery::default().timeout(Duration::ZERO);
    client.ask(server.address(), question(b"trap"), &once).unwrap();
    assert_eq!(client.wait(Duration::from_secs(5)).unwrap(), None);
    assert_eq!(request(&mut server).message.payload, b"trap");
    assert_eq!(server.wait(MOMENT).unwrap(), None);
}

#[test]
fn on_a_bad_network_every_request_ends_exactly_once() {
    let (fabric, mut client, mut server) = plain_pair();
    fabric.set_faults(Faults::new().loss(0.3).duplicate(0.2).corrupt(0.1).reorder(0.3)).unwrap();
    let delivery = Delivery::default().timeout(4 * MOMENT).retries(2);
    let (mut open, mut answered, mut timed_out) = (BTreeMap::new(), 0, 0);
    let mut numbers = 0..500_u32;
    while !(numbers.is_empty() && open.is_empty()) {
        for payload in numbers.by_ref().take(16 - open.len()).map(u32::to_be_bytes) {
            let transaction = client.ask(server.address(), question(&payload), &delivery).unwrap();
            open.insert(transaction, payload);
        }
        while let Some(Event::Request(request)) = server.wait(MOMENT / 10).unwrap() {
            server.answer(&request, 0, &request.message.payload).unwrap();
        }
        while let Some(event) = client.wait(MOMENT / 10).unwrap() {
            match event {
                Event::Response(it) => {
                    assert_eq!(open.remove(&it.transaction).unwrap(), it.message.payload[..]);
                    answered += 1;
                }
                Event::Failed { transaction, cause: QueryError::TimedOut, .. } => {
                    open.remove(&transaction).unwrap();
                    timed_out += 1;
                }
                other => panic!("{other:?}"),
            }
        }
    }
    // Without retries, two in five would be answered.
    assert!(answered > 300 && timed_out > 0, "{answered} answered, {timed_out} timed out");
    assert!(client.discarded() > 0);
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_the_agent_works_on() {
    let (_fabric, mut client, mut server) = plain_pair();
    let (peer, usual) = (server.address(), Delivery::default());
    for (to, payload, delivery, cause) in [
        (peer, &[0; MAX_PAYLOAD_BYTES + 1][..], usual, "at most 256 bytes, not 257"),
        (peer, b"", usual.partition(0), "not 0x0000"),
        (peer, b"", usual.partition(0x8001), "not 0x8001"),
        ("224.0.0.1:4793".parse().unwrap(), b"", usual, "not one host's address"),
    ] {
        let error = client.ask(to, question(payload), &delivery).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let accepted = (0..100).map_while(|_| client.ask(peer, question(b""), &usual).ok());
    assert_eq!(accepted.count(), 64);
    let request = request(&mut server);
    server.answer(&request, 0, b"").unwrap();
    assert_eq!(response(&mut client).transaction, request.transaction);
}
