use tenter_core::{ErrorName, Result};
use url::{Origin, Url};

/// The schemes, hosts and ports that one use of the client may reach.
#[derive(Clone, Debug)]
pub struct Allowlist(Vec<Origin>);

impl Allowlist {
    /// Each of `others` is `host`, `host:port` or `scheme://host:port`. The scheme is that of `home`
    /// unless it is given.
    pub fn new(home: &Url, others: &[String]) -> Result<Self> {
        let origin = |host: &String| {
            let url = if host.contains("://") {
                host.clone()
            } else {
                format!("{}://{host}", home.scheme())
            };
            let url = Url::parse(&url)
                .ok()
                .filter(|url| url.path() == "/" && !host.contains(['*', '@', '?']));
            url.map(|url| url.origin()).ok_or_else(|| {
                ErrorName::DeclarationInvalid
                    .with("an entry of `hosts` is not a host")
                    .with_hint("write host, host:port or https://host:port")
            })
        };
        std::iter::once(Ok(home.origin()))
            .chain(others.iter().map(origin))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Only this origin is ever sent a secret.
    pub(crate) fn is_home(&self, url: &Url) -> bool {
        self.0[0] == url.origin()
    }

    pub(crate) fn check(&self, url: &Url) -> Result<()> {
        if matches!(url.scheme(), "http" | "https") && self.0.contains(&url.origin()) {
            return Ok(());
        }
        let origin = url.origin();
        let place = if origin.is_tuple() {
            origin.ascii_serialization()
        } else {
            format!("a {}: URL", url.scheme())
        };
        Err(ErrorName::HostUndeclared.with(format!("it leads to {place}, which is not declared")))
    }
}
