//! The part of GNU ld's script language that stands in for libraries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub(super) enum Item<'a> {
    File(&'a OsStr),
    Library(&'a OsStr),
    Directory(&'a OsStr),
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Open,
    Close,
    Word(&'a [u8]),
    Quoted(&'a [u8]),
}

/// Commands that say nothing about which files to link.
const IGNORED: [&[u8]; 3] = [b"OUTPUT_FORMAT", b"OUTPUT_ARCH", b"TARGET"];

struct Tokens<'a>(&'a [u8]);

impl<'a> Tokens<'a> {
    fn until(&mut self, end: &[u8], what: &str) -> Result<&'a [u8], String> {
        let length = self.0.windows(end.len()).position(|window| window == end);
        let (inside, rest) = self.0.split_at(length.ok_or_else(|| format!("unclosed {what}"))?);
        self.0 = &rest[end.len()..];
        Ok(inside)
    }

    fn next(&mut self) -> Result<Option<Token<'a>>, String> {
        let separates = |byte: &u8| byte.is_ascii_whitespace() || b",;".contains(byte);
        loop {
            let text = self.0;
            let Some((first, rest)) = text.split_first() else { return Ok(None) };
            self.0 = rest;
            return Ok(Some(match first {
                _ if separates(first) => continue,
                b'/' if rest.starts_with(b"*") => {
                    self.0 = &rest[1..];
                    self.until(b"*/", "comment")?;
                    continue;
                }
                b'(' => Token::Open,
                b')' => Token::Close,
                b'"' => Token::Quoted(self.until(b"\"", "string")?),
                _ => {
                    let ends = |at: &usize| {
                        separates(&text[*at])
                            || matches!(text[*at..], [b'(' | b')', ..] | [b'/', b'*', ..])
                    };
                    let word;
                    (word, self.0) =
                        text.split_at((1..text.len()).find(ends).unwrap_or(text.len()));
                    Token::Word(word)
                }
            }));
        }
    }
}

/// Whether `text` starts with a command in capitals and its parenthesis, as no other input does.
pub(super) fn is_script(text: &[u8]) -> bool {
    let mut tokens = Tokens(text);
    let is_command = |word: &[u8]| word.iter().all(|&it| it.is_ascii_uppercase() || it == b'_');
    !text.starts_with(b";")
        && matches!(tokens.next(), Ok(Some(Token::Word(word))) if is_command(word))
        && tokens.next() == Ok(Some(Token::Open))
}

pub(super) fn parse(text: &[u8]) -> Result<Vec<Item<'_>>, String> {
    let (mut tokens, mut items) = (Tokens(text), Vec::new());
    while let Some(token) = tokens.next()? {
        let Token::Word(command) = token else { return Err("expected a command".to_owned()) };
        let names_files = matches!(command, b"GROUP" | b"INPUT");
        if !names_files && command != b"SEARCH_DIR" && !IGNORED.contains(&command) {
            return Err(format!("unsupported command {}", command.escape_ascii()));
        }
        if tokens.next()? != Some(Token::Open) {
            return Err(format!("expected ( after {}", command.escape_ascii()));
        }
        let mut depth = 1usize;
        while depth > 0 {
            match tokens.next()?.ok_or("unclosed parenthesis")? {
                Token::Open => depth += 1,
                Token::Close => depth -= 1,
                Token::Word(b"AS_NEEDED") => {}
                _ if IGNORED.contains(&command) => {}
                Token::Word([b'-', b'l', name @ ..]) if names_files => {
                    items.push(Item::Library(OsStr::from_bytes(name)));
                }
                Token::Word(name) | Token::Quoted(name) => {
                    // `=` stands for the system root, which is `/` here.
                    let name = OsStr::from_bytes(name.strip_prefix(b"=").unwrap_or(name));
                    items.push(if names_files { Item::File(name) } else { Item::Directory(name) });
                }
            }
        }
    }
    Ok(items)
}
