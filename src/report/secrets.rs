//! Masks what looks like a password, token or key, in a command line or a line of source.

const MASK: &str = "***";
/// The last word of a name whose value is secret. `max_tokens`, `token_file` and `sort_key` are not.
const SECRET_WORDS: [&str; 13] = [
    "password",
    "passwd",
    "pass",
    "pwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "credentials",
    "auth",
    "authorization",
    "sig",
    "signature",
];
const SECRET_ENDINGS: [&str; 6] = ["password", "secret", "token", "apikey", "accesskey", "privatekey"];
/// Before `key` or `token`, these name a part of a data set or a vocabulary.
const PLAIN_KINDS: [&str; 12] =
    ["sort", "label", "text", "input", "target", "metric", "pad", "eos", "bos", "unk", "sep", "mask"];
/// How the tokens of well-known services begin.
const PREFIXES: [&str; 15] = [
    "hf_",
    "sk-",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
    "wandb_v1_",
];
const SHORTEST_TOKEN: usize = 20;

/// The same words, with the secret ones masked.
pub fn in_command(command: &[String]) -> Vec<String> {
    let before = [""].into_iter().chain(command.iter().map(String::as_str));
    let mask = |(before, word): (&str, &String)| match word.split_once('=') {
        _ if introduces_secret(before) && !word.starts_with("--") => MASK.to_owned(),
        _ if ["-c", "-lc", "-ec"].contains(&before) => mask_within(word, true),
        Some((name, _)) if name.chars().all(is_in_name) && is_secret_name(name) => format!("{name}={MASK}"),
        // The word may be an address, or JSON.
        _ => mask_within(word, true),
    };
    before.zip(command).map(mask).collect()
}

/// In source, only a quoted value can be a secret: `token = next(stream)` is none.
pub fn in_source(line: &str) -> String {
    mask_within(line, false)
}

/// A command as a shell would take it, with its secrets masked.
pub fn command_line(command: &[String]) -> String {
    let quoted = |word: String| {
        let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@%+*".contains(c));
        if plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    in_command(command).into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

fn mask_within(text: &str, unquoted_too: bool) -> String {
    let text = without_url_passwords(text);
    let (mut masked, mut rest) = (String::new(), text.as_str());
    while let Some(start) = rest.find(is_in_name) {
        let end = rest[start..].find(|c| !is_in_name(c)).map_or(rest.len(), |length| start + length);
        let name = &rest[start..end];
        masked += &rest[..start];
        masked += if is_token(name) { MASK } else { name };
        rest = &rest[end..];
        if let Some((from, to)) = value_after(name, rest, unquoted_too) {
            masked = masked + &rest[..from] + MASK;
            rest = &rest[to..];
        }
    }
    masked + rest
}

/// Where in `rest` the secret value of `name` lies, if it has one.
fn value_after(name: &str, rest: &str, unquoted_too: bool) -> Option<(usize, usize)> {
    let is_scheme = ["Bearer", "Basic"].contains(&name);
    let after_name = rest.trim_start_matches(['"', '\'', ']', ' ']);
    let value = match after_name.strip_prefix(['=', ':']) {
        Some(value) if is_secret_name(name) && (unquoted_too || name != "key") => value.trim_start(),
        _ if rest.starts_with(' ') && (introduces_secret(name) || is_scheme) => rest.trim_start(),
        _ => return None,
    };
    let from = rest.len() - value.len();
    match value.chars().next()? {
        quote @ ('"' | '\'') => Some((from + 1, value[1..].find(quote).map_or(rest.len(), |length| from + 1 + length))),
        _ if value.starts_with("--") || value.starts_with("Bearer ") || value.starts_with("Basic ") => None,
        _ if unquoted_too || name == "Bearer" => {
            Some((from, value.find([' ', '\n', '&', ';', '"', '\'']).map_or(rest.len(), |length| from + length)))
        }
        _ => None,
    }
}

fn without_url_passwords(text: &str) -> String {
    let mask = |after_scheme: &str| {
        let authority = after_scheme.split([' ', '/', '"', '\'']).next().unwrap_or_default();
        match authority.rfind('@') {
            Some(at) => {
                let user = authority[..at].split_once(':').map_or(String::new(), |(user, _)| format!("{user}:"));
                format!("{user}{MASK}{}", &after_scheme[at..])
            }
            None => after_scheme.to_owned(),
        }
    };
    let parts =
        text.split("://").enumerate().map(|(index, part)| if index == 0 { part.to_owned() } else { mask(part) });
    parts.collect::<Vec<_>>().join("://")
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// `--password`, whose value is the next word.
fn introduces_secret(word: &str) -> bool {
    let is_switch = word.starts_with("--no-") || word.starts_with("--no_");
    word.starts_with('-') && word.chars().all(is_in_name) && !is_switch && is_secret_name(word)
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.rsplit(['_', '-', '.']);
    let (last, kind) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let secret =
        last == "key" || SECRET_WORDS.contains(&last) || SECRET_ENDINGS.iter().any(|ending| last.ends_with(ending));
    secret && !(["key", "token"].contains(&last) && PLAIN_KINDS.contains(&kind))
}

/// `hf_trainer_eval_accumulation.py` begins like a token, but has no long run of random characters.
fn is_token(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN
        && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.split(['_', '-', '.']).any(|run| run.len() >= 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(words: &[&str]) -> String {
        in_command(&words.iter().map(|word| word.to_string()).collect::<Vec<_>>()).join(" ")
    }

    #[test]
    fn secrets_in_a_command_are_masked() {
        let token = format!("hf_{}", "aB3".repeat(11));
        let cases: [(&[&str], &str); 9] = [
            (&["--api-key", "abc", "--lr", "3"], "--api-key *** --lr 3"),
            (&["--db.password=a b&c"], "--db.password=***"),
            (&["env", "WANDB_API_KEY=abc", "python"], "env WANDB_API_KEY=*** python"),
            (&["--data", "postgres://me:p@ss@db/x"], "--data postgres://me:***@db/x"),
            (&["https://host/x?sig=abc&n=1"], "https://host/x?sig=***&n=1"),
            (
                &["sh", "-c", "HF_TOKEN=abc python t.py --secret 'x y' -n 1"],
                "sh -c HF_TOKEN=*** python t.py --secret '***' -n 1",
            ),
            (&[r#"{"accessToken": "abc", "n": 1}"#], r#"{"accessToken": "***", "n": 1}"#),
            (&["-H", "Authorization: Bearer abc"], "-H Authorization: Bearer ***"),
            (&["login", &token], "login ***"),
        ];
        for (words, expected) in cases {
            assert_eq!(masked(words), expected);
        }
    }

    #[test]
    fn ordinary_arguments_stay() {
        let words = "hf_trainer_eval_accumulation.py --max-tokens 512 --tokenizer gpt2 --pad_token x --token-file a \
                     --use-auth-token --sort_key=é https://host/a@b";
        assert_eq!(masked(&words.split(' ').collect::<Vec<_>>()), words);
    }

    #[test]
    fn source_loses_only_quoted_secrets() {
        assert_eq!(in_source(r#"os.environ["HF_TOKEN"] = "abc"  # é"#), r#"os.environ["HF_TOKEN"] = "***"  # é"#);
        for line in ["token = next(stream)", "if token == 'a':", "rows.sort(key=len)", "key = 'loss'"] {
            assert_eq!(in_source(line), line);
        }
    }
}
