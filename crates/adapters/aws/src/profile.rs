//! The chosen profile of `~/.aws/credentials` and `~/.aws/config`.

use std::{collections::HashMap, env, fs, path::PathBuf};

use crate::variable;

pub(crate) struct Profile {
    pub(crate) name: String,
    values: HashMap<String, String>,
}

impl Profile {
    pub(crate) fn read() -> Self {
        let name = variable(&["AWS_PROFILE"]).unwrap_or_else(|| "default".to_owned());
        let mut values = HashMap::new();
        for (chooser, file) in
            [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        {
            let path = variable(&[chooser])
                .map(PathBuf::from)
                .or_else(|| Some(env::home_dir()?.join(".aws").join(file)));
            let (text, mut is_ours) =
                (path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default(), false);
            for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
                if let Some((section, _)) =
                    line.strip_prefix('[').and_then(|rest| rest.split_once(']'))
                {
                    is_ours = section.strip_prefix("profile ").unwrap_or(section).trim() == name;
                } else if let Some((key, value)) = line.split_once('=').filter(|_| is_ours) {
                    values.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
                }
            }
        }
        Self { name, values }
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.values.get(key).filter(|value| !value.is_empty()).cloned()
    }
}
