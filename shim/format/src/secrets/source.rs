//! Hides the string literals of source code, and leaves out its comments. Either may hold a secret.
//!
//! A literal stays only where it names something: a dictionary's key, an attribute, a variable of the environment, a
//! device or a type of number. A parser would refuse a lone line or a newer syntax, so this is a lexer that takes any
//! text. Whatever it cannot close is hidden.

use super::{MASK, looks_random};

/// A literal such as `", "` or `"rb"` is too short to be a secret.
const LONGEST_HARMLESS: usize = 3;
const LONGEST_NAME: usize = 48;
/// Literals that say where a tensor is, and how large its items are. Digits may follow.
const TENSOR_WORDS: [&str; 8] = ["cuda", "cuda:", "meta", "float", "bfloat", "int", "uint", "bool"];
/// The first literal among these functions' arguments is a key or a name. A later one is a value.
const LOOKUPS: [&str; 7] = ["get", "getenv", "pop", "setdefault", "getattr", "setattr", "hasattr"];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    /// C, C++, CUDA, Rust and Go.
    Native,
}

impl Language {
    pub fn of_file(path: &str) -> Self {
        const NATIVE: [&str; 13] = ["c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inl", "cu", "cuh", "rs", "go"];
        let is_native = path.rsplit_once('.').is_some_and(|(_, extension)| NATIVE.contains(&extension));
        if is_native { Self::Native } else { Self::Python }
    }
}

/// What an open bracket says of the literals directly inside it.
#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    Subscript,
    Dictionary,
    /// A call of one of the [`LOOKUPS`] that has had no literal yet.
    Lookup,
    Other,
}

/// A literal's text, cut in three.
struct Literal<'a> {
    opening: &'a str,
    content: &'a str,
    closing: &'a str,
}

/// The same lines, as they may be shown.
pub fn mask_source(source: &str, language: Language) -> String {
    let (mut shown, mut brackets, mut rest) = (String::with_capacity(source.len()), Vec::new(), source);
    while let Some(next) = rest.chars().next() {
        let length = if let Some(comment) = comment(rest, language) {
            shown.truncate(shown.trim_end_matches([' ', '\t']).len());
            shown.extend(comment.matches('\n'));
            comment.len()
        } else if let Some(Literal { opening, content, closing }) = literal(rest, &shown, language) {
            let length = opening.len() + content.len() + closing.len();
            // A small table of API keys has such keys as `sk-alice`, and a record's fields have no hyphens.
            let may_be_api_key = content.contains('-') && brackets.last() == Some(&Bracket::Dictionary);
            let is_name =
                !closing.is_empty() && !may_be_api_key && is_in_place_of_name(&shown, &rest[length..], brackets.last());
            if let Some(open @ Bracket::Lookup) = brackets.last_mut() {
                *open = Bracket::Other;
            }
            shown += opening;
            shown += &if is_needed(content, is_name) { content.to_owned() } else { hide(content) };
            shown += closing;
            length
        } else if language == Language::Python && brackets.is_empty() && is_magic(&shown, rest) {
            let line = rest.lines().next().unwrap_or(rest);
            shown += &line.split_once(' ').map_or(line.to_owned(), |(command, _)| format!("{command} {MASK}"));
            line.len()
        } else {
            match next {
                '[' if shown.ends_with([')', ']']) || !last_word(&shown).is_empty() => {
                    brackets.push(Bracket::Subscript)
                }
                '(' if LOOKUPS.contains(&last_word(&shown)) => brackets.push(Bracket::Lookup),
                '{' if language == Language::Python => brackets.push(Bracket::Dictionary),
                '[' | '(' | '{' => brackets.push(Bracket::Other),
                ']' | ')' | '}' => _ = brackets.pop(),
                _ => {}
            }
            shown.push(next);
            next.len_utf8()
        };
        rest = &rest[length..];
    }
    shown
}

fn is_needed(content: &str, is_in_place_of_name: bool) -> bool {
    let is_name = || {
        content.len() <= LONGEST_NAME
            && content.chars().all(|c| c.is_alphanumeric() || " _-./".contains(c))
            && !looks_random(content)
    };
    let word = content.trim_end_matches(|c: char| c.is_ascii_digit());
    content.chars().count() <= LONGEST_HARMLESS
        || content == "__main__"
        || TENSOR_WORDS.contains(&word) && content.len() <= word.len() + 2
        || is_in_place_of_name && is_name()
}

/// `before` and `after` are the code on each side of a literal.
fn is_in_place_of_name(before: &str, after: &str, bracket: Option<&Bracket>) -> bool {
    let (previous, next) = (before.trim_end().chars().next_back(), after.trim_start().chars().next());
    match bracket {
        Some(Bracket::Subscript) => (previous, next) == (Some('['), Some(']')),
        Some(Bracket::Dictionary) => matches!((previous, next), (Some('{' | ','), Some(':'))),
        // Only `getattr` and its kin have an argument before the name.
        Some(Bracket::Lookup) => {
            let function = before.rsplit_once('(').map_or("", |(function, _)| last_word(function));
            previous == Some('(')
                || function.ends_with("attr") && before.rsplit('(').next().is_some_and(is_one_argument)
        }
        Some(Bracket::Other) | None => false,
    }
}

fn is_one_argument(code: &str) -> bool {
    code.trim_end().strip_suffix(',').is_some_and(|argument| !argument.contains(','))
}

/// Keeps the ends of lines, so that the lines below keep their numbers.
fn hide(content: &str) -> String {
    let hidden = |line: &str| match line.trim_start() {
        "" => String::new(),
        text => format!("{}{MASK}", &line[..line.len() - text.len()]),
    };
    Vec::from_iter(content.split('\n').map(hidden)).join("\n")
}

/// The name that `code` ends in, if it does.
fn last_word(code: &str) -> &str {
    const LONGEST: usize = 32;
    let word = code.char_indices().rev().take(LONGEST).take_while(|(_, c)| c.is_alphanumeric() || *c == '_');
    word.last().map_or("", |(start, _)| &code[start..])
}

/// A notebook's `%env NAME=value` or `!command`, whose words have no quotes.
fn is_magic(before: &str, rest: &str) -> bool {
    let starts_statement = || {
        let before = before.trim_end_matches([' ', '\t']);
        before.is_empty() || before.ends_with('\n') && !before.trim_end().ends_with('\\')
    };
    rest.starts_with(['%', '!']) && starts_statement()
}

/// The comment that `code` begins with.
fn comment(code: &str, language: Language) -> Option<&str> {
    match language {
        Language::Python if code.starts_with('#') => code.lines().next(),
        Language::Native if code.starts_with("//") => code.lines().next(),
        Language::Native if code.starts_with("/*") => Some(code[2..].find("*/").map_or(code, |end| &code[..end + 4])),
        _ => None,
    }
}

/// The literal that `code` begins with. The code `before` it may end in a prefix, such as the `f` of an f-string.
fn literal<'a>(code: &'a str, before: &str, language: Language) -> Option<Literal<'a>> {
    let prefix = code.starts_with(['"', '\'', '`', '#']).then(|| last_word(before))?;
    let (opening, closing, end) = match language {
        Language::Python => python_literal(code, prefix)?,
        Language::Native => native_literal(code, prefix)?,
    };
    let (opening, inside) = code.split_at(opening);
    let closing = &inside[end..][..if inside[end..].starts_with(&closing) { closing.len() } else { 0 }];
    Some(Literal { opening, content: &inside[..end], closing })
}

/// The length of a literal's opening, the text that closes it, and the length of its content.
type Extent = (usize, String, usize);

fn python_literal(code: &str, prefix: &str) -> Option<Extent> {
    let quote = python_quote(code)?;
    let is_formatted = ["f", "fr", "rf", "t", "tr", "rt"].iter().any(|known| known.eq_ignore_ascii_case(prefix));
    let (inside, mut at) = (&code[quote.len()..], 0);
    // An f-string's fields may have literals of their own, in the same quotes. This has what must close each, and `}`
    // for a field.
    let mut open = vec![quote];
    while let (Some(&innermost), Some(next)) = (open.last(), inside[at..].chars().next()) {
        let (rest, is_in_field) = (&inside[at..], innermost == "}");
        at += match next {
            _ if rest.starts_with(innermost) && open.len() == 1 => break,
            _ if rest.starts_with(innermost) => open.pop().map_or(1, str::len),
            '\n' if innermost.len() == 1 && open.len() == 1 => break,
            '\\' if rest[1..].starts_with("\r\n") => 3,
            '\\' if rest[1..].starts_with(['\\', '"', '\'', '\n']) => 2,
            '{' if is_formatted && !is_in_field && rest.starts_with("{{") => 2,
            '{' if is_formatted && (is_in_field || open.len() == 1) => (open.push("}"), 1).1,
            '"' | '\'' if is_in_field => python_quote(rest).inspect(|quote| open.push(quote)).map_or(1, str::len),
            _ => next.len_utf8(),
        };
    }
    Some((quote.len(), quote.to_owned(), at))
}

fn python_quote(code: &str) -> Option<&'static str> {
    ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| code.starts_with(quote))
}

fn native_literal(code: &str, prefix: &str) -> Option<Extent> {
    let raw = |opening: usize, closing: String| {
        let end = code[opening..].find(&closing).unwrap_or(code.len() - opening);
        Some((opening, closing, end))
    };
    let hashes = || &code[..code.len() - code.trim_start_matches('#').len()];
    match code.chars().next()? {
        '`' => raw(1, "`".into()),
        '"' | '#' if ["r", "br", "cr"].contains(&prefix) && code[hashes().len()..].starts_with('"') => {
            raw(hashes().len() + 1, format!("\"{}", hashes()))
        }
        '"' if ["R", "LR", "uR", "UR", "u8R"].contains(&prefix) => {
            let delimiter = code[1..].split('(').next().unwrap_or_default();
            raw(1, format!("){delimiter}\""))
        }
        '"' => {
            let mut is_escaped = false;
            let is_end = |c: char| {
                let ends = c == '"' && !is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                ends
            };
            Some((1, "\"".into(), code[1..].find(is_end).unwrap_or(code.len() - 1)))
        }
        // Other characters need no care, and a lone `'` is a lifetime or a separator of digits.
        '\'' => ["'\"'", "'\\\"'", "'`'"]
            .into_iter()
            .find(|it| code.starts_with(it))
            .map(|it| (1, "'".into(), it.len() - 2)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_literal_is_hidden_however_it_is_spelled() {
        let lines = [
            r#"wandb.login(key="$")"#,
            r#"API_KEY: str = '$'"#,
            r#"token = os.getenv("HF_TOKEN", "$")"#,
            r#"token = settings.get(name, "$")"#,
            r#"token = getattr(settings, name, "$")"#,
            r#"os.environ["HF_TOKEN"] = b"$""#,
            r#"post(url, auth=("bob", "$"), headers={"Cookie": "$"})"#,
            r#"for each in "bob", "$":"#,
            r#"keys = ["$"]"#,
            "connect(\n    '$',\n)",
            "text = \"\"\"$\n\n    $\n\"\"\"",
        ];
        for line in lines {
            assert_eq!(mask_source(&line.replace('$', "swordfish"), Language::Python), line.replace('$', MASK));
        }
    }

    #[test]
    fn quotes_inside_a_literal_or_a_comment_do_not_end_it() {
        let cases = [
            (r#"a = f"{env("K", "swordfish")}:{{" + b"#, r#"a = f"***" + b"#, Language::Python),
            (r#"a = "it\"s swordfish\\"; b = r'\'swordfish'"#, r#"a = "***"; b = r'***'"#, Language::Python),
            ("a = 1  # it's swordfish\nb = 'swordfish\nc", "a = 1\nb = '***\nc", Language::Python),
            ("%env TOKEN=swordfish\na = (b\n % c) \\\n % d", "%env ***\na = (b\n % c) \\\n % d", Language::Python),
            (r#"f('"', "swordfish"); // swordfish"#, r#"f('"', "***");"#, Language::Native),
            ("/* \"\nswordfish */ f(R\"x(\"swordfish\")x\")", "\n f(R\"***)x\")", Language::Native),
            (r##"f::<'a>(r#"a"swordfish"#)"##, r##"f::<'a>(r#"***"#)"##, Language::Native),
        ];
        for (source, shown, language) in cases {
            assert_eq!(mask_source(source, language), shown);
        }
    }

    #[test]
    fn what_the_reader_needs_stays() {
        let source = r#"history["val/loss"].append({"logits": out.to("cuda:0"), 'mode': open(path, "rb")})
groups.setdefault("outputs", []).append(getattr(self.model, "weight", None).astype("float32"))"#;
        assert_eq!(mask_source(source, Language::Python), source);
        assert_eq!(mask_source("{'sk-alice': 1}", Language::Python), "{'***': 1}");
        assert_eq!(mask_source("users['a1b2c3d4e5f6']", Language::Python), "users['***']");
    }

    proptest! {
        #[test]
        fn any_text_keeps_its_lines(source in r#"[é\n\r\\"'`#/*{}()\[\]%!frR ]{0,40}"#) {
            for language in [Language::Python, Language::Native] {
                prop_assert_eq!(mask_source(&source, language).matches('\n').count(), source.matches('\n').count());
            }
        }
    }
}
