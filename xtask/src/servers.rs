//! The real servers that tests run against. The tests themselves start and stop them.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Outcome,
    shell::{cache, cargo, output, run},
};

const PACKAGES: [&str; 2] = ["postgresql=18.6", "minio-server=2025.01.20.14.49.07"];
const TANSU_VERSION: &str = "0.6.0";

/// Each server, with the program that shows it to be installed.
const PROGRAMS: [(&str, &str); 3] =
    [("Postgres", "initdb"), ("MinIO", "minio"), ("the Kafka broker", "tansu")];

pub(crate) struct Servers {
    /// Where their programs are, in the form of `PATH`.
    pub(crate) path: OsString,
    /// A line for each that is not installed.
    pub(crate) absent: Vec<String>,
}

/// Under `CI=true` a server that cannot be installed is a failure.
pub(crate) fn install() -> Outcome<Servers> {
    let installed = [from_conda_forge(), tansu()];
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders =
        Vec::from_iter(installed.iter().flatten().cloned().chain(env::split_paths(&inherited)));
    let mut absent = Vec::new();
    for (server, program) in PROGRAMS {
        if let Err(cause) = &installed[usize::from(program == "tansu")]
            && !folders.iter().any(|folder| folder.join(program).is_file())
        {
            absent.push(format!("the tests on {server} did not run: {cause}"));
        }
    }
    if !absent.is_empty() && env::var("CI").is_ok_and(|value| value == "true") {
        return Err(absent.join("\n").into());
    }
    Ok(Servers { path: env::join_paths(folders)?, absent })
}

/// Runs `install`, unless `home` was last made from the same `wanted`. Gives its programs' folder.
fn once(home: &Path, wanted: &str, install: impl FnOnce() -> Outcome) -> Outcome<PathBuf> {
    let stamp = home.join("packages.txt");
    if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        install()?;
        fs::write(stamp, wanted)?;
    }
    Ok(home.join("bin"))
}

fn from_conda_forge() -> Outcome<PathBuf> {
    // Postgres will not run as root, and no other user can enter root's home.
    let is_root = output(Command::new("id").arg("-u"))?.trim() == "0";
    let home = if is_root { PathBuf::from("/var/cache/tenter") } else { cache()? }.join("servers");
    once(&home, &PACKAGES.join("\n"), || {
        Command::new("micromamba")
            .arg("--version")
            .output()
            .map_err(|_| "micromamba, which installs it, is absent")?;
        let _ = fs::remove_dir_all(&home);
        let options = [
            "create",
            "--quiet",
            "--yes",
            "--override-channels",
            "--channel=conda-forge",
            "--prefix",
        ];
        run(Command::new("micromamba").args(options).arg(&home).args(PACKAGES))
    })
}

fn tansu() -> Outcome<PathBuf> {
    let home = cache()?.join("tansu");
    once(&home, TANSU_VERSION, || {
        let mut install = cargo();
        install.args([
            "install",
            "tansu",
            "--version",
            TANSU_VERSION,
            "--locked",
            "--debug",
            "--no-default-features",
        ]);
        // Its build is no use to ours, and is large.
        run(install
            .args(["--features=dynostore", "--root"])
            .arg(&home)
            .env_remove("CARGO_TARGET_DIR"))
    })
}
