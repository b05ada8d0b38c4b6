//! `cargo xtask test`: every check, cheapest first, with the time that each took.

use std::{path::Path, time::Instant};

use crate::{
    Outcome, gates,
    python::Python,
    servers,
    shell::{self, build, cargo},
};

type Stage = (&'static str, fn(&Path) -> Outcome);

const STAGES: [Stage; 6] = [
    ("format", |_| shell::run(cargo().args(["fmt", "--all", "--check"]))),
    ("gates", gates::run),
    ("python-lint", lint_python),
    ("clippy", |_| {
        shell::run(cargo().args([
            "clippy",
            "--workspace",
            "--all-targets",
            "--locked",
            "--",
            "-D",
            "warnings",
        ]))
    }),
    ("rust", |_| shell::run(cargo().args(["test", "--workspace", "--locked", "--no-fail-fast"]))),
    ("python", test_python),
];

fn test_python(_: &Path) -> Outcome {
    let mut pytest = Python::install()?.module_using("pytest", &build(false)?)?;
    shell::run(pytest.envs(servers::install()?.map(|programs| ("TENTER_TEST_SERVERS", programs))))
}

fn lint_python(_: &Path) -> Outcome {
    let python = Python::install()?;
    shell::run(python.module("ruff").arg("check"))?;
    shell::run(python.module("ruff").args(["format", "--check"]))?;
    shell::run(&mut python.module("mypy"))
}

pub(crate) fn run(root: &Path, chosen: &[String]) -> Outcome {
    let names = STAGES.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(format!("no stage is named {unknown}; there are {}", names.join(", ")).into());
    }
    let (mut summary, mut failed) = (String::new(), Vec::new());
    for (name, stage) in STAGES {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            println!("\n== {name}");
            let started = Instant::now();
            let outcome = stage(root).inspect_err(|error| eprintln!("{error}"));
            let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
            summary += &format!("{name:12} {:7.1} s  {verdict}\n", started.elapsed().as_secs_f64());
            failed.extend(outcome.is_err().then_some(name));
        }
    }
    println!("\n{summary}");
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}
