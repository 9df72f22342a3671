//! `$SYS/brokers/<node>/clients/<client id>/connected` and `disconnected`, in EMQX's shape.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ringmq_codec::{QoS, Strictness, topic};
use ringmq_model::MessageRef;
use serde_json::{Value, json};

use super::Shard;
use crate::session::{Arrival, Session, SessionId};

/// A client id stays one level of the topic, so it cannot pose as another or as a wildcard.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%');

impl Shard {
    pub(super) fn report_connected(&mut self, id: SessionId, receive_maximum: u16) {
        self.report(id, "connected", |session, arrival| {
            json!({
                "keepalive": arrival.keep_alive_seconds,
                "clean_start": arrival.clean_start,
                "expiry_interval": session.expiry_seconds,
                "receive_maximum": receive_maximum,
                "conn_props": {},
            })
        });
    }

    pub(super) fn report_disconnected(&mut self, id: SessionId) {
        self.report(id, "disconnected", |session, _| {
            json!({
                "reason": session.departure.as_ref().map(|departure| departure.reason),
                "disconnected_at": session.departure.as_ref().map(|departure| departure.at),
                "disconn_props": {},
            })
        });
    }

    fn report(
        &mut self,
        id: SessionId,
        event: &str,
        own_fields: impl FnOnce(&Session, &Arrival) -> Value,
    ) {
        let session = &self.sessions[id];
        let Some(arrival) = &session.arrival else { return };
        let level = utf8_percent_encode(&session.client_id, ESCAPED);
        let name = format!("$SYS/brokers/{}/clients/{level}/{event}", self.setup.node_name);
        // A full store cannot refuse an event, so offline subscribers miss it instead.
        let qos = if self.commons.journal.is_full { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let message = MessageRef { topic: name.as_bytes(), qos, ..MessageRef::default() };
        if topic::check_name(message.topic, Strictness::Lenient).is_err()
            || !self.has_audience(&message)
        {
            return;
        }
        let mut fields = own_fields(session, arrival);
        for (key, value) in [
            ("clientid", json!(*session.client_id)),
            ("username", json!(session.username().map(|name| &**name))),
            ("ipaddress", json!(arrival.endpoint.address.ip())),
            ("sockport", json!(arrival.endpoint.listener_port)),
            ("protocol", json!("mqtt")),
            ("proto_name", json!(arrival.version.protocol_name())),
            ("proto_ver", json!(arrival.version as u8)),
            ("connected_at", json!(arrival.at)),
            ("client_attrs", json!({})),
            ("ts", json!(self.commons.clocks.wall)),
        ] {
            fields[key] = value;
        }
        self.publish_event(&MessageRef { payload: fields.to_string().as_bytes(), ..message });
    }
}
