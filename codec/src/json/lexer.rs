//! The JSON grammar of RFC 8259, as functions from one offset to the next.
//!
//! The lexer holds no position, so callers keep theirs in a register. It does not check UTF-8:
//! that is faster done for a whole buffer at once. Past the end of its buffer it reads NUL, which
//! no rule accepts.

use crate::Span;
use wide::u8x32;

/// The offset after what was read, or the reason why reading stopped.
pub(crate) type Step = Result<usize, Stop>;

/// Where and why a pass ended early. It is kept small: words are found later, off the hot path.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stop {
    at: u32,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Why {
    Syntax(Syntax),
    TooDeep,
    DuplicateKey,
    /// The value does not meet the contract's rule with this number.
    Broke(u16),
    /// The key is not a field of the shape with this number.
    Undeclared(u16),
    /// The object lacks a required field of the shape with this number.
    Missing(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Value,
    Key,
    Colon,
    CommaOrBrace,
    CommaOrBracket,
    Digit,
    ClosingQuote,
    Escape,
    Surrogate,
    End,
}

impl Stop {
    #[cold]
    pub fn new(at: usize, why: Why) -> Self {
        Self { at: at as u32, why }
    }

    #[cold]
    pub fn syntax(at: usize, expected: Syntax) -> Self {
        Self::new(at, Why::Syntax(expected))
    }

    pub fn at(self) -> usize {
        self.at as usize
    }
}

/// A string token, quotes included.
#[derive(Clone, Copy)]
pub(crate) struct Quoted {
    pub start: usize,
    pub end: usize,
    pub escaped: bool,
}

impl Quoted {
    #[inline(always)]
    pub fn span(self) -> Span {
        Span::new(self.start, self.end)
    }
}

/// Where the parts of a number end.
#[derive(Clone, Copy)]
pub(crate) struct Number {
    pub integer_end: usize,
    pub has_exponent: bool,
    pub end: usize,
}

/// How many bytes one vector step looks at.
pub(crate) const WINDOW: usize = 32;

/// Reads JSON from a buffer. Unless `MULTILINE`, a line break ends the input.
#[derive(Clone, Copy)]
pub(crate) struct Lexer<'a, const MULTILINE: bool> {
    pub bytes: &'a [u8],
}

impl<'a> Lexer<'a, true> {
    pub fn multiline(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }
}

impl<'a> Lexer<'a, false> {
    pub fn one_line(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }
}

impl<'a, const MULTILINE: bool> Lexer<'a, MULTILINE> {
    #[inline(always)]
    pub fn byte(self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn window(self, at: usize) -> Option<&'a [u8; WINDOW]> {
        self.bytes.get(at..at + WINDOW)?.try_into().ok()
    }

    /// The next byte that is not white space, and its offset.
    #[inline(always)]
    pub fn token(self, mut at: usize) -> (u8, usize) {
        loop {
            let byte = self.byte(at);
            let blank = byte <= b' '
                && (byte == b' ' || byte == b'\t' || MULTILINE && matches!(byte, b'\n' | b'\r'));
            if !blank {
                return (byte, at);
            }
            at += 1;
        }
    }

    #[inline(always)]
    pub fn skip_blanks(self, at: usize) -> usize {
        self.token(at).1
    }

    /// The offset of the next quote, backslash or control character.
    #[inline(always)]
    fn string_special(self, mut at: usize) -> usize {
        while let Some(window) = self.window(at) {
            let special = specials(window);
            if special != 0 {
                return at + special.trailing_zeros() as usize;
            }
            at += WINDOW;
        }
        std::hint::cold_path();
        while !is_special(self.byte(at)) {
            at += 1;
        }
        at
    }

    /// Reads the string whose opening quote is at `start`.
    #[inline(always)]
    pub fn string(self, start: usize) -> Result<Quoted, Stop> {
        let at = self.string_special(start + 1);
        if self.byte(at) == b'"' {
            return Ok(Quoted { start, end: at + 1, escaped: false });
        }
        Ok(Quoted { start, end: self.escaped_string(at)?, escaped: true })
    }

    #[inline(never)]
    fn escaped_string(self, mut at: usize) -> Step {
        loop {
            match self.byte(at) {
                b'\\' => at = self.escape(at)?.1,
                b'"' => return Ok(at + 1),
                ..b' ' => return Err(Stop::syntax(at, Syntax::ClosingQuote)),
                _ => at = self.string_special(at),
            }
        }
    }

    /// Reads the escape whose backslash is at `at`.
    #[inline(always)]
    pub fn escape(self, at: usize) -> Result<(char, usize), Stop> {
        let simple = match self.byte(at + 1) {
            b'u' => return self.unicode_escape(at),
            byte @ (b'"' | b'\\' | b'/') => byte,
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'b' => 0x08,
            b'f' => 0x0c,
            _ => return Err(Stop::syntax(at, Syntax::Escape)),
        };
        Ok((simple.into(), at + 2))
    }

    #[inline(always)]
    fn unicode_escape(self, at: usize) -> Result<(char, usize), Stop> {
        let high = self.hex4(at + 2).ok_or_else(|| Stop::syntax(at, Syntax::Escape))?;
        if let Some(character) = char::from_u32(high) {
            return Ok((character, at + 6));
        }
        let paired = high < 0xDC00 && self.byte(at + 6) == b'\\' && self.byte(at + 7) == b'u';
        self.hex4(at + 8)
            .filter(|low| paired && (0xDC00..0xE000).contains(low))
            .and_then(|low| char::from_u32(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00)))
            .map(|character| (character, at + 12))
            .ok_or_else(|| Stop::syntax(at, Syntax::Surrogate))
    }

    #[inline(always)]
    fn hex4(self, at: usize) -> Option<u32> {
        /// A digit's value, or all ones, which spoils any sum that it joins.
        const DIGITS: [i8; 256] = {
            let (mut table, mut byte) = ([-1; 256], 0);
            while byte < 128 {
                if let Some(digit) = (byte as u8 as char).to_digit(16) {
                    table[byte] = digit as i8;
                }
                byte += 1;
            }
            table
        };
        let digits: &[u8; 4] = self.bytes.get(at..)?.first_chunk()?;
        let value = digits.iter().fold(0, |sum, &byte| sum << 4 | i32::from(DIGITS[byte as usize]));
        u32::try_from(value).ok()
    }

    #[inline(always)]
    fn digits(self, start: usize) -> Step {
        let mut at = start;
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at == start { Err(Stop::syntax(at, Syntax::Digit)) } else { Ok(at) }
    }

    #[inline(always)]
    pub fn number(self, start: usize) -> Result<Number, Stop> {
        let first = start + usize::from(self.byte(start) == b'-');
        let integer_end = if self.byte(first) == b'0' { first + 1 } else { self.digits(first)? };
        let mut end = integer_end;
        if self.byte(end) == b'.' {
            end = self.digits(end + 1)?;
        }
        let has_exponent = self.byte(end) | 0x20 == b'e';
        if has_exponent {
            end = self.digits(end + 1 + usize::from(matches!(self.byte(end + 1), b'+' | b'-')))?;
        }
        Ok(Number { integer_end, has_exponent, end })
    }

    #[inline(always)]
    pub fn word<const N: usize>(self, at: usize, word: &[u8; N]) -> Step {
        if self.bytes.get(at..).and_then(<[u8]>::first_chunk) == Some(word) {
            Ok(at + N)
        } else {
            Err(Stop::syntax(at, Syntax::Value))
        }
    }

    /// Reads the object that opens at `start`. `member` is given each key and the offset of its
    /// value, and reads that value.
    #[inline(always)]
    pub fn each_member(self, start: usize, mut member: impl FnMut(Quoted, usize) -> Step) -> Step {
        let (mut byte, mut at) = self.token(start + 1);
        if byte == b'}' {
            return Ok(at + 1);
        }
        loop {
            if byte != b'"' {
                return Err(Stop::syntax(at, Syntax::Key));
            }
            let key = self.string(at)?;
            (byte, at) = self.token(key.end);
            if byte != b':' {
                return Err(Stop::syntax(at, Syntax::Colon));
            }
            (byte, at) = self.token(member(key, self.skip_blanks(at + 1))?);
            match byte {
                b',' => (byte, at) = self.token(at + 1),
                b'}' => return Ok(at + 1),
                _ => return Err(Stop::syntax(at, Syntax::CommaOrBrace)),
            }
        }
    }

    /// Reads the array that opens at `start`. `item` is given the offset of each item, and reads
    /// it.
    #[inline(always)]
    pub fn each_item(self, start: usize, mut item: impl FnMut(usize) -> Step) -> Step {
        let (mut byte, mut at) = self.token(start + 1);
        if byte == b']' {
            return Ok(at + 1);
        }
        loop {
            (byte, at) = self.token(item(at)?);
            match byte {
                b',' => at = self.skip_blanks(at + 1),
                b']' => return Ok(at + 1),
                _ => return Err(Stop::syntax(at, Syntax::CommaOrBracket)),
            }
        }
    }

    /// Reads any value that nests no more than `levels` deep, checking its syntax alone.
    #[inline(always)]
    pub fn skip(self, at: usize, levels: u32) -> Step {
        match self.byte(at) {
            b'"' => Ok(self.string(at)?.end),
            b'{' | b'[' => self.skip_nested(at, descend(at, levels)?),
            b'-' | b'0'..=b'9' => Ok(self.number(at)?.end),
            b't' => self.word(at, b"true"),
            b'f' => self.word(at, b"false"),
            _ => self.word(at, b"null"),
        }
    }

    #[inline(never)]
    fn skip_nested(self, at: usize, levels: u32) -> Step {
        if self.byte(at) == b'{' {
            self.each_member(at, |_, at| self.skip(at, levels))
        } else {
            self.each_item(at, |at| self.skip(at, levels))
        }
    }
}

/// Whether a string cannot hold this byte as it is.
#[inline(always)]
pub(super) fn is_special(byte: u8) -> bool {
    matches!(byte, ..b' ' | b'"' | b'\\')
}

/// A bit for each byte that [`is_special`].
#[inline(always)]
pub(super) fn specials(window: &[u8; WINDOW]) -> u32 {
    let window = u8x32::from_array(*window);
    // Flipping one bit moves the quote next to the control characters.
    let quote_or_control = (window ^ u8x32::splat(0x02)).simd_le(u8x32::splat(0x20));
    (quote_or_control | window.simd_eq(u8x32::splat(b'\\'))).to_bitmask()
}

/// The levels that are left inside the object or array that opens at `at`.
#[inline(always)]
pub(crate) fn descend(at: usize, levels: u32) -> Result<u32, Stop> {
    levels.checked_sub(1).ok_or_else(|| Stop::new(at, Why::TooDeep))
}
