//! Decides who may see the page, and which page they get.

use anyhow::Result;
use maud::Markup;
use tiny_http::{Header, Method, Request, Response};

use super::layout::{self, Page};
use super::{job_list, job_page};
use crate::Runner;

const TEXT: &str = "text/plain; charset=utf-8";
const HEADERS: [(&str, &str); 4] = [
    (
        "Content-Security-Policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    // The address holds the token.
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
];

pub struct Site {
    runner: Runner,
    /// Other users of the machine can reach loopback too. Every path starts with this secret.
    token: String,
}

/// A status, a content type and a body.
type Reply = (u16, &'static str, String);

impl Site {
    pub fn new(runner: Runner) -> Result<Site> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
        Ok(Site { runner, token: format!("{:032x}", u128::from_le_bytes(random)) })
    }

    /// The path of the job list.
    pub fn root(&self) -> String {
        format!("/{}/", self.token)
    }

    pub fn source(&self) -> String {
        match self.runner.is_embedded() {
            true => "the jobs in the task directory".to_owned(),
            false => format!("the jobs of {}", self.runner),
        }
    }

    pub fn answer(&self, request: Request) {
        let (status, content_type, body) = self.reply(&request);
        let mut response = Response::from_data(body).with_status_code(status);
        for (name, value) in HEADERS.into_iter().chain([("Content-Type", content_type)]) {
            response.add_header(Header::from_bytes(name, value).expect("the headers are ASCII"));
        }
        // The browser may have moved on.
        let _ = request.respond(response);
    }

    fn reply(&self, request: &Request) -> Reply {
        let address = request.url().trim_start_matches('/');
        let (token, address) = address.split_once('/').unwrap_or_default();
        // Hashes compare in constant time.
        if !names_loopback(request) || blake3::hash(token.as_bytes()) != blake3::hash(self.token.as_bytes()) {
            return (403, TEXT, "Open the whole link that `user-app ui` printed.\n".to_owned());
        }
        if !matches!(request.method(), Method::Get | Method::Head) {
            return (405, TEXT, "The page is read-only.\n".to_owned());
        }
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let page = match (path, path.strip_prefix("job-").and_then(|id| id.parse().ok())) {
            ("page.css", _) => return (200, "text/css; charset=utf-8", include_str!("page.css").to_owned()),
            ("page.js", _) => {
                return (200, "text/javascript; charset=utf-8", include_str!("page.js").to_owned());
            }
            ("", _) => {
                job_list::page(&self.runner, query.strip_prefix("before=").and_then(|id| id.parse().ok()))
            }
            (_, Some(id)) => job_page::page(&self.runner, id),
            _ => return (404, TEXT, "There is no such page.\n".to_owned()),
        };
        let html = |status, page: Markup| (status, "text/html; charset=utf-8", page.into_string());
        match page {
            Ok(page) => html(200, layout::document(&page, &self.source())),
            Err(error) => html(502, layout::document(&Page::error(&error), &self.source())),
        }
    }
}

/// A web site can point its own name at 127.0.0.1, and its requests then carry that name. Any port will do, so
/// that an SSH tunnel works.
fn names_loopback(request: &Request) -> bool {
    let host = request.headers().iter().find(|header| header.field.equiv("Host"));
    host.is_some_and(|host| matches!(host.value.as_str().split(':').next(), Some("127.0.0.1" | "localhost")))
}
