//! The deserializer names Rust's types. Operators get the values that they may write.

const WORDINGS: [(&str, &str); 17] = [
    ("expected u8", "expected a whole number from 0 to 255"),
    ("expected u16", "expected a whole number from 0 to 65535"),
    ("expected u32", "expected a whole number from 0 to 4294967295"),
    ("expected u64", "expected a whole number, 0 or more"),
    ("expected usize", "expected a whole number, 0 or more"),
    ("expected a nonzero u16", "expected a whole number from 1 to 65535"),
    ("expected a nonzero u32", "expected a whole number from 1 to 4294967295"),
    ("expected a nonzero u64", "expected a whole number, 1 or more"),
    ("expected a nonzero usize", "expected a whole number, 1 or more"),
    ("expected any valid TOML value", "expected a smaller number"),
    ("expected a boolean", "expected true or false"),
    ("expected path string", "expected a path in quotes"),
    ("expected a sequence", "expected a list, as in [0, 1] or [[listeners]]"),
    ("expected socket address", EXPECTED_ADDRESS),
    ("invalid socket address syntax", EXPECTED_ADDRESS),
    ("invalid type: unit variant, expected string only", EXPECTED_WORD),
    ("wanted exactly 1 element", EXPECTED_WORD),
];
pub const EXPECTED_ADDRESS: &str =
    "expected an IP address and a port, as in 127.0.0.1:1883 or [::1]:1883";
const EXPECTED_WORD: &str = "expected one of this setting's words, in quotes";

pub fn plain(message: &str) -> String {
    let (found, expected) = match message.rsplit_once(", expected ") {
        Some((found, _)) if found.starts_with("invalid ") => message.split_at(found.len() + 2),
        _ => ("", message),
    };
    let found = found.replace("type: map", "type: table").replace("type: sequence", "type: list");
    let found = found.replace(" as i128", "").replace(" as u128", "");
    match WORDINGS.iter().find(|(rust, _)| expected == *rust || message.starts_with(rust)) {
        Some((rust, plain)) if expected == *rust => found + plain,
        Some((_, plain)) => (*plain).into(),
        None if expected.starts_with("expected struct ") => found + "expected a table",
        None => found + expected,
    }
}
