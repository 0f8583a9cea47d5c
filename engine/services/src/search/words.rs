//! What counts as a word.

use icu_normalizer::DecomposingNormalizerBorrowed;
use tantivy::tokenizer::{AsciiFoldingFilter, TextAnalyzer, Token, TokenStream, Tokenizer};

/// The digits of a SHA-512 are one word. A longer run is not indexed.
const WORD_BYTES_MAX: usize = 128;

/// Runs of letters and digits, in lower case and without accents. In a script that has no spaces, each
/// character is a word, so that any stretch of it can be found as a phrase.
pub(super) fn analyzer() -> TextAnalyzer {
    TextAnalyzer::builder(Words::default()).filter(AsciiFoldingFilter).build()
}

#[derive(Clone, Default)]
struct Words(Token);

struct Stream<'a> {
    text: &'a str,
    token: &'a mut Token,
}

impl Tokenizer for Words {
    type TokenStream<'a> = Stream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> Stream<'a> {
        self.0.reset();
        Stream { text, token: &mut self.0 }
    }
}

#[inline]
fn stands_alone(c: char) -> bool {
    matches!(c, '\u{e00}'..'\u{f00}' | '\u{1780}'..'\u{1800}' | '\u{2e80}'..'\u{a000}' | '\u{f900}'..'\u{fb00}' | '\u{20000}'..'\u{32400}')
}

/// The marks that writers of Latin, Greek, Cyrillic, Hebrew and Arabic letters may leave out.
#[inline]
fn is_accent(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{5c1}'..='\u{5c2}' | '\u{64b}'..='\u{65f}' | '\u{670}')
}

impl TokenStream for Stream<'_> {
    fn advance(&mut self) -> bool {
        let Self { text, token } = self;
        while let Some((skipped, first)) =
            text[token.offset_to..].char_indices().find(|it| it.1.is_alphanumeric())
        {
            let rest = &text[token.offset_to + skipped..];
            let length = match stands_alone(first) {
                true => first.len_utf8(),
                false => rest
                    .find(|it: char| !it.is_alphanumeric() && !is_accent(it) || stands_alone(it))
                    .unwrap_or(rest.len()),
            };
            token.offset_from = token.offset_to + skipped;
            (token.offset_to, token.position) =
                (token.offset_from + length, token.position.wrapping_add(1));
            token.text.clear();
            match &rest[..length] {
                _ if length > WORD_BYTES_MAX => continue,
                word if word.is_ascii() => {
                    token.text.push_str(word);
                    token.text.make_ascii_lowercase();
                }
                word => {
                    let parts =
                        DecomposingNormalizerBorrowed::new_nfd().normalize_iter(word.chars());
                    let letters = parts.filter(|it| !is_accent(*it)).flat_map(char::to_lowercase);
                    token.text.extend(letters.map(|it| if it == 'ς' { 'σ' } else { it }));
                }
            }
            return true;
        }
        false
    }

    fn token(&self) -> &Token {
        self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        self.token
    }
}
