//! A device that answers requests.

use anyhow::Result;
use ringmq_codec::{PropertyId, PropertyList, Publish, Version};

use super::subscriber;
use crate::{
    client::{Clients, Handler, Signal},
    run::{Load, Run, Until},
    tally::{Tally, Time},
};

pub struct Responder {
    version: Version,
    properties: PropertyList,
}

impl Responder {
    pub fn new(version: Version) -> Self {
        Self { version, properties: PropertyList::default() }
    }

    /// Answers at QoS 0, on the Response Topic and with the Correlation Data. Without a Response
    /// Topic, as in MQTT 3, a request on `…/request` is answered on `…/response`. Returns whether
    /// there was anywhere to answer.
    pub fn answer(&mut self, request: &Publish, payload: &[u8], output: &mut Vec<u8>) -> bool {
        let by_convention;
        let topic = match request.properties.bytes(PropertyId::ResponseTopic) {
            Some(topic) => topic,
            None => {
                let Some(stem) = request.topic.strip_suffix(b"request") else { return false };
                by_convention = [stem, b"response"].concat();
                &by_convention
            }
        };
        if topic.len() > u16::MAX.into() {
            return false;
        }
        self.properties.clear();
        if let Some(data) = request.properties.bytes(PropertyId::CorrelationData) {
            self.properties.bytes(PropertyId::CorrelationData, data);
        }
        let properties = self.properties.as_properties();
        Publish { topic, properties, payload, ..Publish::default() }.encode(self.version, output);
        true
    }
}

pub fn run(run: &mut Run) -> Result<()> {
    let (parameters, options) = (run.parameters, run.options);
    let topic = &options.device.topic;
    run.connect(1, |_| subscriber(parameters, vec![topic.clone()]))?;
    let is_verbose = std::mem::take(&mut run.shows_progress);
    if is_verbose {
        eprintln!("answering requests on {topic}");
    }
    let responder = Responder::new(parameters.subscriber_version);
    let mut device = Device { responder, reply: &options.device.reply, is_verbose };
    run.drive("answering", &mut device, Until::Elapsed(parameters.duration))
}

struct Device<'a> {
    responder: Responder,
    reply: &'a str,
    is_verbose: bool,
}

impl Load for Device<'_> {
    fn offer(&mut self, _: &mut Clients, _: Time) -> Result<Option<Time>> {
        Ok(None)
    }

    fn outstanding(&self) -> u64 {
        0
    }
}

impl Handler for Device<'_> {
    fn handle(
        &mut self,
        _: usize,
        signal: Signal,
        output: &mut Vec<u8>,
        _: &mut Tally,
    ) -> Result<()> {
        let Signal::Message(request) = signal else { return Ok(()) };
        let is_answered = self.responder.answer(&request, self.reply.as_bytes(), output);
        if self.is_verbose {
            let outcome = if is_answered { "answered" } else { "no response topic for" };
            eprintln!("{outcome} {:?}", String::from_utf8_lossy(request.payload));
        }
        Ok(())
    }
}
