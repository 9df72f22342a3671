//! `ringmq passwd`. A password is never an argument, which other users could see.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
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
    /// Hash with Argon2id, which suits passwords that people chose
    #[arg(long, conflicts_with = "iterations")]
    argon2: bool,
    /// The rounds of PBKDF2
    #[arg(long, value_name = "COUNT", default_value_t = HashKind::DEFAULT_ITERATIONS)]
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

fn read_input() -> Result<String> {
    let text = io::read_to_string(io::stdin()).context("cannot read standard input")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn read_password() -> Result<String> {
    if !io::stdin().is_terminal() {
        return Ok(read_input()?.lines().next().unwrap_or_default().into());
    }
    let password = rpassword::prompt_password("Password: ")?;
    ensure!(password == rpassword::prompt_password("Again: ")?, "the two passwords differ");
    Ok(password)
}

fn set_all(editor: &mut PasswordEditor, text: &str, kind: HashKind) -> Result<usize> {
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
