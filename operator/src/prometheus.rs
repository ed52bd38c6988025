//! Asks Prometheus for the workers' tick times.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use nebula_api::root_cause;
use reqwest::{Certificate, Url};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::resources::{PrometheusSource, SecretKey};
use crate::{Desired, Series};

/// `irate` looks at the last two scrapes, whatever their interval. It would go on answering for a target
/// that is down, so the second half keeps only those scraped lately. The matcher accepts series without a
/// namespace label.
pub const DEFAULT_QUERY: &str = r#"histogram_quantile(0.99, sum by (pod, instance, le) (irate(nebula_worker_tick_seconds_bucket{namespace=~"$namespace|"}[3m]))) and on (instance) (time() - timestamp(nebula_worker_tick_seconds_count{namespace=~"$namespace|"}) < 90)"#;

const POLL_EVERY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);
/// Credentials are read again this often, and after a failure.
const POLLS_PER_CLIENT: usize = 60;
const MAX_ANSWER_BYTES: usize = 8 << 20;

pub type Answer = Result<Vec<Series>, String>;

/// Reads the value that a [`SecretKey`] names.
pub type ReadSecret =
    std::sync::Arc<dyn Fn(SecretKey) -> BoxFuture<'static, Result<Vec<u8>, String>> + Send + Sync>;

/// Keeps one query running for each pool that has a Prometheus source.
pub struct Pollers {
    namespace: String,
    read_secret: ReadSecret,
    /// Dropping a set ends its task.
    running: BTreeMap<String, (PrometheusSource, JoinSet<()>)>,
    sender: mpsc::Sender<(String, Answer)>,
    answers: mpsc::Receiver<(String, Answer)>,
}

impl Pollers {
    pub fn new(namespace: &str, read_secret: ReadSecret) -> Self {
        let (sender, answers) = mpsc::channel(64);
        Self { namespace: namespace.into(), read_secret, running: BTreeMap::new(), sender, answers }
    }

    /// Starts and ends queries to match `desired`.
    pub fn follow(&mut self, desired: &Desired) {
        let source_of = |pool: &str| desired.pools.get(pool)?.spec.autoscaling.as_ref()?.prometheus.as_ref();
        self.running.retain(|pool, (source, _)| source_of(pool) == Some(source));
        for pool in desired.pools.keys() {
            let Some(source) = source_of(pool).filter(|_| !self.running.contains_key(pool)) else { continue };
            // Both are Kubernetes names, which need no escaping in a PromQL string.
            let query = source.query.as_deref().unwrap_or(DEFAULT_QUERY);
            let query = query.replace("$namespace", &self.namespace).replace("$pool", pool);
            let mut task = JoinSet::new();
            task.spawn(poll(
                pool.clone(),
                source.clone(),
                query,
                self.read_secret.clone(),
                self.sender.clone(),
            ));
            self.running.insert(pool.clone(), (source.clone(), task));
        }
    }

    /// A pool's name and its latest answer. Cancel safe.
    pub async fn next(&mut self) -> (String, Answer) {
        self.answers.recv().await.expect("`self` holds a sender")
    }
}

impl PrometheusSource {
    pub(crate) fn endpoint(&self) -> Result<Url, String> {
        let url = Url::parse(&format!("{}/api/v1/query", self.url.trim_end_matches('/'))).ok();
        url.filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        })
        .ok_or_else(|| "`url` must be an http:// or https:// URL without credentials".into())
    }
}

async fn poll(
    pool: String,
    source: PrometheusSource,
    query: String,
    read_secret: ReadSecret,
    answers: mpsc::Sender<(String, Answer)>,
) {
    let mut interval = tokio::time::interval(POLL_EVERY);
    interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let server = Server::connect(&source, &read_secret).await;
        for _ in 0..POLLS_PER_CLIENT {
            interval.tick().await;
            let answer = match &server {
                Ok(server) => server.ask(&query).await,
                Err(cause) => Err(cause.clone()),
            };
            let failed = answer.is_err();
            if answers.send((pool.clone(), answer)).await.is_err() {
                return;
            }
            if failed {
                tokio::time::sleep(POLL_EVERY).await;
                break;
            }
        }
    }
}

struct Server {
    http: reqwest::Client,
    endpoint: Url,
    token: Option<String>,
}

impl Server {
    async fn connect(source: &PrometheusSource, read_secret: &ReadSecret) -> Result<Self, String> {
        let endpoint = source.endpoint()?;
        let mut http =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if let Some(ca) = &source.ca {
            let certificates =
                Certificate::from_pem_bundle(&read_secret(ca.clone()).await?).unwrap_or_default();
            if certificates.is_empty() {
                return Err(format!("the key {} of the Secret {} holds no PEM certificate", ca.key, ca.name));
            }
            http = http.tls_certs_only(certificates);
        } else if endpoint.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        let token = match &source.bearer_token {
            Some(key) => Some(String::from_utf8_lossy(&read_secret(key.clone()).await?).trim().to_owned()),
            None => None,
        };
        Ok(Self { http: http.build().map_err(|error| root_cause(&error))?, endpoint, token })
    }

    async fn ask(&self, query: &str) -> Answer {
        let unreachable =
            |error: reqwest::Error| format!("cannot query {}: {}", self.endpoint, root_cause(&error));
        let mut request = self.http.get(self.endpoint.clone()).query(&[("query", query)]);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(
                    "the query's answer is over 8 MiB; make it give one series for each worker".into()
                );
            }
        }
        parse(&body).unwrap_or_else(|| {
            Err(format!("{} answered {}, not as Prometheus does", self.endpoint, response.status()))
        })
    }
}

/// `None` if the body is not from Prometheus.
fn parse(body: &[u8]) -> Option<Answer> {
    #[derive(Deserialize)]
    #[serde(tag = "status", rename_all = "lowercase")]
    enum Body {
        Success { data: serde_json::Value },
        Error { error: String },
    }
    #[derive(Deserialize)]
    struct Sample {
        metric: BTreeMap<String, String>,
        value: (f64, String),
    }

    let mut data = match serde_json::from_slice(body).ok()? {
        Body::Success { data } => data,
        Body::Error { error } => return Some(Err(format!("Prometheus refused the query: {error}"))),
    };
    if data.get("resultType")? != "vector" {
        return Some(Err("the query must give an instant vector, with one series for each worker".into()));
    }
    let samples: Vec<Sample> = serde_json::from_value(data.get_mut("result")?.take()).ok()?;
    let series = samples.into_iter().filter_map(|Sample { mut metric, value }| {
        // A histogram without ticks gives NaN, which is no data.
        let seconds = value.1.parse::<f64>().ok().filter(|seconds| (0.0..1e6).contains(seconds))?;
        let address = metric.get("instance").and_then(|instance| instance.parse::<SocketAddr>().ok());
        Some(Series {
            pod: metric.remove("pod"),
            address: address.map(|address| address.ip()),
            p99_ms: seconds * 1000.0,
        })
    });
    Some(Ok(series.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_keeps_only_usable_values() {
        let body = br#"{"status":"success","data":{"resultType":"vector","result":[
            {"metric":{"pod":"a","instance":"[fd00::7]:9100"},"value":[1.5,"0.0125"]},
            {"metric":{"pod":"b"},"value":[1.5,"NaN"]},
            {"metric":{"pod":"c"},"value":[1.5,"+Inf"]}]}}"#;
        let expected = Series { pod: Some("a".into()), address: "fd00::7".parse().ok(), p99_ms: 12.5 };
        assert_eq!(parse(body), Some(Ok(vec![expected])));
    }

    #[tokio::test]
    async fn a_query_travels_as_text_with_its_token() {
        use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let source = serde_json::json!({
            "url": format!("http://{}/prefix/", listener.local_addr().unwrap()),
            "query": "a{b=\"$namespace/$pool\"}&c#",
            "bearerToken": {"name": "reader", "key": "token"},
        });
        let mut desired = Desired::new(Default::default(), 1, 0);
        let pool = desired.pools.get_mut("default").unwrap();
        pool.spec.autoscaling = serde_json::from_value(serde_json::json!({"prometheus": source})).unwrap();
        let mut pollers =
            Pollers::new("game", std::sync::Arc::new(|_| Box::pin(async { Ok(b"t0ken\n".to_vec()) })));
        pollers.follow(&desired);

        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut request = String::new();
        while stream.read_line(&mut request).await.unwrap() > 2 {}
        assert!(
            request.starts_with("GET /prefix/api/v1/query?query=a%7Bb%3D%22game%2Fdefault%22%7D%26c%23 ")
        );
        assert!(request.contains("authorization: Bearer t0ken\r\n"));

        stream.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n").await.unwrap();
        assert!(pollers.next().await.1.unwrap_err().contains("401 Unauthorized"));
    }

    #[test]
    fn other_answers_are_told_apart() {
        let refusal = parse(br#"{"status":"error","errorType":"bad_data","error":"parse error"}"#);
        assert_eq!(refusal, Some(Err("Prometheus refused the query: parse error".into())));
        let scalar = parse(br#"{"status":"success","data":{"resultType":"scalar","result":[1,"2"]}}"#);
        assert!(scalar.unwrap().unwrap_err().contains("instant vector"));
        assert_eq!(parse(br#"{"status":"success","data":7}"#), None);
        assert_eq!(parse(b"<html>"), None);
    }
}
