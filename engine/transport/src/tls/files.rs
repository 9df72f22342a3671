//! PEM files (RFC 7468), read whole. Usual readers skip what they do not understand, and a skipped
//! revocation list lets a device in.

use std::{
    collections::HashSet,
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use base64::prelude::{BASE64_STANDARD, Engine};

const ENCRYPTED: &str = "the key is encrypted; `openssl pkey` writes it without its passphrase";
const CUT_SHORT: &str = "a PEM section is cut short: it has no END line";

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct TlsFileError {
    path: PathBuf,
    cause: String,
}

impl TlsFileError {
    pub(super) fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }

    fn at(path: &Path, line: usize, cause: impl Display) -> Self {
        Self::new(path, format_args!("line {line}: {cause}"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Certificate,
    Key,
    RevocationList,
    /// `openssl ecparam -genkey` writes these ahead of a key. They are not needed.
    Parameters,
}

impl Kind {
    fn of(label: &str) -> Result<Self, String> {
        Ok(match label {
            "CERTIFICATE" | "X509 CERTIFICATE" => Self::Certificate,
            "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" => Self::Key,
            "X509 CRL" => Self::RevocationList,
            "EC PARAMETERS" | "DH PARAMETERS" => Self::Parameters,
            "ENCRYPTED PRIVATE KEY" => return Err(ENCRYPTED.into()),
            _ => {
                return Err(format!(
                    "a section of type {label:?} cannot be used; remove it, or replace it with a \
                     CERTIFICATE, PRIVATE KEY or X509 CRL"
                ));
            }
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Certificate => "certificate",
            Self::Key => "private key",
            Self::RevocationList => "revocation list",
            Self::Parameters => "set of parameters",
        }
    }
}

pub(super) struct Section {
    kind: Kind,
    pub line: usize,
    pub der: Vec<u8>,
}

/// A file with at least one section of the kind that it is meant for.
pub(super) struct PemFile {
    pub path: PathBuf,
    kind: Kind,
    sections: Vec<Section>,
}

impl PemFile {
    pub fn read(path: &Path, kind: Kind) -> Result<Self, TlsFileError> {
        let bytes = fs::read(path).map_err(|error| TlsFileError::new(path, error))?;
        let sections = parse(&String::from_utf8_lossy(&bytes))
            .map_err(|(line, cause)| TlsFileError::at(path, line, cause))?;
        if sections.iter().all(|section| section.kind != kind) {
            let cause = format_args!("holds no {} in PEM format", kind.name());
            return Err(TlsFileError::new(path, cause));
        }
        Ok(Self { path: path.into(), kind, sections })
    }

    /// The sections of the file's own kind.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|section| section.kind == self.kind)
    }

    pub fn first(&self) -> &Section {
        self.sections().next().expect("a file without one is refused")
    }

    pub fn error(&self, section: &Section, cause: impl Display) -> TlsFileError {
        TlsFileError::at(&self.path, section.line, cause)
    }

    pub fn damaged(&self, section: &Section) -> TlsFileError {
        let name = section.kind.name();
        self.error(section, format_args!("the {name} is damaged; replace it with a good copy"))
    }
}

/// A file may hold several kinds, such as a certificate and its key, if each is read from
/// somewhere. Otherwise the operator believes in something that has no effect.
pub(super) fn check_all_used<'a>(
    files: impl IntoIterator<Item = &'a PemFile, IntoIter: Clone>,
) -> Result<(), TlsFileError> {
    let files = files.into_iter();
    let used: HashSet<_> = files.clone().flat_map(PemFile::sections).map(|it| &it.der).collect();
    for file in files {
        for section in file.sections.iter().filter(|section| !used.contains(&section.der)) {
            let place = match section.kind {
                Kind::Certificate => "certfile or cacertfile",
                Kind::Key => "keyfile",
                Kind::RevocationList => "crlfile",
                Kind::Parameters => continue,
            };
            let name = section.kind.name();
            let cause = format!("a {name} has no effect here; remove it, or move it to {place}");
            return Err(file.error(section, cause));
        }
    }
    Ok(())
}

/// An error has a line number, and never quotes the content of a section.
fn parse(text: &str) -> Result<Vec<Section>, (usize, String)> {
    // Files joined with `cat` have a byte order mark before each part.
    let mut lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()));
    let mut sections = Vec::new();
    while let Some((start, line)) = lines.next() {
        let Some(label) = label_in(line, "BEGIN") else {
            check_comment(line).map_err(|cause| (start, cause.into()))?;
            continue;
        };
        let kind = Kind::of(label).map_err(|cause| (start, cause))?;
        let mut base64 = String::new();
        loop {
            match lines.next() {
                Some((_, line)) if label_in(line, "END") == Some(label) => break,
                Some((_, line)) if line.starts_with("Proc-Type:") => {
                    return Err((start, ENCRYPTED.into()));
                }
                Some((_, line)) if !line.contains('-') => base64.extend(line.split_whitespace()),
                Some((number, line)) if label_in(line, "BEGIN").is_none() => {
                    let cause = format!("expected -----END {label}----- on a line of its own");
                    return Err((number, cause));
                }
                _ => return Err((start, CUT_SHORT.into())),
            }
        }
        let der = BASE64_STANDARD.decode(base64).map_err(|_| {
            (start, format!("the {} is damaged: it is not valid Base64", kind.name()))
        })?;
        sections.push(Section { kind, line: start, der });
    }
    Ok(sections)
}

fn label_in<'a>(line: &'a str, word: &str) -> Option<&'a str> {
    let label = line.strip_prefix("-----")?.strip_prefix(word)?.strip_prefix(' ')?;
    let is_label = |label: &&str| label.chars().all(|it| it.is_ascii_alphanumeric() || it == ' ');
    label.strip_suffix("-----").filter(is_label)
}

/// Text may stand between sections, as OpenSSL writes it there, but not the remains of a section.
fn check_comment(line: &str) -> Result<(), &'static str> {
    if line.contains(|it: char| it.is_ascii_control() && !it.is_ascii_whitespace()) {
        return Err("this is binary data, such as DER, PKCS #12 or UTF-16; convert it to PEM");
    }
    let has_marker =
        line.starts_with("-----B") || line.contains("-BEGIN ") || line.contains("-END ");
    // A fingerprint is as long as a line of Base64, but is written in one case.
    let is_base64 = line.len() >= 64
        && line.chars().all(|it| it.is_ascii_alphanumeric() || "+/=".contains(it))
        && line.contains(char::is_uppercase)
        && line.contains(char::is_lowercase);
    if is_base64 || has_marker && !line.starts_with('#') {
        return Err("this belongs to a PEM section whose BEGIN line is missing or damaged");
    }
    Ok(())
}
