//! What the sensors of an invented office write, and a list of indicators that it never meets.

use crate::words::{slug, word};
use fastrand::Rng;

const CLIENTS: u32 = 500;
const SERVERS: u64 = 20_000;
const START_US: u64 = 1_773_480_600_000_000;
const CONN_FIELDS: &str = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration \
    orig_bytes resp_bytes conn_state local_orig local_resp missed_bytes history orig_pkts \
    orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents";
const CONN_TYPES: &str = "time string addr port addr port enum string interval count count string \
    bool bool count string count count count count set[string]";

/// One client's visit to one server.
struct Visit {
    rng: Rng,
    time_us: u64,
    client: String,
    server: String,
    name: String,
}

/// 5,000 visits a second. A few servers have most of them.
fn visits(seed: u64) -> impl Iterator<Item = Visit> {
    let mut rng = Rng::with_seed(seed);
    (0..).map(move |number: u64| {
        let (client, server) = (rng.u32(..CLIENTS), (SERVERS as f64).powf(rng.f64()) as u64);
        Visit {
            time_us: START_US + 200 * number + rng.u64(..200),
            client: format!("10.0.{}.{}", client / 250, 1 + client % 250),
            server: format!("198.18.{}.{}", server / 250, 1 + server % 250),
            name: format!("{}.example", slug(&mut Rng::with_seed(server), 2..=3)),
            rng: rng.fork(),
        }
    })
}

fn conn_values(Visit { mut rng, time_us, client, server, .. }: Visit) -> String {
    let uid: String = (0..17).map(|_| rng.alphanumeric()).collect();
    let (sent, received) = (rng.u32(200..9000), rng.u32(500..900_000));
    let (up, down) = (6 + sent / 900, 5 + received / 1400);
    format!(
        "{}.{:06} C{uid} {client} {} {server} 443 tcp ssl {:.6} {sent} {received} SF T F 0 \
         ShADadFf {up} {} {down} {} -",
        time_us / 1_000_000,
        time_us % 1_000_000,
        rng.u16(32_768..),
        rng.f64() * 30.0,
        sent + 52 * up,
        received + 52 * down
    )
}

/// The lines of a `conn.log` of tab-separated values.
pub fn zeek_tsv(seed: u64) -> impl Iterator<Item = String> {
    let heading =
        ["#path conn".into(), format!("#fields {CONN_FIELDS}"), format!("#types {CONN_TYPES}")];
    let lines =
        heading.into_iter().chain(visits(seed).map(conn_values)).map(|it| it.replace(' ', "\t"));
    std::iter::once(r"#separator \x09".into()).chain(lines)
}

/// The same, as JSON.
pub fn zeek_json(seed: u64) -> impl Iterator<Item = String> {
    visits(seed).map(conn_values).map(|values| {
        let columns = CONN_FIELDS.split(' ').zip(CONN_TYPES.split(' ')).zip(values.split(' '));
        let members = columns.filter(|it| it.1 != "-").map(|((name, sort), value)| match sort {
            "string" | "addr" | "enum" => format!(r#""{name}":"{value}""#),
            "bool" => format!(r#""{name}":{}"#, value == "T"),
            _ => format!(r#""{name}":{value}"#),
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    })
}

/// Suricata's events: half are flows, a quarter DNS, and the rest TLS and HTTP, but for an alert in each
/// thousand.
pub fn eve(seed: u64) -> impl Iterator<Item = String> {
    visits(seed).map(|Visit { mut rng, time_us, client, server, name }| {
        let time = jiff::Timestamp::from_microsecond(time_us as i64).expect("it is in range");
        let time = format!("{time:.6}").replace('Z', "+0000");
        let (sort, to, port, transport, rest) = match rng.u16(..1000) {
            0 => ("alert", &*server, 443, "TCP", format!(
                r#""alert":{{"action":"allowed","gid":1,"signature_id":{},"rev":2,"signature":"TEST {}","category":"Misc activity","severity":2}}"#,
                rng.u32(9_000_000..9_000_050), slug(&mut rng, 3..=5))),
            1..500 => ("flow", &*server, 443, "TCP", format!(
                r#""app_proto":"tls","flow":{{"pkts_toserver":{},"pkts_toclient":{},"bytes_toserver":{},"bytes_toclient":{},"start":"{time}","end":"{time}","age":{},"state":"closed","reason":"timeout","alerted":false}},"tcp":{{"tcp_flags":"1b","tcp_flags_ts":"1b","tcp_flags_tc":"1b","syn":true,"fin":true,"psh":true,"ack":true,"state":"closed"}}"#,
                rng.u8(6..), rng.u16(5..), rng.u16(500..), rng.u32(900..900_000), rng.u8(..60))),
            500..750 => ("dns", "10.0.9.1", 53, "UDP", format!(
                r#""dns":{{"version":3,"type":"response","tx_id":1,"id":{},"flags":"8180","qr":true,"rd":true,"ra":true,"opcode":0,"rcode":"NOERROR","queries":[{{"rrname":"{name}","rrtype":"A"}}],"answers":[{{"rrname":"{name}","rrtype":"A","ttl":300,"rdata":"{server}"}}],"grouped":{{"A":["{server}"]}}}}"#,
                rng.u16(..))),
            750..950 => ("tls", &*server, 443, "TCP", format!(
                r#""tls":{{"sni":"{name}","version":"TLS 1.3","ja3":{{"hash":"{:032x}","string":"771,4865-4866-4867-49195-49199-49196-49200,0-23-65281-10-11-35-16-5-13-18-51-45-43-27,29-23-24,0"}},"client_alpns":["h2","http/1.1"]}}"#,
                Rng::with_seed(rng.u64(..8)).u128(..))),
            _ => ("http", &*server, 80, "TCP", format!(
                r#""tx_id":0,"http":{{"hostname":"{name}","url":"/{}","http_user_agent":"Mozilla/5.0 (X11; Linux x86_64)","http_content_type":"text/html","http_method":"GET","protocol":"HTTP/1.1","status":200,"length":{}}}"#,
                word(&mut rng), rng.u16(..))),
        };
        let community: String = (0..27).map(|_| rng.alphanumeric()).collect();
        format!(
            r#"{{"timestamp":"{time}","flow_id":{},"in_iface":"eth0","event_type":"{sort}","src_ip":"{client}","src_port":{},"dest_ip":"{to}","dest_port":{port},"ip_v":4,"proto":"{transport}","pkt_src":"wire/pcap","community_id":"1:{community}=",{rest}}}"#,
            rng.u64(..1 << 51),
            rng.u16(32_768..)
        )
    })
}

/// Indicators, all different: 40% domains, 20% each URLs and hashes, and the rest addresses, but for a
/// range in each hundred.
pub fn indicators(seed: u64) -> impl Iterator<Item = String> {
    let mut rng = Rng::with_seed(seed);
    (0..).map(move |number: u32| match number % 100 {
        0 => format!(
            "{}/{}",
            std::net::Ipv4Addr::from(0xF800_0000 + number / 100 * 1024),
            rng.u8(22..=28)
        ),
        1..20 => std::net::Ipv4Addr::from(0xF000_0000 + number).to_string(),
        20..40 => format!("hxxps://{}{number}[.]invalid/{}", word(&mut rng), slug(&mut rng, 1..=3)),
        40..60 => format!("{:032x}{:032x}", rng.u128(..), rng.u128(..)),
        _ => format!("{}{number}[.]invalid", slug(&mut rng, 1..=2)),
    })
}
