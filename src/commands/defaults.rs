//! Parses the command line, with the environment and the settings file behind it.

use std::error::Error;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Command};
use memcreep_format::variables;

use crate::knowledge::leaks;
use crate::settings::{self, Settings};

const PREFIX: &str = "MEMCREEP_";
/// The variables that stand for no flag.
const OTHER_VARIABLES: &[&str] = &[
    variables::OUT,
    variables::SEED,
    variables::SHARED_MARKERS,
    leaks::FOLDER_VARIABLE,
    "MEMCREEP_LIB_DIR",
    "MEMCREEP_ENVS",
];

pub fn parse(cli: Command) -> Result<ArgMatches> {
    let known: Vec<_> = flags(&cli).filter_map(|flag| Some(flag.get_env()?.to_str()?.to_owned())).collect();
    // CI systems set a variable to nothing where a shell would unset it.
    let is_empty = |flag: &Arg| flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    let without_empty = |cli| each_flag(cli, |flag| if is_empty(&flag) { flag.env(None) } else { flag });
    let (declared, cli) = (cli.clone(), without_empty(cli));
    check_variables(&cli)?;
    let matches = cli.clone().get_matches();
    let chosen = matches.subcommand_name().and_then(|name| cli.find_subcommand(name));
    if !chosen.is_some_and(|command| command.get_arguments().filter_map(Arg::get_long).any(settings::is_key)) {
        return Ok(matches);
    }
    warn_of_unknown_variables(&known);
    let Some(file) = Settings::load(matches.get_one::<PathBuf>("config").map(PathBuf::as_path))? else {
        return Ok(matches);
    };
    for (key, values) in &file.values {
        let flag = flags(&cli).find(|flag| flag.get_long() == Some(key));
        for (flag, value) in flag.into_iter().flat_map(|flag| values.iter().map(move |value| (flag, value))) {
            validate(flag, value).map_err(|why| anyhow!("{}: {key}: {why}", file.path.display()))?;
        }
    }
    // A flag is a setting if it has a variable. Another command may have a plain flag of the same name.
    let with_default = |flag: Arg| match file
        .values
        .iter()
        .find(|(key, _)| flag.get_env().is_some() && flag.get_long() == Some(key))
    {
        Some((_, values)) if !values.is_empty() => flag.default_values(values.clone()),
        _ => flag,
    };
    Ok(without_empty(each_flag(declared, with_default)).get_matches())
}

fn flags(cli: &Command) -> impl Iterator<Item = &Arg> {
    cli.get_arguments().chain(cli.get_subcommands().flat_map(Command::get_arguments))
}

fn each_flag(cli: Command, change: impl Fn(Arg) -> Arg) -> Command {
    cli.mut_args(&change).mut_subcommands(|command| command.mut_args(&change))
}

/// Runs the flag's own parser on a value from elsewhere, so that the message can say where that was.
fn validate(flag: &Arg, value: &str) -> Result<(), String> {
    let alone = Arg::new("value").action(ArgAction::Set).value_parser(flag.get_value_parser().clone());
    let result = Command::new("").arg(alone).try_get_matches_from(["", "--", value]);
    result.map(drop).map_err(|error| match error.source() {
        Some(why) if why.to_string().contains(value) => why.to_string(),
        Some(why) => format!("{value:?}: {why}"),
        None => format!("{value:?} is not a valid value"),
    })
}

/// clap would blame the flag for a bad value in its variable.
fn check_variables(cli: &Command) -> Result<()> {
    let Err(error) = cli.clone().try_get_matches() else { return Ok(()) };
    for flag in flags(cli).filter(|_| error.kind() == clap::error::ErrorKind::ValueValidation) {
        if let Some((name, Ok(value))) = flag.get_env().map(|name| (name, std::env::var(name))) {
            validate(flag, &value).map_err(|why| anyhow!("{}: {why}", name.display()))?;
        }
    }
    Ok(())
}

/// Only a warning: the variable may be meant for another release.
fn warn_of_unknown_variables(of_flags: &[String]) {
    let known = || of_flags.iter().map(String::as_str).chain(OTHER_VARIABLES.iter().copied());
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name.starts_with(PREFIX) && known().all(|known| known != name)) {
        let hint = settings::nearest(&name, known()).map(|meant| format!(" Did you mean {meant}?"));
        super::complain(&anyhow!("{name} is not a setting, and is ignored.{}", hint.unwrap_or_default()));
    }
}
