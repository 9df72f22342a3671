//! Clients choose their ids and topics, so none of their text reaches a terminal unescaped.

use std::fmt::Write;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// One longer cell pushes its own row to the right, not the whole table.
const COLUMN_WIDTH_MAX: usize = 48;

/// Control characters and those that reorder or hide text are not plain.
fn is_plain(character: char) -> bool {
    character.is_ascii_graphic()
        || character.is_alphanumeric()
        || character.escape_debug().len() == 1
}

pub fn text(value: &Value) -> String {
    let mut text = String::new();
    match value {
        Value::Null => text.push('-'),
        Value::Bool(flag) => text.push_str(if *flag { "yes" } else { "no" }),
        Value::String(string) => {
            for character in string.chars() {
                match is_plain(character) {
                    true => text.push(character),
                    false => text.extend(character.escape_debug()),
                }
            }
        }
        other => text = json(other).trim_end().into(),
    }
    text
}

/// JSON's own escapes leave DEL, the C1 controls and the direction marks as they are.
pub fn json(value: &Value) -> String {
    let mut json = String::new();
    for character in format!("{value:#}\n").chars() {
        if is_plain(character) || character == '\n' {
            json.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(json, "\\u{unit:04x}");
            }
        }
    }
    json
}

/// Lines up cells that [`text`] has made safe.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].width());
        widths.filter(|&width| width <= COLUMN_WIDTH_MAX).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let padded = row.iter().zip(widths).map(|(cell, width)| {
            format!("{cell}{}  ", " ".repeat(width.saturating_sub(cell.width())))
        });
        format!("{}\n", padded.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
