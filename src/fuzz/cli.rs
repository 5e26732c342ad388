//! The command line. The arguments are parsed, and no command is run.

use std::sync::LazyLock;

use clap::{Command, CommandFactory, FromArgMatches};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    actions::{param_value, split_param},
    cli::Cli,
    operator::OperatorConfig,
};

/// One argument on each line. Each is also read as a param, where one whose default is text must arrive unchanged.
pub fn arguments(bytes: &[u8]) -> bool {
    static COMMAND: LazyLock<Mutex<Command>> = LazyLock::new(|| Mutex::new(Cli::command()));
    let text = String::from_utf8_lossy(bytes);
    let spec = json!({"params": {"s": "", "n": 1, "l": []}, "paramsSchema": {"properties": {"t": {"type": "number"}}}});
    for argument in text.lines() {
        let Ok((name, given)) = split_param(argument) else { continue };
        let value = param_value(name, given, [&json!({}), &spec]).ok();
        assert!(argument.strip_prefix("s=").is_none_or(|typed| value == Some(typed.into())));
    }

    let matches = COMMAND.lock().try_get_matches_from_mut(["redrive"].into_iter().chain(text.lines()));
    let Ok(matches) = matches else { return false };
    if let Some(flags) = matches.subcommand_matches("operator") {
        let config = OperatorConfig::from_arg_matches(flags).expect("the flags have been parsed");
        assert!(config.memory_budget >= 16 << 20);
        config.egress_guard();
    }
    true
}
