//! Connection URLs, read as libpq reads them. No message here quotes any part that could be a password.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use super::tls::{Roots, TlsSettings};

const ENVIRONMENT: [(&str, &str); 9] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

const DEFAULTS: [(&str, &str); 3] =
    [("host", "localhost"), ("application_name", "nebula-mesh"), ("connect_timeout", "5")];

/// libpq options that change nothing here.
const IGNORED: [&str; 5] =
    ["client_encoding", "fallback_application_name", "gssencmode", "sslcompression", "sslsni"];

const ESCAPE_HINT: &str = "write @ / ? and % in a password as %40 %2F %3F and %25";

pub struct Settings {
    pub config: Config,
    pub tls: TlsSettings,
    /// Hosts, ports and database.
    pub name: String,
}

type Options = BTreeMap<String, String>;

impl Settings {
    pub fn parse(url: &str, environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        Self::from_options(split(url)?, environment)
    }

    fn from_options(mut options: Options, environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        options.retain(|key, value| !value.is_empty() && !IGNORED.contains(&key.as_str()));
        let inherited = ENVIRONMENT.into_iter().filter_map(|(key, name)| Some((key, environment(name)?)));
        for (key, value) in inherited.chain(DEFAULTS.map(|(key, value)| (key, value.to_owned()))) {
            options.entry(key.to_owned()).or_insert(value);
        }
        if let Some(count) = options.remove("keepalives_count") {
            options.insert("keepalives_retries".to_owned(), count);
        }
        if let Some(wanted) = options.get_mut("target_session_attrs").filter(|wanted| *wanted == "primary") {
            "read-write".clone_into(wanted);
        }
        let tls = take_tls(&mut options, environment("HOME"))?;

        let get = |key| options.get(key).map(String::as_str);
        let database = get("dbname").or(get("user")).unwrap_or_default();
        let name = format!("{}:{}/{database}", options["host"], get("port").unwrap_or("5432"));
        let quote = |(key, value): (&String, &String)| {
            format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
        };
        let config = options.iter().map(quote).collect::<String>().parse::<Config>();
        let config = config.context("the database URL has an option that is not supported")?;
        Ok(Self { config, tls, name })
    }
}

/// Takes the options that the driver does not know, and leaves it an `sslmode` that it does.
fn take_tls(options: &mut Options, home: Option<String>) -> Result<TlsSettings> {
    let in_home = |name: &str| {
        Some(PathBuf::from(home.as_ref()?).join(".postgresql").join(name)).filter(|it| it.exists())
    };
    let mut file =
        |key: &str, default: &str| options.remove(key).map(PathBuf::from).or_else(|| in_home(default));
    let roots = file("sslrootcert", "root.crt")
        .map(|path| if path.as_os_str() == "system" { Roots::System } else { Roots::File(path) });
    let identity = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key")) {
        (Some(certificate), key) => Some((certificate, key.context("sslcert needs sslkey")?)),
        (None, _) => None,
    };
    let implied = match options.remove("ssl") {
        _ if roots == Some(Roots::System) => "verify-full",
        Some(flag) if flag == "true" => "require",
        _ => "prefer",
    };
    let mode = options.remove("sslmode").unwrap_or_else(|| implied.to_owned());
    ensure!(
        roots != Some(Roots::System) || mode == "verify-full",
        "sslrootcert=system needs sslmode=verify-full"
    );
    let (driver_mode, roots) = match mode.as_str() {
        "disable" => ("disable", None),
        "allow" | "prefer" => ("prefer", None),
        "require" => ("require", roots),
        "verify-ca" | "verify-full" => {
            let missing = || format!("sslmode={mode} needs sslrootcert: the CA's PEM file, or `system`");
            ("require", Some(roots.with_context(missing)?))
        }
        _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
    };
    options.insert("sslmode".to_owned(), driver_mode.to_owned());
    Ok(TlsSettings { roots, check_name: mode == "verify-full", identity })
}

/// `postgres://[user[:password]@][host[:port][,...]][/database][?key=value[&...]]`
fn split(url: &str) -> Result<Options> {
    let (_, rest) = url.split_once("://").context("the database URL has no scheme")?;
    let (credentials, rest) =
        rest.split_once('@').filter(|(before, _)| !before.contains('/')).unwrap_or(("", rest));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, database) = location.split_once('/').unwrap_or((location, ""));
    // Otherwise the end of a password would be taken for the host, and shown in messages.
    let is_stray =
        |pair: &str| pair.contains('@') && !pair.starts_with("user=") && !pair.starts_with("password=");
    ensure!(
        !location.contains('@') && !query.split('&').any(is_stray),
        "the database URL has a stray @; {ESCAPE_HINT}"
    );

    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for address in addresses.split(',') {
        let (host, port) =
            address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
        ensure!(
            port.is_empty() || port.parse::<u16>().is_ok(),
            "the database URL's port is not a number; {ESCAPE_HINT}"
        );
        hosts.push(host.trim_start_matches('[').trim_end_matches(']'));
        ports.push(port);
    }
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let is_name =
            |key: &str| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let pair = pair.split_once('=').filter(|(key, _)| is_name(key));
        pairs.push(
            pair.with_context(|| format!("the database URL's options are not name=value; {ESCAPE_HINT}"))?,
        );
    }
    let decode = |(key, value): (&str, &str)| {
        let value = percent_decode_str(value).decode_utf8().ok();
        Ok((
            key.to_owned(),
            value.with_context(|| format!("the database URL's {key} is not UTF-8"))?.into_owned(),
        ))
    };
    pairs.into_iter().map(decode).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokio_postgres::config::{Host, SslMode};

    use super::*;

    fn parse(url: &str) -> Result<Settings> {
        Settings::parse(url, |_| None)
    }

    fn error(url: &str) -> String {
        format!("{:#}", parse(url).err().unwrap())
    }

    #[test]
    fn every_part_is_decoded() {
        let settings =
            parse("postgresql://a%20b:p%40ss'%5C@[::1]:6432,db/my%2Fgame?keepalives_count=3").unwrap();
        let config = &settings.config;
        assert_eq!((config.get_user(), config.get_password()), (Some("a b"), Some(&b"p@ss'\\"[..])));
        assert_eq!(config.get_hosts(), [Host::Tcp("::1".into()), Host::Tcp("db".into())]);
        assert_eq!(config.get_ports(), [6432, 5432]);
        assert_eq!((config.get_dbname(), config.get_keepalives_retries()), (Some("my/game"), Some(3)));

        let settings = parse("postgres:///game?host=/run/postgresql&user=me@cloud").unwrap();
        assert_eq!(settings.config.get_hosts(), [Host::Unix("/run/postgresql".into())]);
        assert_eq!(settings.config.get_user(), Some("me@cloud"));
    }

    #[test]
    fn the_environment_fills_in_what_the_url_leaves_out() {
        let environment =
            |name: &str| matches!(name, "PGPASSWORD" | "PGUSER").then(|| "inherited".to_owned());
        let config = Settings::parse("postgres://me@db/game", environment).unwrap().config;
        assert_eq!((config.get_user(), config.get_password()), (Some("me"), Some(&b"inherited"[..])));
    }

    #[test]
    fn ssl_modes_mean_what_they_do_to_libpq() {
        let tls = |query| {
            let Settings { config, tls, .. } = parse(&format!("postgres://db/game?{query}")).unwrap();
            (config.get_ssl_mode(), tls.roots, tls.check_name)
        };
        let file = || Some(Roots::File("ca.pem".into()));
        assert_eq!(tls(""), (SslMode::Prefer, None, false));
        assert_eq!(tls("sslmode=require"), (SslMode::Require, None, false));
        assert_eq!(tls("sslmode=require&sslrootcert=ca.pem"), (SslMode::Require, file(), false));
        assert_eq!(tls("sslmode=verify-full&sslrootcert=ca.pem"), (SslMode::Require, file(), true));
        assert_eq!(tls("sslrootcert=system"), (SslMode::Require, Some(Roots::System), true));
        assert!(error("postgres://db/game?sslmode=verify-ca").contains("needs sslrootcert"));
        assert!(error("postgres://db/game?sslmode=verify").contains("sslmode must be"));
        assert!(error("postgres://db/game?sslmdoe=require").contains("sslmdoe"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_password_that_was_not_escaped_is_never_shown(head in "[@/?&=%:,' a1]{0,4}", tail in "[@/?&=%:,' a1]{0,4}") {
            let url = format!("postgres://me:{head}Hunter2{tail}@db:5432/game");
            let shown = parse(&url).map_or_else(|error| format!("{error:#}"), |settings| settings.name);
            prop_assert!(!shown.contains("Hunter2"), "{url} gave {shown}");
        }
    }
}
