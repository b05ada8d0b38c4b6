//! The real servers that tests run against. The tests themselves start and stop them.

use std::{fs, path::PathBuf, process::Command};

use crate::{
    Outcome,
    shell::{cache, output, run},
};

const PACKAGES: [&str; 2] = ["postgresql=18.6", "minio-server=2025.01.20.14.49.07"];

/// The folder of their programs. With no micromamba there is none, and tests look on the `PATH`.
pub(crate) fn install() -> Outcome<Option<PathBuf>> {
    // Postgres will not run as root, and no other user can enter root's home.
    let is_root = output(Command::new("id").arg("-u"))?.trim() == "0";
    let home = if is_root { PathBuf::from("/var/cache/tenter") } else { cache()? }.join("servers");
    let (stamp, wanted) = (home.join("packages.txt"), PACKAGES.join("\n"));
    if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        if Command::new("micromamba").arg("--version").output().is_err() {
            println!(
                "micromamba is absent, so the tests need `initdb`, `postgres`, `psql` and `minio` on the PATH"
            );
            return Ok(None);
        }
        let _ = fs::remove_dir_all(&home);
        let options = [
            "create",
            "--quiet",
            "--yes",
            "--override-channels",
            "--channel=conda-forge",
            "--prefix",
        ];
        run(Command::new("micromamba").args(options).arg(&home).args(PACKAGES))?;
        fs::write(stamp, wanted)?;
    }
    Ok(Some(home.join("bin")))
}
