//! `cargo xtask`: the project's own tasks.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod gates;
mod shell;

use std::process::ExitCode;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: cargo xtask gates";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome =
        shell::enter_workspace().and_then(|root| match arguments.first().map(String::as_str) {
            Some("gates") => gates::run(&root),
            _ => Err(USAGE.into()),
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
