//! The one kind of offer that a gateway takes, and its answer. Candidates in an offer are never read, so an offer
//! cannot make the gateway send anywhere.

use std::fmt::Write;
use std::net::SocketAddr;

use str0m::IceCreds;
use str0m::config::Fingerprint;

const DATA_SECTION: &str = "UDP/DTLS/SCTP webrtc-datachannel";
const MAX_VALUE_BYTES: usize = 256;

#[derive(Debug)]
pub struct Offer {
    mid: String,
    pub credentials: IceCreds,
    pub fingerprint: Fingerprint,
}

impl Offer {
    /// An error is for the sender to read.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let lines: Vec<&str> = text.lines().map(str::trim).collect();
        let is_heading = |line: &&str| line.starts_with("m=");
        let is_data = |line: &&str| line.starts_with("m=application ") && line.ends_with(DATA_SECTION);
        let start = lines.iter().position(is_data).ok_or("the offer has no data-channel section")?;
        if lines.iter().copied().filter(is_heading).count() > 1 {
            return Err("the offer must have no section but the data channel's");
        }
        // The section's attributes override the session's.
        let attribute = |prefix: &str| {
            let mut values =
                lines[start..].iter().chain(&lines[..start]).filter_map(|it| it.strip_prefix(prefix));
            values.next().filter(|value| is_token(value)).map(str::to_owned)
        };

        let credentials = attribute("a=ice-ufrag:").zip(attribute("a=ice-pwd:"));
        let (ufrag, pass) = credentials.ok_or("the offer has no ICE credentials")?;
        let digest = attribute("a=fingerprint:sha-256 ").or_else(|| attribute("a=fingerprint:SHA-256 "));
        let digest = digest.and_then(|text| hex::decode(text.replace(':', "")).ok());
        let bytes = digest.filter(|bytes| bytes.len() == 32).ok_or("the offer has no sha-256 fingerprint")?;
        if attribute("a=setup:").as_deref() == Some("passive") {
            return Err("the offer must not have a=setup:passive, as the gateway is the passive end");
        }
        Ok(Self {
            mid: attribute("a=mid:").unwrap_or_else(|| "0".into()),
            credentials: IceCreds { ufrag, pass },
            fingerprint: Fingerprint { hash_func: "sha-256".into(), bytes },
        })
    }

    /// `addresses` are in order of preference.
    pub fn answer(&self, own: &IceCreds, fingerprint: &Fingerprint, addresses: &[SocketAddr]) -> String {
        let (mid, IceCreds { ufrag, pass }) = (&self.mid, own);
        let mut answer = format!(
            "v=0\r\no=- 0 0 IN IP4 0.0.0.0\r\ns=-\r\nt=0 0\r\na=group:BUNDLE {mid}\r\na=ice-lite\r\n\
             m=application 9 {DATA_SECTION}\r\nc=IN IP4 0.0.0.0\r\na=mid:{mid}\r\n\
             a=ice-ufrag:{ufrag}\r\na=ice-pwd:{pass}\r\na=fingerprint:{fingerprint}\r\na=setup:passive\r\n\
             a=sctp-port:5000\r\na=max-message-size:1048576\r\n"
        );
        for (address, number) in addresses.iter().zip(1_u32..) {
            // RFC 8445, 5.1.2.1, for a host candidate of component 1.
            let priority = (126 << 24) | ((65_536 - number) << 8) | 255;
            let (ip, port) = (address.ip(), address.port());
            write!(answer, "a=candidate:{number} 1 udp {priority} {ip} {port} typ host\r\n")
                .expect("a string takes any text");
        }
        answer + "a=end-of-candidates\r\n"
    }
}

fn is_token(value: &str) -> bool {
    (1..=MAX_VALUE_BYTES).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_graphic())
}
