//! A value from the command line that overrides the file's.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use toml::{Table, Value};

#[derive(Clone, Debug)]
pub struct Assignment {
    /// Dotted. A number picks an element of a list, as in `listeners.0.bind`.
    pub key: String,
    pub value: Value,
}

impl FromStr for Assignment {
    type Err = Error;

    /// Reads `KEY=VALUE`. A value that is no TOML number, boolean, list, table or quoted string
    /// is taken as it stands.
    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
        let (key, value) = (key.trim(), value.trim());
        ensure!(!key.split('.').any(str::is_empty), "expected a key such as mqtt.max_packet_size");
        let value = match value.parse() {
            Ok(Value::Datetime(_) | Value::Float(_)) | Err(_) => value.into(),
            Ok(value) => value,
        };
        Ok(Self { key: key.into(), value })
    }
}

impl Assignment {
    pub fn apply(&self, mut place: &mut Value) -> Result<()> {
        for part in self.key.split('.') {
            place = match place {
                Value::Table(table) => table.entry(part).or_insert(Table::new().into()),
                Value::Array(list) => {
                    let len = list.len();
                    let index = part
                        .parse::<usize>()
                        .ok()
                        .filter(|&index| index <= len)
                        .with_context(|| {
                            format!("expected a place in the list, from 0 to {len}, for `{part}`")
                        })?;
                    list.resize(len.max(index + 1), Table::new().into());
                    &mut list[index]
                }
                _ => bail!("`{part}` follows a key that holds a value, not a table"),
            };
        }
        *place = self.value.clone();
        Ok(())
    }
}

/// Whether `inner` is the dotted key `outer`, or a key below it.
pub fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
