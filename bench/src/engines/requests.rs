//! Callers that ask devices and wait for the reply, over HTTP or over MQTT 5.
//!
//! Each request has an id, which also starts its payload. Devices echo the payload, so a reply
//! shows which request the device really answered.

use std::{collections::VecDeque, io::Write, ops::Range};

use anyhow::{Result, bail, ensure};
use ringmq_codec::{PacketId, PropertyId, Publish, QoS, Version};
use serde_json::json;

use super::{
    crowd::HANDSHAKES_MAX,
    device::Responder,
    http,
    message::{self, Template},
    subscriber,
};
use crate::{
    client::{Clients, Endpoint, Handler, Profile, Role, Signal},
    options::PAYLOAD_MIN,
    run::{Load, Run, Until},
    schedule::Schedule,
    shapes::{Engine, Parameters},
    tally::{Tally, Time},
};

/// Marks the places in a template where the id goes.
const HOLE: &str = "<<<<<<<id>>>>>>>";

type RequestId = [u8; PAYLOAD_MIN];

fn request_id(caller: usize, number: u64) -> RequestId {
    let mut id = [0; PAYLOAD_MIN];
    write!(&mut id[..], "{caller:06x}{number:010x}").expect("the limits keep both numbers short");
    id
}

pub fn run(run: &mut Run) -> Result<()> {
    let (parameters, prefix) = (run.parameters, run.prefix.clone());
    let request_topic = |device| format!("{prefix}/{device}/request");
    let reply_topic = |caller| format!("{prefix}/reply/{caller}");
    let client_id = |device| parameters.name_devices.then(|| format!("{prefix}/{device}"));
    let devices = run.connect(parameters.subscribers, |device| Profile {
        client_id: client_id(device),
        ..subscriber(parameters, vec![request_topic(device)])
    })?;
    let fresh =
        |level| if parameters.fresh_response_topics { format!("/{level}") } else { "".into() };
    let over_http = parameters.engine == Engine::HttpRequests;
    let numbers = if over_http {
        run.clients.reserve(parameters.publishers)?
    } else {
        run.connect(parameters.publishers, |caller| Profile {
            filters: vec![reply_topic(caller) + &fresh("+")],
            ..Profile::new(Role::Publisher, Version::V5)
        })?
    };

    let payload = HOLE.to_owned() + &".".repeat(parameters.payload - HOLE.len());
    let template = |caller| {
        let device = caller % devices.len();
        let topic = request_topic(device);
        if over_http {
            let response_topic = format!("{prefix}/{device}/response{}", fresh(HOLE));
            http_template(run, client_id(device), &topic, &response_topic, &payload)
        } else {
            let response_topic = reply_topic(caller) + &fresh(HOLE);
            mqtt_template(parameters, &topic, &response_topic, &payload)
        }
    };
    let mut requests = Requests {
        parameters,
        callers: (0..numbers.len()).map(|caller| Caller::new(template(caller))).collect(),
        schedule: Schedule::new(numbers.len(), parameters.rate),
        numbers,
        responder: Responder::new(parameters.subscriber_version),
        reply: Vec::new(),
        outstanding: 0,
    };
    if over_http {
        let endpoint = Endpoint::plain(&run.options.target.http)?;
        let mut opening = Opening { requests: &mut requests, endpoint, opened: 0 };
        run.drive("connecting", &mut opening, Until::Done)?;
    }
    run.sustain("requests", &mut requests)
}

fn http_template(
    run: &Run,
    client_id: Option<String>,
    topic: &str,
    response_topic: &str,
    payload: &str,
) -> Template {
    let mut request = json!({
        "topic": topic,
        "response_topic": response_topic,
        "request_id": HOLE,
        "qos": run.parameters.qos as u8,
        "payload": payload,
    });
    if let Some(client_id) = client_id {
        request["client_id"] = client_id.into();
    }
    for (key, value) in message::user_properties(run.parameters) {
        request["user_properties"][key] = value.into();
    }
    Template::raw(http::request(&run.options.target, &json!({ "request": request })))
}

fn mqtt_template(
    parameters: &Parameters,
    topic: &str,
    response_topic: &str,
    payload: &str,
) -> Template {
    let mut properties = message::properties(parameters);
    properties.bytes(PropertyId::ResponseTopic, response_topic);
    properties.bytes(PropertyId::CorrelationData, HOLE);
    let publish = Publish {
        qos: parameters.qos,
        topic: topic.as_bytes(),
        properties: properties.as_properties(),
        payload: payload.as_bytes(),
        ..Publish::default()
    };
    Template::publish(publish, Version::V5)
}

struct Caller {
    template: Template,
    holes: Vec<usize>,
    sent: u64,
    /// The requests under way, and when each was due.
    waiting: VecDeque<(RequestId, Time)>,
    /// The start of an HTTP response.
    partial: Vec<u8>,
}

impl Caller {
    fn new(template: Template) -> Self {
        let holes = memchr::memmem::find_iter(&template.bytes, HOLE).collect();
        Self { template, holes, sent: 0, waiting: VecDeque::new(), partial: Vec::new() }
    }
}

struct Requests<'a> {
    parameters: &'a Parameters,
    numbers: Range<usize>,
    callers: Vec<Caller>,
    schedule: Schedule,
    responder: Responder,
    reply: Vec<u8>,
    outstanding: u64,
}

impl Requests<'_> {
    fn call(
        &mut self,
        index: usize,
        packet_id: Option<PacketId>,
        due: Time,
        clients: &mut Clients,
    ) {
        let caller = &mut self.callers[index];
        let id = request_id(index, caller.sent);
        let request = caller.template.write(packet_id, clients.output(self.numbers.start + index));
        for &hole in &caller.holes {
            request[hole..][..id.len()].copy_from_slice(&id);
        }
        caller.sent += 1;
        caller.waiting.push_back((id, due));
        self.outstanding += 1;
    }

    fn receive_http(&mut self, caller: usize, bytes: &[u8], tally: &mut Tally) -> Result<()> {
        let mut partial = std::mem::take(&mut self.callers[caller].partial);
        let mut reply = std::mem::take(&mut self.reply);
        if !partial.is_empty() {
            partial.extend_from_slice(bytes);
        }
        match http::read_response(if partial.is_empty() { bytes } else { &partial }, &mut reply)? {
            Some(id) => self.settle(caller, id.as_bytes(), &reply, tally)?,
            None if partial.is_empty() => self.callers[caller].partial = bytes.to_vec(),
            None => self.callers[caller].partial = partial,
        }
        self.reply = reply;
        Ok(())
    }

    fn settle(&mut self, caller: usize, id: &[u8], reply: &[u8], tally: &mut Tally) -> Result<()> {
        let Caller { waiting, sent, .. } = &mut self.callers[caller];
        ensure!(
            reply.len() == self.parameters.payload && reply[..PAYLOAD_MIN] == *id,
            "request {:?} got the reply to another",
            String::from_utf8_lossy(id)
        );
        match waiting.iter().position(|(awaited, _)| awaited == id) {
            Some(position) => {
                tally.faults.reordered += u64::from(position > 0);
                tally.complete(waiting[position].1);
                waiting.remove(position);
                self.outstanding -= 1;
                self.schedule.wake(caller);
            }
            None if (&request_id(caller, 0)[..]..&request_id(caller, *sent)[..]).contains(&id) => {
                tally.faults.repeated += 1;
            }
            None => bail!("a caller got the reply to another's request"),
        }
        Ok(())
    }
}

impl Load for Requests<'_> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        let window = self.parameters.window;
        let over_http = self.parameters.engine == Engine::HttpRequests;
        let qos = if over_http { QoS::AtMostOnce } else { self.parameters.qos };
        // The call that opened a connection is not on the timetable.
        let unpaced = u64::from(over_http);
        let next_due = self.schedule.advance(now);
        while let Some(index) = self.schedule.next_awake() {
            while self.callers[index].waiting.len() < window
                && let Some(due) = self.schedule.due(index, self.callers[index].sent - unpaced, now)
                && let Some(packet_id) =
                    clients.claim_packet_id(self.numbers.start + index, qos, window)
            {
                self.call(index, packet_id, due, clients);
            }
        }
        Ok(next_due)
    }

    fn outstanding(&self) -> u64 {
        self.outstanding
    }
}

impl Handler for Requests<'_> {
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        output: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        match (client.checked_sub(self.numbers.start), signal) {
            (None, Signal::Message(request)) => {
                let is_answered = self.responder.answer(&request, request.payload, output);
                ensure!(is_answered, "a request came without its response topic");
            }
            (Some(caller), Signal::Message(reply)) => {
                let id = reply.properties.bytes(PropertyId::CorrelationData).unwrap_or_default();
                self.settle(caller, id, reply.payload, tally)?;
            }
            (Some(caller), Signal::Bytes(bytes)) => self.receive_http(caller, bytes, tally)?,
            (Some(caller), Signal::Acknowledged) => self.schedule.wake(caller),
            _ => {}
        }
        Ok(())
    }
}

/// Opens the HTTP connections a few at a time. Only a reply shows that one has been accepted, so
/// each makes a first call.
struct Opening<'a, 'b> {
    requests: &'a mut Requests<'b>,
    endpoint: Endpoint,
    opened: usize,
}

impl Load for Opening<'_, '_> {
    fn offer(&mut self, clients: &mut Clients, now: Time) -> Result<Option<Time>> {
        let numbers = self.requests.numbers.clone();
        while self.opened < numbers.len() && self.requests.outstanding < HANDSHAKES_MAX as u64 {
            clients.join_raw(numbers.start + self.opened, &mut self.endpoint)?;
            self.requests.call(self.opened, None, now, clients);
            self.opened += 1;
        }
        Ok(None)
    }

    fn outstanding(&self) -> u64 {
        self.requests.outstanding + (self.requests.numbers.len() - self.opened) as u64
    }
}

impl Handler for Opening<'_, '_> {
    fn handle(
        &mut self,
        client: usize,
        signal: Signal,
        output: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<()> {
        self.requests.handle(client, signal, output, tally)
    }
}
