//! A program's text with its `#include`s in place, and where each line came from.

use std::{ops::Range, path::Path};

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{InputError, require};

const LONGEST_PROGRAM: usize = 4 << 20;
const DEEPEST_INCLUDE: usize = 30;
const INCLUDE: &str = "#include";

/// Gives the contents of a file by its name.
pub type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<u8>>;

/// A word, a string or a sign.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic())
    }
}

/// All but spaces and comments.
pub(crate) fn tokens(code: &str) -> impl Iterator<Item = Token<'_>> {
    let mut start = 0;
    let pieces = std::iter::from_fn(move || {
        let rest = &code[start..];
        let through = |opening: usize, close: &str| {
            rest[opening..].find(close).map_or(rest.len(), |place| opening + place + close.len())
        };
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let length = match rest.chars().next()? {
            _ if rest.starts_with("//") => through(2, "\n"),
            _ if rest.starts_with("/*") => through(2, "*/"),
            _ if rest.starts_with(INCLUDE) => INCLUDE.len(),
            '"' => through(1, "\""),
            first if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
            other => other.len_utf8(),
        };
        start += length;
        Some(Token { text: &rest[..length], start: start - length })
    });
    pieces.filter(|own| !own.text.trim().is_empty() && !own.text.starts_with("//") && !own.text.starts_with("/*"))
}

/// The name that follows `#include`, and the length of both.
fn included(directive: &str) -> (&str, usize) {
    let rest = directive[INCLUDE.len()..].trim_start();
    let quoted = [('"', '"'), ('\'', '\''), ('<', '>')]
        .into_iter()
        .find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close).filter(|own| !own.0.contains('\n')));
    let (name, after) = quoted.unwrap_or_else(|| rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len())));
    (name, directive.len() - after.len())
}

#[derive(Default)]
pub(crate) struct Source {
    pub code: String,
    /// Each line's file and number.
    origins: Vec<(usize, usize)>,
    files: Vec<String>,
}

impl Source {
    /// An included file is looked for in each of `folders`, and then beside the program, as Stan does.
    pub fn read(name: &str, folders: &[String], read: ReadFile) -> Result<Self> {
        let folders = folders.iter().map(Path::new).chain(Path::new(name).parent()).collect_vec();
        let mut source = Self::default();
        source.append(name, &read(name)?, &folders, 0, read)?;
        Ok(source)
    }

    fn append(&mut self, name: &str, bytes: &[u8], folders: &[&Path], depth: usize, read: ReadFile) -> Result<()> {
        let (text, file) = (String::from_utf8_lossy(bytes), self.files.len());
        let text = text.trim_start_matches('\u{feff}');
        require!(!text.contains('\0'), "{name} is not text; save it as UTF-8");
        require!(
            self.code.len() + text.len() <= LONGEST_PROGRAM,
            "{name}: the program is longer than the limit of {} MiB",
            LONGEST_PROGRAM >> 20
        );
        self.files.push(name.into());
        let (mut done, mut line) = (0, 1);
        for Token { start, .. } in tokens(text).filter(|own| own.text == INCLUDE) {
            if start < done {
                continue;
            }
            line = self.push_lines(&text[done..start], file, line);
            let (wanted, length) = included(&text[start..]);
            require!(depth < DEEPEST_INCLUDE, "{name}, line {line}: `{wanted}` includes itself");
            let paths = folders.iter().map(|folder| folder.join(wanted.trim_start_matches('/')).display().to_string());
            let found = paths.clone().find_map(|path| read(&path).ok().map(|bytes| (path, bytes)));
            let (path, bytes) = found.ok_or_else(|| {
                InputError(format!("{name}, line {line}: could not find include file {}", paths.format(" or ")))
            })?;
            self.append(&path, &bytes, folders, depth + 1, read)?;
            done = start + length;
            line += text[start..done].matches('\n').count();
        }
        self.push_lines(&text[done..], file, line);
        Ok(())
    }

    /// Returns the number of the last line.
    fn push_lines(&mut self, text: &str, file: usize, first: usize) -> usize {
        let last = first + text.matches('\n').count();
        self.origins.extend((first..=last).map(|line| (file, line)));
        self.code.extend([text, "\n"]);
        last
    }

    /// The file and the line of a line of the whole, which counts from 1.
    fn origin(&self, line: usize) -> (&str, usize) {
        let (file, line) = self.origins[line.clamp(1, self.origins.len()) - 1];
        (&self.files[file], line)
    }

    /// Where the user finds the byte at `offset`.
    pub fn place(&self, offset: usize) -> String {
        let (file, line) = self.origin(1 + self.code[..offset].matches('\n').count());
        format!("{file}, line {line}")
    }

    /// The compiler's message, with the user's files and lines.
    pub fn relocate(&self, message: &str) -> String {
        let relocated = |text: &str| {
            if let Some((before, rest)) = text.split_once("'string', line ") {
                let (number, after) = rest.split_once(',')?;
                let (file, line) = self.origin(number.parse().ok()?);
                return Some(format!("{before}'{file}', line {line},{after}"));
            }
            let (number, after) = text.split_once(':')?;
            Some(format!("{:1$}:{after}", self.origin(number.trim_start().parse().ok()?).1, number.len()))
        };
        message.trim_end().lines().map(|text| relocated(text).unwrap_or_else(|| text.into())).join("\n")
    }

    /// The tokens within a block, such as `["transformed", "data"]`, and the bytes between its braces.
    pub fn block(&self, title: &[&str]) -> Option<(Vec<Token<'_>>, Range<usize>)> {
        let mut all = tokens(&self.code).peekable();
        loop {
            let is_wanted = all.peeking_take_while(|own| own.text != "{").map(|own| own.text).collect_vec() == title;
            let (opening, mut depth) = (all.next()?, 1);
            let inside = all.peeking_take_while(|own| {
                depth += i32::from(own.text == "{") - i32::from(own.text == "}");
                depth > 0
            });
            let (inside, closing) = (inside.collect(), all.next()?);
            if is_wanted {
                return Some((inside, opening.end()..closing.start));
            }
        }
    }

    /// Where a variable is declared: its first mention outside the functions.
    pub fn place_of(&self, variable: &str) -> Option<String> {
        let after = self.block(&["functions"]).map_or(0, |own| own.1.end);
        tokens(&self.code).find(|own| own.start > after && own.text == variable).map(|own| self.place(own.start))
    }
}
