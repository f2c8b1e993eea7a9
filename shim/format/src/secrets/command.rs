//! A command line without its secrets.
//!
//! A reader needs the program, the flags, and plain values such as numbers, paths and the names of models. Every other
//! value is hidden. A password can be a plain word too, and there only the flag's name tells.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Language, MASK, looks_random, mask_source};

/// The words that make a name's value secret, and the endings of such words, as in `dbpass` and `accessToken`.
const SECRET_WORDS: [&str; 5] = ["pw", "pat", "auth", "sig", "dsn"];
const SECRET_ENDINGS: [&str; 13] = [
    "password",
    "passwd",
    "pwd",
    "pass",
    "passphrase",
    "secret",
    "token",
    "key",
    "cred",
    "credential",
    "authorization",
    "signature",
    "cookie",
];
/// Beside `key` or `token`, these name a count, or a part of a data set or a vocabulary.
const PLAIN_KINDS: [&str; 17] = [
    "max", "min", "num", "n", "per", "sort", "label", "text", "input", "target", "metric", "pad", "eos", "bos", "unk",
    "sep", "mask",
];
/// A name that ends in one of these says where a secret is.
const PLACES: [&str; 4] = ["file", "path", "dir", "py"];
/// How many values one flag is taken to have, as in `--auth USER PASSWORD`.
const MOST_VALUES: usize = 4;
/// In an address of any other scheme, the path itself may be the secret, as a webhook's is.
const STORAGE_SCHEMES: [&str; 6] = ["file", "s3", "gs", "az", "hdfs", "hf"];

/// The words of a command. They are masked as it is made or read, so no file and no output can have the secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct CommandLine(Vec<String>);

impl CommandLine {
    pub fn words(&self) -> &[String] {
        &self.0
    }
}

impl From<Vec<String>> for CommandLine {
    fn from(words: Vec<String>) -> Self {
        Self((0..words.len()).map(|at| mask_word(&words[at], &words[..at])).collect())
    }
}

/// As a shell would take it.
impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|word| shell_word(word))).join(" "))
    }
}

/// A word in quotes, where a shell needs them. `shlex` would also quote each mask and each `name=value`.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@%+*".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn mask_word(word: &str, before: &[String]) -> String {
    let previous = before.last().map_or("", String::as_str);
    match interpreter(before) {
        Some(name) if name.starts_with("python") => return mask_source(word, Language::Python),
        Some("sh" | "bash" | "dash" | "zsh") => return mask_script(word),
        _ => {}
    }
    let is_file = word.contains(['.', '/']);
    let is_hidden = match previous {
        _ if introduces_secret(previous) => !word.starts_with("--"),
        _ if word.starts_with('-') => false,
        "-p" => !is_port(word) && !word.contains('/'),
        "--" | "-m" => false,
        // Any other flag of one letter does not say what its value is. A number or a file is no secret.
        _ if previous.len() == 2 && previous.starts_with('-') => word.contains(char::is_alphabetic) && !is_file,
        _ => {
            let flag = before.iter().rev().take(MOST_VALUES).find(|word| word.starts_with('-'));
            flag.is_some_and(|flag| introduces_secret(flag)) && !is_file && !word.contains('=') && !is_operator(word)
        }
    };
    match word {
        _ if is_hidden => MASK.into(),
        // Database clients take their password like this.
        _ if word.starts_with("-p") && word.len() > "-print".len() => format!("-p{MASK}"),
        _ => mask_value(word),
    }
}

fn is_port(text: &str) -> bool {
    text.len() <= 5 && text.chars().all(|c| c.is_ascii_digit())
}

/// The program whose code comes next, as after `bash -lc` or `python -u -c`.
fn interpreter(before: &[String]) -> Option<&str> {
    before.last().filter(|flag| flag.len() <= 6 && flag.starts_with('-') && flag.ends_with('c'))?;
    before.iter().rev().find(|word| !word.starts_with('-'))?.rsplit('/').next()
}

fn mask_script(script: &str) -> String {
    let Some(words) = shlex::split(script) else { return MASK.into() };
    let quoted = |word: &String| if is_operator(word) { word.clone() } else { shell_word(word) };
    Vec::from_iter(CommandLine::from(words).0.iter().map(quoted)).join(" ")
}

fn is_operator(word: &str) -> bool {
    ["&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"].contains(&word)
}

fn mask_value(value: &str) -> String {
    // Settings nest, as in `--set=db.password=abc`.
    let (mut shown, mut rest) = (String::new(), value);
    while let Some((name, value)) = rest.split_once('=').filter(|(name, _)| is_plain(name)) {
        shown += &rest[..=name.len()];
        rest = if is_secret_name(name) { MASK } else { value };
    }
    let plain = |text: &str| if is_plain(text) { text.to_owned() } else { MASK.to_owned() };
    shown
        + &match rest.split_once(':').filter(|(name, _)| is_plain(name)) {
            Some((scheme, address)) if address.starts_with("//") => mask_address(scheme, &address[2..]),
            Some((name, port)) if port.is_empty() || is_port(port) && !is_secret_name(name) => rest.to_owned(),
            // A header, or a user and a password.
            Some((name, _)) => format!("{name}:{MASK}"),
            None if is_operator(rest) => rest.to_owned(),
            None if rest.starts_with(['/', '.', '~']) => Vec::from_iter(rest.split('/').map(plain)).join("/"),
            None => plain(rest),
        }
}

fn mask_address(scheme: &str, address: &str) -> String {
    // A password may have any character, so all up to the last `@` goes. If that was in the path, the rest is no host.
    let (user, address) = match address.rsplit_once('@') {
        Some((user, _)) if user.contains(['/', '?', '#']) => return format!("{scheme}://{MASK}"),
        Some((_, address)) => (format!("{MASK}@"), address),
        None => (String::new(), address),
    };
    let (host, path) = address.split_at(address.find(['/', '?', '#']).unwrap_or(address.len()));
    let is_shown = path.len() <= 1 || STORAGE_SCHEMES.contains(&scheme) && is_plain(path);
    let path = if is_shown { path.to_owned() } else { format!("/{MASK}") };
    format!("{scheme}://{user}{}{path}", if host.contains('=') { MASK.into() } else { mask_value(host) })
}

fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "_-./,+~*[]".contains(c)) && !looks_random(text)
}

/// Whether the next word is secret, as after `--password`, `db.password` or `Authorization:`.
fn introduces_secret(word: &str) -> bool {
    let is_switch = word.starts_with("--no-") || word.starts_with("--no_");
    !is_switch && !word.contains(['=', '/', ' ']) && is_secret_name(word.trim_end_matches(':'))
        || ["Bearer", "Basic"].contains(&word)
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = || name.split(['_', '-', '.']).map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    let is_plain_kind = words().any(|word| PLAIN_KINDS.contains(&word));
    let is_secret = |word: &str| {
        (SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)))
            && !(is_plain_kind && ["key", "token"].contains(&word))
    };
    words().any(|word| is_secret(word) || word.strip_suffix('s').is_some_and(is_secret))
        && words().next_back().is_none_or(|last| !PLACES.contains(&last))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A command is masked again when it is read, which must change nothing.
    fn masked(command: &str) -> String {
        let once = CommandLine::from(shlex::split(command).unwrap());
        assert_eq!(CommandLine::from(once.0.clone()), once);
        once.0.join(" ")
    }

    #[test]
    fn secrets_are_hidden_whatever_their_flag_is_called() {
        let cases = [
            ("--api-key abc --lr 3", "--api-key *** --lr 3"),
            ("'--set=db.password=a b&c'", "--set=db.password=***"),
            (
                "--api-keys a b --dbPass2 c --token_value d t.py",
                "--api-keys *** *** --dbPass2 *** --token_value *** t.py",
            ),
            ("-pswordfish -p Summer.24 -p 8080 --opts db.password a", "-p*** -p *** -p 8080 --opts db.password ***"),
            ("env WANDB_API_KEY=abc python", "env WANDB_API_KEY=*** python"),
            ("--wandb 0123456789abcdef0123 --door 'open sesame' --x=p@ss!", "--wandb *** --door *** --x=***"),
            ("-p swordfish -u me:swordfish --user me:swordfish", "-p *** -u *** --user me:***"),
            ("--data postgres://me:p@ss@db:5432/x", "--data postgres://***@db:5432/***"),
            ("--data postgres://me:p/ss@db/x", "--data postgres://***"),
            ("--notify=https://hooks.example.com/services/abc", "--notify=https://hooks.example.com/***"),
            ("s3://bucket/x?sig=abc https://host?code=abc", "s3://bucket/*** https://host/***"),
            ("--header 'Authorization: token abc'", "--header Authorization:***"),
            ("Authorization: Bearer abc", "Authorization: *** ***"),
            (r#"'{"door": "abc"}'"#, "***"),
            (
                r#"bash -lc "HF_TOKEN=abc python t.py --door 'x y' && ls""#,
                "bash -lc HF_TOKEN=*** python t.py --door *** && ls",
            ),
            (r#"python3 -u -c "login('swordfish')""#, "python3 -u -c login('***')"),
            ("python3 train.py -c 'open sesame'", "python3 train.py -c ***"),
        ];
        for (command, expected) in cases {
            assert_eq!(masked(command), expected);
        }
    }

    #[test]
    fn ordinary_arguments_stay() {
        let command = "/usr/bin/python3.11 -u hf_trainer_eval_accumulation.py --max-tokens 512 --pad_token x --token-file a -n 4 \
            --model meta-llama/Llama-3.1-8B-Instruct --use-auth-token --sort_key=é optim.lr=3e-4 --device cuda:0 \
            --gpus 0,1 --data s3://bucket/imagenet/train --rdzv-endpoint=node0:29500 -m vllm.server";
        assert_eq!(masked(command), command);
    }
}
