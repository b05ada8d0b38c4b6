#![allow(clippy::unwrap_used, clippy::panic)]

mod commands;
mod docs;
mod errors;
mod formats;
mod processes;

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_tenter");

struct Project(tempfile::TempDir);

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Project {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn new(declaration: &str) -> Self {
        let project = Self::empty();
        project.write("tenter.toml", declaration);
        project.ok(&["init"]);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(self.0.path()).env_remove("TENTER_TOKEN");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn feed(&self, arguments: &[&str], input: &str) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        // A command that refuses early closes its input.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        self.feed(arguments, "")
    }

    fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "{arguments:?}: {ran:?}");
        ran.stdout
    }

    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["--format", "json"], arguments].concat())).unwrap()
    }

    /// Gives the new version.
    fn publish(&self, id: &str, text: &str, options: &[&str]) -> String {
        let ran = self.feed(&[&["publish", id, "-", "--format", "json"], options].concat(), text);
        assert_eq!(ran.code, 0, "{ran:?}");
        serde_json::from_str::<Value>(&ran.stdout).unwrap()["output_version"].to_string()
    }

    /// Every file and folder in the store, with its bytes.
    fn stored(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        fn walk(path: &Path, found: &mut BTreeMap<PathBuf, Option<Vec<u8>>>) {
            found.insert(path.to_owned(), fs::read(path).ok());
            fs::read_dir(path)
                .into_iter()
                .flatten()
                .for_each(|entry| walk(&entry.unwrap().path(), found));
        }
        let mut found = BTreeMap::new();
        walk(&self.path(".tenter/store"), &mut found);
        found
    }
}

/// Replaces what differs from run to run: versions, recent times, ages and receipts.
fn steady(text: &str) -> String {
    let word = |word: &str| {
        let bare = word.trim_end_matches([',', ')', ' ', '\n']);
        let replacement = match bare.as_bytes() {
            [b't', b'1', b'.', ..] => "t1.…",
            [b'2', b'0', b'2'..=b'9', b'1'..=b'9', b'-', .., b'Z'] => "<time>",
            [b'(', b'0'..=b'9', .., b's' | b'm' | b'd' | b'h'] => "(<age>",
            digits if digits.len() == 13 && digits.iter().all(u8::is_ascii_digit) => "<version>",
            _ => bare,
        };
        format!("{replacement}{}", &word[bare.len()..])
    };
    text.split_inclusive([' ', '\n']).map(word).collect()
}
