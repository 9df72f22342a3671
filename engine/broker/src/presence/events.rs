//! `$SYS/brokers/<node>/clients/<client id>/connected` and `disconnected`, in EMQX's shape.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ringmq_codec::{QoS, Strictness, topic};
use ringmq_model::{ClientInfo, MessageRef};
use serde_json::{Value, json};

use super::{OnRouted, Presence};
use crate::ids::SessionId;

/// A client id stays one level of the topic, so it cannot pose as another or as a wildcard.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%');

impl Presence<'_> {
    pub fn report_connected(&mut self, id: SessionId, receive_maximum: u16) {
        self.report(id, "connected", |client| {
            json!({
                "keepalive": client.keep_alive_seconds,
                "clean_start": client.clean_start,
                "expiry_interval": client.expiry_seconds,
                "receive_maximum": receive_maximum,
                "conn_props": {},
            })
        });
    }

    pub fn report_disconnected(&mut self, id: SessionId) {
        self.report(id, "disconnected", |client| {
            json!({
                "reason": client.last_disconnect.map(|end| end.reason),
                "disconnected_at": client.last_disconnect.map(|end| end.at),
                "disconn_props": {},
            })
        });
    }

    fn report(
        &mut self,
        id: SessionId,
        event: &str,
        own_fields: impl FnOnce(&ClientInfo) -> Value,
    ) {
        let node_name = &self.context.setup.node_name;
        let level = utf8_percent_encode(&self.sessions[id].client_id, ESCAPED);
        let name = format!("$SYS/brokers/{node_name}/clients/{level}/{event}");
        // A full store cannot refuse an event, so offline subscribers miss it instead.
        let qos = if self.context.commit.is_full { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let message = MessageRef { topic: name.as_bytes(), qos, ..MessageRef::default() };
        if topic::check_name(message.topic, Strictness::Lenient).is_err()
            || !self.routes.matches(&message).has_audience
        {
            return;
        }
        let client = self.sessions.client(id).info();
        let mut fields = own_fields(&client);
        for (key, value) in [
            ("clientid", json!(*client.client_id)),
            ("username", json!(client.username)),
            ("ipaddress", json!(client.endpoint.map(|it| it.address.ip()))),
            ("sockport", json!(client.endpoint.map(|it| it.listener_port))),
            ("protocol", json!("mqtt")),
            ("proto_name", json!(client.version.map(|it| it.protocol_name()))),
            ("proto_ver", json!(client.version.map(|it| it as u8))),
            ("connected_at", json!(client.connected_at)),
            ("client_attrs", json!({})),
            ("ts", json!(self.context.clocks.wall)),
        ] {
            fields[key] = value;
        }
        let message = MessageRef { payload: fields.to_string().as_bytes(), ..message }.to_message();
        let sender = node_name.clone();
        self.internal_publishes.push_own(message, sender, OnRouted::Nothing, self.context);
    }
}
