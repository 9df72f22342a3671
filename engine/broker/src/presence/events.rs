//! `$SYS/brokers/<node>/clients/<client id>/connected` and `disconnected`, in EMQX's shape.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ringmq_codec::{QoS, Strictness, topic};
use ringmq_model::{Author, ClientInfo, MessageRef};
use serde_json::{Value, json};

use super::Presence;
use crate::ids::{Publisher, SessionId};
use crate::message::RoutedMessage;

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
        let (node_name, client) = (&self.0.context.setup.node_name, self.0.sessions.client(id));
        let level = utf8_percent_encode(&client.session.client_id, ESCAPED);
        let name = format!("$SYS/brokers/{node_name}/clients/{level}/{event}");
        let (topic, qos) = (name.as_bytes(), QoS::AtLeastOnce);
        let mut message = MessageRef { topic, qos, ..MessageRef::default() };
        if topic::check_name(topic, Strictness::Lenient).is_err()
            || !self.0.routes.has_audience(&message)
        {
            return;
        }
        // An event cannot be refused, so where there is no room offline subscribers miss it.
        if self.0.check_room(&message, None).is_some() {
            message.qos = QoS::AtMostOnce;
        }
        let (publisher, client) = (Publisher::about(client.session.client_hash), client.info());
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
            ("ts", json!(self.0.context.clocks.wall)),
        ] {
            fields[key] = value;
        }
        let (payload, author) = (fields.to_string(), Author::broker(node_name.clone()));
        let message = MessageRef { payload: payload.as_bytes(), ..message };
        let id = self.0.context.commit.fresh_message_id();
        self.0.publish(&mut RoutedMessage::new(message, id, publisher), |_| author);
    }
}
