//! `ringmq passwd`. A password is never an argument, which other users could see.

use std::io::{self, IsTerminal, Read};
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use ringmq_access::{HashKind, PasswordEditor};

#[derive(clap::Args)]
pub struct Options {
    /// The password file, in Mosquitto's format. It is created if it is missing
    file: PathBuf,
    /// The user to add or change. The password is asked for, or is the first line of standard input
    #[arg(required_unless_present = "batch")]
    user: Option<String>,
    /// Delete the user
    #[arg(long, conflicts_with_all = ["batch", "argon2", "iterations"])]
    delete: bool,
    /// Add or change many users, from user:password lines on standard input
    #[arg(long, conflicts_with = "user")]
    batch: bool,
    /// Hash with Argon2id, which suits passwords that people chose. Mosquitto does not read it
    #[arg(long, conflicts_with = "iterations")]
    argon2: bool,
    /// The rounds of PBKDF2
    #[arg(long, value_name = "COUNT", default_value_t = HashKind::DEFAULT_ITERATIONS, value_parser = count)]
    iterations: NonZeroU32,
}

pub fn run(Options { file, user, delete, argon2, iterations, .. }: Options) -> Result<String> {
    let kind = if argon2 { HashKind::Argon2id } else { HashKind::Pbkdf2 { iterations } };
    // Input comes before the editor, whose lock others would wait for.
    let (editor, done) = match user {
        Some(user) if delete => {
            let mut editor = PasswordEditor::open(&file)?;
            editor.delete(&user)?;
            (editor, format!("Deleted {user:?}"))
        }
        Some(user) => {
            let password = read_password()?;
            let mut editor = PasswordEditor::open(&file)?;
            let verb = if editor.contains(&user) { "Changed" } else { "Added" };
            editor.set(&user, password.as_bytes(), kind)?;
            (editor, format!("{verb} {user:?}"))
        }
        None => {
            let text = read_input()?;
            let mut editor = PasswordEditor::open(&file)?;
            let count = set_all(&mut editor, &text, kind)?;
            (editor, format!("Passwords set: {count}"))
        }
    };
    editor.save()?;
    Ok(format!("{done}. A running broker takes this up at `ringmq ctl reload`.\n"))
}

fn count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "expected a whole number from 1 to 10000000")
}

fn read_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        anyhow!("standard input, line {line}: not UTF-8; save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn read_password() -> Result<String> {
    if !io::stdin().is_terminal() {
        return Ok(read_input()?.lines().next().unwrap_or_default().into());
    }
    let ask = |prompt| {
        let password = rpassword::prompt_password(prompt).ok();
        password.context("no password was typed; it can also come on standard input")
    };
    let password = ask("Password: ")?;
    ensure!(password == ask("Again: ")?, "the two passwords differ");
    Ok(password)
}

fn set_all(editor: &mut PasswordEditor, text: &str, kind: HashKind) -> Result<usize> {
    // Otherwise the lines after the first would become part of its password.
    ensure!(
        !text.lines().any(|line| line.trim().contains('\r')),
        "standard input has lines that end in CR alone; save it with LF or CRLF endings"
    );
    let lines = (1..).zip(text.lines().map(str::trim));
    let mut count = 0;
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let place = || format!("standard input, line {number}");
        let (user, password) =
            line.split_once(':').context("expected user:password").with_context(place)?;
        editor.set(user.trim(), password.trim().as_bytes(), kind).with_context(place)?;
        count += 1;
    }
    Ok(count)
}
