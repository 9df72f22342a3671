//! The configuration file, and where in it each key stands.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::wording;

pub struct Document<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Document<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let document = Self { path, text: String::from_utf8_lossy(&bytes).into() };
        if let Err(error) = str::from_utf8(&bytes) {
            bail!("{}: not UTF-8; save the file as UTF-8", document.place_at(error.valid_up_to()));
        }
        Ok(document)
    }

    /// Relative paths come out joined to the file's directory.
    pub fn parse(&self) -> Result<Table> {
        let mut table: Table = self.text.parse().map_err(|error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            anyhow!("{}: {}", self.place_at(offset), wording::plain(error.message()))
        })?;
        anchor_paths(&mut table, self.path.parent().unwrap_or(self.path));
        Ok(table)
    }

    /// The file and line of a dotted key, if the file has it.
    pub fn place_of(&self, key: &str) -> Option<String> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, 0);
        for part in key.split('.') {
            let inner = value.get(part).or_else(|| value.get(part.parse::<usize>().ok()?))?;
            (value, offset) = (inner.get_ref(), inner.span().start);
        }
        Some(self.place_at(offset))
    }

    fn place_at(&self, offset: usize) -> String {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        format!("{}, line {line}", self.path.display())
    }
}

fn anchor_paths(table: &mut Table, directory: &Path) {
    for (key, value) in table {
        let names_path = key.ends_with("file") || key.ends_with("dir");
        match value {
            Value::String(path) if names_path && !path.is_empty() => {
                *path = directory.join(&path).to_string_lossy().into_owned();
            }
            Value::Table(table) => anchor_paths(table, directory),
            Value::Array(list) => {
                let tables = list.iter_mut().filter_map(Value::as_table_mut);
                tables.for_each(|table| anchor_paths(table, directory));
            }
            _ => {}
        }
    }
}
