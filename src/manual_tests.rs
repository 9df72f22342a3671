//! Holds the manual and the example configuration to the code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use ringmq_access::JwtSettings;
use ringmq_runtime::TlsSettings;
use serde_json::Value;

use crate::Command;
use crate::config::{Config, leaves};

const EXAMPLE: &str = include_str!("../deploy/ringmq.toml");
const REFERENCE: &str = include_str!("../docs/configuration.md");

fn load(toml: &str, assignments: &[String]) -> anyhow::Result<Config> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, toml)?;
    let mut words = vec!["ringmq", "check", "--config", file.path().to_str().unwrap()];
    words.extend(assignments.iter().flat_map(|assignment| ["--set", assignment]));
    let Command::Check(source) = Command::try_parse_from(words)? else { unreachable!() };
    source.load()
}

/// The defaults, with the tables that are absent by default filled in.
fn every_setting() -> Config {
    let mut config = Config::default();
    config.auth.jwt = Some(JwtSettings::default());
    config.listeners[0].tls = Some(TlsSettings::default());
    config.http.tls = Some(TlsSettings::default());
    config
}

/// A key as the reference spells it.
fn general(key: &str) -> String {
    match (key.split_once(".tls."), key.strip_prefix("listeners.")) {
        (Some((_, name)), _) => format!("tls.{name}"),
        (None, Some(rest)) => format!("listeners.N.{}", rest.split_once('.').unwrap().1),
        (None, None) => key.into(),
    }
}

/// Each page's name and text.
fn pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let read = |path: PathBuf| (path.display().to_string(), fs::read_to_string(path).unwrap());
    paths.chain([root.join("README.md")]).map(read).collect()
}

fn code_blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_reference_gives_every_setting_with_its_default_and_whether_it_reloads() {
    let cells = REFERENCE.lines().filter(|line| line.starts_with("| `")).map(|line| {
        let cells: Vec<_> = line.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        (cells[1].to_owned(), (cells[2], cells[3]))
    });
    let rows: BTreeMap<_, _> = cells.collect();
    let settings = every_setting().by_key();
    let keys: BTreeSet<_> = settings.keys().map(|key| general(key)).collect();
    assert_eq!(rows.keys().cloned().collect::<BTreeSet<_>>(), keys);

    let tables = "auth.jwt = {}\nhttp.tls = { certfile = '', keyfile = '' }\n[[listeners]]\n\
                  bind = '127.0.0.1:1883'\ntls = { certfile = '', keyfile = '' }";
    for (key, value) in &settings {
        let (default, reloads) = rows[&general(key)];
        assert_eq!(reloads == "yes", Config::is_reloaded(key), "{key}");
        if default == "unset" {
            assert!(value.is_null() || value == "", "{key} is {value}");
        } else {
            assert_eq!(
                load(tables, &[format!("{key}={default}")]).unwrap(),
                every_setting(),
                "{key}"
            );
        }
    }
}

#[test]
fn no_wrong_value_is_answered_with_the_name_of_a_rust_type() {
    const JARGON: &str = "u8 u16 u32 u64 usize i64 f64 nonzero struct enum newtype tuple map \
                          sequence syntax element elements untagged";
    let tables = "auth.jwt = {}\nhttp.tls = { certfile = '', keyfile = '' }";
    let leaves = every_setting().by_key().into_keys();
    let keys = BTreeSet::from_iter(leaves.flat_map(|key| {
        let parents = key.match_indices('.').map(|(at, _)| key[..at].to_owned());
        Vec::from_iter(parents.chain([key.clone()]))
    }));
    for key in keys {
        for value in ["-1", "0", "99999999999", "true", "word", "[]", "['a']", "{}", "{a = 1}"] {
            let Err(error) = load(tables, &[format!("{key}={value}")]) else { continue };
            let message = format!("{error:#}");
            let mut words = message.split([' ', ',']);
            assert!(!words.any(|word| JARGON.split(' ').any(|it| it == word)), "{message}");
        }
    }
}

#[test]
fn the_example_changes_nothing_and_shows_every_setting_at_its_default() {
    assert_eq!(load(EXAMPLE, &[]).unwrap(), Config::default());

    let lines = EXAMPLE.lines().filter(|line| !line.starts_with("# "));
    let uncommented: Vec<_> = lines.map(|line| line.trim_start_matches('#')).collect();
    let tree: Value = toml::from_str(&uncommented.join("\n")).unwrap();
    let shown: BTreeSet<_> = leaves(tree).keys().map(|key| general(key)).collect();
    assert_eq!(shown, every_setting().by_key().keys().map(|key| general(key)).collect());

    let values = toml::from_str::<Config>(&uncommented.join("\n")).unwrap().by_key();
    for (key, default) in every_setting().by_key() {
        if !default.is_null() && default != "" && !key.starts_with("listeners.0.tls.") {
            assert_eq!(values[&key], default, "{key}");
        }
    }
}

#[test]
fn every_configuration_and_command_in_the_manual_is_accepted() {
    let mut command_count = 0;
    for (name, page) in pages() {
        for block in code_blocks(&page, "toml") {
            load(block, &[]).unwrap_or_else(|error| panic!("{name}: {error:#}"));
        }
        for line in code_blocks(&page, "sh").flat_map(str::lines) {
            let line =
                line.trim_start_matches("sudo ").replace("cargo run --release -- ", "ringmq ");
            let Some(command) = line.split(" < ").next().filter(|it| it.starts_with("ringmq "))
            else {
                continue;
            };
            let words = shlex::split(command).unwrap();
            let assignments = words.windows(2).filter(|pair| pair[0] == "--set");
            let assignments: Vec<_> = assignments.map(|pair| pair[1].clone()).collect();
            assert!(Command::try_parse_from(&words).is_ok(), "{name}: {command}");
            load("", &assignments).unwrap_or_else(|error| panic!("{name}: {error:#}"));
            command_count += 1;
        }
    }
    assert!(command_count > 10);
}

#[test]
fn the_manual_names_every_command_and_option() {
    let page = include_str!("../docs/command-line.md");
    let mut commands = vec![Command::command()];
    while let Some(command) = commands.pop() {
        assert!(page.contains(command.get_name()), "{}", command.get_name());
        for option in command.get_arguments().filter_map(clap::Arg::get_long) {
            assert!(page.contains(&format!("`--{option}")), "--{option}");
        }
        commands.extend(command.get_subcommands().cloned());
    }
}
