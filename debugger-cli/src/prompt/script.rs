//! Reads files of commands, as any editor saves them.

use std::io::Read;
use std::path::Path;

const MAX_SIZE: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("Cannot read the commands in {}: {error}.", path.display()))?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(format!(
            "{} is larger than 16 MiB, the limit for a file of commands.",
            path.display()
        ));
    }
    decode(&bytes).ok_or_else(|| format!("{} is not text. Save it as UTF-8.", path.display()))
}

fn decode(bytes: &[u8]) -> Option<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
            .ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => (!bytes.contains(&0)).then(|| String::from_utf8_lossy(bytes).into()),
    }
}

/// With the numbers of their first lines. A backslash at a line's end joins the next one to it.
pub fn commands_in(text: &str) -> Vec<(usize, String)> {
    let text = text.replace("\r\n", "\n");
    let (mut commands, mut open) = (Vec::<(usize, String)>::new(), false);
    for (index, line) in text.split(['\n', '\r']).enumerate() {
        // Files that have been joined have byte-order marks in the middle. DOS ends one with Ctrl-Z.
        let line = line.trim_start_matches('\u{feff}').trim_end_matches('\x1a').trim_end();
        let joined = line.strip_suffix('\\').filter(|_| !line.trim_start().starts_with('#'));
        match commands.last_mut().filter(|_| open) {
            Some((_, command)) => command.push_str(joined.unwrap_or(line)),
            None => commands.push((index + 1, joined.unwrap_or(line).trim_start().into())),
        }
        open = joined.is_some();
    }
    commands.retain(|(_, command)| !command.is_empty() && !command.starts_with('#'));
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_commands() {
        let plain = "# first\nbreak f\n\n  print a \\\n+ é\n";
        let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let old = plain.replace('\n', "\r");
        for bytes in [
            plain.as_bytes(),
            plain.trim_end().as_bytes(),
            windows.as_bytes(),
            &wide,
            old.as_bytes(),
        ] {
            let expected = [(2, "break f".into()), (4, "print a + é".into())];
            assert_eq!(commands_in(&decode(bytes).unwrap()), expected);
        }
        assert_eq!(decode(b"\x7fELF\0\0"), None);
    }
}
