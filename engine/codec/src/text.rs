//! What a string may hold (1.5.4).

use crate::{Properties, Violation, topic};

const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// Whether the text of a message may hold characters on which common client libraries close their
/// connection. One such message would keep a subscriber from all that is queued behind it (5.4.9).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    Strict,
    Lenient,
}

impl Strictness {
    /// Refuses the control characters and non-characters that 1.5.4 lets a receiver refuse.
    pub fn check_topic(self, topic: &str) -> Result<(), Violation> {
        let reason = "a topic has a control character or a Unicode non-character, \
                      which mqtt.strict_mode refuses";
        self.refuse(topic, is_disallowed, reason)
    }

    /// Refuses a byte order mark too, which Paho for Python takes for a malformed packet.
    pub fn check_property(self, text: &str) -> Result<(), Violation> {
        let reason = "a property has a control character, a byte order mark or a Unicode \
                      non-character, which mqtt.strict_mode refuses";
        self.refuse(
            text,
            |character| is_disallowed(character) || character == BYTE_ORDER_MARK,
            reason,
        )
    }

    /// libmosquitto 2.1 takes a message with a deeper Response Topic for a protocol error.
    #[inline]
    pub(crate) fn check_response_topic_depth(self, name: &[u8]) -> Result<(), Violation> {
        const LEVELS_MAX: usize = 201;
        if self == Self::Strict && topic::is_deeper_than(name, LEVELS_MAX) {
            return Err(Violation::protocol(
                "the response topic has more than 201 levels, which mqtt.strict_mode refuses",
            ));
        }
        Ok(())
    }

    /// Paho for Python takes time that grows with the square of their number: seconds at 40,000.
    #[inline]
    pub fn check_user_property_count(self, count: usize) -> Result<(), Violation> {
        const COUNT_MAX: usize = 10_000;
        if self == Self::Strict && count > COUNT_MAX {
            return Err(Violation::protocol(
                "a message has more than 10,000 User Properties, which mqtt.strict_mode refuses",
            ));
        }
        Ok(())
    }

    /// Whether a message that was valid when it came would be accepted now.
    pub fn accepts(self, topic: &[u8], properties: Properties<'_>) -> bool {
        topic::check_name(topic, self).and(properties.check_as_published(self)).is_ok()
    }

    fn refuse(
        self,
        text: &str,
        is_refused: impl Fn(char) -> bool,
        reason: &'static str,
    ) -> Result<(), Violation> {
        if self == Self::Strict && text.contains(is_refused) {
            return Err(Violation::malformed(reason));
        }
        Ok(())
    }
}

fn is_disallowed(character: char) -> bool {
    let ends_a_plane = u32::from(character) & 0xFFFE == 0xFFFE;
    character.is_control() || ends_a_plane || ('\u{FDD0}'..='\u{FDEF}').contains(&character)
}

/// Text of printable ASCII alone needs no further check.
#[inline]
pub(crate) fn is_unprintable(byte: u8) -> bool {
    !(b' '..=b'~').contains(&byte)
}

/// [MQTT-1.5.4-1], [MQTT-1.5.4-2]
pub(crate) fn as_text(bytes: &[u8]) -> Result<&str, Violation> {
    let text = str::from_utf8(bytes).map_err(|_| Violation::malformed("a string is not UTF-8"))?;
    if bytes.contains(&0) {
        Err(Violation::malformed("a string contains U+0000"))
    } else {
        Ok(text)
    }
}
