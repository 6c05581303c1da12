//! The keys with which packed traces are encrypted and decrypted. No message repeats a secret.

use age::{Identity, IdentityFile, Recipient, ssh};
use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const FILE_SIZE_LIMIT: u64 = 1 << 20;
const SECRET_PREFIX: &str = "AGE-SECRET-KEY-";

type Identities = Vec<Box<dyn Identity + Send + Sync>>;
pub type Recipients = Vec<Box<dyn Recipient>>;

static CHOSEN: OnceLock<PathBuf> = OnceLock::new();

/// Takes the value of `--identity`.
pub fn choose_identity(file: PathBuf) {
    CHOSEN.get_or_init(|| file);
}

/// Read once, since the file may be a pipe.
pub fn identities() -> Result<&'static Identities, &'static str> {
    static IDENTITIES: OnceLock<Result<Identities, String>> = OnceLock::new();
    IDENTITIES.get_or_init(read_identities).as_ref().map_err(String::as_str)
}

fn read_identities() -> Result<Identities, String> {
    let from_environment = || env::var_os("RETAKE_IDENTITY").filter(|it| !it.is_empty());
    let given = CHOSEN.get().cloned().or_else(|| Some(from_environment()?.into()));
    let given = given.ok_or("give the file with its key by --identity FILE or RETAKE_IDENTITY")?;
    let given_text = String::from_utf8_lossy(given.as_os_str().as_bytes());
    let (text, name) = if is_secret(&given_text) {
        (given_text.into_owned(), "the identity".into())
    } else {
        let name = format!("the identity {}", given.display());
        (read(&given).map_err(|error| format!("{name} cannot be read: {error}"))?, name)
    };
    let text = format!("{}\n", text.trim());
    match ssh::Identity::from_buffer(text.as_bytes(), None) {
        Ok(key @ ssh::Identity::Unencrypted(_)) => Ok(vec![Box::new(key)]),
        Ok(_) => Err(format!(
            "{name} has a passphrase, or is neither Ed25519 nor RSA; decrypt with `age -d` first"
        )),
        Err(_) => (IdentityFile::from_buffer(text.as_bytes()).ok())
            .and_then(|file| file.into_identities().ok())
            .filter(|identities| !identities.is_empty())
            .ok_or(format!("{name} is neither a file from age-keygen nor a private SSH key")),
    }
}

/// Each of `keys` is a public key, or a file with one on each line.
pub fn recipients(keys: &[String]) -> Result<Recipients, String> {
    const WANTED: &str = "give a public key, as in age1... or 'ssh-ed25519 ...', or a file of them";
    let mut recipients = Vec::new();
    for key in keys {
        if let Some(recipient) = recipient(key) {
            recipients.push(recipient);
            continue;
        }
        let private = || format!("--encrypt-to was given a private key; {WANTED}");
        if is_secret(key) {
            return Err(private());
        }
        let text = read(key.as_ref())
            .map_err(|error| format!("'{key}' is no key, and no file ({error}); {WANTED}"))?;
        if is_secret(&text) {
            return Err(private());
        }
        let count = recipients.len();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                let problem = || format!("line {number} of {key} is no key; {WANTED}");
                recipients.push(recipient(line).ok_or_else(problem)?);
            }
        }
        if recipients.len() == count {
            return Err(format!("{key} holds no key; {WANTED}"));
        }
    }
    Ok(recipients)
}

#[expect(
    deprecated,
    reason = "the crate favours post-quantum keys, but these are what people have"
)]
fn recipient(text: &str) -> Option<Box<dyn Recipient>> {
    fn parse<R: Recipient + std::str::FromStr + 'static>(text: &str) -> Option<Box<dyn Recipient>> {
        Some(Box::new(text.trim().parse::<R>().ok()?))
    }
    parse::<age::x25519::Recipient>(text)
        .or_else(|| parse::<age::pq::Recipient>(text))
        .or_else(|| parse::<ssh::Recipient>(text))
}

fn is_secret(text: &str) -> bool {
    text.contains(SECRET_PREFIX) || text.contains("PRIVATE KEY-----")
}

fn read(path: &Path) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take(FILE_SIZE_LIMIT))
}
